//! How messages become packets, and the numbers that those carry.

use crate::harness::*;

#[test]
fn a_message_is_cut_at_the_mtu_with_no_empty_tail() {
    let cases: [(u32, &[&str], &[usize]); 5] = [
        (0, &["SendOnly 0"], &[0]),
        (256, &["SendOnly 0"], &[256]),
        (257, &["SendFirst 0", "SendLast 1"], &[256, 1]),
        (512, &["SendFirst 0", "SendLast 1"], &[256, 256]),
        (513, &["SendFirst 0", "SendMiddle 1", "SendLast 2"], &[256, 256, 1]),
    ];
    for (length, packets, lengths) in cases {
        let (mut a, _) = pair();
        let sent = a.start(SendRequest::send(0, a.at(0, length)));
        assert_eq!(summary(&sent), packets);
        assert_eq!(sent.iter().map(|frame| frame.payload().len()).collect::<Vec<_>>(), lengths);
    }
}

#[test]
fn psns_wrap_at_24_bits() {
    let (mut a, mut b) = pair();
    let sent = a.start(SendRequest::write(0, a.at(0, 4 * MTU), b.remote(0)));
    let psns: Vec<_> = sent.iter().map(|frame| frame.headers().bth.psn.get()).collect();
    assert_eq!(psns, [0xff_fffe, 0xff_ffff, 0, 1]);
    a.feed(&b.feed(&sent));
    assert_eq!(a.successes(), [0]);
}

#[test]
fn half_of_the_psns_are_ahead_and_half_are_duplicates() {
    let (a, mut b) = pair();
    let send = |number| a.forge(PacketKind::Send, Position::Only, number, 0);
    assert_eq!(summary(&b.feed_one(&send(-(1 << 23)))), ["Ack -1"]);
    assert_eq!(summary(&b.feed_one(&send((1 << 23) - 1))), ["Nak(0x60) 0"]);
}

#[test]
fn a_read_takes_one_psn_for_each_response_and_at_least_one() {
    let (mut a, mut b) = pair();
    a.post(SendRequest::read(0, a.at(0, 513), b.remote(0)));
    a.post(SendRequest::read(1, Payload::EMPTY, b.remote(0)));
    let requests = a.start(SendRequest::write(2, Payload::EMPTY, b.remote(0)));
    assert_eq!(summary(&requests), ["ReadRequest 0", "ReadRequest 3", "WriteOnly 4"]);
    assert_eq!(
        summary(&b.feed(&requests)),
        ["ReadResponseFirst 0", "ReadResponseMiddle 1", "ReadResponseLast 2", "ReadResponseOnly 3", "Ack 4"]
    );
}

#[test]
fn padding_is_zeros_and_counts_in_no_length_but_the_packets() {
    for (length, pad) in [(1, 3), (2, 2), (3, 1), (4, 0)] {
        let (mut a, mut b) = pair();
        b.receive(0, 0, 0);
        let sent = a.start(SendRequest::write(0, a.at(0, length), b.remote(0)).with_immediate(0));
        let bytes = &sent[0].bytes;
        assert_eq!((bytes.len(), bytes[1] >> 4 & 3), (12 + 16 + 4 + 4 + 4, pad));
        assert_eq!(bytes[32 + length as usize..36], vec![0; pad.into()]);
        assert_eq!(sent[0].headers().reth.unwrap().length, length);
        b.feed(&sent);
        assert_eq!(b.completion().length, length);
        assert_eq!(b.bytes(length as usize, 4), b.original[length as usize..][..4]);
    }
}

#[test]
fn an_empty_read_or_write_needs_no_key_and_an_empty_send_takes_a_receive() {
    let (mut a, mut b) = pair();
    let nowhere = RemoteAddress { address: u64::MAX, key: RemoteKey(0) };
    b.try_receive(9, Payload::EMPTY).unwrap();
    a.post(SendRequest::write(0, Payload::EMPTY, nowhere));
    a.post(SendRequest::read(1, Payload::EMPTY, nowhere));
    a.post(empty_send(2));
    let carried = summary(&exchange(&mut a, &mut b));
    assert_eq!(carried, ["WriteOnly 0", "ReadRequest 1", "SendOnly 2", "ReadResponseOnly 1", "Ack 2"]);
    assert_eq!((a.successes(), b.successes()), (vec![0, 1, 2], vec![9]));
}

#[test]
fn the_msn_rises_once_for_each_message_and_no_credits_are_advertised() {
    let (mut a, mut b) = pair();
    b.receive(0, 1000, 600);
    let requests = [
        (SendRequest::send(0, a.at(0, 600)), vec![Some(1)]),
        (SendRequest::write(1, a.at(0, 600), b.remote(0)), vec![Some(2)]),
        (SendRequest::read(2, a.at(0, 600), b.remote(0)), vec![Some(3), None, Some(3)]),
        (add(3, &a, &b, 1), vec![Some(4)]),
    ];
    for (request, msns) in requests {
        let answers = b.feed(&a.start(request));
        assert_eq!(answers.iter().map(Frame::msn).collect::<Vec<_>>(), msns);
        assert_eq!(answers[0].headers().aeth.unwrap().syndrome.to_byte(), 31);
    }
}

#[test]
fn only_a_messages_last_packet_is_solicited_or_has_immediate_data() {
    let (mut a, _) = pair();
    let sent = a.start(SendRequest::send(0, a.at(0, 600)).solicited().with_immediate(5));
    let marks: Vec<_> = sent.iter().map(|frame| (frame.headers().bth.solicited, frame.headers().immediate)).collect();
    assert_eq!(marks, [(false, None), (false, None), (true, Some(5))]);
}
