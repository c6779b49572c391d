//! When a message takes its receive, and what happens if there is none.

use crate::harness::*;

#[test]
fn the_requester_waits_for_the_responders_code_with_its_ack_timer_held() {
    for (rnr_timer, micros) in [(0, 655_360), (1, 10), (2, 20), (3, 30), (4, 40), (5, 60), (12, 640), (31, 491_520)] {
        let (mut a, mut b) = Setup { rnr_timer, timeout: 1, retry_count: 0, ..Setup::default() }.pair();
        let nak = b.feed(&a.start(empty_send(0)));
        assert_eq!(summary(&nak), [format!("Nak({:#x}) 0", 0x20 + rnr_timer)]);
        assert_silent(a.feed(&nak));
        assert_silent(a.start(empty_send(1)));
        assert_eq!(a.time_left(), Some(Duration::from_micros(micros)));
        b.receive(0, 0, 0);
        let probe = a.wait();
        assert_eq!(summary(&a.feed(&b.feed(&probe))), ["SendOnly 1"]);
        assert_eq!(a.successes(), [0]);
    }
}

/// Returns how many tries the requester made, up to 100.
fn refuse_every_try(a: &mut Node, b: &mut Node) -> usize {
    let mut request = a.start(empty_send(0));
    for tries in 1..100 {
        a.feed(&b.feed(&request));
        if a.deadline.is_none() {
            return tries;
        }
        request = a.wait();
    }
    100
}

#[test]
fn rnr_retries_have_a_counter_of_their_own() {
    for rnr_retry in 0..7 {
        let (mut a, mut b) = Setup { rnr_retry, retry_count: 0, ..Setup::default() }.pair();
        let tries = refuse_every_try(&mut a, &mut b) as u64;
        assert_eq!(tries, 1 + u64::from(rnr_retry));
        assert_eq!((a.outcomes(), a.state()), (vec![(0, Status::RnrRetryExceeded)], QpState::Error));
        assert_eq!((b.state(), b.events()), (QpState::Rts, vec![]));
        let counted = [a.count().rnr_naks_received, b.count().rnr_naks_sent, b.count().dropped(DropReason::NoReceive)];
        assert_eq!(counted, [tries; 3]);
    }
}

#[test]
fn seven_rnr_retries_are_endless() {
    let (mut a, mut b) = Setup { retry_count: 0, ..Setup::default() }.pair();
    assert_eq!((refuse_every_try(&mut a, &mut b), a.state()), (100, QpState::Rts));
}

#[test]
fn progress_refills_the_rnr_retries() {
    let (mut a, mut b) = Setup { rnr_retry: 1, ..Setup::default() }.pair();
    for id in 0..3 {
        a.post(empty_send(id));
        exchange(&mut a, &mut b);
        b.receive(id, 0, 0);
        a.pass(Duration::from_millis(1));
        exchange(&mut a, &mut b);
        assert_eq!(a.successes(), [id]);
    }
}

#[test]
fn no_sequence_nak_follows_an_rnr_nak_but_one_is_tolerated() {
    let (mut a, mut b) = Setup { retry_count: 0, ..Setup::default() }.pair();
    let sent = a.start(SendRequest::send(0, a.at(0, 600)));
    let nak = b.feed_one(&sent[0]);
    assert_eq!(summary(&nak), ["Nak(0x2c) 0"]);
    b.assert_drops(&sent[1], DropReason::OutOfSequence);

    assert_silent(a.feed(&[nak[0].clone(), b.forge_answer(0x60, 0)]));
    assert_eq!(a.time_left(), Some(Duration::from_micros(640)));
    b.receive(0, 0, 600);
    a.pass(Duration::from_micros(640));
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), b.bytes(0, 600)), (vec![0], a.bytes(0, 600)));
}

#[test]
fn a_write_with_immediate_data_lands_before_it_needs_its_receive() {
    let (mut a, mut b) = pair();
    let nak = b.feed(&a.start(SendRequest::write(0, a.at(0, 600), b.remote(0)).with_immediate(5)));
    assert_eq!((summary(&nak), b.bytes(0, 512)), (vec!["Nak(0x2c) 2".into()], a.bytes(0, 512)));
    a.feed(&nak);
    b.receive(1, 0, 0);
    let resent = a.wait();
    assert_eq!(summary(&resent), ["WriteLast 2"]);
    b.feed(&resent);
    assert_eq!((b.completion().length, b.bytes(0, 600)), (600, a.bytes(0, 600)));
}
