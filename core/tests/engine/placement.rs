//! Bytes land in ascending order, and no aligned word is split, because programs poll memory.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::harness::*;

const WORDS: usize = 2048;

/// A region of zeros, and the same words as a polling thread sees them.
fn polled_region(node: &mut Node) -> (Mr, &'static [AtomicU64]) {
    let words: &'static [AtomicU64] = Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak();
    // SAFETY: the words are leaked, and this test only ever loads them atomically.
    let memory = unsafe { Memory::from_raw(NonNull::from(words).cast(), 8 * WORDS, None) };
    (node.device.register(node.pd, memory, Access::all()).unwrap(), words)
}

fn bytes_of(words: &[AtomicU64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.load(Ordering::Acquire).to_ne_bytes()).collect()
}

/// Starts to move the first bytes of `a` into `list`, which a WRITE takes as one range. Returns the packets for `b`.
fn start(kind: PacketKind, a: &mut Node, b: &mut Node, list: &[Sge]) -> Vec<Frame> {
    let source = a.at(0, list.iter().map(|sge| sge.length).sum());
    match kind {
        PacketKind::Write => {
            let target = b.region(list[0].mr).unwrap().remote.plus(list[0].offset as u64);
            a.start(SendRequest::write(0, source, target))
        }
        PacketKind::Send => {
            b.try_receive(0, list).unwrap();
            a.start(SendRequest::send(0, source))
        }
        _ => a.feed(&b.start(SendRequest::read(0, list, a.remote(0)))),
    }
}

const KINDS: [PacketKind; 3] = [PacketKind::Write, PacketKind::Send, PacketKind::ReadResponse];

#[test]
fn a_word_that_lies_in_two_packets_lands_with_the_second() {
    let cases = KINDS.into_iter().flat_map(|kind| (0..16).map(move |offset| (kind, offset)));
    for ((kind, offset), length) in cases.flat_map(|case| [513, 519, 768, 900].map(|length| (case, length))) {
        // A list whose entries end just before a packet does, with it, and just after.
        for first_entry in [length, 253, 256, 259] {
            let (mut a, mut b) = pair();
            a.store(0, &vec![0xff; length]);
            let (mr, words) = polled_region(&mut b);
            let second = if kind == PacketKind::Write { offset + first_entry } else { 4096 + offset };
            let list = [mr.slice(offset, first_entry as u32), mr.slice(second, (length - first_entry) as u32)];
            let mut expected = vec![0; 8 * WORDS];
            list.iter().for_each(|sge| expected[sge.offset..][..sge.length as usize].fill(0xff));

            let list = if first_entry == length { &list[..1] } else { &list };
            for (index, frame) in start(kind, &mut a, &mut b, list).iter().enumerate() {
                b.feed_one(frame);
                let now = bytes_of(words);
                let landed = now.iter().filter(|byte| **byte != 0).count();
                assert!(landed + 7 >= length.min((index + 1) * MTU as usize));
                let mut words = now.chunks(8).zip(expected.chunks(8));
                assert!(words.all(|(now, last)| now == last || now == [0; 8]), "{kind:?} at {offset}, packet {index}");
            }
            assert!(bytes_of(words) == expected, "{kind:?} of {length} at {offset}");
        }
    }
}

#[test]
fn a_datagram_lands_whole_at_any_alignment() {
    for (offset, length) in (0..8).flat_map(|offset| [0, 1, 9].map(|length| (offset, length))) {
        let (mut a, mut b) = Setup::of(Transport::Ud).pair();
        let to = a.destination();
        b.receive(0, offset, 64);
        b.feed(&a.start(SendRequest::send(0, a.at(0, length)).to(to)));
        assert_eq!(b.completion().length, 40 + length);
        assert_eq!(b.bytes(offset + 32, 8), [192, 0, 2, 1, 192, 0, 2, 2]);
        assert_eq!(b.bytes(offset + 40, length as usize), a.bytes(0, length as usize));
    }
}

/// `memcpy` stores the head of a range last, which this sees within a few rounds on two cores.
#[test]
fn a_thread_that_polls_never_sees_a_word_before_an_earlier_one() {
    const LENGTH: usize = 8 * (WORDS - 1);
    let (mut a, mut b) = Setup { mtu: Mtu::B1024, ..Setup::default() }.pair();
    let (mr, words) = polled_region(&mut b);
    let is_over = AtomicBool::new(false);
    let watch = || {
        let mut overtaken = 0;
        while !is_over.load(Ordering::Relaxed) {
            for packet in words[1..].chunks(128) {
                let later = packet[31].load(Ordering::Acquire);
                overtaken += usize::from(packet[0].load(Ordering::Acquire) < later);
            }
        }
        overtaken
    };
    let overtaken = std::thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let rounds = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for (round, kind) in (1..=1500u64).zip(KINDS.into_iter().cycle()) {
                a.store(0, &round.to_ne_bytes().repeat(WORDS));
                let frames = start(kind, &mut a, &mut b, &[mr.slice(8, LENGTH as u32)]);
                a.feed(&b.feed(&frames));
                _ = (a.successes(), b.successes());
                assert_eq!(words[WORDS - 1].load(Ordering::Acquire), round);
            }
        }));
        is_over.store(true, Ordering::Relaxed);
        rounds.map(|()| watcher.join().unwrap()).unwrap()
    });
    assert_eq!(overtaken, 0);
}
