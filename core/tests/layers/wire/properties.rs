//! Random packets survive a round trip, and random bytes do no harm.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use verbcore_core::types::Gid;
use verbcore_core::wire::{Datagram, Envelope, Headers, Opcode, Packet, portable_crc32};

use super::support::{ip_packet, ipv4, receive, repair_ipv4_checksum, udp_payload};

fn envelopes() -> impl Strategy<Value = Envelope> {
    let v4 = any::<([u8; 4], [u8; 4], u16, bool)>().prop_map(|(source, destination, id, dont_fragment)| {
        let gid = |octets| Gid::from(std::net::Ipv4Addr::from(octets));
        let mut envelope = Envelope::new(gid(source), gid(destination));
        (envelope.ipv4_id, envelope.dont_fragment) = (id, dont_fragment);
        envelope
    });
    let v6 = (any::<[[u8; 16]; 2]>(), 0..1u32 << 20).prop_map(|([source, destination], flow_label)| {
        let mut envelope = Envelope::new(Gid::new(source), Gid::new(destination));
        envelope.flow_label = flow_label;
        envelope
    });
    (prop_oneof![v4, v6], any::<([u16; 3], [u8; 2])>()).prop_map(|(mut envelope, (udp, ip))| {
        [envelope.source_port, envelope.destination_port, envelope.udp_checksum] = udp;
        [envelope.traffic_class, envelope.hop_limit] = ip;
        envelope
    })
}

/// Random bytes fill whichever headers the opcode calls for.
fn headers() -> impl Strategy<Value = Headers> {
    let known: Vec<_> = (0..=u8::MAX).filter(|code| Opcode(*code).info().is_some()).collect();
    (prop_oneof![4 => select(known), 1 => any::<u8>()], vec(any::<u8>(), 48)).prop_map(|(opcode, mut bytes)| {
        bytes[0] = opcode;
        Packet::parse(&bytes).unwrap().headers
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_packet_survives_a_round_trip(
        envelope in envelopes(),
        headers in headers(),
        payload in vec(any::<u8>(), 0..300),
    ) {
        let packet = Packet { headers, payload: &payload };
        let bytes = ip_packet(&envelope, &packet);
        prop_assert_eq!(receive(&bytes), Ok((envelope, packet)));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_parse_to_a_packet_of_their_length(bytes in vec(any::<u8>(), 0..80)) {
        prop_assert!(receive(&bytes).is_err());
        let unseen = Datagram::from_socket(ipv4(), &bytes);
        if let Ok(id) = unseen.verify(portable_crc32) {
            let mut seen = Datagram::new(ipv4(), &bytes);
            seen.envelope.ipv4_id = id;
            prop_assert_eq!(seen.verify(portable_crc32), Ok(id));
        }
        if let Ok(packet) = Packet::parse(&bytes) {
            let again = udp_payload(&ipv4(), &packet);
            prop_assert_eq!(again.len(), bytes.len());
            prop_assert_eq!(Packet::parse(&again), Ok(packet));
        }
    }

    /// Wholly random bytes stop at the IP header, so these start from a valid packet.
    #[test]
    fn a_damaged_packet_is_refused_or_delivers_the_same_data(
        envelope in envelopes(),
        headers in headers(),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = ip_packet(&envelope, &Packet { headers, payload: b"payload" });
        for (place, value) in damage {
            *place.get_mut(&mut bytes) = value;
        }
        if envelope.is_ipv4() {
            repair_ipv4_checksum(&mut bytes);
        }
        if let Ok((_, mut packet)) = receive(&bytes) {
            packet.headers.bth.congestion = headers.bth.congestion;
            prop_assert_eq!(packet, Packet { headers, payload: b"payload" });
        }
    }
}
