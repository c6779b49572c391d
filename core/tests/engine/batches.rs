//! Packets that the engine describes together, and that the link cuts apart.

use verbcore_core::soft::Delivery;

use crate::harness::*;

const FILLER: usize = 16;

fn batching(fixed_ipv4_id: bool) -> Setup {
    Setup { room_in_batch: 64, fixed_ipv4_id, ..Setup::default() }
}

fn lengths(frames: &[Frame]) -> Vec<usize> {
    frames.iter().map(|frame| frame.bytes.len()).collect()
}

/// Every packet of three requests, in both directions, and the number of sends that they took.
fn packets_of(setup: Setup, length: u32) -> (Vec<Vec<u8>>, usize) {
    let (mut a, mut b) = setup.pair();
    (0..2).for_each(|id| b.receive(id, 0, length));
    let send = SendRequest::send(0, a.at(1, length));
    let write = SendRequest::write(1, a.at(2, length), b.remote(3));
    let mut requests = vec![send, write];
    for request in &mut requests {
        (request.immediate, request.flags) = (Some(7), request.flags | SendFlags::SOLICITED);
    }
    if setup.transport == Transport::Rc {
        requests.push(SendRequest::read(2, a.at(4, length), b.remote(5)));
    }
    let mut packets = Vec::new();
    for request in requests {
        a.post(request);
        packets.extend(exchange(&mut a, &mut b).into_iter().map(|frame| frame.bytes));
        assert_eq!(a.successes(), [request.id]);
    }
    (packets, a.link().sends.len() + b.link().sends.len())
}

#[test]
fn a_stock_peer_gets_the_same_bytes_as_from_a_link_that_takes_one_packet() {
    for transport in [Transport::Rc, Transport::Uc] {
        for length in [MTU + 1, 2 * MTU, 2 * MTU + 2, 5 * MTU - 1, 9 * MTU] {
            let (singly, single_sends) = packets_of(Setup::of(transport), length);
            for room_in_batch in [2, 3, 64] {
                let (together, sends) = packets_of(Setup { room_in_batch, ..Setup::of(transport) }, length);
                assert!(together == singly, "{length} bytes on {transport:?}, {room_in_batch} at once");
                assert!(sends < single_sends);
            }
        }
    }
}

#[test]
fn the_full_packets_of_a_write_are_as_long_as_its_first_only_for_a_peer_that_has_agreed() {
    for (has_agreed, filler) in [(true, FILLER), (false, 0)] {
        let (mut a, mut b) = batching(has_agreed).pair();
        let sent = a.start(SendRequest::write(0, a.at(0, 3 * MTU), b.remote(0)));
        let first = sent[0].bytes.len();
        assert_eq!(lengths(&sent[1..]), [first - FILLER + filler; 2]);
        a.feed(&b.feed(&sent));
        assert_eq!(a.successes(), [0]);
        let end = 3 * MTU as usize;
        assert!(b.bytes(0, REGION) == [&a.original[..end], &b.original[end..]].concat());
    }
}

#[test]
fn a_filler_is_too_much_payload_from_a_stock_peer_or_in_a_send() {
    for (has_agreed, kind) in [(false, PacketKind::Write), (true, PacketKind::Send)] {
        let (a, mut b) = batching(has_agreed).pair();
        b.receive(0, 0, 3 * MTU);
        let first = a.forge(kind, Position::First, 0, MTU);
        b.feed_one(&if kind == PacketKind::Write { first.with_reth(b.remote(0), 3 * MTU) } else { first });
        assert_eq!(summary(&b.feed_one(&a.forge(kind, Position::Middle, 1, MTU + FILLER as u32))), ["Nak(0x61) 1"]);
    }
}

#[test]
fn filled_packets_that_come_early_are_kept_and_only_the_lost_one_is_resent() {
    let (mut a, mut b) = Setup { early_packets: 8, ..batching(true) }.pair();
    let mut sent = a.start(SendRequest::write(0, a.at(0, 5 * MTU), b.remote(0)));
    sent.remove(1);
    let resent = a.feed(&b.feed(&sent));
    assert_eq!(summary(&resent), ["WriteMiddle 1"]);
    a.feed(&b.feed(&resent));
    assert_eq!(a.successes(), [0]);
    assert!(b.bytes(0, 5 * MTU as usize) == a.original[..5 * MTU as usize]);
}

