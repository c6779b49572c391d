//! A region to register.

use core::ffi::{c_int, c_void};

use verbcore_core::verbs::{FileOffset, MemoryKind};

use super::{Converted, mistake};

/// Memory that is lent to one region alone, as by `verbcore_mr_register`.
pub const VERBCORE_MEMORY_OWNED: u32 = 0;
/// Writable memory that other regions may overlap.
pub const VERBCORE_MEMORY_FOREIGN: u32 = 1;
/// The same, in pages that may not be writable. Its only right can be `VERBCORE_ACCESS_REMOTE_READ`.
pub const VERBCORE_MEMORY_READ_ONLY: u32 = 2;
/// A shared mapping of a file, through which other processes only read it.
pub const VERBCORE_MEMORY_SHARED: u32 = 3;
/// Part of a dmabuf, which the processor cannot touch.
pub const VERBCORE_MEMORY_DMABUF: u32 = 4;
/// Memory that the processor cannot touch, at an address that a peer-memory module knows, such as one from `cudaMalloc`.
pub const VERBCORE_MEMORY_PEER: u32 = 5;

/// A NIC may reorder its PCIe writes to the region, so do not poll its bytes. A device that cannot ignores it.
pub const VERBCORE_MR_RELAXED_ORDERING: u64 = 0x1;

/// A region to register.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_mr_spec {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The first byte. A dmabuf has none.
    pub start: *const c_void,
    /// In bytes.
    pub length: usize,
    /// If `has_iova` is set, what a peer calls the first byte. A NIC needs the same offset in the page.
    pub iova: u64,
    /// Where shared memory or a dmabuf starts in its file.
    pub offset: u64,
    /// That file, which stays open until the region is deregistered.
    pub descriptor: c_int,
    /// A `VERBCORE_MEMORY_*`.
    pub kind: u32,
    /// `VERBCORE_ACCESS_*` bits.
    pub access: u32,
    /// If it is 0, the device chooses the address.
    pub has_iova: u8,
    /// `VERBCORE_MR_*` bits.
    pub flags: u64,
}
growing!(verbcore_mr_spec: has_iova);

impl verbcore_mr_spec {
    pub fn memory_kind(&self) -> Converted<MemoryKind> {
        let file = FileOffset { descriptor: self.descriptor, offset: self.offset };
        match self.kind {
            VERBCORE_MEMORY_OWNED => Ok(MemoryKind::Owned),
            VERBCORE_MEMORY_FOREIGN => Ok(MemoryKind::Foreign),
            VERBCORE_MEMORY_READ_ONLY => Ok(MemoryKind::ReadOnly),
            VERBCORE_MEMORY_SHARED | VERBCORE_MEMORY_DMABUF if self.descriptor < 0 => {
                Err(mistake("descriptor is negative"))
            }
            VERBCORE_MEMORY_SHARED => Ok(MemoryKind::Shared(file)),
            VERBCORE_MEMORY_DMABUF => Ok(MemoryKind::Dmabuf(file)),
            VERBCORE_MEMORY_PEER => Ok(MemoryKind::Peer(self.start.addr() as u64)),
            _ => Err(mistake("kind is not a VERBCORE_MEMORY_*")),
        }
    }

    pub fn has_relaxed_ordering(&self) -> Converted<bool> {
        match self.flags {
            0 => Ok(false),
            VERBCORE_MR_RELAXED_ORDERING => Ok(true),
            _ => Err(mistake("flags has a bit that is no VERBCORE_MR_*")),
        }
    }
}
