//! What a queue pair and a device say of themselves.

use crate::harness::*;

fn micros(count: u64) -> Option<Duration> {
    Some(Duration::from_micros(count))
}

fn write(a: &Node, b: &Node, length: u32) -> SendRequest<'static> {
    SendRequest::write(0, a.at(0, length), b.remote(0))
}

#[test]
fn each_byte_counts_once_and_the_result_of_an_atomic_not_at_all() {
    let (mut a, mut b) = pair();
    (0..2).for_each(|id| b.receive(id, 0, 1000));
    let (short, long) = (SendRequest::send(0, a.at(0, 3)), SendRequest::send(0, a.at(0, 1000)));
    for request in [write(&a, &b, 900), short, long, SendRequest::read(0, a.at(0, 600), b.remote(0)), add(0, &a, &b, 1)]
    {
        b.feed(&a.start(request));
        let again = a.wait();
        a.feed(&b.feed(&again));
        a.completion();
    }
    let (near, far) = (a.statistics(), b.statistics());
    assert_eq!([near.bytes_sent, far.bytes_received], [Some(1903); 2]);
    assert_eq!([near.bytes_received, far.bytes_sent], [Some(600); 2]);
    assert_eq!((near.packets, near.retransmits, a.retransmits()), (Some(4 + 1 + 4 + 3 + 1), Some(5), 5));
    assert_eq!((a.count().timeouts, b.count().duplicates), (5, 5));
}

#[test]
fn what_is_outstanding_shrinks_with_each_ack() {
    let (mut a, b) = pair();
    a.post(write(&a, &b, 1000));
    a.start(write(&a, &b, 300));
    for (number, requests, bytes) in [(-1, 2, 1300), (1, 2, 788), (3, 1, 300), (4, 1, 44), (5, 0, 0)] {
        a.feed_one(&b.forge_answer(31, number));
        assert_eq!((a.statistics().outstanding, a.statistics().outstanding_bytes), (Some(requests), Some(bytes)));
    }
    assert_eq!(a.statistics().window, Some(32 * u64::from(MTU)));
}

#[test]
fn each_time_counts_from_its_own_event_and_anew_after_a_reset() {
    let times = |node: &mut Node, later| {
        node.pass(Duration::from_micros(later));
        node.device.set_time(node.clock.get());
        let Statistics { since_acknowledged, since_moved, since_heard, .. } = node.statistics();
        [since_acknowledged, since_moved, since_heard]
    };
    let (mut a, mut b) = pair();
    assert_eq!((a.statistics().rtt, a.statistics().min_rtt), (None, None));
    for rtt in [800, 1600] {
        let ack = b.feed(&a.start(write(&a, &b, 8)));
        a.pass(Duration::from_micros(rtt));
        a.feed(&ack);
    }
    assert_eq!((a.statistics().rtt, a.statistics().min_rtt), (micros(900), micros(800)));
    assert_eq!(times(&mut a, 100), [micros(100); 3]);
    let sent = b.start(write(&b, &a, 8));
    a.feed(&sent);
    assert_eq!(times(&mut a, 20), [120, 20, 20].map(micros));
    a.feed(&sent);
    assert_eq!(times(&mut a, 3), [123, 23, 3].map(micros));
    a.modify(&QpAttrs::to(QpState::Reset));
    assert_eq!(times(&mut a, 7), [micros(7); 3]);

    let (mut a, b) = Setup::of(Transport::Uc).pair();
    a.start(write(&a, &b, 8));
    assert_eq!(times(&mut a, 5)[..2], [None, micros(5)]);
}

#[test]
fn it_names_what_holds_the_sender_back() {
    let limit = |setup: Setup, read_packets: &[u32], write_packets: u32| {
        let (mut a, b) = setup.pair();
        read_packets.iter().for_each(|packets| a.post(SendRequest::read(0, a.at(0, packets * MTU), b.remote(0))));
        a.start(write(&a, &b, write_packets * MTU));
        a.statistics().limited_by.unwrap()
    };
    let (usual, buffer) = (Setup::default(), |packets| Some(packets * (MTU + 512)));
    assert_eq!(limit(usual, &[], 32), SendLimit::Program);
    assert_eq!(limit(usual, &[1; 4], 32), SendLimit::CongestionWindow);
    assert_eq!(limit(usual, &[1; 5], 32), SendLimit::ReadDepth);
    assert_eq!(limit(usual, &[100], 32), SendLimit::CongestionWindow);
    assert_eq!(limit(Setup { peer_buffer: buffer(31), ..usual }, &[], 99), SendLimit::SocketBuffer);
    assert_eq!(limit(Setup { own_buffer: buffer(31), ..usual }, &[100], 1), SendLimit::SocketBuffer);
    assert_eq!(limit(Setup { own_buffer: buffer(31), ..usual }, &[], 99), SendLimit::CongestionWindow);
}

#[test]
fn a_missing_receive_is_named_until_the_peer_falls_silent() {
    let (mut a, mut b) = Setup { early_resend: true, ..Setup::default() }.pair();
    let mut sent = a.start(empty_send(0));
    for naks in 1..3 {
        a.feed(&b.feed(&sent));
        sent = a.wait();
        assert_eq!(
            (a.statistics().limited_by, a.statistics().rnr_naks),
            (Some(SendLimit::ReceiverNotReady), Some(naks))
        );
    }
    a.wait();
    assert_eq!(a.statistics().limited_by, Some(SendLimit::Silence));
    a.modify(&QpAttrs::to(QpState::Error));
    assert_eq!(a.statistics().limited_by, None);
}

#[test]
fn a_stream_is_named_before_shared_memory_and_that_before_the_network() {
    let (mut a, _) = pair();
    for (kind, shares_memory, named) in [
        (LinkKind::Ethernet, false, LinkKind::Ethernet),
        (LinkKind::Udp, true, LinkKind::Shm),
        (LinkKind::Tcp, true, LinkKind::Tcp),
    ] {
        (a.link_mut().kind, a.link_mut().shm.reaches_peer) = (kind, shares_memory);
        assert_eq!(a.statistics().link, named);
    }
}

#[test]
fn the_first_drop_of_each_kind_is_given_once() {
    let (a, mut b) = pair();
    let send = a.forge(PacketKind::Send, Position::Only, 0, 0);
    let bad = [
        (send.edited(|headers| headers.bth.version = 1), DropReason::WrongVersion),
        (send.edited(|headers| headers.bth.destination = Qpn::new(2)), DropReason::UnknownQp),
        (a.forge_answer(31, 0), DropReason::StaleResponse),
        (send.with_bytes(|bytes| bytes[2] = 0), DropReason::WrongPKey),
    ];
    for is_first in [true, false] {
        for (frame, reason) in &bad {
            b.assert_drops(frame, *reason);
            assert_eq!(b.take_first_drop(), is_first.then_some((*reason, a.link().gid)));
        }
    }
}

#[test]
fn packets_that_are_sent_received_or_refused_count_as_moved() {
    let (mut a, mut b) = pair();
    let sent = a.start(write(&a, &b, 5 * MTU));
    (1..4).for_each(|count| _ = a.feed_one(&b.forge_answer(31, count)));
    a.link_mut().refused.push(sent[4].clone());
    a.output();
    assert_eq!((a.outcomes(), a.packets_moved()), (vec![(0, Status::RetryExceeded)], 5 + 3 + 1));
    a.link_mut().errors = 10;
    assert_eq!((a.count().link_errors, a.packets_moved()), (11, 9));
    assert_eq!((b.feed(&sent).len(), b.packets_moved()), (1, 6));
}
