//! The memory behind a region, and what the processor may do with it.

#![allow(unsafe_code)]

use core::num::NonZeroUsize;
use core::ptr::NonNull;

use super::{BorrowedRegion, Cause, Memory, Mr, ORDERED_WRITE, ObjectKind, RegionFeatures, ReturnError, check};
use crate::qp::Access;

/// Whose a region's bytes are, and how they are reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MemoryKind {
    /// A [`Memory`], which the device owns while it is registered.
    #[default]
    Owned,
    /// The program keeps it, and other regions may overlap it.
    Foreign,
    /// The same, in pages that may not be writable.
    ReadOnly,
    /// A [`Memory`] that maps a file, through which other processes can read it.
    Shared(FileOffset),
    /// Part of a dmabuf, such as a GPU's memory. The processor cannot touch it.
    Dmabuf(FileOffset),
    /// Memory at this address that only a peer-memory module can pin, such as a GPU's. The processor cannot touch it.
    Peer(u64),
}

/// Where a region starts in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct FileOffset {
    /// The file's descriptor, which stays the program's to close.
    pub descriptor: i32,
    /// In bytes.
    pub offset: u64,
}

impl MemoryKind {
    /// What a device needs to register it.
    pub const fn needs(self) -> RegionFeatures {
        match self {
            Self::Owned => RegionFeatures::empty(),
            Self::Foreign => RegionFeatures::FOREIGN,
            Self::ReadOnly => RegionFeatures::READ_ONLY,
            Self::Shared(_) => RegionFeatures::SHARED,
            Self::Dmabuf(_) => RegionFeatures::DMABUF,
            Self::Peer(_) => RegionFeatures::PEER_MEMORY,
        }
    }

    /// Whether the processor may touch the bytes. If not, only requests move them, however few they are.
    pub const fn is_cpu_accessible(self) -> bool {
        !matches!(self, Self::Dmabuf(_) | Self::Peer(_))
    }

    const fn is_owned(self) -> bool {
        matches!(self, Self::Owned | Self::Shared(_))
    }
}

/// The bytes to register. A [`Memory`] converts into it.
#[derive(Debug)]
pub struct RegionSource {
    /// The bytes that the processor may touch now: none of a GPU's, and none while they are borrowed. So a
    /// path that forgets to ask fails its bounds check. No slice of all of it is made unless it is owned.
    pub(crate) mapped: Memory,
    length: usize,
    kind: MemoryKind,
    /// The address of the bytes, while a [`BorrowedRegion`] has them.
    borrowed: Option<NonZeroUsize>,
}

impl From<Memory> for RegionSource {
    fn from(memory: Memory) -> Self {
        Self::new(memory, MemoryKind::Owned)
    }
}

impl RegionSource {
    const fn new(mapped: Memory, kind: MemoryKind) -> Self {
        Self { length: mapped.len(), mapped, kind, borrowed: None }
    }

    /// Bytes that the program keeps. Other regions may overlap them.
    ///
    /// # Safety
    ///
    /// - They are initialised, and stay readable and writable until the result or its region is gone.
    /// - While a request, a peer or a copy uses a byte, other code does not write it, and holds no
    ///   reference to it. That includes a [`BorrowedRegion`] of a region that overlaps this one.
    pub const unsafe fn foreign(start: NonNull<u8>, length: usize) -> Self {
        // SAFETY: the caller's promise. This `Memory` is never handed out, so it makes no slice of its own.
        Self::new(unsafe { Memory::from_raw(start, length, None) }, MemoryKind::Foreign)
    }

    /// Bytes that the program keeps, and that nothing writes through this region. Its only right can be `REMOTE_READ`.
    ///
    /// # Safety
    ///
    /// They are initialised, and stay readable until the result or its region is gone. While a request, a peer
    /// or a copy uses a byte, other code does not write it, and holds no mutable reference to it.
    pub const unsafe fn read_only(start: NonNull<u8>, length: usize) -> Self {
        // SAFETY: as for `foreign`. Registration refuses the rights to write, and `writable` refuses copies.
        Self::new(unsafe { Memory::from_raw(start, length, None) }, MemoryKind::ReadOnly)
    }

