//! Packets that the engine describes together, and that the link cuts apart.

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
    (packets, a.link().sends + b.link().sends)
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
