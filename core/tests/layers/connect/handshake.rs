//! The bytes of version 2. Programs built years apart must still agree on them.

use verbcore_core::connect::{Endpoint, FrameHeader, FrameKind, HandshakeError, Hello, Proof, Role};
use verbcore_core::types::{Mtu, Transport};

use super::{OFFER, endpoint};

const HELLO: &[u8; Hello::LENGTH] = b"verbcore\0\x02\0\x020123456789abcdef";

fn proof(key: &[u8], role: Role) -> Proof {
    Proof::new(key, role, &Hello::new([1; 16]), &Hello::new([2; 16]))
}

#[test]
fn a_hello_has_fixed_bytes() {
    let hello = Hello::new(*b"0123456789abcdef");
    assert_eq!(hello.as_bytes(), HELLO);
    assert_eq!(Hello::parse(HELLO), Ok(Some(hello)));
    assert_eq!(Hello::parse(&[&HELLO[..], b"what follows"].concat()), Ok(Some(hello)));
}

#[test]
fn part_of_a_hello_needs_more_and_a_stranger_shows_at_its_first_wrong_byte() {
    for length in 0..Hello::LENGTH {
        assert_eq!(Hello::parse(&HELLO[..length]), Ok(None));
    }
    for length in 0..8 {
        assert_eq!(Hello::parse(&[&HELLO[..length], b"?"].concat()), Err(HandshakeError::NotVerbcore));
    }
}

#[test]
fn a_range_of_versions_must_hold_ours() {
    let parse = |oldest: u16, newest: u16| {
        let bytes = [&HELLO[..8], &oldest.to_be_bytes(), &newest.to_be_bytes(), &HELLO[12..]].concat();
        // The proofs cover the range, so it must be kept as it came.
        Hello::parse(&bytes).map(|hello| assert_eq!(hello.unwrap().as_bytes()[..], bytes))
    };
    for (oldest, newest) in [(2, 2), (1, 2), (2, 3), (0, u16::MAX)] {
        assert_eq!(parse(oldest, newest), Ok(()));
    }
    for (oldest, newest) in [(1, 1), (3, 3), (3, 0), (2, 0), (512, 512)] {
        assert_eq!(parse(oldest, newest), Err(HandshakeError::Version { oldest, newest }));
    }
    assert!(parse(1, 1).unwrap_err().to_string().contains("speaks handshake version 1, and this side version 2"));
}

/// The values come from a second implementation of SipHash-2-4.
#[test]
fn a_proof_has_fixed_bytes() {
    assert_eq!(u128::from_be_bytes(proof(b"job", Role::Caller).0), 0xfc1efbd1_a4b1738b_45e2dc0e_401bc69d);
    assert_eq!(u128::from_be_bytes(proof(b"job", Role::Listener).0), 0x67cdef91_a1212976_78e39ea5_c300adaa);
    assert_eq!(u128::from_be_bytes(proof(b"", Role::Caller).0), 0xd2cbb282_d29cc7f7_a50c1812_84f18503);
}

#[test]
fn every_bit_of_a_proof_is_checked() {
    let right = proof(b"job", Role::Caller);
    assert_eq!(right.check(&right), Ok(()));
    for bit in 0..128 {
        let wrong = Proof((u128::from_be_bytes(right.0) ^ 1 << bit).to_be_bytes());
        assert_eq!(wrong.check(&right), Err(HandshakeError::WrongKey));
    }
}

#[test]
fn a_frame_header_has_fixed_bytes() {
    for (kind, length, bytes) in [
        (FrameKind::Signal, 56, [1, 0, 0, 56]),
        (FrameKind::Ports, 0, [5, 0, 0, 0]),
        (FrameKind::Reject, 0x01_0203, [3, 1, 2, 3]),
        (FrameKind::Message, 1 << 20, [4, 0x10, 0, 0]),
    ] {
        assert_eq!(FrameHeader::new(kind, length).unwrap().to_bytes(), bytes);
        let header = FrameHeader::parse(bytes).unwrap();
        assert_eq!((header.kind(), header.body_length()), (kind, length));
    }
}

#[test]
fn a_frame_of_no_kind_or_too_long_is_refused() {
    assert_eq!(FrameHeader::new(FrameKind::Message, FrameHeader::MAX_BODY + 1), None);
    for bytes in [[0; 4], [11, 0, 0, 0], [4, 0x10, 0, 1], [0xff; 4]] {
        assert_eq!(FrameHeader::parse(bytes), Err(HandshakeError::Malformed));
    }
}

#[test]
fn an_offer_has_fixed_bytes() {
    let offer = endpoint();
    assert_eq!((offer.transport, offer.port.0, offer.source.index), (Transport::Rc, 1, 3));
    assert_eq!((offer.max_rd_atomic, offer.max_dest_rd_atomic, offer.mtu), (16, 8, Mtu::B1024));
    assert_eq!((offer.qpn.get(), offer.psn.get()), (0x12_3456, 0xab_cdef));
    assert_eq!(offer.source.gid, "192.0.2.1".parse().unwrap());
    assert_eq!((offer.lid.0, offer.udp_port, offer.receive_buffer), (0x0709, 4791, Some(212_992)));
    assert_eq!(offer.to_bytes(), OFFER);

    for (transport, code) in [(Transport::Uc, 3), (Transport::Ud, 4)] {
        let mut other = offer;
        (other.transport, other.receive_buffer) = (transport, None);
        let bytes = other.to_bytes();
        assert_eq!((bytes[0], &bytes[35..]), (code, &[0; 4][..]));
        assert_eq!(Endpoint::parse(&bytes), Ok(other));
    }
}

#[test]
fn an_offer_may_grow_but_not_shrink() {
    assert_eq!(Endpoint::parse(&[&OFFER[..], b"later fields"].concat()), Ok(endpoint()));
    for length in 0..OFFER.len() {
        assert_eq!(Endpoint::parse(&OFFER[..length]), Err(HandshakeError::Malformed));
    }
}

#[test]
fn an_offer_with_an_impossible_value_is_refused() {
    for (field, offset) in [("transport", 0), ("MTU", 6), ("QPN", 7), ("PSN", 11)] {
        let mut bytes = OFFER;
        bytes[offset] = 1;
        assert_eq!(Endpoint::parse(&bytes), Err(HandshakeError::Malformed), "{field}");
    }
}