    /// Memory that maps a file, such as a memfd. [`RegionInfo::kind`](super::RegionInfo::kind) names the file.
    ///
    /// # Safety
    ///
    /// `memory` is a shared mapping of `file`, whose descriptor stays open until the result or its region is
    /// gone. Other processes only read the bytes. If they write them, use [`RegionSource::foreign`].
    pub const unsafe fn shared(memory: Memory, file: FileOffset) -> Self {
        Self::new(memory, MemoryKind::Shared(file))
    }

    /// `length` bytes of a dmabuf. Without an `iova`, a peer calls the first byte by its offset.
    ///
    /// # Safety
    ///
    /// - The program may use those bytes until the result or its region is gone.
    /// - The descriptor stays open until they are registered, and for as long as the region may be
    ///   [exposed](super::Device::expose).
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub unsafe fn dmabuf(file: FileOffset, length: usize) -> Self {
        Self { length, ..Self::new(Memory::empty(), MemoryKind::Dmabuf(file)) }
    }

    /// `length` bytes at an address that the processor cannot touch, and that a peer-memory module of the kernel
    /// knows, such as one from `cudaMalloc`. Other regions may overlap them.
    ///
    /// # Safety
    ///
    /// The bytes stay allocated, and the program may use them, until the result or its region is gone. No
    /// reference points to any of them.
    #[doc(alias("nvidia_peermem", "GPUDirect"))]
    pub unsafe fn peer(address: u64, length: usize) -> Self {
        Self { length, ..Self::new(Memory::empty(), MemoryKind::Peer(address)) }
    }

    /// What kind of memory it is.
    pub const fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The length in bytes.
    pub const fn len(&self) -> usize {
        self.length
    }

    /// Whether it has no bytes.
    pub const fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The first byte, for a driver. There is none if the processor cannot touch it.
    pub fn start(&self) -> Option<NonNull<u8>> {
        self.readable().ok().map(Memory::as_ptr)
    }

    /// The memory that it owns. That is empty for all memory that the program has kept.
    pub fn into_memory(self) -> Memory {
        if self.kind.is_owned() { self.mapped } else { Memory::empty() }
    }

    #[inline]
    pub(crate) fn check_not_borrowed(&self) -> Result<(), Cause> {
        if self.borrowed.is_none() { Ok(()) } else { Err(Cause::RegionBorrowed) }
    }

    #[inline]
    pub(crate) fn readable(&self) -> Result<&Memory, Cause> {
        self.check_not_borrowed()?;
        if !self.kind.is_cpu_accessible() {
            return Err(Cause::Invalid("the processor cannot touch the region; move it with requests"));
        }
        Ok(&self.mapped)
    }

    #[inline]
    pub(crate) fn writable(&mut self) -> Result<&mut Memory, Cause> {
        self.readable()?;
        if matches!(self.kind, MemoryKind::ReadOnly) {
            return Err(Cause::Invalid("the region's memory is read-only"));
        }
        Ok(&mut self.mapped)
    }

    /// As [`Device::write_region`](super::Device::write_region).
    #[inline]
    pub(crate) fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Cause> {
        let (memory, is_short) = (self.writable()?, from.len() <= ORDERED_WRITE);
        let written =
            if is_short { memory.write_in_order(offset, from) } else { memory.write_and_release(offset, from) };
        written.map_err(Cause::OutOfBounds)
    }

    /// Moves the bytes out. `access` has the rights that peers can use, and `is_busy` says whether a request names them.
    pub(crate) fn lend(&mut self, mr: Mr, access: Access, is_busy: bool) -> Result<BorrowedRegion, Cause> {
        self.check_not_borrowed()?;
        if !self.kind.is_owned() {
            return Err(Cause::Invalid("only a region that owns its memory can be borrowed"));
        }
        check::no_remote_rights(access)?;
        if is_busy {
            return Err(Cause::RegionBusy);
        }
        self.borrowed = Some(self.mapped.as_ptr().addr());
        Ok(BorrowedRegion::new(mr, core::mem::replace(&mut self.mapped, Memory::empty())))
    }

    /// Undoes `lend`. Borrowed memory is never freed, so no other region's can have the same address.
    pub(super) fn take_back(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        if self.borrowed.map(NonZeroUsize::get) != Some(borrowed.as_ptr().addr()) || self.length != borrowed.len() {
            return Err(ReturnError::new(borrowed, Cause::StaleHandle(ObjectKind::Mr)));
        }
        (self.mapped, self.borrowed) = (borrowed.into_memory(), None);
        Ok(())
    }
}
