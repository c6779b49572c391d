//! The name of an exposed region.

use super::TransferError;
use crate::{Access, Identity, Result};

/// What a description starts with: its kind and its version.
const MAGIC: [u8; 4] = *b"VCR\x01";
/// All that a transfer can do to a peer's region.
pub(super) const REMOTE_RIGHTS: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

/// It is random, so that a description from before a restart names no other region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RegionId(pub u64);

/// Names a region that this side or a peer has exposed.
///
/// It holds no address and no key. The owner gives those to each peer that may have them, when that first uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub(super) id: RegionId,
    pub(super) length: u64,
    pub(super) access: Access,
}

impl Region {
    /// The bytes of a description.
    pub const DESCRIPTION_SIZE: usize = 24;

    /// Its length in bytes.
    pub const fn length(&self) -> u64 {
        self.length
    }

    /// What peers may do to it.
    pub const fn access(&self) -> Access {
        self.access
    }

    /// Its description, for a peer. The bytes are the same on any processor.
    pub fn to_bytes(&self) -> [u8; Self::DESCRIPTION_SIZE] {
        let mut bytes = [0; Self::DESCRIPTION_SIZE];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[7] = self.access.bits() as u8;
        bytes[8..16].copy_from_slice(&self.id.0.to_be_bytes());
        bytes[16..].copy_from_slice(&self.length.to_be_bytes());
        bytes
    }

    /// Reads a description. A forged one gains nothing, because the owner has the last word on its region.
    pub fn from_bytes(description: &[u8]) -> Result<Self> {
        let ([[kind @ .., 0, 0, 0, rights], id, length], []) = description.as_chunks::<8>() else {
            return Err(TransferError::BadDescription.into());
        };
        let access =
            Access::from_bits((*rights).into()).filter(|access| *kind == MAGIC && REMOTE_RIGHTS.contains(*access));
        let access = access.ok_or(TransferError::BadDescription)?;
        Ok(Self { id: RegionId(u64::from_be_bytes(*id)), length: u64::from_be_bytes(*length), access })
    }
}

/// Which of a node's peers may use a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience {
    /// Each that has its description.
    All,
    /// Only the peer with this identity, also after it has connected again.
    Only(Identity),
}
