//! End marks, aborts, and streams that are cut short.

use verbcore_core::channel::Abort;

use crate::harness::*;

#[test]
fn the_end_is_confirmed_only_when_the_reader_has_met_it() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.pair();
        assert_eq!(pair.a.write(b"all"), Ok(3));
        let end = pair.a.finish().unwrap();
        pair.wait(10 * SECOND);
        ready(pair.b.read(&mut [0; 9]));
        pair.wait(10 * SECOND);
        assert_eq!(pair.a.channel.is_done(end), Ok(false));
        assert_eq!(pair.b.read(&mut [0; 9]), Ok(Next::End));
        pair.settle();
        assert_eq!((pair.a.channel.is_done(end), pair.a.channel.is_closed()), (Ok(true), false));
        assert_eq!(pair.b.write(b"the other direction is open"), Ok(27));
    }
}

#[test]
fn each_side_may_vanish_as_soon_as_it_is_closed() {
    for setup in EVERY_DEVICE {
        for_each_seed(30, |random| {
            let mut pair = setup.pair();
            let start = pair.now;
            let delays = [(); 4].map(|()| random.pick(&[0, 1, 2]) * SECOND);
            pair.until(|pair| {
                for (side, delays) in [&mut pair.a, &mut pair.b].into_iter().zip(delays.chunks(2)) {
                    if pair.now >= start + delays[0] {
                        side.finish().unwrap();
                    }
                    if pair.now >= start + delays[1] {
                        side.drain(&mut Vec::new()).unwrap();
                    }
                    side.application_runs = !side.channel.is_closed();
                    // A software device still sends the ACK that it owes, and nothing more.
                    side.device_runs &=
                        side.application_runs || side.device_deadline.is_some_and(|at| at < pair.now + SECOND / 1000);
                }
                pair.a.channel.is_closed() && pair.b.channel.is_closed()
            });
            assert!(pair.now.since(start) < 2 * SECOND + SECOND / 10);
            assert_eq!((pair.a.channel.failure(), pair.b.channel.failure()), (None, None));
            assert_eq!(pair.a.channel.progress(&mut pair.a.device, pair.now), None);
        });
    }
}

#[test]
fn an_abort_passes_a_full_window_and_carries_its_reason() {
    for setup in EVERY_DEVICE {
        let (mut pair, bytes) = (setup.pair(), pattern(100_000));
        let sent = pair.a.write(&bytes).unwrap();
        pair.a.channel.abort(&mut pair.a.device, "the disk\nfailed");
        assert!(!pair.a.channel.is_closed());
        pair.settle();
        let reason = Abort::program(0, "the disk?failed");
        assert!(pair.a.channel.is_closed() && pair.b.channel.is_closed());
        assert_eq!(pair.a.finish(), Err(ChannelError::Aborted(reason.clone())));
        let mut received = Vec::new();
        assert_eq!(pair.b.drain(&mut received), Err(ChannelError::PeerAborted(reason)));
        assert!(received == bytes[..sent]);
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn a_reader_that_aborts_fails_the_senders_end() {
    let mut pair = RC.pair();
    let source = pair.a.register(pattern(50_000));
    let tickets = [pair.a.send_from(source, 0).unwrap().unwrap(), pair.a.finish().unwrap()];
    pair.b.channel.abort(&mut pair.b.device, &"é".repeat(100));
    pair.settle();
    for ticket in tickets {
        assert_eq!(pair.a.channel.is_done(ticket), Err(ChannelError::PeerAborted(Abort::program(0, &"é".repeat(31)))));
    }
}

#[test]
fn a_responders_abort_waits_until_it_may_speak() {
    let mut pair = RC.unstarted();
    pair.start(Role::Responder);
    pair.b.channel.abort(&mut pair.b.device, "no");
    assert_eq!((pair.b.device.usage.sends, pair.b.channel.is_closed()), (0, false));
    pair.start(Role::Initiator);
    pair.settle();
    assert_eq!(pair.a.channel.failure(), Some(&ChannelError::PeerAborted(Abort::program(0, "no"))));
}

#[test]
fn a_stream_that_is_cut_short_fails_on_both_sides() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.pair();
        assert_eq!(pair.stream(b"some"), b"some");
        pair.cable = Box::new(|_, packets| packets.clear());
        let end = pair.a.finish().unwrap();
        pair.wait(5 * SECOND);
        assert_eq!(pair.a.channel.is_done(end), Err(ChannelError::Dead));
        assert_eq!(pair.b.read(&mut [0]), Err(ChannelError::Dead));
    }
}

#[test]
fn the_end_mark_does_not_hide_a_large_message_that_never_came() {
    let mut pair = RC.pair();
    let (source, target) = (pair.a.register(pattern(50_000)), pair.b.register(vec![0; 50_000]));
    pair.a.send_from(source, 0).unwrap().unwrap();
    pair.a.finish().unwrap();
    pair.settle();
    pair.a.device_runs = false;
    let (_, ticket) = ready(pair.b.receive_into(target));
    assert_eq!(pair.b.read(&mut [0]), Ok(Next::Pending));
    pair.wait(5 * SECOND);
    assert_eq!(pair.b.channel.is_done(ticket), Err(ChannelError::Dead));
    assert_eq!(pair.b.read(&mut [0]), Err(ChannelError::Dead));
}
