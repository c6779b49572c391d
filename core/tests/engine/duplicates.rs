//! What a responder does with a request that is early, or that it has seen before.

use crate::harness::*;

#[test]
fn a_gap_earns_one_nak_and_then_silence_until_it_is_filled() {
    let (mut a, mut b) = pair();
    let sent = a.start(SendRequest::write(0, a.at(0, 5 * MTU), b.remote(0)));
    b.feed_one(&sent[0]);
    assert_eq!(summary(&b.feed_one(&sent[2])), ["Nak(0x60) 1"]);
    b.assert_drops(&sent[3], DropReason::OutOfSequence);
    b.assert_drops(&sent[2], DropReason::OutOfSequence);
    b.feed_one(&sent[1]);
    assert_eq!(summary(&b.feed_one(&sent[3])), ["Nak(0x60) 2"]);
    assert_eq!(b.count().naks_sent, 2);
}

#[test]
fn a_duplicate_send_or_write_gets_the_latest_ack_and_is_not_executed() {
    let (mut a, mut b) = pair();
    (0..2).for_each(|id| b.receive(id, 0, 8));
    a.post(SendRequest::send(0, a.at(0, 8)));
    let sent = a.start(SendRequest::write(1, a.at(0, 300), b.remote(100)));
    b.feed(&sent);
    assert_eq!(b.successes(), [0]);
    b.store(0, &[0; 400]);
    for duplicate in &sent {
        let answer = b.feed_one(duplicate);
        assert_eq!((summary(&answer), answer[0].msn()), (vec!["Ack 2".into()], Some(2)));
    }
    assert_eq!((b.completions(), b.bytes(0, 400), b.count().duplicates), (vec![], vec![0; 400], 3));
}

/// A READ of three packets that has been answered.
fn answered_read() -> (Node, Node, Frame) {
    let (mut a, mut b) = pair();
    let request = a.start(SendRequest::read(0, a.at(0, 3 * MTU), b.remote(1000))).remove(0);
    a.feed(&b.feed_one(&request));
    (a, b, request)
}

fn renumbered(frame: &Frame, number: i32) -> Frame {
    frame.edited(|headers| headers.bth.psn = FIRST_PSN.plus(number as u32))
}

#[test]
fn a_duplicate_read_is_served_again_from_memory() {
    let (_, mut b, request) = answered_read();
    b.store(1000, &[7; 768]);
    let again = b.feed_one(&request);
    assert_eq!(summary(&again), ["ReadResponseFirst 0", "ReadResponseMiddle 1", "ReadResponseLast 2"]);
    assert!(again.iter().all(|frame| frame.payload() == [7; 256]));
    assert_eq!(again[2].msn(), Some(1));
}

#[test]
fn a_read_that_resumes_midway_is_answered_from_first_or_only() {
    let (_, mut b, request) = answered_read();
    let two = b.feed_one(&renumbered(&request, 1).with_reth(b.remote(1256), 512));
    assert_eq!(summary(&two), ["ReadResponseFirst 1", "ReadResponseLast 2"]);
    assert_eq!(two[0].payload(), b.bytes(1256, 256));
    let one = b.feed_one(&renumbered(&request, 2).with_reth(b.remote(1512), 256));
    assert_eq!(summary(&one), ["ReadResponseOnly 2"]);
}

#[test]
fn a_duplicate_read_outside_its_original_is_dropped() {
    let (_, mut b, request) = answered_read();
    for (number, offset, length) in [(0, 999, 256), (0, 1001, 768), (0, 1000, 769), (1, 1000, 768), (-1, 1000, 256)] {
        b.assert_drops(&renumbered(&request, number).with_reth(b.remote(offset), length), DropReason::UnknownDuplicate);
    }
    assert_eq!(b.state(), QpState::Rts);
}

#[test]
fn a_duplicate_read_has_its_key_checked_again() {
    let (_, mut b, request) = answered_read();
    let wrong_key = request.edited(|headers| headers.reth.as_mut().unwrap().remote.key.0 ^= 1 << 31);
    assert_eq!(summary(&b.feed_one(&wrong_key)), ["Nak(0x62) 0"]);
    assert_eq!((b.state(), b.events()), (QpState::Error, vec![Event::QpAccessViolation(b.qp)]));

    let (_, mut b, request) = answered_read();
    b.device.deregister(b.mr).unwrap();
    assert_eq!(summary(&b.feed_one(&request)), ["Nak(0x62) 0"]);
}

/// A responder that is busy with a duplicate READ, and has since heard that the reader is done.
fn serving_a_needless_duplicate() -> Node {
    let (mut a, mut b, request) = answered_read();
    b.try_receive(1, Payload::EMPTY).unwrap();
    let done = a.start(empty_send(1)).remove(0);
    b.link_mut().room = 1;
    b.feed(&[request, done]);
    assert_eq!(b.successes(), [1]);
    b.link_mut().room = usize::MAX;
    b
}

