//! Stalled peers, and dead ones.

use crate::harness::*;

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_killed_peer_is_dead_within_five_seconds() {
    for setup in EVERY_DEVICE {
        for (lifetime, is_sending) in [0, 1, 500, 999, 1001].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let mut pair = setup.pair();
            pair.wait(lifetime * MILLISECOND);
            pair.b.device_runs = false;
            if is_sending {
                pair.a.write(&pattern(50_000)).unwrap();
            }
            let time = pair.until(|pair| pair.a.channel.failure().is_some());
            assert!((3 * SECOND..5 * SECOND).contains(&time), "{time:?} on {setup:?}");
            assert_eq!(pair.a.read(&mut [0]), Err(ChannelError::Dead));
            assert_eq!(pair.a.write(&[0]), Err(ChannelError::Dead));
            assert_eq!((pair.a.channel.liveness(), pair.a.channel.is_closed()), (Liveness::Dead, true));
        }
    }
}

#[test]
fn by_default_a_peer_may_be_silent_for_thirty_seconds() {
    let mut pair = Setup { options: Default::default(), ..UC }.pair();
    pair.b.device_runs = false;
    assert_eq!(pair.until(|pair| pair.a.channel.failure().is_some()).as_secs(), 31);
}

#[test]
fn a_peer_that_is_stopped_for_two_seconds_is_silent_and_survives() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.pair();
        pair.wait(990 * MILLISECOND);
        pair.b.device_runs = false;
        pair.wait(2 * SECOND + 20 * MILLISECOND);
        assert_eq!(pair.a.channel.liveness(), Liveness::Silent);
        pair.b.device_runs = true;
        pair.wait(10 * SECOND);
        assert_eq!(pair.a.channel.liveness(), Liveness::Stalled);
        assert!(pair.stream(&pattern(50_000)) == pattern(50_000));
        pair.assert_every_frame_found_a_receive();
    }
}

#[test]
fn on_rc_the_device_answers_for_an_application_that_computes() {
    let mut pair = RC.pair();
    pair.b.application_runs = false;
    assert_eq!(pair.a.write(b"early"), Ok(5));
    pair.wait(600 * SECOND);
    assert_eq!(pair.a.channel.liveness(), Liveness::Stalled);
    pair.b.application_runs = true;
    pair.settle();
    assert_eq!(ready(pair.b.read(&mut [0; 9])).length, 5);
    assert_eq!(pair.stream(b"late"), b"late");
    assert_eq!((pair.a.channel.failure(), pair.b.channel.failure()), (None, None));
    pair.assert_every_frame_found_a_receive();
}

#[test]
fn a_side_does_not_blame_its_peer_for_its_own_sleep() {
    let mut pair = UC.pair();
    pair.now = pair.now + SECOND;
    // Both have posted a keep-alive that has not left.
    pair.turn();
    pair.now = pair.now + 60 * SECOND;
    for side in [&mut pair.a, &mut pair.b] {
        side.deadline = side.channel.progress(&mut side.device, pair.now);
    }
    assert_eq!(pair.stream(b"awake"), b"awake");
}

#[test]
fn sides_with_different_intervals_keep_each_other_alive() {
    let mut setup = UC;
    (setup.options[0].keep_alive, setup.options[0].timeout) = (10 * MILLISECOND, 30 * MILLISECOND);
    setup.options[1].keep_alive = 3600 * SECOND;
    let mut pair = setup.pair();
    pair.wait(20 * SECOND);
    assert_eq!((pair.a.channel.liveness(), pair.b.channel.failure()), (Liveness::Stalled, None));
    pair.b.device_runs = false;
    assert!(pair.until(|pair| pair.a.channel.is_closed()) <= 40 * MILLISECOND);
}

#[test]
fn a_responder_sends_nothing_until_it_has_heard() {
    for setup in EVERY_DEVICE {
        let mut pair = setup.unstarted();
        pair.start(Role::Responder);
        assert_eq!(pair.b.write(b"first"), Ok(0));
        pair.wait(3 * SECOND);
        assert_eq!(pair.b.device.usage.sends, 0);
        pair.start(Role::Initiator);
        pair.settle();
        assert_eq!(pair.b.write(b"first"), Ok(5));
    }
}

#[test]
fn a_responder_that_never_hears_gives_up() {
    let mut pair = RC.unstarted();
    pair.start(Role::Responder);
    assert!(pair.until(|pair| pair.b.channel.is_closed()) < 5 * SECOND);
    assert_eq!((pair.b.channel.failure(), pair.b.device.usage.sends), (Some(&ChannelError::Dead), 0));
}
