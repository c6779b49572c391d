//! Large messages between registered buffers.

use crate::harness::*;

#[test]
fn several_large_messages_are_in_flight_and_none_is_copied() {
    let mut pair = RC.pair();
    let messages = [3_000_000, 1_500_000, 5000, 70_000].map(pattern);
    let sources = messages.clone().map(|bytes| pair.a.register(bytes));
    let targets = [(); 4].map(|()| pair.b.register(vec![0; 3_000_000]));
    (pair.a.device.usage, pair.b.device.usage) = Default::default();

    let sends = sources.map(|source| pair.a.send_from(source, 7).unwrap().unwrap());
    pair.settle();
    let receives = targets.map(|target| ready(pair.b.receive_into(target)));
    assert!(sends.iter().all(|ticket| pair.a.channel.is_done(*ticket) == Ok(false)));
    assert!(receives.iter().all(|(_, ticket)| pair.b.channel.is_done(*ticket) == Ok(false)));
    pair.until(|pair| sends.iter().all(|ticket| pair.a.channel.is_done(*ticket).unwrap()));

    let reads = &pair.b.device.usage.reads;
    for ((bytes, target), (label, ticket)) in messages.iter().zip(targets).zip(receives) {
        assert_eq!((label, pair.b.channel.is_done(ticket)), (Label { length: bytes.len() as u64, tag: 7 }, Ok(true)));
        assert!(pair.b.bytes(Buffer { length: bytes.len(), ..target }) == *bytes);
        let fetched: u32 = reads.iter().filter(|read| read.mr == target.mr).map(|read| read.length).sum();
        assert_eq!(fetched as usize, bytes.len());
    }
    let copied = pair.a.device.usage.copied.get() + pair.b.device.usage.copied.get();
    assert!(copied < 1000, "{copied} bytes are more than the headers");
}

#[test]
fn a_read_may_complete_after_the_frames_behind_it() {
    use verbcore_core::verbs::{Completion, CompletionKind, Device};

    let mut pair = RC.pair();
    let (source, target) = (pair.a.register(pattern(50_000)), pair.b.register(vec![0; 50_000]));
    pair.a.send_from(source, 0).unwrap().unwrap();
    pair.settle();
    pair.b.application_runs = false;
    let (_, ticket) = ready(pair.b.receive_into(target));
    pair.b.write(&pattern(1 << 20)).unwrap();
    pair.settle();

    let (side, mut completions) = (&mut pair.b, vec![Completion::default(); 100]);
    let count = side.device.poll_cq(side.cq, &mut completions).unwrap();
    assert_eq!([completions[0].kind, completions[count - 1].kind], [CompletionKind::Read, CompletionKind::Send]);
    completions[..count].rotate_left(1);
    completions[..count].iter().for_each(|completion| side.channel.handle(&mut side.device, completion));
    assert_eq!((side.channel.is_done(ticket), side.channel.failure()), (Ok(true), None));
}

/// On each device, a short and a long message that `b` has yet to receive, with a buffer that fits.
fn waiting_messages() -> impl Iterator<Item = (Pair, Vec<u8>, Buffer)> {
    EVERY_DEVICE.into_iter().flat_map(|setup| [(setup, 10), (setup, 50_000)]).map(|(setup, length)| {
        let (mut pair, bytes) = (setup.pair(), pattern(length));
        let (source, target) = (pair.a.register(bytes.clone()), pair.b.register(vec![0; length]));
        pair.a.send_from(source, 0).unwrap().unwrap();
        pair.settle();
        (pair, bytes, target)
    })
}

#[test]
fn a_message_that_is_too_long_stays_for_a_larger_buffer() {
    for (mut pair, bytes, target) in waiting_messages() {
        let length = bytes.len();
        let refusal = ChannelError::TooLong { length: length as u64, capacity: length as u64 - 1 };
        assert_eq!(pair.b.receive_into(Buffer { length: length - 1, ..target }), Err(refusal));
        pair.settle();
        assert!(pair.b.bytes(target) == vec![0; length]);
        let (_, ticket) = ready(pair.b.receive_into(target));
        pair.until(|pair| pair.b.channel.is_done(ticket).unwrap());
        assert!(pair.b.bytes(target) == bytes);
    }
}