#[test]
fn fillers_are_only_for_a_link_that_batches_and_a_write_of_up_to_256_kib() {
    for (room_in_batch, length, filler) in [(2, 256 << 10, FILLER), (2, (256 << 10) + 1, 0), (1, 1024, 0)] {
        let (mut a, b) = Setup { room_in_batch, region: 257 << 10, ..batching(true) }.pair();
        assert_eq!(
            a.start(SendRequest::write(0, a.at(0, length), b.remote(0)))[1].payload().len(),
            MTU as usize + filler
        );
    }
    let (mut a, b) = batching(true).pair();
    assert_eq!(a.start(SendRequest::write(0, a.at(0, MTU), b.remote(0)))[0].payload().len(), MTU as usize);
}

/// Each call of the link's `send`: its packets, and which the peer is known to have read and which comes next.
fn sends(node: &mut Node) -> Vec<(u32, Option<(i32, i32)>)> {
    let numbers = |delivery: Delivery| (delivery.confirmed.since(FIRST_PSN), delivery.end.since(FIRST_PSN));
    node.link_mut().sends.drain(..).map(|sent| (sent.packets, sent.delivery.map(numbers))).collect()
}

#[test]
fn a_batch_ends_where_an_ack_is_due_and_says_what_the_peer_has_read() {
    let (mut a, mut b) = batching(false).pair();
    let sent = a.start(SendRequest::write(0, a.at(0, 43 * MTU), b.remote(0)));
    assert_eq!(sends(&mut a), [8, 16, 24, 32].map(|end| (8, Some((0, end)))));
    a.feed(&b.feed(&sent[..8]));
    assert_eq!(sends(&mut a), [(10, Some((8, 42))), (1, None)]);
    a.feed_one(&b.forge_answer(0x60, 40));
    assert_eq!((sends(&mut a), a.count().packets_sent), (vec![(1, None); 3], 46));
}

#[test]
fn read_data_is_a_flow_of_its_own_which_is_read_up_to_the_oldest_record() {
    let (mut a, mut b) = Setup { rd_atomic: 2, ..batching(false) }.pair();
    b.start(SendRequest::write(0, b.at(0, 2 * MTU), a.remote(0)));
    for _ in 0..3 {
        let data = b.feed(&a.start(SendRequest::read(0, a.at(0, 3 * MTU), b.remote(0))));
        a.feed(&data);
    }
    let flows: Vec<_> = b.link().sends.iter().map(|sent| sent.delivery.unwrap().flow).collect();
    assert!(flows[0] != flows[1] && flows[1] == flows[2]);
    assert_eq!(sends(&mut b)[1..], [(0, 3), (0, 6), (3, 9)].map(|numbers| (3, Some(numbers))));
}

#[test]
fn a_batch_has_at_most_32_packets_or_32_kib_and_those_of_uc_are_never_confirmed() {
    for (mtu, packets) in [(Mtu::B256, 32), (Mtu::B4096, 8)] {
        let (mut a, _) = Setup { mtu, transport: Transport::Uc, ..batching(false) }.pair();
        a.start(SendRequest::send(0, a.at(0, 2 * packets * mtu.bytes())));
        assert_eq!(sends(&mut a), [(packets, None); 2]);
    }
}

#[test]
fn a_list_is_cut_like_one_entry() {
    let (mut a, mut b) = batching(false).pair();
    a.post(SendRequest::write(0, &[a.at(5000, 10 * MTU + 3), a.at(0, 700)], b.remote(0)));
    exchange(&mut a, &mut b);
    assert_eq!(a.link().sends.iter().map(|sent| sent.packets).collect::<Vec<_>>(), [8, 5]);
    assert!(b.bytes(0, 3263) == [a.bytes(5000, 2563), a.bytes(0, 700)].concat());
}

#[test]
fn a_link_that_copies_and_sums_in_one_pass_builds_the_same_packets() {
    let (mut a, mut b) = Setup { mtu: Mtu::B1024, ..batching(true) }.pair();
    a.link_mut().seeds = Some(Default::default());
    a.post(SendRequest::write(0, a.at(1, 5 * 1024), b.remote(0)));
    a.post(SendRequest::write(1, &[a.at(0, 1024), a.at(0, 1100)], b.remote(0)));
    exchange(&mut a, &mut b);
    assert_eq!((a.successes(), a.link().fused_copies), (vec![0, 1], 5));
}
