//! Records in shared memory: how many packets one stands for, and what a peer may do to it meanwhile.

use crate::harness::*;

/// Only the core's channels set it.
const IN_ANY_ORDER: SendFlags = SendFlags::from_bits_retain(1 << 7);

pub fn sharing() -> Setup {
    Setup { shares_memory: true, ..Setup::default() }
}

/// An empty WRITE has shown both ends that they share memory.
pub fn used_pair(setup: Setup) -> (Node, Node) {
    let (mut a, mut b) = setup.pair();
    exchange_records(&mut a, &mut b, SendRequest::write(0, Payload::EMPTY, RemoteAddress::default()));
    a.completion();
    (a, b)
}

fn spans(records: &[Record]) -> Vec<u32> {
    records.iter().map(|record| record.span).collect()
}

fn read(a: &Node, b: &Node, length: u32, flags: SendFlags) -> SendRequest<'static> {
    let mut request = SendRequest::read(1, a.at(3, length), b.remote(0));
    request.flags |= flags;
    request
}

fn after_timeout(node: &mut Node) -> Vec<Record> {
    node.pass(TIMEOUT);
    node.feed_records(&[])
}

#[test]
fn after_the_first_packet_a_record_takes_the_whole_window() {
    let (mut a, mut b) = sharing().pair();
    let write = SendRequest::write(0, a.at(0, 100 * MTU - 1), b.remote(5));
    let rounds = exchange_records(&mut a, &mut b, write);
    assert_eq!(rounds.iter().map(|[sent, _]| spans(sent)).collect::<Vec<_>>(), [&[1, 31][..], &[64], &[4]]);
    assert!(b.bytes(5, 100 * MTU as usize - 1) == a.original[..100 * MTU as usize - 1]);
    assert_eq!((a.successes(), a.count().packets_sent, b.count().packets_received), (vec![0], 4, 4));
}

#[test]
fn a_mebibyte_may_be_in_flight_whatever_the_sockets_hold_in_records_of_32_kib_or_pulls_of_256() {
    let (own_buffer, peer_buffer, length) = (Some(8192), Some(8192), 4 << 20);
    let setup = Setup { mtu: Mtu::B4096, own_buffer, peer_buffer, region: length as usize + 3, ..sharing() };
    let (mut a, mut b) = used_pair(setup);
    let write = SendRequest::write(1, a.at(0, length), b.remote(0));
    for (request, half, widest) in
        [(write, 0, 8), (read(&a, &b, length, SendFlags::empty()), 1, 8), (read(&a, &b, length, IN_ANY_ORDER), 1, 64)]
    {
        let rounds: Vec<_> =
            exchange_records(&mut a, &mut b, request).iter().map(|round| spans(&round[half])).collect();
        assert_eq!(rounds.iter().flatten().max(), Some(&widest));
        assert_eq!((rounds.iter().map(|round| round.iter().sum()).max(), a.successes()), (Some(256), vec![1]));
    }
}

#[test]
fn every_kind_of_message_lands() {
    for transport in [Transport::Rc, Transport::Uc] {
        let (mut a, mut b) = used_pair(Setup { transport, ..sharing() });
        for length in [0, 7, MTU, MTU + 1, 3 * MTU] {
            for immediate in [None, Some(9)] {
                b.store(0, &[0; 1024]);
                b.receive(2, 0, 1024);
                let mut send = SendRequest::send(1, a.at(0, length));
                send.immediate = immediate;
                assert_eq!(exchange_records(&mut a, &mut b, send)[0][0].len(), 1);
                let received = b.completion();
                assert_eq!((received.length, received.immediate, a.successes()), (length, immediate, vec![1]));
                assert_eq!(b.bytes(0, length as usize + 1), [&a.original[..length as usize], &[0]].concat());
            }
        }
    }
}

#[test]
fn a_payload_must_end_in_the_last_packet_that_its_record_stands_for() {
    for (span, length, fits) in
        [(3, 513, true), (3, 768, true), (3, 512, false), (3, 769, false), (2, 8, false), (1, 257, false)]
    {
        let (mut a, mut b) = used_pair(sharing());
        b.receive(2, 0, 1024);
        let sent = a.start_records(SendRequest::send(1, a.at(0, 3 * MTU))).remove(0);
        b.feed_records(&[Record { span, payload: vec![1; length], ..sent }]);
        assert_eq!((b.state() == QpState::Rts, b.is_untouched()), (fits, !fits), "{length} bytes in {span}");
    }
}

#[test]
fn a_record_that_makes_no_sense_is_dropped() {
    let (mut a, mut b) = used_pair(sharing());
    let sent = a.start_records(SendRequest::send(1, a.at(0, 8))).remove(0);
    b.receive(2, 0, 8);
    let mut other_qp = sent.clone();
    other_qp.headers[5] ^= 1;
    assert!(b.feed_records(&[other_qp, Record { pull: Some(true), ..sent.clone() }]).is_empty());
    assert_eq!([DropReason::UnknownQp, DropReason::Malformed].map(|reason| b.count().dropped(reason)), [1, 1]);

    b.pass(TIMEOUT / 2);
    let ack = b.feed_records(&[sent]).remove(0);
    assert_eq!((b.successes(), b.last_request()), (vec![2], Some(b.clock.get())));
    let (bth, aeth) = ack.headers.split_at(12);
    let split = Record { headers: bth.to_vec(), payload: aeth.to_vec(), ..ack.clone() };
    a.feed_records(&[split, Record { payload: vec![0; 4], ..ack.clone() }, Record { span: 2, ..ack.clone() }]);
    assert_eq!((a.count().dropped(DropReason::Malformed), a.successes()), (3, vec![]));
    a.feed_records(&[ack]);
    assert_eq!((a.successes(), a.last_request()), (vec![1], None));
}

