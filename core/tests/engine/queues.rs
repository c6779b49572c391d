//! Completion queues and shared receive queues, and their events.

use crate::harness::*;

/// Delivers one empty SEND.
fn deliver(a: &mut Node, b: &mut Node, request: SendRequest<'_>) {
    b.receive(request.id, 0, 0);
    a.post(request);
    exchange(a, b);
}

#[test]
fn an_armed_queue_raises_one_event_for_its_next_completion() {
    let (mut a, mut b) = pair();
    deliver(&mut a, &mut b, empty_send(0));
    b.device.arm_cq(b.cq, Notify::Any).unwrap();
    b.device.arm_cq(b.cq, Notify::Solicited).unwrap();
    assert_eq!(b.events(), []);
    deliver(&mut a, &mut b, empty_send(1));
    assert_eq!(b.events(), [Event::Completion(b.cq)]);
    deliver(&mut a, &mut b, empty_send(2));
    assert_eq!(b.events(), []);
}

#[test]
fn a_queue_armed_for_solicited_completions_wakes_for_those_and_for_failures() {
    let (mut a, mut b) = pair();
    b.device.arm_cq(b.cq, Notify::Solicited).unwrap();
    deliver(&mut a, &mut b, empty_send(0));
    assert_eq!(b.events(), []);
    deliver(&mut a, &mut b, empty_send(1).solicited());
    assert_eq!(b.events(), [Event::Completion(b.cq)]);

    b.device.arm_cq(b.cq, Notify::Solicited).unwrap();
    b.receive(2, 0, 0);
    b.modify(&QpAttrs::to(QpState::Error));
    assert_eq!(b.events(), [Event::Completion(b.cq)]);
}

#[test]
fn sends_and_receives_complete_on_their_own_queues() {
    let (mut a, mut b) = pair();
    let recv_cq = a.create_cq(4).unwrap();
    a.switch_to_new_qp(|spec| spec.recv_cq = recv_cq);
    b.switch_to_new_qp(|_| {});
    Setup::default().connect(&mut a, &mut b);
    deliver(&mut a, &mut b, empty_send(0));
    deliver(&mut b, &mut a, empty_send(1));
    assert_eq!(a.successes(), [0]);
    a.cq = recv_cq;
    assert_eq!(a.successes(), [1]);
}

#[test]
fn an_overrun_fails_the_queue_pair_and_the_message_whose_completion_was_lost() {
    let (mut a, mut b) = Setup { cq_depth: 2, ..Setup::default() }.pair();
    for id in 0..2 {
        deliver(&mut a, &mut b, empty_send(id));
        assert_eq!(a.successes(), [id]);
    }
    deliver(&mut a, &mut b, empty_send(2));
    assert_eq!(a.outcomes(), [(2, Status::RemoteOperation)]);
    assert_eq!((b.state(), b.events()), (QpState::Error, vec![Event::CqOverrun(b.cq), Event::QpFatal(b.qp)]));
    assert_eq!(b.successes(), [0, 1]);
    assert_eq!(cause(b.device.poll_cq(b.cq, &mut [Completion::default()])), Cause::CqOverrun);
}

#[test]
fn an_overrun_by_sends_fails_the_queue_pair_on_every_transport() {
    for transport in [Transport::Rc, Transport::Uc, Transport::Ud] {
        let (mut a, b) = Setup { cq_depth: 1, ..Setup::of(transport) }.pair();
        let mut request = empty_send(0);
        request.destination = (transport == Transport::Ud).then(|| a.destination());
        a.device.post_send(a.qp, &[request; 4]).unwrap();
        let sent = a.output();
        if transport == Transport::Rc {
            a.feed_one(&b.forge_answer(31, sent.len() as i32 - 1));
        }
        assert_eq!((a.state(), a.events()), (QpState::Error, vec![Event::CqOverrun(a.cq), Event::QpFatal(a.qp)]));
        assert_eq!(a.successes(), [0]);
    }
}

