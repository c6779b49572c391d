//! Packets that are dropped in silence, before they can have any effect.

use verbcore_core::wire::{Opcode, Packet};

use crate::harness::*;

/// A SEND that has not been delivered yet, and a receive for it.
fn pending_send(setup: Setup) -> (Node, Node, Frame) {
    let (mut a, mut b) = setup.pair();
    b.receive(1, 0, 64);
    let send = a.start(SendRequest::send(0, a.at(0, 8))).remove(0);
    (a, b, send)
}

#[test]
fn a_changed_bit_fails_the_icrc() {
    for ipv6 in [false, true] {
        let (_, mut b, send) = pending_send(Setup { ipv6, ..Setup::default() });
        for index in (0..send.bytes.len()).filter(|index| *index != 4) {
            let mut damaged = send.clone();
            damaged.bytes[index] ^= 1;
            b.assert_drops(&damaged, DropReason::BadIcrc);
        }
        let mut moved = send.clone();
        moved.envelope.source_port += 1;
        b.assert_drops(&moved, DropReason::BadIcrc);
        assert!(b.is_untouched());
    }
}

#[test]
fn the_icrc_ignores_what_routers_change() {
    for ipv6 in [false, true] {
        let (_, mut b, mut send) = pending_send(Setup { ipv6, ..Setup::default() });
        let envelope = &mut send.envelope;
        (envelope.traffic_class, envelope.hop_limit, envelope.flow_label, envelope.udp_checksum) = (0xfe, 1, 77, 99);
        send.bytes[4] = 0xc0;
        assert_eq!(summary(&b.feed_one(&send)), ["Ack 0"]);
    }
}

#[test]
fn lengths_that_do_not_add_up_are_malformed() {
    let (a, mut b, send) = pending_send(Setup::default());
    for length in 0..16 {
        b.assert_drops(&Frame { bytes: send.bytes[..length].to_vec(), ..send }, DropReason::Malformed);
    }
    let empty = a.forge(PacketKind::Send, Position::Only, 0, 0);
    let more_padding_than_payload = empty.with_bytes(|bytes| bytes[1] |= 0x30);
    let unpadded = send.with_bytes(|bytes| bytes.push(0));
    let write_without_reth = empty.with_bytes(|bytes| bytes[0] = 0x0a);
    let ack_with_payload = a.forge(PacketKind::Acknowledge, Position::Only, 0, 4);
    for frame in [more_padding_than_payload, unpadded, write_without_reth, ack_with_payload] {
        b.assert_drops(&frame, DropReason::Malformed);
    }
    assert_eq!(summary(&b.feed_one(&send)), ["Ack 0"]);
}

#[test]
fn a_packet_for_someone_else_is_dropped_and_changes_nothing() {
    for transport in [Transport::Rc, Transport::Uc] {
        let (_, mut b, send) = pending_send(Setup::of(transport));
        let (stranger, qpn) = ("192.0.2.9".parse().unwrap(), b.qpn().get());
        let to = |qpn| send.edited(|headers| headers.bth.destination = Qpn::new(qpn));
        let cases = [
            (send.edited(|headers| headers.bth.version = 1), DropReason::WrongVersion),
            (send.edited(|headers| headers.bth.pkey = PKey(0x8001)), DropReason::WrongPKey),
            (send.edited(|headers| headers.bth.pkey = PKey(0)), DropReason::WrongPKey),
            (send.edited(|headers| headers.bth.opcode.0 ^= 0x20), DropReason::WrongTransport),
            (send.edited(|headers| headers.bth.opcode = Opcode(0xa4)), DropReason::WrongTransport),
            (send.rerouted(|envelope| envelope.source = stranger), DropReason::WrongAddress),
            (send.rerouted(|envelope| envelope.destination = stranger), DropReason::WrongAddress),
            (to(qpn ^ 0x1000), DropReason::UnknownQp),
            (to(qpn ^ 1), DropReason::UnknownQp),
            (to(0), DropReason::UnknownQp),
            (to(1), DropReason::UnknownQp),
            (to(0xff_ffff), DropReason::UnknownQp),
        ];
        cases.iter().for_each(|(frame, reason)| b.assert_drops(frame, *reason));
        assert!(b.is_untouched());
        b.feed_one(&send);
        assert_eq!((b.successes(), b.count().packets_received), (vec![1], cases.len() as u64 + 1));
    }
}

#[test]
fn any_source_port_and_a_limited_member_of_the_partition_are_admitted() {
    let (_, mut b, send) = pending_send(Setup::default());
    let send =
        send.rerouted(|envelope| envelope.source_port = 50_000).edited(|headers| headers.bth.pkey = PKey(0x7fff));
    let answer = b.feed_one(&send);
    assert_eq!(summary(&answer), ["Ack 0"]);
    assert_eq!(answer[0].envelope.destination_port, ROCE_UDP_PORT);
}

#[test]
fn requests_need_rtr_and_responses_need_rts() {
    let setup = Setup::default();
    let (a, mut b) = setup.unconnected();
    let write = |number| a.forge(PacketKind::Write, Position::Only, number, 0);
    let [init, rtr, rts] = setup.steps(&b);
    for step in [init, rtr] {
        b.assert_drops(&write(0), DropReason::WrongState);
        b.modify(&step);
    }
    assert_eq!(summary(&b.feed_one(&write(0))), ["Ack 0"]);
    assert_eq!(b.events(), [Event::Established(b.qp)]);
    assert_eq!((summary(&b.feed_one(&write(1))), b.events()), (vec!["Ack 1".into()], vec![]));
    b.assert_drops(&a.forge_answer(31, 0), DropReason::WrongState);
    b.modify(&rts);
    b.assert_drops(&a.forge_answer(31, 0), DropReason::StaleResponse);
    b.modify(&QpAttrs::to(QpState::Error));
    b.assert_drops(&write(2), DropReason::WrongState);
}

#[test]
fn a_congestion_notification_from_a_stranger_is_dropped() {
    let (a, mut b) = pair();
    let Packet { headers, payload } = Packet::congestion_notification(b.qpn());
    let forged = Frame::new(a.envelope(), headers, payload).rerouted(|envelope| envelope.source = b.link().gid);
    b.assert_drops(&forged, DropReason::WrongAddress);
    assert_eq!(b.count().cnps_received, 0);
}
