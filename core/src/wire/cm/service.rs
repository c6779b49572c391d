//! SIDR: the question which UD queue pair serves a port, and its answer.

use super::IpHeader;
use crate::types::{PKey, QKey, Qpn};
use crate::wire::{Reader, WireError, Writer};

/// The fields of a SIDR_REQ after its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceRequest {
    pub pkey: PKey,
    pub service: u64,
    /// `None` if the private data does not start with one.
    pub ip: Option<IpHeader>,
}

/// The fields of a SIDR_REP after its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceReply {
    pub status: u8,
    pub qpn: Qpn,
    pub service: u64,
    pub qkey: QKey,
}

impl ServiceRequest {
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let (pkey, _reserved, service) = (PKey(reader.u16()?), reader.u16()?, reader.u64()?);
        Ok(Self { pkey, service, ip: IpHeader::parse(reader)? })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u16(self.pkey.0)?;
        writer.skip(2)?;
        writer.u64(self.service)?;
        self.ip.map_or(Ok(()), |header| header.emit(writer))
    }
}

impl ServiceReply {
    pub const FOUND: u8 = 0;
    pub const NO_LISTENER: u8 = 1;
    pub const REJECTED: u8 = 2;

    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let ([status, _, _, _], qpn) = (reader.take()?, Qpn::new(reader.u32()? >> 8));
        Ok(Self { status, qpn, service: reader.u64()?, qkey: QKey(reader.u32()?) })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.put(&[self.status, 0, 0, 0])?;
        writer.u32(self.qpn.get() << 8)?;
        writer.u64(self.service)?;
        writer.u32(self.qkey.0)
    }
}
