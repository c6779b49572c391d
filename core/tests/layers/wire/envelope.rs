//! The IP and UDP headers.

use verbcore_core::wire::{Datagram, Envelope, WireError};

use super::support::{ip_packet, ipv4, ipv6, receive, repair_ipv4_checksum, send_only};

/// The error for a valid packet in which `bytes` were written at `offset`.
fn refusal(envelope: Envelope, offset: usize, bytes: &[u8]) -> Option<WireError> {
    let mut packet = ip_packet(&envelope, &send_only(b"data"));
    packet[offset..][..bytes.len()].copy_from_slice(bytes);
    if envelope.is_ipv4() {
        repair_ipv4_checksum(&mut packet);
    }
    Datagram::parse(&packet).err()
}

#[test]
fn only_one_whole_udp_datagram_is_accepted() {
    let mapped = ipv4().source.octets();
    for (what, envelope, offset, bytes) in [
        ("IP version 5", ipv4(), 0, &[0x55][..]),
        ("IP options", ipv4(), 0, &[0x46]),
        ("more fragments", ipv4(), 6, &[0x20, 0]),
        ("a fragment offset", ipv4(), 6, &[0x40, 1]),
        ("TCP", ipv4(), 9, &[6]),
        ("an extension header", ipv6(), 6, &[0]),
        ("a mapped source", ipv6(), 8, &mapped),
        ("a mapped destination", ipv6(), 24, &mapped),
    ] {
        assert_eq!(refusal(envelope, offset, bytes), Some(WireError::NotPlainUdp), "{what}");
    }
}

#[test]
fn the_ip_and_udp_lengths_must_agree() {
    for (envelope, offset, length) in [(ipv4(), 2, 48), (ipv4(), 24, 28), (ipv6(), 4, 28), (ipv6(), 44, 28)] {
        for stated in (0..100).chain([u16::MAX]) {
            let error = refusal(envelope, offset, &stated.to_be_bytes());
            assert_eq!(error.is_none(), stated == length, "{stated} at {offset}: {error:?}");
        }
    }
    assert_eq!(refusal(ipv4(), 2, &[0, 19]), Some(WireError::BadLength));
    assert_eq!(refusal(ipv4(), 24, &[0, 24]), Some(WireError::BadLength));
}

#[test]
fn a_wrong_ipv4_checksum_is_refused() {
    let mut packet = ip_packet(&ipv4(), &send_only(b"data"));
    packet[8] -= 1;
    assert_eq!(Datagram::parse(&packet), Err(WireError::BadChecksum));
}

#[test]
fn the_ipv4_checksum_is_right_for_every_sum() {
    let mut envelope = ipv4();
    for id in 0..=u16::MAX {
        envelope.ipv4_id = id;
        let mut header = [0; 28];
        envelope.emit(16, &mut header).unwrap();
        let mut repaired = header;
        repair_ipv4_checksum(&mut repaired);
        assert_eq!(header, repaired);
    }
}

#[test]
fn bytes_after_the_stated_length_are_ignored() {
    for envelope in [ipv4(), ipv6()] {
        let mut bytes = ip_packet(&envelope, &send_only(b""));
        bytes.extend([0xee; 6]);
        assert_eq!(receive(&bytes), Ok((envelope, send_only(b""))));
    }
}

#[test]
fn emitting_needs_room_and_a_length_that_ip_can_state() {
    for (envelope, length, longest) in [(ipv4(), 28, 65_507), (ipv6(), 48, 65_527)] {
        let mut buffer = [0; Envelope::MAX_LENGTH];
        for room in 0..length {
            assert_eq!(envelope.emit(16, &mut buffer[..room]), Err(WireError::NoRoom));
        }
        assert_eq!(envelope.emit(longest, &mut buffer[..length]), Ok(length));
        assert_eq!(envelope.emit(longest + 1, &mut buffer), Err(WireError::BadLength));
        assert_eq!(envelope.emit(usize::MAX, &mut buffer), Err(WireError::BadLength));
    }
}
