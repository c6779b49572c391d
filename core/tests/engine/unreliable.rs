//! UC and UD.

use crate::harness::*;

fn uc() -> (Node, Node) {
    Setup::of(Transport::Uc).pair()
}

#[test]
fn uc_sends_and_writes_complete_at_once_and_are_never_acknowledged() {
    let (mut a, mut b) = uc();
    (0..2).for_each(|id| b.receive(id, 0, 600));
    a.post(SendRequest::send(0, a.at(0, 600)).with_immediate(1));
    a.post(SendRequest::write(1, Payload::Inline(&[9; 64]), b.remote(600)));
    let sent = a.start(SendRequest::write(2, a.at(0, 60_000), b.remote(1000)).with_immediate(2));
    assert_eq!((a.successes(), a.deadline), (vec![0, 1, 2], None));
    assert!(!sent.iter().any(Frame::asks_for_ack));

    let asking: Vec<_> = sent.iter().map(|frame| frame.edited(|headers| headers.bth.ack_request = true)).collect();
    assert_silent(b.feed(&asking));
    let got: Vec<_> = b.completions().iter().map(|got| (got.kind, got.length, got.immediate)).collect();
    assert_eq!(got, [(CompletionKind::Recv, 600, Some(1)), (CompletionKind::RecvWrite, 60_000, Some(2))]);
    assert_eq!(b.bytes(0, 664), [a.bytes(0, 600), vec![9; 64]].concat());
    assert!(b.bytes(1000, 60_000) == a.bytes(0, 60_000));
}

#[test]
fn uc_drops_a_message_that_lost_any_packet_and_gives_its_receive_to_the_next() {
    for (lost, next_length) in (0..3).flat_map(|lost| [(lost, 8), (lost, 600)]) {
        let (mut a, mut b) = uc();
        (0..2).for_each(|id| b.receive(id, 0, 600));
        a.post(SendRequest::send(0, a.at(0, 600)));
        let mut sent = a.start(SendRequest::send(1, a.at(1000, next_length)));
        sent.remove(lost);
        assert_silent(b.feed(&sent));
        let got = b.completion();
        assert_eq!((got.id, got.length, b.state()), (0, next_length, QpState::Rts));
        assert_eq!(b.bytes(0, next_length as usize), a.bytes(1000, next_length as usize));
        assert_eq!(b.count().dropped(DropReason::OutOfSequence), 2 - lost as u64);
    }
}

#[test]
fn uc_takes_a_first_packet_that_interrupts_a_message_as_a_new_one() {
    let (a, mut b) = uc();
    b.receive(0, 0, 1024);
    let packets = [(Position::First, 0, 256), (Position::First, 1, 256), (Position::Last, 2, 4)];
    b.feed(&packets.map(|(position, number, length)| a.forge(PacketKind::Send, position, number, length)));
    assert_eq!(b.completion().length, 260);
}

#[test]
fn uc_drops_a_whole_message_that_it_cannot_take_and_lives_on() {
    let (mut a, mut b) = uc();
    let sent = a.start(SendRequest::send(0, a.at(0, 300)));
    b.assert_drops(&sent[0], DropReason::NoReceive);
    b.receive(7, 0, 8);
    b.assert_drops(&sent[1], DropReason::OutOfSequence);
    b.assert_drops(&a.start(SendRequest::send(1, a.at(0, 9)))[0], DropReason::ReceiveTooSmall);
    b.assert_drops(&a.start(SendRequest::write(2, a.at(0, 9), b.remote(REGION)))[0], DropReason::AccessDenied);
    b.assert_drops(&a.forge(PacketKind::Send, Position::First, 0, 4), DropReason::InvalidRequest);
    b.assert_drops(&a.forge(PacketKind::ReadRequest, Position::Only, 0, 0), DropReason::WrongTransport);
    assert!(b.is_untouched());
    b.feed(&a.start(SendRequest::send(3, a.at(0, 8))));
    assert_eq!((b.successes(), b.events()), (vec![7], vec![]));
}

fn ud(ipv6: bool) -> (Node, Node, Destination) {
    let (mut a, b) = Setup { ipv6, ..Setup::of(Transport::Ud) }.pair();
    let to = a.destination();
    (a, b, to)
}

