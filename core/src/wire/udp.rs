//! The UDP header.

use super::{Envelope, Reader, WireError, Writer};

pub(super) const LENGTH: usize = 8;
pub(super) const PROTOCOL: u8 = 17;

/// Adds the header's fields to `envelope`, and returns its payload.
pub(super) fn parse<'a>(bytes: &'a [u8], envelope: &mut Envelope) -> Result<&'a [u8], WireError> {
    let mut reader = Reader(bytes);
    envelope.source_port = reader.u16()?;
    envelope.destination_port = reader.u16()?;
    let length = reader.u16()?;
    envelope.udp_checksum = reader.u16()?;
    if usize::from(length) == bytes.len() { Ok(reader.0) } else { Err(WireError::BadLength) }
}

#[inline]
pub(super) fn emit(envelope: &Envelope, length: u16, writer: &mut Writer<'_>) -> Result<(), WireError> {
    writer.halves(envelope.source_port, envelope.destination_port)?;
    writer.halves(length, envelope.udp_checksum)
}
