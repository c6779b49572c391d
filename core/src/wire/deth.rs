//! The datagram extended transport header.

use super::{Extension, Reader, WireError, Writer};
use crate::types::{QKey, Qpn};

/// Says who sent a UD packet, and presents its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Deth {
    /// Must equal the receiving queue pair's.
    pub qkey: QKey,
    /// The sending queue pair.
    pub source: Qpn,
}

impl Deth {
    pub(super) const LENGTH: usize = 8;

    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        Ok(Self { qkey: QKey(reader.u32()?), source: Qpn::new(reader.u32()?) })
    }
}

impl Extension for Deth {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u32(self.qkey.0)?;
        writer.u32(self.source.get())
    }
}
