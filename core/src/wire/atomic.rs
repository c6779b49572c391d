//! The atomic extended transport header. Its answer is one `u64`, in [`Headers`](super::Headers).

use super::{Extension, Reader, WireError, Writer};
use crate::types::{RemoteAddress, RemoteKey};

/// The target and the operands of an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AtomicEth {
    /// The eight bytes to change.
    pub remote: RemoteAddress,
    /// The value to swap in, or to add.
    pub swap_or_add: u64,
    /// The value that compare-and-swap expects. Fetch-and-add ignores it.
    pub compare: u64,
}

impl AtomicEth {
    pub(super) const LENGTH: usize = 28;

    #[inline]
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let remote = RemoteAddress { address: reader.u64()?, key: RemoteKey(reader.u32()?) };
        Ok(Self { remote, swap_or_add: reader.u64()?, compare: reader.u64()? })
    }
}

impl Extension for AtomicEth {
    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) -> Result<(), WireError> {
        writer.u64(self.remote.address)?;
        writer.u32(self.remote.key.0)?;
        writer.u64(self.swap_or_add)?;
        writer.u64(self.compare)
    }
}
