//! Every RC operation, when nothing goes wrong.

use crate::harness::*;

const LENGTHS: [u32; 9] = [0, 1, 3, 255, 256, 257, 512, 4097, 100_000];

#[test]
fn a_send_fills_a_receive() {
    for (length, immediate) in LENGTHS.into_iter().flat_map(|length| [(length, None), (length, Some(0xdead_beef))]) {
        let (mut a, mut b) = Setup { ipv6: length % 2 == 1, ..Setup::default() }.pair();
        b.receive(7, 10, 100_000);
        let mut request = SendRequest::send(1, a.at(5, length));
        request.immediate = immediate;
        a.post(request);
        exchange(&mut a, &mut b);

        let (sent, got) = (a.completion(), b.completion());
        assert_eq!((sent.id, sent.kind, sent.qpn), (1, CompletionKind::Send, a.qpn()));
        assert_eq!((got.id, got.kind, got.qpn), (7, CompletionKind::Recv, b.qpn()));
        assert_eq!((got.length, got.immediate, got.source_qpn), (length, immediate, None));
        let mut expected = b.original.clone();
        expected[10..][..length as usize].copy_from_slice(&a.bytes(5, length as usize));
        assert!(b.bytes(0, REGION) == expected);
    }
}

#[test]
fn a_write_lands_and_takes_a_receive_only_with_immediate_data() {
    for (length, immediate) in LENGTHS.into_iter().flat_map(|length| [(length, None), (length, Some(9))]) {
        let (mut a, mut b) = pair();
        b.receive(7, 0, 4);
        let mut request = SendRequest::write(1, a.at(5, length), b.remote(10));
        request.immediate = immediate;
        a.post(request);
        exchange(&mut a, &mut b);

        assert_eq!(a.completion().kind, CompletionKind::Write);
        let got: Vec<_> = b.completions().iter().map(|got| (got.id, got.kind, got.length, got.immediate)).collect();
        assert_eq!(got, immediate.map(|_| (7, CompletionKind::RecvWrite, length, immediate)).as_slice());
        let mut expected = b.original.clone();
        expected[10..][..length as usize].copy_from_slice(&a.bytes(5, length as usize));
        assert!(b.bytes(0, REGION) == expected);
    }
}

#[test]
fn a_read_fetches_the_peers_bytes() {
    for length in LENGTHS {
        let (mut a, mut b) = pair();
        a.post(SendRequest::read(1, a.at(5, length), b.remote(10)));
        exchange(&mut a, &mut b);

        let read = a.completion();
        assert_eq!((read.kind, read.length), (CompletionKind::Read, length));
        let mut expected = a.original.clone();
        expected[5..][..length as usize].copy_from_slice(&b.bytes(10, length as usize));
        assert!(a.bytes(0, REGION) == expected);
        assert_eq!((b.completions(), a.count().retransmits), (vec![], 0));
    }
}

#[test]
fn a_long_read_is_requested_in_pieces() {
    let (mut a, mut b) = pair();
    let requests = a.start(SendRequest::read(1, a.at(0, 96 * MTU), b.remote(0)));
    assert_eq!(summary(&requests), ["ReadRequest 0", "ReadRequest 16"]);
    assert_eq!(requests[1].headers().reth, Some(Reth { remote: b.remote(16 * 256), length: 16 * MTU }));
    assert_eq!(summary(&a.feed(&b.feed(&requests))), ["ReadRequest 32", "ReadRequest 48"]);
}

#[test]
fn atomics_change_a_native_word_and_fetch_the_old_one() {
    let (mut a, mut b) = pair();
    b.store(0, &(u64::MAX - 1).to_ne_bytes());
    a.post(add(0, &a, &b, 7));
    a.post(SendRequest::compare_swap(1, a.at(8, 8), b.remote(0), 4, 100));
    a.post(SendRequest::compare_swap(2, a.at(16, 8), b.remote(0), 5, 200));
    exchange(&mut a, &mut b);

    let done: Vec<_> = a.completions().iter().map(|done| (done.kind, done.length)).collect();
    assert_eq!(
        done,
        [CompletionKind::FetchAdd, CompletionKind::CompareSwap, CompletionKind::CompareSwap].map(|kind| (kind, 8))
    );
    assert_eq!([a.word(0), a.word(8), a.word(16), b.word(0)], [u64::MAX - 1, 5, 5, 200]);
}

