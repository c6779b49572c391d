//! The last ACKs of queue pairs that have gone.

use crate::acks::start_writes;
use crate::harness::*;

#[test]
fn a_destroyed_queue_pair_repeats_its_lost_last_ack_for_a_while() {
    let (mut a, mut b) = pair();
    let sent = start_writes(&mut a, 2);
    b.feed(&sent[..1]);
    assert_eq!(b.last_request(), Some(b.clock.get()));
    b.device.destroy_qp(b.qp).unwrap();
    assert_silent(b.output());
    b.assert_drops(&sent[1], DropReason::UnknownQp);
    b.assert_drops(&sent[0].rerouted(|envelope| envelope.source = envelope.destination), DropReason::UnknownQp);

    let probe = a.wait();
    a.feed(&b.feed(&probe));
    assert_eq!(a.successes(), [0]);
    b.pass(Duration::from_secs(31));
    b.assert_drops(&sent[0], DropReason::UnknownQp);
}

#[test]
fn a_device_with_no_room_for_last_acks_repeats_none() {
    let (mut a, mut b) = Setup { last_acks: 0, ..Setup::default() }.pair();
    let sent = start_writes(&mut a, 1);
    b.feed(&sent);
    b.device.destroy_qp(b.qp).unwrap();
    b.assert_drops(&sent[0], DropReason::UnknownQp);
}

#[test]
fn a_last_ack_that_is_forgotten_unsent_holds_no_other_packet_up() {
    let setup = Setup { last_acks: 0, ..Setup::default() };
    let (mut a, mut b) = setup.pair();
    b.link_mut().room = 0;
    assert_silent(b.feed(&start_writes(&mut a, 1)));
    let owes_ack = b.qp;
    setup.connect_another(&mut a, &mut b);
    b.device.destroy_qp(owes_ack).unwrap();

    b.link_mut().room = 1;
    assert_eq!(b.start(empty_send(0)).len(), 1);
}

#[test]
fn a_destroyed_queue_pair_does_not_repeat_an_ack_from_before_its_reset() {
    for connects_again in [false, true] {
        let (mut a, mut b) = pair();
        let sent = start_writes(&mut a, 1);
        b.feed(&sent);
        b.modify(&QpAttrs::to(QpState::Reset));
        if connects_again {
            Setup::default().steps(&b).iter().for_each(|step| b.modify(step));
        }
        b.device.destroy_qp(b.qp).unwrap();
        // A peer that has started again sends a new request with this PSN.
        b.assert_drops(&sent[0], DropReason::UnknownQp);
    }
}

#[test]
fn only_a_send_or_write_up_to_65536_packets_before_the_last_is_answered_and_for_31_seconds() {
    let (mut a, mut b) = pair();
    b.feed(&start_writes(&mut a, 1));
    let request = |kind, number| a.forge(kind, Position::Only, number, 0);
    let as_uc = request(PacketKind::Write, 0).edited(|headers| headers.bth.opcode.0 |= 0x20);
    b.device.destroy_qp(b.qp).unwrap();
    for wrong in [
        request(PacketKind::Write, -65_537),
        request(PacketKind::ReadRequest, 0),
        request(PacketKind::ReadResponse, 0),
        as_uc,
    ] {
        b.assert_drops(&wrong, DropReason::UnknownQp);
    }
    b.pass(Duration::from_secs(31) - Duration::from_nanos(1));
    assert_eq!(summary(&b.feed_one(&request(PacketKind::Send, -65_536))), ["Ack 0"]);
    assert_eq!((b.count().duplicates, b.last_request()), (1, Some(b.clock.get())));
}

#[test]
fn the_newest_last_acks_replace_the_oldest() {
    let setup = Setup { last_acks: 3, depth: 4, ..Setup::default() };
    let (mut a, mut b) = setup.unconnected();
    let mut sent = Vec::new();
    for count in 1..=8usize {
        setup.connect(&mut a, &mut b);
        sent.extend(start_writes(&mut a, 1));
        b.feed(&sent[count - 1..]);
        for node in [&mut a, &mut b] {
            let spec = node.info().spec;
            node.device.destroy_qp(node.qp).unwrap();
            node.qp = node.device.create_qp(&spec).unwrap();
        }
        let answered: Vec<_> = (0..count).filter(|index| !b.feed_one(&sent[*index]).is_empty()).collect();
        assert_eq!(answered, Vec::from_iter(count.saturating_sub(3)..count));
    }
}

#[test]
fn a_queue_pair_that_still_owed_read_data_or_is_not_rc_leaves_no_ack() {
    let (mut a, mut b) = pair();
    let sent = start_writes(&mut a, 1);
    b.link_mut().room = 0;
    b.feed(&[sent.clone(), a.start(SendRequest::read(1, a.at(0, 8), b.remote(0)))].concat());
    b.link_mut().room = 9;
    b.device.destroy_qp(b.qp).unwrap();
    b.assert_drops(&sent[0], DropReason::UnknownQp);

    let (mut a, mut b) = Setup::of(Transport::Uc).pair();
    let sent = start_writes(&mut a, 1);
    b.feed(&sent);
    b.device.destroy_qp(b.qp).unwrap();
    b.assert_drops(&sent[0].edited(|headers| headers.bth.opcode.0 &= !0x20), DropReason::UnknownQp);
}
