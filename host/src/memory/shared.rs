//! The allocations that a peer on this host can map, and what a forked child gets in their place.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{SeekFrom, seek};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use crate::descriptors::Permit;
use crate::fork;

/// A smaller allocation is not worth a descriptor.
const SMALLEST: usize = 64 << 10;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Allocation {
    length: usize,
    file: Arc<OwnedFd>,
    _permit: Permit,
    /// How many regions start in it.
    regions: usize,
    /// During a fork, the address of a private copy for the child.
    snapshot: Option<usize>,
}

/// By their first addresses.
pub(crate) struct Allocations(BTreeMap<usize, Allocation>);

/// Puts a file behind fresh pages, if that is worth it. After an error the pages must be unmapped.
///
/// # Safety
///
/// The caller has just mapped these whole pages, and calls [`forget`] before it unmaps them.
pub(super) unsafe fn share(start: NonNull<u8>, length: usize) -> io::Result<()> {
    let has_link = || crate::options::links_from_env().is_ok_and(|links| links.shm);
    if let Some(permit) = (length >= SMALLEST && has_link()).then(Permit::for_file).flatten() {
        // SAFETY: the caller's promise.
        let (_, file) = unsafe { verbcore_linux::shm::map_shared(start.as_ptr(), length) }?;
        let allocation = Allocation { length, file: Arc::new(file), _permit: permit, regions: 0, snapshot: None };
        fork::inherited().allocations.0.insert(start.as_ptr().expose_provenance(), allocation);
    }
    Ok(())
}

pub(super) fn forget(start: NonNull<u8>) {
    let allocation = fork::inherited().allocations.0.remove(&start.addr().get());
    drop(allocation);
}

/// The file behind an address, and the addresses that it is mapped at.
pub(crate) fn file_at(address: usize) -> Option<(Range<usize>, Arc<OwnedFd>)> {
    let mut inherited = fork::inherited();
    inherited.allocations.at(address).map(|(range, allocation)| (range, allocation.file.clone()))
}

pub(super) fn count_regions(address: usize, change: isize) {
    if let Some((_, allocation)) = fork::inherited().allocations.at(address) {
        allocation.regions = allocation.regions.saturating_add_signed(change);
    }
}

impl Allocations {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn at(&mut self, address: usize) -> Option<(Range<usize>, &mut Allocation)> {
        let (start, allocation) = self.0.range_mut(..=address).next_back()?;
        Some((*start..start + allocation.length, allocation)).filter(|(range, _)| range.contains(&address))
    }

    /// Copies those that are not registered. The others may be huge, and belong to a device that the child cannot use.
    pub fn before_fork(&mut self) {
        for allocation in self.0.values_mut().filter(|allocation| allocation.regions == 0) {
            allocation.snapshot = allocation.copy().ok();
        }
    }

    pub fn in_parent(&mut self) {
        for allocation in self.0.values_mut() {
            if let Some(snapshot) = allocation.snapshot.take() {
                // SAFETY: `copy` has made this mapping, and nothing else knows of it.
                _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(snapshot), allocation.length) };
            }
        }
    }

    /// The child has inherited holes. Each gets its copy, or else a view of the file whose writes stay private.
    pub fn in_child(&mut self) {
        for (start, Allocation { length, file, snapshot, .. }) in std::mem::take(&mut self.0) {
            let (start, flags) = (ptr::with_exposed_provenance_mut(start), MapFlags::PRIVATE | MapFlags::FIXED);
            // SAFETY: the range is the allocation's own, whose `Memory` unmaps it, and so is the copy.
            _ = unsafe {
                match snapshot.map(ptr::with_exposed_provenance_mut) {
                    Some(copy) => mm::mremap_fixed(copy, length, length, MremapFlags::MAYMOVE, start),
                    None => mm::mmap(start, length, READ_WRITE, flags | MapFlags::NORESERVE, &file, 0),
                }
            };
        }
    }
}

impl Allocation {
    /// Pages that were never touched stay so.
    fn copy(&self) -> io::Result<usize> {
        // SAFETY: a new mapping changes no existing memory, and nothing else has a reference into it.
        let copy = unsafe {
            let start = mm::mmap_anonymous(ptr::null_mut(), self.length, READ_WRITE, MapFlags::PRIVATE)?;
            std::slice::from_raw_parts_mut(start.cast::<u8>(), self.length)
        };
        let mut done = 0;
        while let Ok(start) = seek(&self.file, SeekFrom::Data(done)) {
            let end = seek(&self.file, SeekFrom::Hole(start)).unwrap_or(self.length as u64);
            let count = rustix::io::pread(&self.file, &mut copy[start as usize..end as usize], start);
            done = start + count.map_or(end - start, |count| count.max(1) as u64);
        }
        Ok(copy.as_mut_ptr().expose_provenance())
    }
}
