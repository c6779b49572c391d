//! UC repairs nothing, so every fault must be noticed.

use std::cell::Cell;
use std::rc::Rc;

use crate::harness::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Lose,
    Repeat,
    Delay,
}

/// Streams from `a` to `b`, and spoils one packet of one side. Returns whether that side sent so many.
fn stream_with(fault: Fault, side: usize, victim: usize) -> bool {
    let (mut pair, bytes) = (UC.unstarted(), pattern(20_000));
    let (has_struck, mut count, mut delayed) = (Rc::new(Cell::new(false)), 0, None);
    let strike = has_struck.clone();
    pair.cable = Box::new(move |from, packets| {
        for packet in if from == side { std::mem::take(packets) } else { Vec::new() } {
            strike.set(count >= victim);
            match fault {
                _ if count != victim => packets.extend([packet].into_iter().chain(delayed.take())),
                Fault::Lose => {}
                Fault::Repeat => packets.extend([packet.clone(), packet]),
                Fault::Delay => delayed = Some(packet),
            }
            count += 1;
        }
    });
    pair.start(Role::Responder);
    pair.start(Role::Initiator);
    let (mut sent, mut received, start) = (0, Vec::new(), pair.now);
    pair.until(|pair| {
        sent += pair.a.write(&bytes[sent..]).unwrap_or(0);
        let end = (sent == bytes.len()).then(|| pair.a.finish());
        let _ = pair.b.drain(&mut received);
        let is_delivered = end.is_some_and(|end| end.and_then(|end| pair.a.channel.is_done(end)) == Ok(true));
        assert!(!is_delivered || received == bytes);
        (is_delivered && !has_struck.get()) || (pair.a.channel.is_closed() && pair.b.channel.is_closed())
    });
    assert!(bytes.starts_with(&received));
    if has_struck.get() {
        let [sender, receiver] = [side, 1 - side].map(|side| [&pair.a, &pair.b][side].channel.failure());
        let case = format!("{fault:?} packet {victim} of side {side}: {sender:?}, {receiver:?}");
        assert!(matches!(receiver, Some(ChannelError::OutOfSequence { .. })), "{case}");
        assert!(matches!(sender, Some(ChannelError::PeerAborted(_))), "{case}");
        assert!(pair.now.since(start) <= SECOND, "{case}");
    }
    has_struck.get()
}

/// The first frame, each data frame, the end mark, each credit and the last report.
#[test]
fn a_fault_in_any_one_frame_fails_both_sides() {
    for fault in [Fault::Lose, Fault::Repeat, Fault::Delay] {
        let frames = [0, 1].map(|side| (0..).take_while(|victim| stream_with(fault, side, *victim)).count());
        assert!(frames[0] >= 22 && frames[1] >= 3, "only {frames:?} frames were tried");
    }
}

#[test]
fn a_frame_that_loses_one_of_its_packets_is_noticed() {
    let mut pair = THUNDERBOLT.pair();
    pair.cable = Box::new(|_, packets| drop((packets.len() == 4).then(|| packets.remove(2))));
    assert_eq!(pair.a.write(&pattern(4000)), Ok(4000));
    pair.wait(SECOND);
    assert_eq!(pair.b.read(&mut [0]), Err(ChannelError::OutOfSequence { expected: 1, found: 2 }));
}

#[test]
fn credits_keep_within_the_peers_socket_buffer() {
    for buffer in [20_000, 212_992] {
        let mut pair = Setup { options: [ChannelOptions::default(); 2], socket_buffer: Some(buffer), ..UC }.pair();
        let bytes = pattern(1 << 20);
        pair.b.device_runs = false;
        let sent = pair.a.write(&bytes).unwrap();
        pair.wait(3 * SECOND);
        let held: usize = pair.b.device.inner.link().inbox.iter().map(|packet| packet.bytes.len() + 490).sum();
        assert!((buffer / 2..=buffer).contains(&(held as u32)), "{held} bytes for a buffer of {buffer}");
        pair.b.device_runs = true;
        let mut received = Vec::new();
        pair.settle();
        pair.b.drain(&mut received).unwrap();
        received.extend(pair.stream(&bytes[sent..]));
        assert!(received == bytes);
    }
}
