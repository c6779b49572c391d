//! Selective repeat between two verbcore ends: early packets wait, and only holes are resent.

use crate::harness::*;

const ROUND_TRIP: Duration = Duration::from_micros(400);

fn selective() -> Setup {
    Setup { fixed_ipv4_id: true, early_packets: 64, ..Setup::default() }
}

/// One exchange has measured the round trip, and has taken PSN 0.
fn measured(setup: Setup) -> (Node, Node) {
    let (mut a, mut b) = setup.pair();
    let ack = b.feed(&a.start(SendRequest::write(0, a.at(0, 0), b.remote(0))));
    a.pass(ROUND_TRIP);
    a.feed(&ack);
    a.completion();
    (a, b)
}

fn write(a: &mut Node, b: &Node, packets: u32) -> Vec<Frame> {
    a.start(SendRequest::write(1, a.at(0, packets * MTU), b.remote(0)))
}

fn without(frames: &[Frame], lost: &[i32]) -> Vec<Frame> {
    frames.iter().filter(|frame| !lost.contains(&frame.number())).cloned().collect()
}

fn numbers(frames: &[Frame]) -> Vec<i32> {
    frames.iter().map(Frame::number).collect()
}

#[track_caller]
fn assert_written(a: &mut Node, b: &Node, packets: u32) {
    assert_eq!(a.successes(), [1]);
    assert!(b.bytes(0, (packets * MTU) as usize) == a.bytes(0, (packets * MTU) as usize));
}

#[test]
fn only_holes_are_resent_and_nothing_lands_before_its_turn() {
    let (mut a, mut b) = measured(selective());
    let nak = b.feed(&without(&write(&mut a, &b, 12), &[1, 5, 6]));
    assert_eq!((summary(&nak), nak[0].payload()), (vec!["Nak(0x60) 1".into()], &[0, 0, 0, 1, 0, 4, 0, 6][..]));
    assert!(b.is_untouched());
    assert_silent(a.feed(&nak));
    assert_eq!(a.time_left(), Some(ROUND_TRIP / 4));
    let resent = a.wait();
    assert_eq!(numbers(&resent), [1, 5, 6]);
    assert_silent(a.feed(&b.feed(&resent)));
    assert_written(&mut a, &b, 12);
}

#[test]
fn a_packet_that_is_only_late_is_not_resent() {
    let (mut a, mut b) = measured(selective());
    let sent = write(&mut a, &b, 6);
    assert_silent(a.feed(&b.feed(&without(&sent, &[2]))));
    assert_silent(a.feed(&b.feed_one(&sent[1])));
    assert_written(&mut a, &b, 6);
    assert_eq!((a.count().retransmits, a.deadline), (0, None));
}

#[test]
fn a_hole_that_is_on_its_way_again_is_not_resent_for_the_next_nak() {
    let (mut a, mut b) = measured(selective());
    let sent = write(&mut a, &b, 8);
    a.feed(&b.feed(&without(&sent, &[2, 5])));
    let resent = a.wait();
    let nak = b.feed_one(&resent[0]);
    assert_eq!(summary(&nak), ["Nak(0x60) 5"]);
    assert_silent(a.feed(&nak));
    assert_eq!(a.time_left(), Some(TIMEOUT));
    a.feed(&b.feed_one(&resent[1]));
    assert_written(&mut a, &b, 8);
}

#[test]
fn a_lost_nak_is_repeated_for_an_early_packet_that_asks_for_an_ack() {
    let (mut a, mut b) = measured(selective());
    let sent = write(&mut a, &b, 6);
    assert_eq!(summary(&b.feed_one(&sent[1])), ["Nak(0x60) 1"]);
    assert_silent(b.feed_one(&sent[2].edited(|headers| headers.bth.ack_request = false)));
    assert!(sent[5].asks_for_ack());
    a.feed(&b.feed(&sent[3..]));
    let resent = a.wait();
    assert_eq!(numbers(&resent), [1]);
    a.feed(&b.feed(&resent));
    assert_written(&mut a, &b, 6);
}

