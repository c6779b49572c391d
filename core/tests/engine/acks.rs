//! When ACKs are asked for and sent, and what a requester makes of them.

use crate::harness::*;

/// Empty WRITEs whose ids are their packets' numbers.
pub fn start_writes(a: &mut Node, count: u64) -> Vec<Frame> {
    (0..count).for_each(|id| a.post(SendRequest::write(id, Payload::EMPTY, RemoteAddress::default())));
    a.output()
}

#[test]
fn one_ack_answers_a_batch_and_completes_all_before_it() {
    let (mut a, mut b) = pair();
    let ack = b.feed(&start_writes(&mut a, 4)[..3]);
    assert_eq!(summary(&ack), ["Ack 2"]);
    a.feed(&ack);
    assert_eq!(a.successes(), [0, 1, 2]);
}

#[test]
fn any_nak_acknowledges_up_to_the_packet_before_its_own() {
    for syndrome in [0x21, 0x60, 0x61, 0x62, 0x63] {
        let (mut a, b) = pair();
        start_writes(&mut a, 3);
        a.feed_one(&b.forge_answer(syndrome, 2));
        let done: Vec<_> = a.outcomes().into_iter().filter(|(_, status)| *status == Status::Success).collect();
        assert_eq!(done, [(0, Status::Success), (1, Status::Success)]);
    }
}

#[test]
fn read_data_and_an_atomics_result_acknowledge_earlier_writes() {
    for atomic in [false, true] {
        let (mut a, mut b) = pair();
        b.feed(&start_writes(&mut a, 2));
        let fetch = if atomic { add(2, &a, &b, 1) } else { SendRequest::read(2, a.at(0, 8), b.remote(0)) };
        let answer = b.feed(&a.start(fetch));
        a.feed(&answer);
        assert_eq!((answer.len(), a.successes()), (1, vec![0, 1, 2]));
    }
}

#[test]
fn stale_responses_and_psns_that_were_never_sent_are_ignored() {
    let (mut a, b) = pair();
    start_writes(&mut a, 3);
    a.feed_one(&b.forge_answer(31, 0));
    assert_eq!(a.successes(), [0]);
    for (syndrome, number) in [31, 0x21, 0x60, 0x62].into_iter().flat_map(|byte| [-1, 0, 3, 1 << 22].map(|n| (byte, n)))
    {
        a.assert_drops(&b.forge_answer(syndrome, number), DropReason::StaleResponse);
    }
    assert_eq!((a.completions(), a.state()), (vec![], QpState::Rts));
}

#[test]
fn a_response_that_does_not_fit_its_request_is_dropped() {
    let (mut a, mut b) = pair();
    let data = |position, number, length| b.forge(PacketKind::ReadResponse, position, number, length);
    start_writes(&mut a, 1);
    a.assert_drops(&data(Position::Only, 0, 0), DropReason::BadResponse);
    a.assert_drops(&b.forge_answer(0x7f, 0), DropReason::BadResponse);
    let request = a.start(SendRequest::read(1, a.at(0, 300), b.remote(0)));
    let atomic_result = b.forge_answer(31, 1).edited(|headers| {
        (headers.bth.opcode.0, headers.atomic_ack) = (0x12, Some(0));
    });
    let refusing_data = data(Position::First, 1, 256).with_syndrome(0x62);
    for bad in [
        data(Position::First, 1, 255),
        data(Position::First, 1, 300),
        data(Position::Only, 1, 256),
        atomic_result,
        refusing_data,
    ] {
        a.assert_drops(&bad, DropReason::BadResponse);
    }
    assert!(a.is_untouched());
    b.feed_one(&a.forge(PacketKind::Write, Position::Only, 0, 0));
    a.feed(&b.feed(&request));
    assert_eq!(a.successes(), [0, 1]);
}

#[test]
fn an_ack_that_reaches_a_read_or_an_atomic_causes_a_retry_and_no_completion() {
    for (atomic, number) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let (mut a, b) = pair();
        a.post(if atomic { add(0, &a, &b, 1) } else { SendRequest::read(0, a.at(0, 8), b.remote(0)) });
        let requests = a.start(SendRequest::write(1, Payload::EMPTY, b.remote(0)));
        assert_eq!(summary(&a.feed_one(&b.forge_answer(31, number))), summary(&requests));
        assert_eq!(a.completions(), []);
    }
}

