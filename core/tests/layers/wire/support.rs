//! Builds packets for the other modules.

use verbcore_core::types::{Psn, Qpn};
use verbcore_core::wire::{Bth, Datagram, Envelope, Headers, MAX_PACKET, Opcode, Packet, WireError, portable_crc32};

pub fn ipv4() -> Envelope {
    Envelope::new("192.0.2.1".parse().unwrap(), "192.0.2.2".parse().unwrap())
}

pub fn ipv6() -> Envelope {
    Envelope::new("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap())
}

pub fn send_only(payload: &[u8]) -> Packet<'_> {
    Packet { headers: Headers::new(Bth::new(Opcode(0x04), Qpn::new(0x11), Psn::new(0xff_fffe))), payload }
}

/// The buffer starts dirty, so that a byte left unwritten shows.
pub fn udp_payload(envelope: &Envelope, packet: &Packet<'_>) -> Vec<u8> {
    let mut bytes = vec![0xa5; MAX_PACKET + packet.payload.len()];
    let length = packet.emit(envelope, portable_crc32, &mut bytes).unwrap();
    bytes.truncate(length);
    bytes
}

pub fn ip_packet(envelope: &Envelope, packet: &Packet<'_>) -> Vec<u8> {
    let payload = udp_payload(envelope, packet);
    let mut headers = [0xa5; Envelope::MAX_LENGTH];
    let length = envelope.emit(payload.len(), &mut headers).unwrap();
    [&headers[..length], &payload].concat()
}

/// All that a receiver does with an IP packet.
pub fn receive(ip_packet: &[u8]) -> Result<(Envelope, Packet<'_>), WireError> {
    let datagram = Datagram::parse(ip_packet)?;
    datagram.verify(portable_crc32)?;
    Ok((datagram.envelope, Packet::parse(datagram.payload)?))
}

/// What a router does after it has changed a header.
pub fn repair_ipv4_checksum(ip_packet: &mut [u8]) {
    ip_packet[10..12].fill(0);
    let sum: u32 = ip_packet[..20].chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    let checksum = (0xffff - sum % 0xffff) % 0xffff;
    ip_packet[10..12].copy_from_slice(&(checksum as u16).to_be_bytes());
}
