//! Windows that start small, and grow when traffic asks.

use crate::harness::*;

const BOTH: [Setup; 2] = [GROWING_RC, GROWING_UC];

fn memory_requests(pair: &Pair) -> [usize; 2] {
    [pair.a.memory_requests, pair.b.memory_requests]
}

/// How many one-frame messages `a` can send while `b` reads none. Then `b` reads them all.
fn window(pair: &mut Pair) -> usize {
    let mut count = 0;
    for _ in 0..200 {
        count += pair.a.write(b"x").unwrap();
        pair.settle();
    }
    let mut received = Vec::new();
    pair.b.drain(&mut received).unwrap();
    pair.settle();
    assert_eq!(received.len(), count);
    count
}

#[test]
fn the_default_blocks_have_the_documented_sizes() {
    let mut pair = Setup { options: Default::default(), ..GROWING_RC }.pair();
    assert_eq!((pair.a.layout.block_size(), pair.a.channel.wanted_memory()), (161 << 10, None));
    pair.a.write(&pattern(100_000)).unwrap();
    assert_eq!(pair.a.channel.wanted_memory(), Some((1409 - 161) << 10));
}

#[test]
fn thunderbolt_and_a_small_window_start_whole() {
    for setup in [THUNDERBOLT, LARGE_FRAMES, Setup { options: [hasty(1024, 2); 2], ..RC }] {
        let layout = setup.unstarted().a.layout;
        assert_eq!(layout.growing(), layout);
    }
}

#[test]
fn a_message_now_and_then_never_grows_a_window() {
    for mut pair in BOTH.map(|setup| setup.pair()) {
        for _ in 0..100 {
            assert_eq!(pair.stream(&pattern(1500)), pattern(1500));
            pair.wait(SECOND / 2);
        }
        pair.a.finish().unwrap();
        pair.until(|pair| pair.b.drain(&mut Vec::new()).unwrap());
        assert_eq!(memory_requests(&pair), [0, 0]);
    }
}

#[test]
fn a_sender_with_no_room_gets_the_whole_window_though_nothing_is_read() {
    for setup in BOTH {
        for grows in [[true, true], [true, false], [false, true]] {
            let mut pair = Setup { grows, ..setup }.pair();
            assert_eq!((window(&mut pair), memory_requests(&pair)), (8, grows.map(usize::from)));
            assert!(pair.stream(&pattern(100_000)) == pattern(100_000));
            pair.assert_every_frame_found_a_receive();
        }
    }
}

#[test]
fn a_side_grows_only_to_the_window_that_both_have() {
    for (frames, expected, requests) in [(5, 5, 1), (2, 2, 0)] {
        let mut pair = Setup { options: [hasty(1024, 8), hasty(512, frames)], ..GROWING_RC }.pair();
        assert_eq!((window(&mut pair), memory_requests(&pair)), (expected, [requests; 2]));
    }
}

#[test]
fn after_growth_a_ping_pong_costs_the_device_no_more_than_a_whole_channels() {
    let cost = |grows| {
        let mut pair = Setup { grows: [grows; 2], options: Default::default(), ..RC }.pair();
        for round in 0..64 + 800 {
            if round == 64 {
                pair.a.device.usage = Usage::default();
            }
            assert_eq!(pair.a.write(b"ping"), Ok(4));
            pair.until(|pair| pair.b.read(&mut [0; 4]) != Ok(Next::Pending));
            assert_eq!(pair.b.write(b"pong"), Ok(4));
            pair.until(|pair| pair.a.read(&mut [0; 4]) != Ok(Next::Pending));
        }
        (pair.a.device.usage.sends, pair.a.device.usage.signalled)
    };
    assert_eq!([cost(true), cost(false)], [(800, 100); 2]);
}

#[test]
fn a_refused_side_carries_on_and_asks_once_an_interval_while_traffic_lasts() {
    for setup in BOTH {
        let mut pair = setup.pair();
        (pair.a.has_memory, pair.b.has_memory) = (false, false);
        assert!(pair.stream(&pattern(100_000)) == pattern(100_000));
        assert_eq!((window(&mut pair), memory_requests(&pair)), (2, [1, 1]));
        pair.wait(5 * SECOND);
        let after_the_traffic = memory_requests(&pair);
        pair.wait(60 * SECOND);
        assert_eq!(memory_requests(&pair), after_the_traffic);

        // The sender's own memory opens nothing: the receives are the peer's.
        pair.a.has_memory = true;
        assert_eq!(window(&mut pair), 2);
        pair.b.has_memory = true;
        pair.wait(SECOND);
        assert_eq!(window(&mut pair), 8);
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn bounce_buffers_grow_in_the_middle_of_a_message() {
    for_each_seed(20, |random| {
        let mut setup = Setup { options: [hasty(1024, 24); 2], ..GROWING_RC };
        setup.options[1].in_order = random.percent(50);
        let (mut pair, bytes) = (setup.pair(), pattern(400_001));
        let source = pair.a.register(bytes.clone());
        pair.a.send_from(source, 0).unwrap().unwrap();
        pair.b.has_memory = false;
        let (mut received, small_part) = (Vec::<u8>::new(), random.below(30_000));
        // One piece a turn leaves bytes in the buffers. Time stands still, so no keep-alive can hide a stall.
        let is_whole = (0..10_000).any(|_| {
            pair.turn();
            let mut piece = vec![0; 1 + random.below(3000)];
            if let Next::Ready(Piece { length, .. }) = pair.b.read(&mut piece).unwrap() {
                received.extend(&piece[..length]);
            }
            if received.len() > small_part && !std::mem::replace(&mut pair.b.has_memory, true) {
                pair.wait(SECOND);
            }
            received.len() == bytes.len()
        });
        assert!(is_whole && received == bytes);
        let lengths: Vec<_> = pair.b.device.usage.reads.iter().map(|sge| sge.length).collect();
        let larger = if setup.options[1].in_order { 64 << 10 } else { 3 << 10 };
        assert_eq!((lengths[0], lengths[lengths.len() - 2], pair.a.memory_requests), (1024, larger, 0));
    });
}

#[test]
fn a_zero_copy_message_needs_no_growth() {
    let mut pair = GROWING_RC.pair();
    let (source, target) = (pair.a.register(pattern(100_000)), pair.b.register(vec![0; 100_000]));
    let ticket = pair.a.send_from(source, 0).unwrap().unwrap();
    pair.settle();
    ready(pair.b.receive_into(target));
    pair.until(|pair| pair.a.channel.is_done(ticket).unwrap());
    assert!(pair.b.bytes(target) == pattern(100_000));
    assert_eq!(memory_requests(&pair), [0, 0]);
}

#[test]
fn a_second_block_that_is_short_or_not_needed_is_refused() {
    let mut pair = GROWING_RC.pair();
    pair.a.write(&pattern(5000)).unwrap();
    let length = pair.a.channel.wanted_memory().unwrap();
    let block = pair.a.register(vec![0; length]);
    let outcomes = [length - 1, length, length]
        .map(|length| pair.a.channel.grow(&mut pair.a.device, Buffer { length, ..block }).is_ok());
    assert_eq!((outcomes, pair.a.channel.failure()), ([false, true, false], None));
}
