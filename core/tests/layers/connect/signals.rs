//! The bytes of version 2 of the peer table's messages.

use verbcore_core::connect::{Answer, HandshakeError, Offer, Reason, Signal, Step};

use super::table::{Side, config, converse};
use super::{OFFER, endpoint};

/// Rank 1 calls rank 2 under the key `job`. The hashes come from a second implementation of SipHash-2-4.
#[rustfmt::skip]
const CALL: [u8; Signal::LENGTH] = [
    2, 1, 3, 4, // version, step, pairs to pass over, length of the identity
    1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, // the sender's incarnation and attempt
    0xb6, 0x29, 0x00, 0xfe, 0x92, 0xeb, 0x52, 0x24, 0, 0, 0, 0, // the digest of rank 2
    0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, // identity
    0x93, 0x79, 0xde, 0x1c, 0x49, 0xaa, 0xcf, 0x8d, // tag
];

fn answer_to(bytes: &[u8]) -> Option<Signal> {
    Side::with(&config(2, 0x0605)).hear(Signal::parse(bytes).ok()?.0)
}

#[test]
fn a_call_and_its_answer_have_fixed_bytes() {
    let message = [&CALL[..], b"body"].concat();
    let (call, body) = Signal::parse(&message).unwrap();
    assert_eq!((call.step(), call.sender(), body), (Step::Call { pair: 3 }, 1.into(), &b"body"[..]));
    assert_eq!(call.to_bytes(), CALL);

    let answer = answer_to(&CALL).unwrap().to_bytes();
    assert_eq!(answer[..12], [2, 2, 0, 4, 0, 0, 0, 0, 0, 0, 6, 5]);
    assert_eq!((&answer[16..28], &answer[28..32]), (&CALL[4..16], &[0, 0, 0, 2][..]));
}

#[test]
fn steps_and_reasons_have_fixed_codes() {
    let (mut one, mut two) = (Side::with(&config(1, 1)), Side::with(&config(2, 1)));
    let steps: Vec<_> = converse(one.call(2), &mut two, &mut one).iter().map(|signal| signal.to_bytes()[1]).collect();
    assert_eq!(steps, [1, 2, 3, 4]);

    use Reason::*;
    let first = [WrongKey, Version, WrongPeer, Denied, Full, Crossed, Outdated, Abandoned, SetupFailed, NoTraffic];
    // The last code is one that a later version might add.
    for (code, reason) in (1..).zip(first.into_iter().chain([TimedOut, Restarted, Closed, Broken, SetupFailed])) {
        assert_eq!(Signal::parse(&[&[2, 5, code], &CALL[3..]].concat()).unwrap().0.step(), Step::Reject(reason));
    }
}

#[test]
fn a_changed_call_is_refused_with_no_tag() {
    for (offset, reason) in
        [(0, Reason::Version), (4, Reason::WrongKey), (31, Reason::WrongKey), (55, Reason::WrongKey)]
    {
        let mut bytes = CALL;
        bytes[offset] ^= 2;
        let refusal = answer_to(&bytes).unwrap();
        assert_eq!((refusal.step(), &refusal.to_bytes()[48..]), (Step::Reject(reason), &[0; 8][..]));
    }
    for (offset, value) in [(1, 0), (1, 6), (3, 21)] {
        let mut bytes = CALL;
        bytes[offset] = value;
        assert_eq!(Signal::parse(&bytes), Err(HandshakeError::Malformed));
    }
    assert_eq!(Signal::parse(&CALL[..55]), Err(HandshakeError::Malformed));
}

#[test]
fn the_bodies_have_fixed_bytes() {
    let gid = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 9];
    let bytes = [&b"\x04rxe0\x01\x02\x01"[..], &gid, b"\x05terms\x01", &OFFER].concat();
    let answer = Answer::parse(&bytes).unwrap();
    let source = &answer.source;
    assert_eq!((source.device.as_str(), source.port.0, source.slot.index), ("rxe0", 1, 2));
    assert_eq!(source.slot.version, Some(verbcore_core::types::RoceVersion::V1));
    assert_eq!((source.slot.gid.octets(), answer.offer), (gid, Offer::new(endpoint(), b"terms", true)));

    let mut emitted = Vec::new();
    answer.emit(|piece| emitted.extend_from_slice(piece));
    assert_eq!(emitted, bytes);
    assert!((0..bytes.len()).all(|length| Answer::parse(&bytes[..length]) == Err(HandshakeError::Malformed)));
}