#[test]
fn a_queue_pair_that_goes_while_serving_a_needless_duplicate_still_sends_its_last_ack() {
    let mut b = serving_a_needless_duplicate();
    b.device.destroy_qp(b.qp).unwrap();
    assert_eq!(summary(&b.output()), ["Ack 3"]);
}

#[test]
fn a_region_may_go_while_a_needless_duplicate_of_its_read_is_being_served() {
    let mut b = serving_a_needless_duplicate();
    b.device.deregister(b.mr).unwrap();
    assert_eq!(summary(&b.output()), ["Nak(0x62) 1", "Ack 3"]);
    assert_eq!((b.state(), b.events()), (QpState::Rts, vec![]));
}

#[test]
fn an_early_resend_of_a_read_that_arrives_after_its_region_has_gone_fails_nobody() {
    let (mut a, mut b) = Setup { early_resend: true, ..Setup::default() }.pair();
    let (mr, remote) = b.extra_region(Access::all());
    let (request, resent) = (a.start(SendRequest::read(1, a.at(0, 8), remote)), a.wait());
    a.feed(&b.feed(&request));
    b.deregister(mr).unwrap();
    a.feed(&b.feed(&resent));
    assert_eq!((a.successes(), a.state(), b.state(), b.events()), (vec![1], QpState::Rts, QpState::Rts, vec![]));
}

#[test]
fn the_depth_cannot_be_lowered_past_atomics_that_have_run_and_not_been_answered() {
    let (mut a, mut b) = pair();
    (0..4).for_each(|id| a.post(add(id, &a, &b, 1)));
    b.link_mut().room = 0;
    b.feed(&a.output());
    let mut lower = QpAttrs::to(QpState::Sqd);
    b.modify(&lower);
    lower.max_dest_rd_atomic = Some(1);
    assert!(matches!(cause(b.device.modify_qp(b.qp, &lower)), Cause::Invalid(_)));
    b.link_mut().room = usize::MAX;
    a.feed(&b.output());
    assert_eq!(a.successes(), [0, 1, 2, 3]);
    b.modify(&lower);
}

#[test]
fn a_duplicate_read_leaves_a_message_in_progress_alone() {
    let (mut a, mut b, request) = answered_read();
    b.receive(1, 0, 600);
    let send = a.start(SendRequest::send(1, a.at(5000, 600)));
    b.feed_one(&send[0]);
    assert_eq!(b.feed_one(&request).len(), 3);
    let answer = b.feed(&send[1..]);
    assert_eq!((summary(&answer), answer[0].msn()), (vec!["Ack 5".into()], Some(2)));
    assert_eq!((b.completion().length, b.bytes(0, 600)), (600, a.bytes(5000, 600)));
}

#[test]
fn a_duplicate_atomic_returns_the_saved_value_and_does_not_run() {
    let (mut a, mut b) = pair();
    b.store(0, &10_u64.to_ne_bytes());
    a.post(add(0, &a, &b, 1));
    let requests = a.start(SendRequest::compare_swap(1, a.at(8, 8), b.remote(0), 11, 10));
    for _ in 0..2 {
        let found: Vec<_> = b.feed(&requests).iter().map(|frame| frame.headers().atomic_ack).collect();
        assert_eq!(found, [Some(10), Some(11)]);
    }
    b.feed_one(&requests[0]);
    assert_eq!(b.word(0), 10);
}

#[test]
fn exactly_max_dest_rd_atomic_records_are_kept() {
    let (mut a, mut b) = Setup { rd_atomic: 3, ..Setup::default() }.pair();
    (0..4).for_each(|id| a.post(add(id, &a, &b, 1)));
    let carried = exchange(&mut a, &mut b);
    b.assert_drops(&carried[0], DropReason::UnknownDuplicate);
    assert_eq!(summary(&b.feed_one(&carried[1])), ["AtomicAcknowledge 1"]);
}

#[test]
fn a_peer_that_exceeds_the_depth_gets_its_earlier_answers_and_then_a_nak() {
    let (mut a, mut b) = Setup { rd_atomic: 3, ..Setup::default() }.pair();
    b.store(0, &[0; 8]);
    let request = a.start(add(0, &a, &b, 1)).remove(0);
    let answers = b.feed(&[0, 1, 2, 3].map(|number| renumbered(&request, number)));
    assert_eq!(summary(&answers), ["AtomicAcknowledge 0", "AtomicAcknowledge 1", "AtomicAcknowledge 2", "Nak(0x61) 3"]);
    assert_eq!(b.word(0), 3);
}
