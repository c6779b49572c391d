//! Layouts that the captures do not show.

use verbcore_core::types::{PKey, Psn, QKey, Qpn, RemoteAddress, RemoteKey, RnrTimer};
use verbcore_core::wire::{
    AtomicEth, Bth, Deth, Headers, MAX_PACKET, NakCode, Opcode, Packet, Reth, Syndrome, WireError, portable_crc32,
};

use super::support::{ip_packet, ipv4, ipv6, receive, send_only, udp_payload};

const REMOTE: RemoteAddress = RemoteAddress { address: 0x0102_0304_0506_0708, key: RemoteKey(0x090a_0b0c) };

fn bare(opcode: u8) -> Headers {
    Headers::new(Bth::new(Opcode(opcode), Qpn::new(0), Psn::new(0)))
}

/// The bytes of the headers, which must parse as they were given.
fn header_bytes(headers: Headers) -> Vec<u8> {
    let packet = Packet { headers, payload: &[] };
    let bytes = udp_payload(&ipv4(), &packet);
    assert_eq!(Packet::parse(&bytes), Ok(packet));
    bytes[..bytes.len() - 4].to_vec()
}

#[test]
fn each_bth_field_has_its_own_bits() {
    let with = |change: fn(&mut Bth)| {
        let mut headers = bare(0);
        headers.bth.pkey = PKey(0);
        change(&mut headers.bth);
        header_bytes(headers)
    };
    assert_eq!(with(|bth| bth.solicited = true), [0, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.migrated = true), [0, 0x40, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.version = 15), [0, 0x0f, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.pkey = PKey(0x0102)), [0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.congestion = 0xc1), [0, 0, 0, 0, 0xc1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.destination = Qpn::new(0x01_0203)), [0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 0, 0]);
    assert_eq!(with(|bth| bth.ack_request = true), [0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0, 0, 0]);
    assert_eq!(with(|bth| bth.reserved = 0x7f), [0, 0, 0, 0, 0, 0, 0, 0, 0x7f, 0, 0, 0]);
    assert_eq!(with(|bth| bth.psn = Psn::new(0x01_0203)), [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3]);
}

#[test]
fn immediate_data_follows_the_other_headers() {
    let mut write = bare(0x0b);
    write.reth = Some(Reth { remote: REMOTE, length: 0x0d0e_0f10 });
    write.immediate = Some(0x1112_1314);
    assert_eq!(header_bytes(write)[12..], Vec::from_iter(1..=20));

    let mut datagram = bare(0x65);
    datagram.deth = Some(Deth { qkey: QKey(0x0102_0304), source: Qpn::new(0x05_0607) });
    datagram.immediate = Some(0x0809_0a0b);
    assert_eq!(header_bytes(datagram)[12..], [1, 2, 3, 4, 0, 5, 6, 7, 8, 9, 10, 11]);
}

#[test]
fn compare_and_swap_sends_the_new_value_before_the_expected_one() {
    let mut headers = bare(0x13);
    headers.atomic =
        Some(AtomicEth { remote: REMOTE, swap_or_add: 0x0d0e_0f10_1112_1314, compare: 0x1516_1718_191a_1b1c });
    assert_eq!(header_bytes(headers)[12..], Vec::from_iter(1..=28));
}

#[test]
fn every_syndrome_byte_has_its_meaning() {
    let naks = [NakCode::Sequence, NakCode::InvalidRequest, NakCode::RemoteAccess, NakCode::RemoteOperation];
    for byte in 0..=u8::MAX {
        let expected = match (byte >> 5, byte & 31) {
            (0, credits) => Syndrome::Ack(credits),
            (1, timer) => Syndrome::ReceiverNotReady(RnrTimer::new(timer).unwrap()),
            (3, code @ 0..4) => Syndrome::Nak(naks[usize::from(code)]),
            _ => Syndrome::Reserved(byte),
        };
        assert_eq!((Syndrome::from_byte(byte), expected.to_byte()), (expected, byte));
    }
}

#[test]
fn a_payload_is_padded_with_zeros_to_four_bytes() {
    for (length, pad) in [(0, 0), (1, 3), (2, 2), (3, 1), (4, 0), (5, 3), (4095, 1), (4096, 0)] {
        let payload = vec![0xff; length];
        let bytes = udp_payload(&ipv4(), &send_only(&payload));
        assert_eq!(usize::from(bytes[1]), pad << 4);
        assert_eq!(bytes[12..bytes.len() - 4], [payload.clone(), vec![0; pad]].concat());
        assert_eq!(Packet::parse(&bytes), Ok(send_only(&payload)));
    }
}

#[test]
fn a_pad_count_without_a_payload_is_refused() {
    for pad in 1..4 {
        let mut bytes = udp_payload(&ipv4(), &send_only(b""));
        bytes[1] = pad << 4;
        assert_eq!(Packet::parse(&bytes), Err(WireError::BadLength));
    }
}

#[test]
fn a_cnp_is_a_bth_with_becn_and_sixteen_zeros() {
    let cnp = Packet::congestion_notification(Qpn::new(0x12_3456));
    for envelope in [ipv4(), ipv6()] {
        let bytes = udp_payload(&envelope, &cnp);
        assert_eq!(bytes[..12], [0x81, 0, 0xff, 0xff, 0x40, 0x12, 0x34, 0x56, 0, 0, 0, 0]);
        assert_eq!(bytes[12..bytes.len() - 4], [0; 16]);
        assert_eq!(receive(&ip_packet(&envelope, &cnp)), Ok((envelope, cnp)));
    }
}

#[test]
fn the_longest_packet_fits_max_packet_and_no_less() {
    let mut headers = bare(0x0b);
    headers.reth = Some(Reth { remote: REMOTE, length: 4096 });
    headers.immediate = Some(1);
    let packet = Packet { headers, payload: &[1; 4096] };
    let mut buffer = [0; MAX_PACKET];
    for room in 0..MAX_PACKET {
        assert_eq!(packet.emit(&ipv6(), portable_crc32, &mut buffer[..room]), Err(WireError::NoRoom));
    }
    assert_eq!(buffer, [0; MAX_PACKET]);
    assert_eq!(packet.emit(&ipv6(), portable_crc32, &mut buffer), Ok(MAX_PACKET));
}
