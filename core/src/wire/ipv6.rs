//! The IPv6 header, without extension headers.

use super::{Envelope, Reader, WireError, Writer, udp};
use crate::types::Gid;

pub(super) const LENGTH: usize = 40;

const FLOW_LABEL: u32 = 0x000f_ffff;

/// Returns the header's fields and its payload, without any padding that Ethernet added.
pub(super) fn parse(bytes: &[u8]) -> Result<(Envelope, &[u8]), WireError> {
    let mut reader = Reader(bytes);
    let (first_word, payload_length) = (reader.u32()?, reader.u16()?);
    let [next_header, hop_limit] = reader.take()?;
    let (source, destination) = (Gid::new(reader.take()?), Gid::new(reader.take()?));
    // A mapped address in an IPv6 header would pass for an IPv4 peer.
    if next_header != udp::PROTOCOL || source.is_ipv4() || destination.is_ipv4() {
        return Err(WireError::NotPlainUdp);
    }
    let envelope = Envelope {
        traffic_class: (first_word >> 20) as u8,
        flow_label: first_word & FLOW_LABEL,
        hop_limit,
        ..Envelope::new(source, destination)
    };
    Ok((envelope, reader.0.get(..usize::from(payload_length)).ok_or(WireError::Truncated)?))
}

#[inline]
pub(super) fn emit(envelope: &Envelope, payload_length: u16, writer: &mut Writer<'_>) -> Result<(), WireError> {
    writer.u32(6 << 28 | u32::from(envelope.traffic_class) << 20 | envelope.flow_label & FLOW_LABEL)?;
    writer.u16(payload_length)?;
    writer.put(&[udp::PROTOCOL, envelope.hop_limit])?;
    writer.put(&envelope.source.octets())?;
    writer.put(&envelope.destination.octets())
}
