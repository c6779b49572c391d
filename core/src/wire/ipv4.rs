//! The IPv4 header, without options.

use core::net::Ipv4Addr;

use super::{Envelope, Reader, WireError, Writer, checksum, udp};

pub(super) const LENGTH: usize = 20;
/// Where the identification field starts.
pub(super) const ID_OFFSET: usize = 4;

const VERSION_AND_LENGTH: u8 = 0x45;
pub(super) const DONT_FRAGMENT: u16 = 0x4000;
const CHECKSUM_OFFSET: usize = 10;

/// Returns the header's fields and its payload, without any padding that Ethernet added.
pub(super) fn parse(bytes: &[u8]) -> Result<(Envelope, &[u8]), WireError> {
    let (header, rest) = bytes.split_first_chunk::<LENGTH>().ok_or(WireError::Truncated)?;
    let mut reader = Reader(header);
    let [version_and_length, traffic_class] = reader.take()?;
    let (total_length, ipv4_id, fragment) = (reader.u16()?, reader.u16()?, reader.u16()?);
    let [hop_limit, protocol, _, _] = reader.take()?;
    let (source, destination) = (Ipv4Addr::from_bits(reader.u32()?), Ipv4Addr::from_bits(reader.u32()?));
    if version_and_length != VERSION_AND_LENGTH || protocol != udp::PROTOCOL || fragment & !DONT_FRAGMENT != 0 {
        return Err(WireError::NotPlainUdp);
    }
    if checksum(header) != 0 {
        return Err(WireError::BadChecksum);
    }
    let payload_length = usize::from(total_length).checked_sub(LENGTH).ok_or(WireError::BadLength)?;
    let envelope = Envelope {
        traffic_class,
        hop_limit,
        ipv4_id,
        dont_fragment: fragment == DONT_FRAGMENT,
        ..Envelope::new(source.into(), destination.into())
    };
    Ok((envelope, rest.get(..payload_length).ok_or(WireError::Truncated)?))
}

#[inline]
pub(super) fn emit(
    envelope: &Envelope,
    payload_length: u16,
    checksum: u16,
    writer: &mut Writer<'_>,
) -> Result<(), WireError> {
    let length = payload_length.checked_add(LENGTH as u16).ok_or(WireError::BadLength)?;
    let flags = if envelope.dont_fragment { DONT_FRAGMENT } else { 0 };
    writer.halves(u16::from_be_bytes([VERSION_AND_LENGTH, envelope.traffic_class]), length)?;
    writer.halves(envelope.ipv4_id, flags)?;
    writer.halves(u16::from_be_bytes([envelope.hop_limit, udp::PROTOCOL]), checksum)?;
    writer.put(&envelope.source.octets()[12..])?;
    writer.put(&envelope.destination.octets()[12..])
}

/// Completes a header that was emitted with a checksum of 0.
pub(super) fn fill_checksum(header: &mut [u8]) {
    let sum = checksum(header);
    header[CHECKSUM_OFFSET..][..2].copy_from_slice(&sum.to_be_bytes());
}

fn checksum(header: &[u8]) -> u16 {
    checksum::of(0, &header[..LENGTH])
}