#[test]
fn read_data_that_is_only_late_is_not_asked_for_again_from_any_peer() {
    let (mut a, mut b) = measured(Setup { fixed_ipv4_id: false, ..selective() });
    let data = b.feed(&a.start(SendRequest::read(1, a.at(0, 6 * MTU), b.remote(0))));
    assert_silent(a.feed(&without(&data, &[1])));
    assert!(a.is_untouched());
    assert_silent(a.feed_one(&data[0]));
    assert_written(&mut a, &b, 6);
}

#[test]
fn any_other_peer_gets_a_standard_nak_and_may_send_no_other() {
    let (mut a, mut b) = measured(Setup { fixed_ipv4_id: false, ..selective() });
    let nak = b.feed(&without(&write(&mut a, &b, 4), &[2]));
    assert_eq!(nak[0].payload(), []);
    a.assert_drops(&Frame::new(nak[0].envelope, nak[0].headers(), &[0, 0, 0, 1]), DropReason::Malformed);
    assert_eq!(numbers(&a.feed(&nak)), [2, 3, 4]);
}

#[test]
fn what_finds_no_room_is_dropped_and_a_queue_pair_that_ends_frees_the_room() {
    let setup = Setup { early_packets: 3, ..selective() };
    let (mut a, mut b) = measured(setup);
    for (round, end) in (1..).zip([QpState::Reset, QpState::Error, QpState::Reset]) {
        b.feed(&write(&mut a, &b, 6)[1..]);
        assert_eq!(b.count().dropped(DropReason::OutOfSequence), 2 * round);
        for node in [&mut a, &mut b] {
            node.modify(&QpAttrs::to(end));
            node.switch_to_new_qp(|_| {});
        }
        setup.connect(&mut a, &mut b);
    }
    assert!(b.is_untouched());
}

#[test]
fn a_hole_whose_region_has_gone_leaves_the_earlier_ones_their_timer() {
    let (mut a, mut b) = measured(selective());
    let (other, _) = a.extra_region(Access::all());
    for (id, from) in (1..).zip([a.at(0, 4 * MTU), other.slice(0, 8), a.at(0, 8)]) {
        a.post(SendRequest::write(id, from, b.remote(0)));
    }
    let sent = a.output();
    a.feed(&b.feed(&without(&sent, &[1, 3, 5])));
    a.deregister(other).unwrap();
    let resent = a.wait();
    assert_eq!(numbers(&resent), [1, 3]);
    assert_silent(a.feed(&b.feed_one(&resent[0])));
    let again = a.wait();
    a.feed(&b.feed(&again));
    assert_eq!(a.outcomes(), [(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)]);
}

#[test]
fn forged_holes_only_make_it_resend() {
    let holes: [&[u8]; 4] = [&[0, 2, 0, 3], &[0, 9, 0, 1], &[0, 1, 255, 255], &[0, 5, 0, 6, 0, 1, 0, 2]];
    for holes in holes {
        let (mut a, mut b) = measured(selective());
        a.post(SendRequest::read(2, a.at(8192, 4 * MTU), b.remote(8192)));
        let (sent, nak) = (write(&mut a, &b, 3), b.forge_answer(0x60, 1));
        a.feed_one(&Frame::new(nak.envelope, nak.headers(), holes));
        a.pass(ROUND_TRIP);
        b.link_mut().inbox.extend(sent);
        exchange(&mut a, &mut b);
        assert_eq!(a.successes(), [2, 1]);
    }
}

#[test]
fn only_the_piece_of_a_read_that_lacks_data_is_asked_for_again() {
    let (mut a, mut b) = measured(selective());
    let data = b.feed(&a.start(SendRequest::read(1, a.at(0, 32 * MTU), b.remote(0))));
    assert_silent(a.feed(&without(&data, &[14])));
    let again = b.feed(&a.wait());
    assert_eq!(numbers(&again), [14, 15, 16]);
    assert_silent(a.feed(&again));
    assert_written(&mut a, &b, 32);
}

