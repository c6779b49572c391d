//! Packets that Linux sent. The expected fields are those that Wireshark shows.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pcap_file::pcap::PcapReader;
use verbcore_core::types::{Gid, Msn, PKey, Psn, QKey, Qpn, RemoteAddress, RemoteKey, RnrTimer};
use verbcore_core::wire::{
    Aeth, AtomicEth, Bth, Datagram, Deth, Envelope, Headers, NakCode, Opcode, Reth, Syndrome, WireError, portable_crc32,
};

use super::support::{ip_packet, receive};

const FILES: usize = 15;
const PACKETS: usize = 228;
const IPV4_PACKETS: usize = 168;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures")
}

fn ip_packets(file: &Path) -> Vec<Vec<u8>> {
    const ETHERNET_HEADER: usize = 14;
    let mut reader = PcapReader::new(File::open(file).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data()[ETHERNET_HEADER..].to_vec())).collect()
}

/// Every IP packet, with a label that says where it is.
fn all() -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = entries.filter(|path| path.extension().is_some_and(|ending| ending == "pcap")).collect();
    let mut packets = Vec::new();
    for file in &files {
        let numbered = (1..).zip(ip_packets(file));
        packets.extend(numbered.map(|(number, bytes)| (format!("{} frame {number}", file.display()), bytes)));
    }
    assert_eq!((files.len(), packets.len()), (FILES, PACKETS));
    packets
}

/// The headers and the payload's length. Frames count from 1, as in Wireshark.
fn frame(name: &str, number: usize) -> (Envelope, Headers, usize) {
    let packets = ip_packets(&folder().join(name).with_extension("pcap"));
    let (envelope, packet) = receive(&packets[number - 1]).unwrap();
    (envelope, packet.headers, packet.payload.len())
}

fn headers(opcode: u8, destination: u32, psn: u32, ack_request: bool) -> Headers {
    let mut bth = Bth::new(Opcode(opcode), Qpn::new(destination), Psn::new(psn));
    bth.ack_request = ack_request;
    Headers::new(bth)
}

fn remote(address: u64, key: u32) -> RemoteAddress {
    RemoteAddress { address, key: RemoteKey(key) }
}

#[test]
fn every_packet_passes_its_icrc_and_is_emitted_again_byte_for_byte() {
    for (label, bytes) in all() {
        let (envelope, packet) = receive(&bytes).unwrap_or_else(|error| panic!("{label}: {error}"));
        assert!(packet.headers.bth.opcode.info().is_some(), "{label}");
        assert_eq!(ip_packet(&envelope, &packet), bytes, "{label}");
    }
}

#[test]
fn every_ipv4_id_is_found_without_the_header() {
    let ipv4: Vec<_> = all().into_iter().filter(|(_, bytes)| bytes[0] >> 4 == 4).collect();
    assert_eq!(ipv4.len(), IPV4_PACKETS);
    for (label, bytes) in ipv4 {
        let mut datagram = Datagram::parse(&bytes).unwrap();
        datagram.header_known = false;
        datagram.envelope.ipv4_id = 0;
        assert_eq!(datagram.verify(portable_crc32), Ok(u16::from_be_bytes([bytes[4], bytes[5]])), "{label}");
    }
}

#[test]
fn every_packet_cut_at_any_length_is_truncated() {
    for (label, bytes) in all() {
        for length in 0..bytes.len() {
            assert_eq!(Datagram::parse(&bytes[..length]), Err(WireError::Truncated), "{label} at {length}");
        }
    }
}

#[test]
fn a_write_names_its_memory_first_and_is_padded_last() {
    let (envelope, first, length) = frame("v4-rc-write", 1);
    assert_eq!(envelope.source, "192.0.2.3".parse::<Gid>().unwrap());
    assert_eq!((envelope.ipv4_id, envelope.hop_limit, envelope.udp_checksum), (0x125c, 64, 0));
    assert_eq!((envelope.source_port, envelope.destination_port), (49552, 4791));
    assert_eq!(first.bth.pkey, PKey(0xffff));
    let mut expected = headers(6, 0x14, 3_113_358, false);
    expected.reth = Some(Reth { remote: remote(0x5649_b47c_b000, 0x5d4), length: 2501 });
    assert_eq!((first, length), (expected, 1024));

    let (_, last, length) = frame("v4-rc-write", 3);
    assert_eq!((last, length), (headers(8, 0x14, 3_113_360, true), 2501 - 2048));
}

#[test]
fn a_read_request_has_no_payload() {
    let (_, request, length) = frame("v4-rc-read", 1);
    let mut expected = headers(12, 0x16, 9_092_724, true);
    expected.reth = Some(Reth { remote: remote(0x560e_ff43_3000, 0x758), length: 2501 });
    assert_eq!((request, length), (expected, 0));
}

#[test]
fn fetch_add_sends_its_operand_in_the_swap_field_and_gets_the_old_value() {
    let (envelope, request, _) = frame("v6-rc-fetch-add", 1);
    assert_eq!((envelope.source, envelope.source_port), ("2001:db8::3".parse().unwrap(), 50082));
    let mut expected = headers(20, 0x1e, 11_066_308, true);
    expected.atomic = Some(AtomicEth { remote: remote(0x5645_eaec_2000, 0x11ed), swap_or_add: 1, compare: 0 });
    assert_eq!(request, expected);

    let mut expected = headers(18, 0x1f, 11_066_308, false);
    expected.aeth = Some(Aeth { syndrome: Syndrome::ACK, msn: Msn::new(1) });
    expected.atomic_ack = Some(2_427_482_151_363_533_089);
    assert_eq!(frame("v6-rc-fetch-add", 2).1, expected);
}

#[test]
fn acks_and_naks_have_their_syndromes() {
    for (number, psn, syndrome, msn) in [
        (2, 16_777_210, Syndrome::Nak(NakCode::Sequence), 0),
        (7, 16_777_210, Syndrome::ACK, 1),
        (8, 16_777_211, Syndrome::ReceiverNotReady(RnrTimer::new(12).unwrap()), 1),
        (18, 16_777_211, Syndrome::Nak(NakCode::InvalidRequest), 1),
    ] {
        let mut expected = headers(17, 0x42, psn, false);
        expected.aeth = Some(Aeth { syndrome, msn: Msn::new(msn) });
        assert_eq!(frame("v4-rc-naks", number).1, expected);
    }
}

#[test]
fn datagrams_have_their_key_and_sender() {
    let (_, send, length) = frame("v4-ud-send", 1);
    let mut expected = headers(100, 0x13, 6_866_940, false);
    expected.deth = Some(Deth { qkey: QKey(0x1111_1111), source: Qpn::new(0x13) });
    assert_eq!((send, length), (expected, 61));

    let (_, management, length) = frame("v4-cm-reject", 1);
    let mut expected = headers(100, 1, 3, true);
    expected.deth = Some(Deth { qkey: QKey::MANAGEMENT, source: Qpn::MANAGEMENT });
    assert_eq!((management, length), (expected, 256));
}
