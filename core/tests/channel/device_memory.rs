//! Memory that the processor cannot touch. A copy of it would end the test with a fault.

use std::ptr::{self, NonNull};

use crate::harness::*;

const SIZE: usize = 64 << 10;
const LENGTHS: [usize; 6] = [0, 1, 64, 992, 993, SIZE];

/// Makes a region of these bytes that only requests can reach.
#[allow(unsafe_code)]
fn on_device(side: &mut Side, bytes: Vec<u8>) -> Buffer {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping changes no existing memory. It is never unmapped, and any access to it is the failure.
    let pages = unsafe {
        let start = libc::mmap(ptr::null_mut(), SIZE, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        Memory::from_raw(NonNull::new(start.cast()).unwrap(), SIZE, None)
    };
    let buffer = side.register(bytes);
    side.device.device_memory = Some((buffer.mr, pages));
    buffer
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Outcome<T>) {
    assert!(matches!(outcome, Err(ChannelError::Misuse(words)) if words.contains("cannot touch")), "{outcome:?}");
}

#[test]
fn a_message_of_any_length_goes_by_read_to_device_memory_and_to_a_slice() {
    for setup in [RC, GROWING_RC] {
        let mut pair = setup.pair();
        let (source, target) = (on_device(&mut pair.a, pattern(SIZE)), on_device(&mut pair.b, vec![0; SIZE]));
        for length in LENGTHS {
            let mut tickets = Vec::new();
            pair.until(|pair| {
                tickets.extend(pair.a.send_from(Buffer { length, ..source }, 0).unwrap());
                tickets.len() == 2
            });
            pair.settle();
            let (label, ticket) = ready(pair.b.receive_into(target));
            pair.until(|pair| pair.b.channel.is_done(ticket).unwrap());
            assert!(label.length == length as u64 && pair.b.bytes(target)[..length] == pattern(SIZE)[..length]);

            let mut copied = Vec::new();
            pair.until(|pair| {
                pair.b.drain(&mut copied).unwrap();
                copied.len() == length && pair.a.channel.is_done(tickets[1]).unwrap()
            });
            assert!(copied == pattern(SIZE)[..length]);
            pair.settle();
            pair.b.drain(&mut copied).unwrap();
            pair.settle();
        }
    }
}

#[test]
fn a_channel_without_read_refuses_to_send_it_and_goes_on() {
    for setup in [UC, THUNDERBOLT] {
        let mut pair = setup.pair();
        let source = on_device(&mut pair.a, pattern(SIZE));
        for length in &LENGTHS[1..] {
            assert_refused(pair.a.channel.check_source(&mut pair.a.device, Buffer { length: *length, ..source }));
            assert_refused(pair.a.send_from(Buffer { length: *length, ..source }, 0));
        }
        assert_eq!(pair.stream(b"still well"), b"still well");
    }
}

#[test]
fn a_region_that_cannot_be_exposed_is_refused_and_not_copied() {
    let mut pair = Setup { qps: 2, ..RC }.pair();
    pair.a.pd = pair.a.device.create_pd().unwrap();
    let source = on_device(&mut pair.a, pattern(SIZE));
    assert!(matches!(pair.a.send_from(source, 0), Err(ChannelError::Device(_))));
    assert_eq!(pair.stream(b"still well"), b"still well");
}

#[test]
fn a_message_that_would_be_copied_into_it_is_refused_and_stays_next() {
    let mut in_order = RC;
    in_order.options[1].in_order = true;
    // The first is in frames, the second must take bounce buffers, and the third has begun to.
    for (setup, length, taken) in [(RC, 10, 0), (in_order, 5000, 0), (RC, 5000, 1)] {
        let mut pair = setup.pair();
        let (source, target) = (pair.a.register(pattern(length)), on_device(&mut pair.b, vec![0; SIZE]));
        pair.a.send_from(source, 0).unwrap().unwrap();
        pair.settle();
        let mut received = vec![0; taken];
        if taken > 0 {
            pair.until(|pair| matches!(pair.b.read(&mut received), Ok(Next::Ready(_))));
        }
        assert_refused(pair.b.receive_into(target));
        pair.until(|pair| pair.b.drain(&mut received).is_ok() && received.len() == length);
        assert!(received == pattern(length));
    }
}
