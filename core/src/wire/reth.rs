//! The RDMA extended transport header.

use super::{Extension, Reader, WireError, Writer};
use crate::types::{RemoteAddress, RemoteKey};

/// Names the memory of a WRITE or a READ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reth {
    /// Where it starts.
    pub remote: RemoteAddress,
    /// The length of the whole message, without padding.
    pub length: u32,
}

impl Reth {
    pub(super) const LENGTH: usize = 16;

    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let remote = RemoteAddress { address: reader.u64()?, key: RemoteKey(reader.u32()?) };
        Ok(Self { remote, length: reader.u32()? })
    }
}

impl Extension for Reth {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u64(self.remote.address)?;
        writer.u32(self.remote.key.0)?;
        writer.u32(self.length)
    }
}
