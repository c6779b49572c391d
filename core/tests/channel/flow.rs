//! Credits, and what the copying path costs.

use crate::harness::*;

#[test]
fn a_reader_that_stalls_for_ten_seconds_only_slows_the_sender() {
    for setup in EVERY_DEVICE {
        let (mut pair, bytes) = (setup.pair(), pattern(200_000));
        let mut sent = 0;
        pair.run(10 * SECOND, |pair| {
            sent += pair.a.write(&bytes[sent..]).unwrap();
            false
        });
        assert!((7000..=8 * 4096).contains(&sent), "{sent} bytes are not one window");
        assert_eq!(pair.a.channel.liveness(), Liveness::Stalled);

        // The other direction still flows.
        let (mut answered, mut answer) = (0, Vec::new());
        pair.until(|pair| {
            answered += pair.b.write(&bytes[answered..]).unwrap();
            pair.a.drain(&mut answer).unwrap();
            answer.len() == bytes.len()
        });
        let mut received = Vec::new();
        pair.b.drain(&mut received).unwrap();
        received.extend(pair.stream(&bytes[sent..]));
        assert!(received == bytes && answer == bytes);
        pair.wait(Duration::ZERO);
        assert_eq!(pair.a.channel.liveness(), Liveness::Active);
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn a_message_beyond_four_gibibytes_goes_in_pieces() {
    const LENGTH: u64 = (1 << 32) + 12_345;
    let mut pair = Setup { options: [ChannelOptions::new(32 << 10, 4); 2], mtu: Mtu::B4096, ..UC }.pair();
    // An odd length, so that a position which wraps at 32 bits finds other bytes.
    let (cycle, mut into) = (pattern(100_003), vec![0; 100_003]);
    let place = |position: u64| (position % cycle.len() as u64) as usize;
    assert_eq!(pair.a.begin(LENGTH, 9), Ok(true));
    let (mut sent, mut received) = (0, 0);
    pair.until(|pair| {
        let length = (LENGTH - sent).min((cycle.len() - place(sent)) as u64) as usize;
        sent += pair.a.write(&cycle[place(sent)..][..length]).unwrap() as u64;
        let Next::Ready(piece) = pair.b.read(&mut into[place(received)..]).unwrap() else { return false };
        assert!(into[place(received)..][..piece.length] == cycle[place(received)..][..piece.length]);
        assert_eq!(piece.label, Label { length: LENGTH, tag: 9 });
        received += piece.length as u64;
        piece.is_last
    });
    assert_eq!(received, LENGTH);
}

#[test]
fn a_full_window_takes_few_posts_and_few_completions() {
    let mut pair = Setup { options: [ChannelOptions::new(1024, 32); 2], ..RC }.pair();
    pair.a.device.usage = Usage::default();
    assert_eq!(pair.a.write(&pattern(100_000)), Ok(32 * (1024 - 16) - 16));
    let Usage { sends, send_calls, signalled, .. } = pair.a.device.usage;
    assert_eq!((sends, send_calls, signalled), (32, 2, 4));
}

#[test]
fn a_ping_pong_costs_one_inline_send_each_way() {
    let mut pair = Setup { options: [ChannelOptions::new(1024, 32); 2], ..RC }.pair();
    (pair.a.device.usage, pair.b.device.usage) = Default::default();
    for round in 0..200 {
        let mut byte = [round];
        assert_eq!(pair.a.write(&byte), Ok(1));
        pair.settle();
        ready(pair.b.read(&mut byte));
        assert_eq!(pair.b.write(&[byte[0] + 1]), Ok(1));
        pair.settle();
        ready(pair.a.read(&mut byte));
        assert_eq!(byte, [round + 1]);
    }
    for usage in [&pair.a.device.usage, &pair.b.device.usage] {
        assert_eq!((usage.sends, usage.inline, usage.signalled), (200, 200, 25));
    }
}

#[test]
fn a_receipt_is_done_as_soon_as_the_reader_has_taken_what_was_written() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.pair();
        assert_eq!(pair.a.write(b"too little to ask for a report"), Ok(30));
        let ticket = pair.a.channel.receipt(&mut pair.a.device);
        pair.settle();
        assert_eq!(pair.a.channel.is_done(ticket), Ok(false));

        let sends = pair.a.device.usage.sends;
        assert_eq!((pair.a.channel.receipt(&mut pair.a.device), pair.a.device.usage.sends), (ticket, sends));
        pair.b.drain(&mut Vec::new()).unwrap();
        pair.settle();
        assert_eq!(pair.a.channel.is_done(ticket), Ok(true));
    }
}

#[test]
fn a_wrong_call_is_refused_and_harms_nothing() {
    let mut pair = RC.pair();
    let is_refused = |outcome: Option<ChannelError>| matches!(outcome, Some(ChannelError::Misuse(_)));
    assert_eq!((pair.a.begin(4, 0), pair.a.write(b"ab")), (Ok(true), Ok(2)));
    assert!(is_refused(pair.a.write(b"cde").err()));
    assert!(is_refused(pair.a.begin(1, 0).err()));
    assert!(is_refused(pair.a.finish().err()));
    assert_eq!(pair.a.write(b"cd"), Ok(2));
    pair.a.finish().unwrap();
    assert!(is_refused(pair.a.write(b"e").err()));
    pair.settle();
    assert_eq!(pair.b.read(&mut []), Err(ChannelError::TooLong { length: 4, capacity: 0 }));
    let mut received = Vec::new();
    assert_eq!((pair.b.drain(&mut received), &received[..]), (Ok(true), &b"abcd"[..]));
}

#[test]
fn only_the_last_frame_of_a_message_asks_for_its_receipt() {
    let mut pair = Setup { options: [hasty(128, 32); 2], ..RC }.pair();
    pair.a.channel.want_receipts();
    pair.a.device.usage.frames = Some(Vec::new());
    assert_eq!((pair.a.begin(400, 0), pair.a.write(&[1; 150])), (Ok(true), Ok(150)));
    assert_eq!(pair.a.channel.unwritten(), 250);
    assert_eq!((pair.a.write(&[1; 250]), pair.a.channel.unwritten()), (Ok(250), 0));
    let receipt = pair.a.channel.receipt(&mut pair.a.device);
    let flags: Vec<_> = pair.a.device.usage.frames.take().unwrap().iter().map(|frame| frame[2]).collect();
    assert_eq!(flags, [0, 0, 0, 0, 1]);
    let time = pair.until(|pair| {
        pair.b.drain(&mut Vec::new()).unwrap();
        pair.a.channel.is_done(receipt).unwrap()
    });
    assert_eq!(time, Duration::ZERO);
}
