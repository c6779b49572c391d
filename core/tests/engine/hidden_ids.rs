//! Which IPv4 IDs a queue pair accepts on a link that hides them. Each is an error that the ICRC misses.

use verbcore_core::wire::MAX_SEGMENTS;

use crate::harness::*;

fn fixed() -> Setup {
    Setup { fixed_ipv4_id: true, ..Setup::default() }
}

/// A sender, and a receiver behind a socket.
fn over_a_socket(setup: Setup) -> (Node, Node) {
    let (a, mut b) = setup.pair();
    b.link_mut().header_known = false;
    (a, b)
}

fn write(a: &mut Node, b: &Node) -> Frame {
    a.start(SendRequest::write(0, a.at(0, 200), b.remote(0))).remove(0)
}

/// The packet as a socket shows it, if it was sent with these fields.
fn sent_with(frame: &Frame, ipv4_id: u16, dont_fragment: bool) -> Frame {
    let sent = frame.rerouted(|envelope| (envelope.ipv4_id, envelope.dont_fragment) = (ipv4_id, dont_fragment));
    Frame { envelope: frame.envelope, ..sent }
}

fn passes(node: &mut Node, frame: &Frame) -> bool {
    let before = node.count().dropped(DropReason::BadIcrc);
    node.feed_one(frame);
    node.count().dropped(DropReason::BadIcrc) == before
}

/// How many values of the two fields it accepts, among the low IDs and a sample of the others.
fn accepted(node: &mut Node, frame: &Frame) -> usize {
    let fields = (0..256).chain((256..=u16::MAX).step_by(255)).flat_map(|id| [(id, true), (id, false)]);
    fields.filter(|(id, dont_fragment)| passes(node, &sent_with(frame, *id, *dont_fragment))).count()
}

/// These two bits change the ICRC as some other ID would.
fn damaged(frame: &Frame) -> Frame {
    let mut damaged = frame.clone();
    damaged.bytes[12 + 81] ^= 0x11;
    damaged
}

#[test]
fn a_link_that_sees_the_header_accepts_only_that() {
    let (mut a, mut b) = pair();
    let frame = write(&mut a, &b);
    assert_eq!(accepted(&mut b, &frame), 1);
}

#[test]
fn ends_that_agree_on_a_fixed_id_check_all_32_bits() {
    for header_known in [false, true] {
        let (mut a, mut b) = fixed().pair();
        (a.link_mut().ipv4_id, b.link_mut().header_known) = (41, header_known);
        let frame = write(&mut a, &b);
        b.assert_drops(&damaged(&frame), DropReason::BadIcrc);
        assert!(b.is_untouched());
        assert_eq!(summary(&b.feed_one(&frame)), ["Ack 0"]);
        assert_eq!(accepted(&mut b, &frame), 1);
    }
}

#[test]
fn a_destroyed_queue_pair_still_knows_the_fixed_id() {
    let (mut a, mut b) = fixed().pair();
    (a.link_mut().ipv4_id, b.link_mut().ipv4_id) = (41, 42);
    let frame = write(&mut a, &b);
    b.feed_one(&frame);
    b.device.destroy_qp(b.qp).unwrap();
    a.feed(&b.feed_one(&frame));
    assert_eq!(a.successes(), [0]);
}

#[test]
fn a_peer_on_another_udp_port_can_use_only_the_ids_of_a_segmented_send() {
    let (mut a, mut b) = over_a_socket(Setup { peer_port: 40_000, ..Setup::default() });
    let frame = write(&mut a, &b);
    b.assert_drops(&damaged(&frame), DropReason::BadIcrc);
    assert_eq!(accepted(&mut b, &frame), MAX_SEGMENTS.into());
    assert_eq!(accepted(&mut b, &frame.with_bytes(|bytes| bytes.resize(4112, 0))), 15);
}

#[test]
fn a_socket_on_the_standard_port_is_known_by_its_first_four_sends() {
    let (mut a, mut b) = over_a_socket(Setup::default());
    for id in [0, 1, 2, 0, 0, 1, 0] {
        let frame = write(&mut a, &b);
        assert!(passes(&mut b, &sent_with(&frame, id, true)));
    }
    let frame = write(&mut a, &b);
    b.assert_drops(&damaged(&frame), DropReason::BadIcrc);
    assert_eq!(accepted(&mut b, &frame), MAX_SEGMENTS.into());
}

#[test]
fn a_peer_that_counts_from_zero_and_repeats_its_first_packet_is_no_socket() {
    let (mut a, mut b) = over_a_socket(Setup::default());
    let first = write(&mut a, &b);
    assert!((0..8).all(|_| passes(&mut b, &first)));
    let next = write(&mut a, &b);
    assert!((1..200).all(|id| passes(&mut b, &sent_with(&next, id, true))));
}

#[test]
fn a_nic_may_use_any_id_whatever_it_began_with() {
    let (mut a, mut b) = over_a_socket(Setup::default());
    for id in [0, 0, 0, 0, 0, 0, 0x1234, u16::MAX] {
        let frame = write(&mut a, &b).rerouted(|envelope| envelope.source_port = 0xc123);
        assert!(passes(&mut b, &sent_with(&frame, id, true)));
    }
}

#[test]
fn a_clear_dont_fragment_is_named_where_it_is_hidden_and_accepted_where_it_is_not() {
    let (mut a, mut b) = over_a_socket(Setup::default());
    let frame = write(&mut a, &b);
    b.assert_drops(&sent_with(&frame, 0x1234, false), DropReason::DontFragmentClear);
    assert!(b.is_untouched());
    b.link_mut().header_known = true;
    assert_eq!(summary(&b.feed_one(&frame.rerouted(|envelope| envelope.dont_fragment = false))), ["Ack 0"]);
}

#[test]
fn a_reset_forgets_the_peer() {
    let (mut a, mut b) = over_a_socket(fixed());
    a.modify(&QpAttrs::to(QpState::Reset));
    b.modify(&QpAttrs::to(QpState::Reset));
    Setup::default().connect(&mut a, &mut b);
    let frame = write(&mut a, &b);
    assert!(passes(&mut b, &sent_with(&frame, 0x1234, true)));
}
