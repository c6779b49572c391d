//! Peers whose process seems to have ended.

use crate::harness::*;

const MILLISECOND: Duration = Duration::from_millis(1);

fn suspect_b(pair: &mut Pair) {
    pair.a.channel.suspect(pair.now);
    pair.a.deadline = pair.a.channel.progress(&mut pair.a.device, pair.now);
}

#[test]
fn a_peer_is_gone_after_600_ms_even_if_its_device_still_answers() {
    for (setup, device_runs) in EVERY_DEVICE.into_iter().flat_map(|setup| [(setup, false), (setup, true)]) {
        let mut pair = setup.pair();
        assert_eq!(pair.b.write(b"last"), Ok(4));
        pair.settle();
        (pair.b.application_runs, pair.b.device_runs) = (false, device_runs);
        let sends = pair.a.device.usage.sends;
        suspect_b(&mut pair);
        pair.wait(99 * MILLISECOND);
        assert_eq!(pair.a.device.usage.sends, sends);
        // A second sign does not restart the wait.
        suspect_b(&mut pair);
        assert_eq!(pair.until(|pair| pair.a.channel.failure().is_some()), 501 * MILLISECOND);
        assert!(pair.a.channel.is_closed());
        let mut received = Vec::new();
        assert_eq!(pair.a.drain(&mut received), Err(ChannelError::PeerGone));
        assert_eq!(received, b"last");
    }
}

#[test]
fn a_live_peer_answers_though_both_windows_are_full() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.pair();
        pair.a.write(&pattern(100_000)).unwrap();
        pair.b.write(&pattern(100_000)).unwrap();
        suspect_b(&mut pair);
        pair.wait(SECOND / 5);
        // The suspicion is over, so a pause is harmless again.
        pair.b.device_runs = false;
        pair.wait(2 * SECOND);
        pair.b.device_runs = true;
        pair.wait(10 * SECOND);
        assert_eq!((pair.a.channel.failure(), pair.b.channel.failure()), (None, None));
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn a_late_frame_of_a_dead_peer_only_restarts_the_wait() {
    let mut pair = UC.pair();
    pair.b.application_runs = false;
    suspect_b(&mut pair);
    pair.wait(450 * MILLISECOND);
    assert_eq!(pair.b.write(b"late"), Ok(4));
    assert_eq!(pair.until(|pair| pair.a.channel.is_closed()), 550 * MILLISECOND);
    assert_eq!(pair.a.channel.failure(), Some(&ChannelError::PeerGone));
}

#[test]
fn a_pause_of_this_side_is_not_held_against_the_peer() {
    let mut pair = UC.pair();
    suspect_b(&mut pair);
    // Each time the channel runs, but its device does not.
    for pause in [100 * MILLISECOND, 60 * SECOND] {
        pair.now = pair.now + pause;
        pair.a.deadline = pair.a.channel.progress(&mut pair.a.device, pair.now);
    }
    pair.wait(SECOND);
    assert_eq!(pair.stream(b"awake"), b"awake");
}

#[test]
fn a_channel_whose_streams_are_complete_just_closes() {
    let mut pair = RC.pair();
    pair.a.finish().unwrap();
    pair.b.finish().unwrap();
    pair.until(|pair| pair.b.drain(&mut Vec::new()).unwrap());
    pair.settle();
    pair.b.device_runs = false;
    assert_eq!(pair.a.read(&mut [0]), Ok(Next::End));
    pair.settle();
    assert!(!pair.a.channel.is_closed());
    suspect_b(&mut pair);
    assert_eq!((pair.a.channel.is_closed(), pair.a.channel.failure()), (true, None));
}

#[test]
fn an_abort_that_nobody_takes_keeps_its_reason_and_closes() {
    let mut pair = RC.pair();
    pair.b.device_runs = false;
    pair.a.channel.abort(&mut pair.a.device, "enough");
    suspect_b(&mut pair);
    assert_eq!(pair.until(|pair| pair.a.channel.is_closed()), 600 * MILLISECOND);
    assert!(matches!(pair.a.channel.failure(), Some(ChannelError::Aborted(_))));
}