#[test]
fn a_send_that_is_withdrawn_before_or_during_its_copy_is_asked_for_again() {
    for intact_for in [0, 1] {
        let (mut a, mut b) = used_pair(sharing());
        b.receive(2, 0, 8);
        let sent = a.start_records(SendRequest::send(1, a.at(0, 8))).remove(0);
        let nak = b.feed_records(&[Record { intact_for: Some(intact_for), ..sent }]);
        assert_eq!((b.outcomes(), b.state(), b.is_untouched()), (vec![], QpState::Rts, intact_for == 0));
        let resent = a.feed_records(&nak);
        a.feed_records(&b.feed_records(&resent));
        assert_eq!((a.successes(), b.successes(), b.bytes(0, 8)), (vec![1], vec![2], a.bytes(0, 8)));
    }
}

#[test]
fn withdrawn_data_fails_a_read_unless_that_is_in_any_order() {
    for (flags, intact_for) in [(SendFlags::empty(), 0), (SendFlags::empty(), 1), (IN_ANY_ORDER, 0), (IN_ANY_ORDER, 1)]
    {
        let (mut a, mut b) = used_pair(sharing());
        let data = b.feed_records(&a.start_records(read(&a, &b, 600, flags))).remove(0);
        a.feed_records(&[Record { intact_for: Some(intact_for), ..data }]);
        assert_eq!(a.is_untouched(), intact_for == 0);
        if flags.is_empty() {
            assert_eq!(a.outcomes(), [(1, Status::RemoteAccess)]);
        } else {
            assert_eq!(a.outcomes(), []);
            let data = b.feed_records(&after_timeout(&mut a));
            a.feed_records(&data);
            assert_eq!((a.successes(), a.bytes(3, 600)), (vec![1], b.bytes(0, 600)));
        }
    }
}

#[test]
fn only_a_read_in_any_order_is_pulled_and_a_pull_that_fails_completes_nothing() {
    for flags in [SendFlags::empty(), IN_ANY_ORDER] {
        let (mut a, mut b) = used_pair(sharing());
        let data = b.feed_records(&a.start_records(read(&a, &b, 600, flags))).remove(0);
        assert_eq!(data.may_be_pulled, !flags.is_empty());
        a.feed_records(&[Record { pull: Some(false), ..data.clone() }]);
        assert_eq!(a.outcomes(), []);
        a.feed_records(&[Record { pull: Some(true), ..data }]);
        if flags.is_empty() {
            assert_eq!((a.count().dropped(DropReason::BadResponse), a.is_untouched()), (2, true));
        } else {
            assert_eq!((a.successes(), a.bytes(3, 600)), (vec![1], b.bytes(0, 600)));
        }
    }
}

#[test]
fn a_pull_into_a_region_that_has_gone_fails_its_read() {
    let (mut a, mut b) = used_pair(sharing());
    let data = b.feed_records(&a.start_records(read(&a, &b, 600, IN_ANY_ORDER))).remove(0);
    a.device.deregister(a.mr).unwrap();
    a.feed_records(&[Record { pull: Some(true), ..data }]);
    assert_eq!(a.outcomes(), [(1, Status::LocalProtection)]);
}

#[test]
fn read_data_may_not_reach_past_the_piece_that_was_asked_for() {
    let (mut a, mut b) = used_pair(sharing());
    let data = b.feed_records(&a.start_records(read(&a, &b, 32 * MTU, SendFlags::empty()))).remove(0);
    let mut longer = Record { span: data.span + 1, payload: vec![0; data.payload.len() + MTU as usize], ..data };
    // RDMA READ response First.
    longer.headers[0] = 0x0d;
    a.feed_records(&[longer]);
    assert_eq!((a.count().dropped(DropReason::BadResponse), a.is_untouched()), (1, true));
}

#[test]
fn the_mark_of_any_order_neither_enters_a_network_nor_counts_from_one() {
    let (mut a, mut b) = pair();
    let request = a.start(read(&a, &b, 8, IN_ANY_ORDER)).remove(0);
    assert_eq!(request.headers().bth.reserved, 0);
    b.link_mut().shm.reaches_peer = true;
    assert_silent(b.feed_one(&request.edited(|headers| headers.bth.reserved = 1)));
    assert!(!b.link().shm.outbox[0].may_be_pulled);
}

#[test]
fn when_the_memory_has_gone_only_single_packets_reach_the_network() {
    for (packets, sent) in [(1, &["WriteOnly 1"][..]), (3, &[])] {
        let (mut a, b) = used_pair(sharing());
        a.link_mut().shm.reaches_peer = false;
        assert_eq!(a.statistics().link, LinkKind::Shm);
        assert_eq!(summary(&a.start(SendRequest::write(1, a.at(0, packets * MTU), b.remote(0)))), sent);
        assert_eq!((a.wait().len(), a.statistics().link), (1, LinkKind::Udp));
    }
}

#[test]
fn no_post_waits_for_others_and_no_record_waits_for_an_earlier_one() {
    let (mut a, mut b) = used_pair(Setup { hold_posts: true, early_packets: 8, fixed_ipv4_id: true, ..sharing() });
    let write = SendRequest::write(1, a.at(0, 8), b.remote(0));
    let sent: Vec<_> = (0..20).map(|_| a.start_records(write).remove(0)).collect();
    b.feed_records(&sent[1..4]);
    assert_eq!(b.count().dropped(DropReason::OutOfSequence), 3);
}