#[test]
fn atomic_operands_are_big_endian_and_an_addend_travels_in_the_swap_field() {
    let (mut a, mut b) = pair();
    b.store(0, &0x1112_1314_1516_1718_u64.to_ne_bytes());
    let request = a.start(add(0, &a, &b, 0x0102_0304_0506_0708));
    assert_eq!(request[0].bytes[24..32], [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(b.feed(&request)[0].bytes[16..24], [0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18]);
}

#[test]
fn lists_gather_and_scatter_across_packets_and_regions() {
    let (mut a, mut b) = pair();
    let (extra, _) = b.extra_region(Access::LOCAL_WRITE);
    let from = [a.at(3000, 100), a.at(0, 0), a.at(1000, 413), a.at(2000, 87)];
    let message = [a.bytes(3000, 100), a.bytes(1000, 413), a.bytes(2000, 87)].concat();
    b.try_receive(1, &[b.at(500, 1), extra.slice(24, 300), b.at(0, 400)]).unwrap();
    a.post(SendRequest::send(1, &from));
    a.post(SendRequest::write(2, &from, b.remote(5000)));
    a.post(SendRequest::read(3, &[a.at(9000, 257), a.at(8000, 343)], b.remote(5000)));
    exchange(&mut a, &mut b);

    assert_eq!((a.successes(), b.completion().length), (vec![1, 2, 3], 600));
    let middle = b.deregister(extra).unwrap().as_slice()[24..324].to_vec();
    assert_eq!([b.bytes(500, 1), middle, b.bytes(0, 299)].concat(), message);
    assert_eq!(b.bytes(299, 101), b.original[299..400]);
    assert_eq!([a.bytes(9000, 257), a.bytes(8000, 343)].concat(), message);
}

#[test]
fn inline_bytes_are_copied_at_the_post_and_survive_a_retry() {
    let (mut a, mut b) = pair();
    b.receive(1, 0, 64);
    let mut bytes = [1; 64];
    a.post(SendRequest::send(1, Payload::Inline(&bytes)));
    bytes.fill(2);
    a.start(SendRequest::write(2, Payload::Inline(&bytes[..5]), b.remote(64)));
    a.pass(TIMEOUT);
    exchange(&mut a, &mut b);
    assert_eq!(a.successes(), [1, 2]);
    assert_eq!((b.bytes(0, 64), b.bytes(64, 5)), (vec![1; 64], vec![2; 5]));
}

#[test]
fn a_send_slot_is_freed_when_its_completion_or_a_later_one_is_polled() {
    let (mut a, mut b) = Setup { depth: 4, ..Setup::default() }.pair();
    let remote = b.remote(0);
    let write = |id| SendRequest::write(id, Payload::EMPTY, remote);
    for request in [write(0).unsignalled(), write(1).unsignalled(), write(2), write(3).unsignalled()] {
        a.post(request);
    }
    exchange(&mut a, &mut b);
    assert_eq!(cause(a.try_post(write(4))), Cause::QueueFull);
    assert_eq!(a.successes(), [2]);
    let refused = a.device.post_send(a.qp, &[write(4); 4]).unwrap_err();
    assert_eq!((refused.posted, refused.error.cause()), (3, Cause::QueueFull));
}

#[test]
fn max_rd_atomic_bounds_reads_and_atomics_together_and_holds_up_the_queue() {
    let (mut a, mut b) = Setup { rd_atomic: 3, ..Setup::default() }.pair();
    a.post(SendRequest::read(0, a.at(0, 8), b.remote(0)));
    (1..4).for_each(|id| a.post(add(id, &a, &b, 1)));
    let requests = a.start(SendRequest::write(4, Payload::EMPTY, b.remote(0)));
    assert_eq!(summary(&requests), ["ReadRequest 0", "FetchAdd 1", "FetchAdd 2"]);
    assert_eq!(summary(&a.feed(&b.feed(&requests[..1]))), ["FetchAdd 3", "WriteOnly 4"]);
}

#[test]
fn a_fence_waits_for_earlier_reads_and_atomics_only() {
    let (mut a, mut b) = pair();
    let remote = b.remote(0);
    let write = |id| SendRequest::write(id, Payload::EMPTY, remote);
    a.post(write(0));
    a.post(write(1).fenced());
    a.post(SendRequest::read(2, a.at(1000, 300), remote));
    a.post(add(3, &a, &b, 1));
    let requests = a.start(write(4).fenced());
    assert_eq!(summary(&requests), ["WriteOnly 0", "WriteOnly 1", "ReadRequest 2", "FetchAdd 4"]);
    let responses = b.feed(&requests);
    assert_silent(a.feed(&responses[..2]));
    assert_eq!(summary(&a.feed(&responses[2..])), ["WriteOnly 5"]);
}

#[test]
fn packets_carry_the_paths_header_fields() {
    let setup = Setup { ipv6: true, ..Setup::default() };
    let (mut a, b) = setup.unconnected();
    let mut steps = setup.steps(&a);
    let path = steps[1].path.as_mut().unwrap();
    (path.udp_port, path.hop_limit, path.traffic_class, path.flow_label) = (5000, 9, 0x68, 0xabcde);
    steps.iter().for_each(|step| a.modify(step));
    let sent = a.start(empty_send(0))[0].envelope;
    assert_eq!((sent.source, sent.destination), (a.link().gid, b.link().gid));
    assert_eq!((sent.destination_port, sent.hop_limit, sent.traffic_class, sent.flow_label), (5000, 9, 0x68, 0xabcde));
}