#[test]
fn a_ud_receive_starts_with_forty_bytes_that_end_with_the_ip_header() {
    for (ipv6, length) in [(false, 0), (false, 1024), (true, 5), (true, 1024)] {
        let (mut a, mut b, to) = ud(ipv6);
        b.receive(7, 0, 40 + length);
        let sent = a.start(SendRequest::send(0, a.at(0, length)).with_immediate(3).to(to));
        assert_eq!((summary(&sent), a.successes()), (vec!["SendOnly 0".into()], vec![0]));
        assert_silent(b.feed(&sent));
        let got = b.completion();
        assert_eq!((got.id, got.length, got.source_qpn, got.immediate), (7, 40 + length, Some(a.qpn()), Some(3)));
        assert_eq!(b.bytes(40, length as usize), a.bytes(0, length as usize));

        let (header, udp_length) = (b.bytes(0, 40), 8 + sent[0].bytes.len() as u16);
        let [source, destination] = [&a, &b].map(|node| node.link().gid.octets());
        if ipv6 {
            assert_eq!((header[0] >> 4, &header[4..6], header[6]), (6, &udp_length.to_be_bytes()[..], 17));
            assert_eq!(header[8..], [source, destination].concat());
        } else {
            assert_eq!((header[20], &header[22..24], header[29]), (0x45, &(20 + udp_length).to_be_bytes()[..], 17));
            assert_eq!(header[32..], [&source[12..], &destination[12..]].concat());
        }
    }
}

#[test]
fn ud_checks_no_psn_and_no_sender() {
    let (mut a, mut b, to) = ud(false);
    (0..3).for_each(|id| b.receive(id, 0, 40));
    a.post(empty_send(0).to(to));
    let sent = a.start(empty_send(1).to(to));
    let from_elsewhere = sent[0].rerouted(|envelope| envelope.source = "192.0.2.9".parse().unwrap());
    b.feed(&[sent[1].clone(), sent[0].clone(), from_elsewhere]);
    assert_eq!(b.successes(), [0, 1, 2]);
}

#[test]
fn ud_drops_what_it_cannot_take_and_keeps_the_receive() {
    let (mut a, mut b, to) = ud(false);
    let fitting = a.start(SendRequest::send(0, a.at(0, 8)).to(to)).remove(0);
    b.assert_drops(&fitting, DropReason::NoReceive);
    b.receive(7, 0, 48);
    b.assert_drops(&a.start(empty_send(1).to(Destination { qkey: QKey(1), ..to }))[0], DropReason::WrongQKey);
    b.assert_drops(&a.start(SendRequest::send(2, a.at(0, 9)).to(to))[0], DropReason::ReceiveTooSmall);
    b.assert_drops(&Frame::new(fitting.envelope, fitting.headers(), &[0; 1025]), DropReason::InvalidRequest);
    assert!(b.is_untouched());
    b.feed_one(&fitting);
    assert_eq!(b.successes(), [7]);
}

#[test]
fn a_qkey_with_its_top_bit_set_stands_for_the_senders_own() {
    let (mut a, _, to) = ud(false);
    let sent = a.start(empty_send(0).to(Destination { qkey: QKey(0x8000_0001), ..to }));
    assert_eq!(sent[0].headers().deth.unwrap().qkey, QKEY);
}

#[test]
fn qp1_uses_the_management_key_whatever_it_was_given() {
    let (mut a, mut b, to) = ud(false);
    for node in [&mut a, &mut b] {
        node.switch_to_new_qp(|spec| spec.management = true);
        assert_eq!(node.qpn(), Qpn::MANAGEMENT);
    }
    Setup::of(Transport::Ud).connect(&mut a, &mut b);
    b.receive(7, 0, 296);
    let to = Destination { qpn: Qpn::MANAGEMENT, ..to };
    let sent = a.start(SendRequest::send(0, a.at(0, 256)).to(Destination { qkey: QKey::MANAGEMENT, ..to }));
    assert_eq!(sent[0].headers().deth.unwrap().qkey, QKey(0x8001_0000));
    b.assert_drops(&a.start(empty_send(1).to(to))[0], DropReason::WrongQKey);
    b.feed(&sent);
    assert_eq!(b.completion().source_qpn, Some(Qpn::MANAGEMENT));

    let spec = b.info().spec;
    assert!(matches!(cause(b.create_qp(&spec)), Cause::Invalid(_)));
    b.device.destroy_qp(b.qp).unwrap();
    b.assert_drops(&sent[0], DropReason::UnknownQp);
    b.create_qp(&spec).unwrap();
}

