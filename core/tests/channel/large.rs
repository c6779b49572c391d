//! Large frames: they carry data only after probes, and a fault in one is never passed on.

use crate::harness::*;

const SIZE: usize = 32 << 10;

fn sizes(pair: &Pair) -> [Option<usize>; 2] {
    [&pair.a, &pair.b].map(|side| side.channel.large_frame_size())
}

/// Gives `spoil` the packets that one side sends to the other's second queue pair, with their count so far.
fn spoil_large(pair: &mut Pair, side: usize, mut keeps: impl FnMut(usize) -> bool + 'static) {
    let peer = [&pair.b, &pair.a][side];
    let (first, mut count) = (peer.device.query_qp(peer.qp).unwrap().qpn.get().to_be_bytes(), 0..);
    pair.cable = Box::new(move |from, packets| {
        packets.retain(|packet| from != side || packet.bytes[5..8] == first[1..] || keeps(count.next().unwrap()));
    });
}

fn proven() -> Pair {
    let mut pair = LARGE_FRAMES.pair();
    pair.stream(&pattern(SIZE));
    pair.settle();
    assert_eq!(sizes(&pair), [Some(SIZE); 2]);
    pair
}

#[test]
fn short_messages_start_no_probe() {
    let mut pair = LARGE_FRAMES.pair();
    (0..20).for_each(|_| _ = pair.stream(&pattern(SIZE / 2 - 1)));
    pair.wait(10 * SECOND);
    assert_eq!(sizes(&pair), [None; 2]);
}

#[test]
fn a_proven_size_carries_a_stream_in_few_frames() {
    let (mut pair, bytes) = (proven(), pattern(1 << 20));
    pair.a.device.usage.frames = Some(Vec::new());
    assert!(pair.stream(&bytes) == bytes);
    let frames = pair.a.device.usage.frames.take().unwrap();
    assert_eq!(frames.iter().filter(|frame| frame.len() == SIZE).count(), bytes.len() / (SIZE - 16 + 4064));
    let marker = frames.iter().find(|frame| frame.len() == 20).unwrap();
    assert_eq!((marker[1], &marker[16..]), (7, &(SIZE as u32 - 16).to_be_bytes()[..]));
    pair.assert_every_frame_found_a_receive();
}

#[test]
fn the_sides_take_the_smaller_size_and_one_that_has_none_refuses() {
    for (frame_size, expected) in [(32 << 10, Some(SIZE)), (4096, None)] {
        let options = [LARGE_FRAMES.options[0], ChannelOptions::new(frame_size, 8)];
        let (mut pair, bytes) = (Setup { options, ..LARGE_FRAMES }.pair(), pattern(1 << 20));
        assert!(pair.stream(&bytes) == bytes);
        assert_eq!(sizes(&pair), [expected; 2]);
    }
}

#[test]
fn a_probe_that_fails_either_way_leaves_small_frames_and_frees_the_queue_pair() {
    let last = 4 * SIZE / 1024 - 1;
    for (side, victim) in [(0, 0), (1, 0), (0, 40), (1, 40), (0, last), (1, last)] {
        let (mut pair, bytes) = (LARGE_FRAMES.pair(), pattern(200_000));
        spoil_large(&mut pair, side, move |count| count != victim);
        for _ in 0..2 {
            assert!(pair.stream(&bytes) == bytes);
            assert_eq!(sizes(&pair), [None; 2]);
            pair.wait(6 * SECOND);
        }
        for end in [&mut pair.a, &mut pair.b] {
            assert_eq!(end.channel.failure(), None);
            end.device.create_qp(&QpSpec::new(Transport::Uc, end.pd, end.cq, 1)).unwrap();
        }
    }
}

#[test]
fn a_lost_large_frame_fails_both_sides_even_if_it_is_the_last() {
    for lost in 0..2 {
        let (mut pair, bytes, mut received) = (proven(), pattern(2 * SIZE), Vec::new());
        spoil_large(&mut pair, 0, move |count| count != lost * SIZE / 1024 + 3);
        assert_eq!((pair.a.begin(bytes.len() as u64, 0), pair.a.write(&bytes)), (Ok(true), Ok(bytes.len())));
        assert!(pair.until(|pair| pair.b.drain(&mut received).is_err()) <= 5 * SECOND);
        pair.settle();
        assert!(received.len() < bytes.len() && bytes.starts_with(&received));
        assert_eq!(pair.b.channel.failure(), Some(&ChannelError::LargeFrame));
        assert!(matches!(pair.a.channel.failure(), Some(ChannelError::PeerAborted(_))));
    }
}
