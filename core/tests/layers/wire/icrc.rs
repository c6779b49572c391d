//! What the ICRC covers, and how a hidden IPv4 ID is found.

use proptest::collection::vec;
use proptest::prelude::*;
use verbcore_core::wire::{Datagram, Envelope, WireError, portable_crc32};

use super::support::{ip_packet, ipv4, ipv6, receive, repair_ipv4_checksum, send_only, udp_payload};

fn verify(envelope: Envelope, header_known: bool, payload: &[u8]) -> Result<u16, WireError> {
    let datagram = if header_known { Datagram::new } else { Datagram::from_socket };
    datagram(envelope, payload).verify(portable_crc32)
}

fn with_id(id: u16) -> Envelope {
    let mut envelope = ipv4();
    envelope.ipv4_id = id;
    envelope
}

/// For each byte of an IP packet in which any can, the bits that can flip without a drop.
fn unprotected_bits(envelope: Envelope) -> Vec<(usize, u8)> {
    let original = ip_packet(&envelope, &send_only(b"padded"));
    let survives = |offset: usize, bit: u8| {
        let mut bytes = original.clone();
        bytes[offset] ^= bit;
        if envelope.is_ipv4() {
            repair_ipv4_checksum(&mut bytes);
        }
        Datagram::parse(&bytes).and_then(|datagram| datagram.verify(portable_crc32)).is_ok()
    };
    let bits = |offset| (0..8).map(|shift| 1 << shift).filter(|bit| survives(offset, *bit)).sum();
    (0..original.len()).map(|offset| (offset, bits(offset))).filter(|(_, bits)| *bits != 0).collect()
}

#[test]
fn ipv4_masks_only_the_tos_the_ttl_both_checksums_and_the_congestion_byte() {
    assert_eq!(unprotected_bits(ipv4()), [1, 8, 10, 11, 26, 27, 32].map(|offset| (offset, 0xff)));
}

#[test]
fn ipv6_masks_only_the_class_the_flow_the_hop_limit_the_checksum_and_the_congestion_byte() {
    let expected = [(0, 0x0f), (1, 0xff), (2, 0xff), (3, 0xff), (7, 0xff), (46, 0xff), (47, 0xff), (52, 0xff)];
    assert_eq!(unprotected_bits(ipv6()), expected);
}

#[test]
fn every_hidden_id_is_solved_for() {
    let mut bytes = udp_payload(&ipv4(), &send_only(b"data"));
    for id in 0..=u16::MAX {
        with_id(id).seal(portable_crc32, &mut bytes).unwrap();
        assert_eq!(verify(ipv4(), false, &bytes), Ok(id));
    }
}

#[test]
fn a_hidden_id_is_solved_for_at_every_length_and_from_any_guess() {
    for length in (16..4200).chain([8192, 16_384, 32_768, 65_507]) {
        let id = (length * 40_503) as u16;
        let mut bytes = vec![0x5a; length];
        with_id(id).seal(portable_crc32, &mut bytes).unwrap();
        assert_eq!(verify(with_id(length as u16), false, &bytes), Ok(id), "{length} bytes");
    }
}

/// How many of the 65,536 ICRCs that differ from the right one as a change of ID would are accepted.
fn accepted_id_changes(envelope: Envelope, header_known: bool) -> usize {
    let icrc = |bytes: &[u8]| u32::from_le_bytes(*bytes.last_chunk().unwrap());
    let mut bytes = udp_payload(&envelope, &send_only(b"data"));
    let mut other = udp_payload(&ipv4(), &send_only(b"data"));
    let offset = icrc(&bytes) ^ icrc(&other);
    let accepted = |id: &u16| {
        with_id(*id).seal(portable_crc32, &mut other).unwrap();
        *bytes.last_chunk_mut().unwrap() = (icrc(&other) ^ offset).to_le_bytes();
        verify(envelope, header_known, &bytes).is_ok()
    };
    (0..=u16::MAX).filter(accepted).count()
}

#[test]
fn a_known_header_or_ipv6_checks_all_32_bits() {
    assert_eq!(accepted_id_changes(ipv4(), false), 1 << 16);
    assert_eq!(accepted_id_changes(ipv4(), true), 1);
    assert_eq!(accepted_id_changes(ipv6(), false), 1);
    assert_eq!(accepted_id_changes(ipv6(), true), 1);
}

#[test]
fn a_hidden_id_still_catches_every_flipped_bit_of_the_longest_packet() {
    const CONGESTION_BYTE: usize = 4;
    let original = udp_payload(&with_id(0x1234), &send_only(&[7; 4096]));
    for bit in (0..original.len() * 8).filter(|bit| bit / 8 != CONGESTION_BYTE) {
        let mut bytes = original.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(verify(ipv4(), false, &bytes).is_err(), "bit {bit}");
    }
}

#[test]
fn a_packet_without_room_for_a_bth_and_an_icrc_is_truncated() {
    for length in 0..16 {
        assert_eq!(verify(ipv4(), false, &vec![0; length]), Err(WireError::Truncated));
        assert_eq!(ipv4().seal(portable_crc32, &mut vec![0; length]), Err(WireError::Truncated));
    }
}

#[test]
fn sealing_makes_a_changed_packet_valid_again() {
    let mut bytes = ip_packet(&ipv6(), &send_only(b"data"));
    bytes[60] = b'D';
    assert_eq!(receive(&bytes), Err(WireError::BadIcrc));
    ipv6().seal(portable_crc32, &mut bytes[48..]).unwrap();
    assert_eq!(receive(&bytes), Ok((ipv6(), send_only(b"Data"))));
}

#[test]
fn the_portable_crc_has_the_standard_check_value() {
    assert_eq!(portable_crc32(0, b"123456789"), 0xcbf4_3926);
    assert_eq!(portable_crc32(portable_crc32(0, b"1234"), b"56789"), 0xcbf4_3926);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_portable_crc_continues_like_zlibs(so_far: u32, bytes in vec(any::<u8>(), 0..200)) {
        let mut reference = crc32fast::Hasher::new_with_initial(so_far);
        reference.update(&bytes);
        prop_assert_eq!(portable_crc32(so_far, &bytes), reference.finalize());
    }
}
