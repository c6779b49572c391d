//! The data path allocates nothing, on any thread.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

use verbcore::{Completion, Device, SendRequest};

use crate::support::{IPV6, MOMENT, Side, alone, eventually, ipv4, options, rc_pair};

struct Counting(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

// SAFETY: it passes every call to the system's allocator. The other methods default to these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Ordering::Relaxed);
        // SAFETY: our caller makes the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this block from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn allocations_in(work: impl FnOnce()) -> usize {
    let before = ALLOCATOR.0.load(Ordering::Relaxed);
    work();
    ALLOCATOR.0.load(Ordering::Relaxed) - before
}

/// `b` polls only for its receives, so its progress thread does the rest.
fn every_operation(a: &mut Side, b: &mut Side) {
    let mut completions = [Completion::default(); 4];
    for size in [0, 64, 200_000] {
        let (bytes, word) = (a.mr.slice(0, size), a.mr.slice(0, 8));
        b.post_receive(9, size);
        a.run(SendRequest::send(1, bytes));
        b.success();
        a.run(SendRequest::write(2, bytes, b.remote));
        a.run(SendRequest::read(3, bytes, b.remote));
        a.run(SendRequest::fetch_add(4, word, b.remote, 1));
        a.post(SendRequest::compare_swap(5, word, b.remote, 1, 2));
        eventually("a completion", || a.context.poll_cq(a.cq, &mut completions).unwrap() == 1);
    }
    assert_eq!(a.context.wait(a.cq, &mut completions, MOMENT).unwrap(), 0);
    assert_eq!(b.context.wait_event(MOMENT).unwrap(), None);
}

#[test]
fn the_data_path_allocates_nothing() {
    alone(&[], || {
        assert_ne!(allocations_in(|| drop(black_box(Box::new(1)))), 0);
        let folder = tempfile::tempdir().unwrap();
        for (address, batching) in [(ipv4(), true), (ipv4(), false), (IPV6, true), (IPV6, false)] {
            for pcap in [None, Some(folder.path().join("packets.pcap"))] {
                let mut options = options(address);
                (options.batching, options.pcap) = (batching, pcap);
                let (mut a, mut b) = rc_pair(&options, &options);
                // Starting a thread allocates, and so does the first loan from a region.
                for length in [1, 8192] {
                    a.write_to(&b, 1, length);
                    b.write_to(&a, 1, length);
                }
                assert_eq!(allocations_in(|| every_operation(&mut a, &mut b)), 0, "{options:?}, batching {batching}");
            }
        }
    });
}
