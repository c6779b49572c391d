//! Short posts that wait for each other.

use crate::harness::*;

const HOLD: Duration = Duration::from_micros(25);
/// A ping-pong has up to this many requests in flight.
const UNHELD: u64 = 9;

fn write(a: &mut Node, b: &Node, length: u32) -> Vec<Frame> {
    a.start(SendRequest::write(0, a.at(0, length), b.remote(0)))
}

/// Two nodes and the packets in flight, after which the next short post waits.
fn stream() -> (Node, Node, Vec<Frame>) {
    let (mut a, b) = Setup { hold_posts: true, depth: 64, peer_buffer: Some(1 << 20), ..Setup::default() }.pair();
    let sent: Vec<_> = (0..UNHELD).flat_map(|_| write(&mut a, &b, 8)).collect();
    assert_eq!(sent.len() as u64, UNHELD);
    (a, b, sent)
}

#[test]
fn posts_behind_a_stream_leave_together_after_a_moment() {
    let (mut a, b, _) = stream();
    (0..3).for_each(|_| assert_silent(write(&mut a, &b, 8)));
    assert_eq!(a.time_left(), Some(HOLD));
    assert_eq!(summary(&a.wait()), ["WriteOnly 9", "WriteOnly 10", "WriteOnly 11"]);
}

#[test]
fn an_answer_ends_the_wait() {
    let (mut a, mut b, sent) = stream();
    assert_silent(write(&mut a, &b, 8));
    assert_eq!(summary(&a.feed(&b.feed(&sent[..1]))), ["WriteOnly 9"]);
}

#[test]
fn a_long_post_ends_the_wait() {
    let (mut a, b, _) = stream();
    assert_silent(write(&mut a, &b, 8));
    assert_eq!(summary(&write(&mut a, &b, 4097)[..2]), ["WriteOnly 9", "WriteFirst 10"]);
}

#[test]
fn the_post_that_fills_a_batch_ends_the_wait() {
    let (mut a, b, _) = stream();
    (0..31).for_each(|_| assert_silent(write(&mut a, &b, 8)));
    assert!(!write(&mut a, &b, 8).is_empty());
}

#[test]
fn a_program_that_comes_back_late_has_its_next_posts_sent_at_once() {
    let (mut a, b, _) = stream();
    assert_silent(write(&mut a, &b, 8));
    a.pass(Duration::from_millis(1));
    assert_eq!(summary(&a.output()), ["WriteOnly 9"]);
    assert_eq!(summary(&write(&mut a, &b, 8)), ["WriteOnly 10"]);
}

#[test]
fn a_verb_that_would_end_a_held_post_sends_it_first() {
    let verbs: [fn(&mut Node); 3] = [
        |a| a.device.destroy_qp(a.qp).unwrap(),
        |a| a.modify(&QpAttrs::to(QpState::Reset)),
        |a| drop(a.device.deregister(a.mr).unwrap()),
    ];
    for verb in verbs {
        let (mut a, b, _) = stream();
        assert_silent(write(&mut a, &b, 8));
        verb(&mut a);
        assert_eq!(summary(&a.link().outbox), ["WriteOnly 9"]);
    }
}

#[test]
fn by_default_the_core_holds_none() {
    let (mut a, b) = pair();
    (0..2 * UNHELD).for_each(|_| assert_eq!(write(&mut a, &b, 8).len(), 1));
}

#[test]
fn the_host_can_end_the_wait() {
    let (mut a, b, _) = stream();
    assert_silent(write(&mut a, &b, 4096));
    a.release_posts();
    assert_eq!(a.output().len(), 16);
}

#[test]
fn no_post_waits_while_nothing_is_in_flight() {
    let (mut a, b) = Setup { hold_posts: true, ..Setup::default() }.pair();
    (0..2 * UNHELD).for_each(|id| a.post(SendRequest::write(id, a.at(0, 8), b.remote(0))));
    assert_eq!(a.output().len() as u64, 2 * UNHELD);
}