#[test]
fn a_failed_send_gives_sqe_where_receives_still_work_and_rts_is_one_step_away() {
    for transport in [Transport::Uc, Transport::Ud] {
        let (mut a, mut b) = Setup::of(transport).pair();
        let [to_b, to_a] = [&mut a, &mut b].map(|node| (transport == Transport::Ud).then(|| node.destination()));
        let addressed = |mut request: SendRequest<'static>, destination| {
            request.destination = destination;
            request
        };
        a.receive(10, 0, 40);
        b.receive(11, 0, 40);
        let (gone, _) = a.extra_region(Access::empty());
        a.post(addressed(SendRequest::send(0, gone.slice(0, 8)), to_b));
        a.deregister(gone).unwrap();
        assert_silent(a.start(addressed(empty_send(1), to_b)));
        assert_silent(a.start(addressed(empty_send(2), to_b)));
        assert_eq!(a.outcomes(), [(0, Status::LocalProtection), (1, Status::Flushed), (2, Status::Flushed)]);
        assert_eq!(a.state(), QpState::Sqe);

        a.feed(&b.start(addressed(empty_send(3), to_a)));
        a.modify(&QpAttrs::to(QpState::Rts));
        b.feed(&a.start(addressed(empty_send(4), to_b)));
        assert_eq!((a.successes(), b.successes()), (vec![10, 4], vec![3, 11]));
    }
}

#[test]
fn a_receive_whose_region_is_gone_fails_even_an_unreliable_queue_pair() {
    let (mut a, mut b, to) = ud(false);
    b.receive(7, 0, 48);
    b.device.deregister(b.mr).unwrap();
    b.assert_drops(&a.start(empty_send(0).to(to))[0], DropReason::ReceiveRegionGone);
    assert_eq!((b.outcomes(), b.state()), (vec![(7, Status::LocalProtection)], QpState::Error));
}

#[test]
fn a_dropped_datagram_leaves_its_shared_receive_to_other_queue_pairs() {
    let setup = Setup::of(Transport::Ud);
    let (mut a, mut b) = setup.unconnected();
    let srq = b.device.create_srq(&SrqSpec::new(b.pd, 4)).unwrap();
    let receive = RecvRequest::new(9, b.at(0, 64));
    b.post_srq_recv(srq, &[receive]).unwrap();
    setup.steps(&a).iter().for_each(|step| a.modify(step));
    for length in [200, 8] {
        b.switch_to_new_qp(|spec| spec.srq = Some(srq));
        setup.steps(&b).iter().for_each(|step| b.modify(step));
        a.peer_qpn = b.qpn();
        let destination = a.destination();
        b.feed(&a.start(SendRequest::send(0, a.at(0, length)).to(destination)));
    }
    let received = b.completion();
    assert_eq!((received.id, received.qpn, received.source_udp_port), (9, b.qpn(), Some(4791)));
}

#[test]
fn other_queue_pairs_still_receive_beside_qp1() {
    let (mut a, mut b, to) = ud(false);
    let mut spec = b.info().spec;
    spec.management = true;
    b.create_qp(&spec).unwrap();
    b.receive(7, 0, 64);
    b.feed(&a.start(empty_send(0).to(to)));
    assert_eq!(b.successes(), [7]);
}

#[test]
fn a_receive_shows_the_true_ipv4_id_even_if_the_link_did_not() {
    let (mut a, mut b, to) = ud(false);
    let mut frame = a.start(empty_send(0).to(to))[0].rerouted(|envelope| envelope.ipv4_id = 0x1234);
    (frame.envelope.ipv4_id, b.link_mut().header_known) = (0, false);
    b.receive(7, 0, 64);
    b.feed_one(&frame);
    assert_eq!((b.successes(), b.bytes(24, 2)), (vec![7], vec![0x12, 0x34]));
}