/// Two connections whose queue pairs at `b` share a queue of four receives, which is full.
fn sharing() -> (Node, Node, Srq, [(Qp, Qp); 2]) {
    let (mut a, mut b) = Setup::default().unconnected();
    let srq = b.device.create_srq(&SrqSpec::new(b.pd, 4)).unwrap();
    let connections = [(); 2].map(|()| {
        let ends = (a.switch_to_new_qp(|_| {}), b.switch_to_new_qp(|spec| spec.srq = Some(srq)));
        Setup::default().connect(&mut a, &mut b);
        ends
    });
    let receives = [0, 1, 2, 3].map(|id| RecvRequest::new(id, b.at(id as usize * 1000, 600)));
    b.post_srq_recv(srq, &receives).unwrap();
    (a, b, srq, connections)
}

#[test]
fn interleaved_messages_each_take_a_shared_receive_at_their_first_packet() {
    let (mut a, mut b, srq, [(first, _), _]) = sharing();
    let one = a.start(SendRequest::send(0, a.at(0, 300)));
    a.qp = first;
    let other = a.start(SendRequest::send(1, a.at(5000, 400)));
    b.feed_one(&one[0]);
    assert_eq!(cause(b.post_srq_recv(srq, &[RecvRequest::new(4, Payload::EMPTY)])), Cause::QueueFull);
    b.feed(&other);
    b.feed_one(&one[1]);
    let got = b.completions();
    assert_eq!(got.iter().map(|got| (got.id, got.length)).collect::<Vec<_>>(), [(1, 400), (0, 300)]);
    assert!(got[1].qpn == b.qpn() && got[0].qpn != b.qpn());
    assert_eq!((b.bytes(0, 300), b.bytes(1000, 400)), (a.bytes(0, 300), a.bytes(5000, 400)));
    assert!(matches!(cause(b.try_receive(5, Payload::EMPTY)), Cause::Invalid(_)));
}

#[test]
fn a_shared_queue_reports_once_that_it_fell_below_its_limit_and_then_runs_dry() {
    let (mut a, mut b, srq, _) = sharing();
    assert!(matches!(cause(b.arm_srq(srq, 5)), Cause::TooLarge { value: 5, limit: 4, .. }));
    b.arm_srq(srq, 3).unwrap();
    for events in [&[][..], &[Event::SrqLimit(srq)], &[], &[]] {
        b.feed(&a.start(empty_send(0)));
        assert_eq!(b.events(), events);
    }
    assert_eq!(summary(&b.feed(&a.start(empty_send(0)))), ["Nak(0x2c) 4"]);
}

#[test]
fn a_failed_queue_pair_flushes_only_the_shared_receive_that_it_had_taken() {
    let (mut a, mut b, _, [(first, _), _]) = sharing();
    b.feed(&a.start(SendRequest::send(0, a.at(0, 300)))[..1]);
    b.modify(&QpAttrs::to(QpState::Error));
    assert_eq!((b.outcomes(), b.events()), (vec![(0, Status::Flushed)], vec![Event::LastReceive(b.qp)]));
    b.modify(&QpAttrs::to(QpState::Error));
    a.qp = first;
    b.feed(&a.start(empty_send(1)));
    assert_eq!((b.successes(), b.events()), (vec![1], vec![]));
}

#[test]
fn the_events_of_a_destroyed_object_go_with_it() {
    let (mut a, mut b, srq, connections) = sharing();
    b.arm_srq(srq, 4).unwrap();
    b.device.arm_cq(b.cq, Notify::Any).unwrap();
    b.feed(&a.start(empty_send(0)));
    b.modify(&QpAttrs::to(QpState::Error));
    connections.iter().for_each(|(_, qp)| b.destroy_qp(*qp).unwrap());
    b.destroy_srq(srq).unwrap();
    assert_eq!(b.events(), [Event::Completion(b.cq)]);
}
