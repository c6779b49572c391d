//! ICMP port-unreachable errors: which fail a queue pair, and which do nothing.

use crate::harness::*;

fn write(a: &Node, b: &Node, id: u64) -> SendRequest<'static> {
    SendRequest::write(id, a.at(0, 8), b.remote(0))
}

/// Completes one request, and returns its packet.
fn hear(a: &mut Node, b: &mut Node) -> Frame {
    let sent = a.start(write(a, b, 0));
    a.feed(&b.feed(&sent));
    assert_eq!(a.successes(), [0]);
    sent[0].clone()
}

fn refuse(a: &mut Node, frames: &[Frame]) -> Vec<(u64, Status)> {
    a.link_mut().refused.extend_from_slice(frames);
    a.output();
    a.outcomes()
}

#[test]
fn an_outstanding_request_to_a_closed_port_fails_at_once() {
    for ipv6 in [false, true] {
        let (mut a, mut b) = Setup { ipv6, ..Setup::default() }.pair();
        hear(&mut a, &mut b);
        a.start(write(&a, &b, 1));
        let mut second = a.start(write(&a, &b, 2));
        second[0].bytes.truncate(12);
        assert_eq!(refuse(&mut a, &second), [(1, Status::RetryExceeded), (2, Status::Flushed)]);
        assert_eq!((a.state(), a.deadline), (QpState::Error, None));
    }
}

#[test]
fn a_stale_or_blind_error_does_nothing() {
    let (mut a, mut b) = pair();
    let acknowledged = hear(&mut a, &mut b);
    let sent = a.start(write(&a, &b, 1)).remove(0);
    let changed = |change: fn(&mut Frame)| {
        let mut frame = sent.clone();
        change(&mut frame);
        frame
    };
    let wrong = [
        acknowledged,
        a.forge(PacketKind::Write, Position::Only, 2, 8),
        a.forge_answer(0, 1),
        changed(|frame| frame.bytes[5] ^= 1),
        changed(|frame| frame.bytes.truncate(11)),
        changed(|frame| frame.envelope.destination_port += 1),
        changed(|frame| frame.envelope.destination = frame.envelope.source),
        changed(|frame| frame.envelope.source = frame.envelope.destination),
    ];
    assert_eq!(refuse(&mut a, &wrong), []);
    assert_eq!(refuse(&mut a, &[&wrong[..], &[sent]].concat()), [(1, Status::RetryExceeded)]);
}

#[test]
fn a_peer_that_has_not_been_heard_since_the_last_reset_gets_its_retries() {
    let (mut a, mut b) = pair();
    for _ in 0..2 {
        let sent = a.start(write(&a, &b, 1));
        assert_eq!(refuse(&mut a, &sent), []);
        let resent = a.wait();
        a.feed(&b.feed(&resent));
        assert_eq!(a.successes(), [1]);
        a.modify(&QpAttrs::to(QpState::Reset));
        b.modify(&QpAttrs::to(QpState::Reset));
        Setup::default().connect(&mut a, &mut b);
    }
}

#[test]
fn a_nic_gets_its_retries() {
    let (mut a, mut b) = pair();
    // No socket numbers its packets so high.
    b.link_mut().ipv4_id = 1000;
    hear(&mut a, &mut b);
    let sent = a.start(write(&a, &b, 1));
    assert_eq!(refuse(&mut a, &sent), []);
}

#[test]
fn one_error_also_fails_the_overdue_queue_pairs_to_that_port_and_no_others() {
    let setup = Setup { depth: 4, ..Setup::default() };
    let (mut a, mut b) = setup.pair();
    let connect_another = |a: &mut Node, b: &mut Node, setup: Setup| {
        setup.connect_another(a, b);
        hear(a, b);
    };
    hear(&mut a, &mut b);
    a.start(write(&a, &b, 1));
    connect_another(&mut a, &mut b, Setup { peer_port: 5000, ..setup });
    a.start(write(&a, &b, 2));
    assert_eq!(a.wait().len(), 2);
    connect_another(&mut a, &mut b, setup);
    a.start(write(&a, &b, 3));
    connect_another(&mut a, &mut b, setup);
    let sent = a.start(write(&a, &b, 4));
    a.link_mut().starts_refusing = true;
    assert_eq!(refuse(&mut a, &sent), [(1, Status::RetryExceeded), (4, Status::RetryExceeded)]);
}

#[test]
fn a_peer_that_has_bound_the_port_since_the_error_gets_its_retries() {
    let (mut a, mut b) = Setup { depth: 4, ..Setup::default() }.pair();
    hear(&mut a, &mut b);
    let sent = a.start(write(&a, &b, 1));
    a.link_mut().starts_refusing = true;
    a.output();
    Setup { depth: 4, ..Setup::default() }.connect_another(&mut a, &mut b);
    hear(&mut a, &mut b);
    a.start(write(&a, &b, 2));
    assert_eq!(a.wait().len(), 2);
    assert_eq!(refuse(&mut a, &sent), [(1, Status::RetryExceeded)]);
}

#[test]
fn where_hosts_may_share_an_address_only_the_quoted_queue_pair_fails() {
    let (mut a, mut b) = pair();
    hear(&mut a, &mut b);
    a.start(write(&a, &b, 1));
    a.wait();
    Setup::default().connect_another(&mut a, &mut b);
    hear(&mut a, &mut b);
    let sent = a.start(write(&a, &b, 2));
    (a.link_mut().kind, a.link_mut().starts_refusing) = (LinkKind::Tcp, true);
    assert_eq!(refuse(&mut a, &sent), [(2, Status::RetryExceeded)]);
}