#[test]
fn an_ack_never_overtakes_read_data() {
    let (mut a, mut b) = pair();
    a.post(SendRequest::read(0, a.at(0, 2 * MTU), b.remote(0)));
    let requests = a.start(SendRequest::write(1, Payload::EMPTY, b.remote(0)));
    b.link_mut().room = 1;
    assert_eq!(summary(&b.feed_one(&requests[0])), ["ReadResponseFirst 0"]);
    b.link_mut().room = 9;
    assert_eq!(summary(&b.feed_one(&requests[1])), ["ReadResponseLast 1", "Ack 2"]);
}

#[test]
fn an_ack_is_asked_for_on_every_last_packet_and_several_times_in_a_window() {
    let (mut a, b) = pair();
    a.post(SendRequest::write(0, a.at(0, 3 * MTU), b.remote(0)).unsignalled());
    let window = a.start(SendRequest::write(1, a.at(0, 300 * MTU), b.remote(0)));
    let asking: Vec<_> = window.iter().filter(|frame| frame.asks_for_ack()).map(Frame::number).collect();
    assert_eq!(asking, [2, 10, 18, 26, 31]);
}

/// `b` has answered one message at once, and has just got the next.
fn ping_pong() -> (Node, Node) {
    let (mut a, mut b) = pair();
    for id in 0..3 {
        a.receive(id, 0, 0);
        b.receive(id, 0, 0);
    }
    assert_eq!(summary(&b.feed(&a.start(empty_send(0)))), ["Ack 0"]);
    b.post(empty_send(0));
    exchange(&mut b, &mut a);
    assert_silent(b.feed(&a.start(empty_send(1))));
    (a, b)
}

#[test]
fn in_a_ping_pong_the_ack_leaves_behind_the_answer() {
    let (_, mut b) = ping_pong();
    assert_eq!(summary(&b.start(empty_send(1))), ["SendOnly 1", "Ack 1"]);
}

#[test]
fn a_held_ack_leaves_alone_if_no_answer_comes_and_the_next_is_not_held() {
    let (mut a, mut b) = ping_pong();
    assert_eq!(b.time_left(), Some(Duration::from_micros(25)));
    assert_eq!(summary(&b.wait()), ["Ack 1"]);
    assert_eq!(summary(&b.feed(&a.start(empty_send(2)))), ["Ack 2"]);
}

/// `b` answers each of `a`'s messages at once. If `waits`, `a` sends the next only when the last has
/// completed. Returns the messages whose ACK left with the answer, and those for whose ACK `a` had to wait.
fn rally(a: &mut Node, b: &mut Node, messages: std::ops::Range<u64>, waits: bool) -> (Vec<u64>, Vec<u64>) {
    let (mut acknowledged, mut stalled) = (Vec::new(), Vec::new());
    for id in messages {
        a.receive(id, 0, 0);
        b.receive(id, 0, 0);
        let mut answer = b.feed(&a.start(empty_send(id)));
        answer.extend(b.start(empty_send(id)));
        if answer.len() == 2 {
            acknowledged.push(id);
        } else if waits {
            assert_eq!(b.time_left(), Some(Duration::from_micros(25)));
            answer.extend(b.wait());
            stalled.push(id);
        }
        assert_silent(b.feed(&a.feed(&answer)));
        a.successes();
        b.successes();
    }
    (acknowledged, stalled)
}

#[test]
fn a_long_ping_pong_has_one_ack_for_eight_messages_and_the_last_follows_alone() {
    let (mut a, mut b) = pair();
    assert_eq!(rally(&mut a, &mut b, 0..26, false).0, [0, 1, 2, 3, 7, 15, 23]);
    assert_eq!(b.time_left(), Some(Duration::from_micros(25)));
    a.feed(&b.wait());
    assert_eq!(a.successes(), [24, 25]);
}

#[test]
fn a_peer_that_waits_for_each_ack_is_held_up_ever_less_often_and_a_change_of_habit_is_noticed() {
    let (mut a, mut b) = pair();
    assert_eq!(rally(&mut a, &mut b, 0..300, true).1, [4, 13, 30, 63, 128, 257]);
    rally(&mut a, &mut b, 300..532, false);
    assert_eq!(rally(&mut a, &mut b, 532..550, true).1, [532, 537, 546]);
}

#[test]
fn a_held_ack_leaves_when_its_queue_pair_is_destroyed_or_reset() {
    let (_, mut b) = ping_pong();
    b.device.destroy_qp(b.qp).unwrap();
    assert_eq!(summary(&b.link().outbox), ["Ack 1"]);

    let (_, mut b) = ping_pong();
    b.modify(&QpAttrs::to(QpState::Reset));
    assert_eq!(summary(&b.link().outbox), ["Ack 1"]);
}