#[test]
fn early_packets_may_come_in_any_order_and_twice() {
    let (mut a, mut b) = measured(selective());
    let sent = write(&mut a, &b, 8);
    let nak = b.feed(&[7, 2, 5, 2, 3, 7].map(|index| sent[index].clone()));
    assert_eq!(nak[0].payload(), [0, 0, 0, 2, 0, 4, 0, 5, 0, 6, 0, 7]);
    assert_eq!(b.count().dropped(DropReason::OutOfSequence), 2);
    a.feed(&b.feed(&[6, 4, 1, 0].map(|index| sent[index].clone())));
    assert_written(&mut a, &b, 8);
    assert_eq!(b.count().duplicates, 0);
}

#[test]
fn an_early_read_request_leaves_no_hole_for_its_data_and_an_early_write_takes_one_psn() {
    let (mut a, mut b) = measured(selective());
    a.post(SendRequest::write(1, a.at(0, 8), b.remote(0)));
    a.post(SendRequest::read(2, a.at(8192, 4 * MTU), b.remote(8192)));
    let nak = b.feed(&without(&write(&mut a, &b, 3), &[1, 7]));
    assert_eq!(nak[0].payload(), [0, 0, 0, 1, 0, 6, 0, 7]);
    a.feed(&nak);
    a.pass(ROUND_TRIP);
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), a.count().retransmits), (vec![1, 2, 1], 2));
}

#[test]
fn a_packet_that_no_hole_could_name_is_not_kept() {
    for (ahead, dropped) in [(65_535, 0), (65_536, 1)] {
        let (a, mut b) = measured(selective());
        b.feed_one(&a.forge(PacketKind::Write, Position::Only, 1 + ahead, 0));
        assert_eq!(b.count().dropped(DropReason::OutOfSequence), dropped);
    }
}

#[test]
fn nothing_is_kept_behind_a_send_that_has_no_receive() {
    for is_send_early in [false, true] {
        let (mut a, mut b) = measured(selective());
        a.post(SendRequest::write(1, a.at(0, 0), b.remote(0)));
        a.post(empty_send(1));
        let sent = write(&mut a, &b, 2);
        b.feed(&if is_send_early { [2, 1, 0] } else { [0, 2, 1] }.map(|index| sent[index].clone()));
        b.assert_drops(&sent[3], DropReason::OutOfSequence);
        b.receive(0, 0, 0);
        assert_eq!((summary(&b.feed_one(&sent[1])), b.is_untouched()), (vec!["Ack 2".into()], true));
    }
}

#[test]
fn a_first_hole_of_one_packet_costs_a_tenth_of_the_window_and_a_longer_one_three_tenths() {
    for (lost, window) in [(&[2][..], 29), (&[2, 5, 9], 29), (&[2, 3], 23)] {
        let (mut a, mut b) = measured(selective());
        let sent = write(&mut a, &b, 32);
        a.feed(&b.feed(&without(&sent, lost)));
        assert_eq!(numbers(&a.wait()), lost);
        assert_eq!(a.statistics().window, Some(window * u64::from(MTU)));
    }
}

#[test]
fn a_repair_that_is_lost_too_is_tried_again_after_three_round_trips() {
    let (mut a, mut b) = measured(Setup { early_resend: true, ..selective() });
    let sent = write(&mut a, &b, 6);
    assert_eq!(a.time_left(), Some(ROUND_TRIP + Duration::from_millis(1)));
    a.feed(&b.feed(&sent[1..]));
    assert_eq!((numbers(&a.wait()), a.time_left()), (vec![1], Some(3 * ROUND_TRIP)));
    let probe = a.wait();
    a.feed(&b.feed(&probe));
    assert_written(&mut a, &b, 6);
}

#[test]
fn read_data_that_was_kept_is_dropped_when_the_requester_goes_back() {
    let (mut a, mut b) = measured(Setup { fixed_ipv4_id: false, ..selective() });
    let data = b.feed(&a.start(SendRequest::read(1, a.at(0, 3 * MTU), b.remote(0))));
    assert_silent(a.feed_one(&data[1]));
    assert_eq!(summary(&a.wait()), ["ReadRequest 1"]);
    a.assert_drops(&data[2], DropReason::OutOfSequence);
    a.feed_one(&data[0]);
    assert_eq!(a.statistics().bytes_received, Some(MTU.into()));
}