#[test]
fn an_unconfirmed_message_is_whole_here_and_undelivered_there() {
    for (mut pair, bytes, target) in waiting_messages() {
        let (_, ticket) = ready(pair.b.channel.receive_unconfirmed(&mut pair.b.device, target));
        pair.until(|pair| pair.b.channel.is_done(ticket).unwrap());
        let receipt = pair.a.channel.receipt(&mut pair.a.device);
        pair.settle();
        assert!(pair.b.bytes(target) == bytes && pair.a.channel.is_done(receipt) == Ok(false));
        pair.b.channel.confirm(&mut pair.b.device);
        pair.settle();
        assert_eq!(pair.a.channel.is_done(receipt), Ok(true));
    }
}

#[test]
fn a_large_message_arrives_while_its_sender_computes() {
    let (mut pair, bytes) = (RC.pair(), pattern(300_000));
    let source = pair.a.register(bytes.clone());
    pair.a.send_from(source, 0).unwrap().unwrap();
    pair.a.application_runs = false;
    let mut received = Vec::new();
    pair.until(|pair| pair.b.drain(&mut received).unwrap() || received.len() == bytes.len());
    assert!(received == bytes);
}

#[test]
fn a_bad_buffer_is_refused_and_harms_nothing() {
    let mut pair = RC.pair();
    let cause = |error: Option<ChannelError>| match error {
        Some(ChannelError::Device(error)) => error.cause(),
        other => panic!("not refused by its region: {other:?}"),
    };
    let closed = |side: &mut Side| {
        Buffer::new(side.device.register(side.pd, memory(vec![0; 9000]), Access::empty()).unwrap(), 0, 9000)
    };
    let (source, target) = (pair.a.register(pattern(9000)), pair.b.register(vec![0; 9000]));
    let unwritable = closed(&mut pair.b);
    assert!(matches!(cause(pair.a.send_from(Buffer { offset: 1, ..source }, 0).err()), Cause::OutOfBounds(_)));
    pair.a.send_from(source, 0).unwrap().unwrap();
    pair.settle();
    assert_eq!(cause(pair.b.receive_into(unwritable).err()), Cause::MissingAccess(Access::LOCAL_WRITE));
    assert!(matches!(cause(pair.b.receive_into(Buffer { offset: usize::MAX, ..target }).err()), Cause::OutOfBounds(_)));
    ready(pair.b.receive_into(target));
    pair.settle();
    assert!(pair.b.bytes(target) == pattern(9000));
}

#[test]
fn a_polled_buffer_takes_reads_only_from_a_device_that_promises_their_order() {
    for places_in_order in [false, true] {
        let mut setup = RC;
        setup.options[1].in_order = true;
        let mut pair = setup.unstarted();
        pair.b.device.places_in_order = places_in_order;
        pair.start(Role::Responder);
        pair.start(Role::Initiator);
        pair.settle();
        for bytes in [1_000_000, 5000, 65_536, 65_537, 10].map(pattern) {
            let (source, target) = (pair.a.register(bytes.clone()), pair.b.register(vec![0; bytes.len()]));
            pair.b.device.usage = Default::default();
            let sent = pair.a.send_from(source, 0).unwrap().unwrap();
            pair.settle();
            let (_, received) = ready(pair.b.receive_into(target));
            pair.until(|pair| pair.a.channel.is_done(sent).unwrap() && pair.b.channel.is_done(received).unwrap());
            assert!(pair.b.bytes(target) == bytes);
            let reads = &pair.b.device.usage.reads;
            assert!(reads.iter().all(|read| (read.mr == target.mr) == places_in_order), "{reads:?}");
            assert!(reads.len() <= bytes.len().div_ceil(64 << 10) && reads.is_empty() == (bytes.len() == 10));
        }
    }
}
