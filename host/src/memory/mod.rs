//! Memory from the operating system, for regions and for the software device.

#![allow(unsafe_code)]

pub(crate) mod exposed;
pub(crate) mod regions;
#[cfg(target_os = "linux")]
pub(crate) mod shared;

use std::io;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use verbcore_core::verbs::Memory;
use verbcore_macos::{REGION_ALIGNMENT, crosses_boundary};

use crate::{Error, Result};

/// Zeroed memory to register, which every kind of device accepts. It has pages of its own, and
/// starts at a multiple of 16 KiB. Up to 4 GiB of it cross no address that is a multiple of 4 GiB.
///
/// On Linux, a peer on the shm link copies straight out of an allocation of 64 KiB or more. A `fork` copies such
/// an allocation for the child, unless it is registered. Then the child's writes are private, but it sees the parent's.
pub fn allocate(length: usize) -> Result<Memory> {
    #[cfg(target_os = "linux")]
    {
        let memory = allocate_private(length)?;
        // SAFETY: these are the pages that were just mapped, and `release` forgets them.
        if unsafe { shared::share(memory.as_ptr(), mapped(length)) }.is_ok() {
            return Ok(memory);
        }
    }
    allocate_private(length)
}

/// The same, for verbcore's own blocks. They are many, and would each take a descriptor.
pub fn allocate_private(length: usize) -> Result<Memory> {
    let start = map_well(mapped(length)).map_err(Error::io(format_args!("allocate {length} bytes")))?;
    // SAFETY: the mapping is zeroed, writable and ours alone until `release` gets these same values.
    Ok(unsafe { Memory::from_raw(start, length, Some(release)) })
}

/// A region that starts at this address has come or gone.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn count_regions(address: usize, change: isize) {
    #[cfg(target_os = "linux")]
    shared::count_regions(address, change);
}

/// Pages for tables, which cost nothing until they are touched. They may be more than the machine has.
pub(crate) fn reserve(length: usize) -> Result<Memory> {
    let start = map(mapped(length), libc::MAP_NORESERVE)
        .map_err(Error::io(format_args!("reserve {length} bytes for tables")))?;
    // SAFETY: as in `allocate_private`.
    Ok(unsafe { Memory::from_raw(start, length, Some(release)) })
}

pub(crate) struct Storage(Memory);

impl Storage {
    pub fn new(length: usize) -> Result<Self> {
        reserve(length).map(Self)
    }

    pub fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: `&mut self` makes the borrow exclusive, and nothing reads these bytes as initialised ones.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().as_ptr().cast(), self.0.len()) }
    }
}

/// Whole pages, so that the rest of a mapping can be given back. It leaves the next one aligned too.
fn mapped(length: usize) -> usize {
    // SAFETY: the call takes no pointer.
    let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(0);
    length.max(1).checked_next_multiple_of(page.max(REGION_ALIGNMENT)).unwrap_or(usize::MAX)
}

/// The first address from `start` on where a region of this length may lie.
fn place(start: usize, length: usize) -> usize {
    let aligned = start.next_multiple_of(REGION_ALIGNMENT);
    let can_be_helped = !crosses_boundary(0, length);
    if can_be_helped && crosses_boundary(aligned, length) {
        (aligned as u64).next_multiple_of(1 << 32) as usize
    } else {
        aligned
    }
}

/// If the system's choice is no good, it maps more, and gives back both ends.
fn map_well(length: usize) -> io::Result<NonNull<u8>> {
    let mut spare = 0;
    loop {
        let start = map(length.saturating_add(spare), 0)?;
        let skipped = place(start.addr().get(), length) - start.addr().get();
        // SAFETY: all of these ranges lie in the mapping just made, which nothing uses yet.
        unsafe {
            if skipped <= spare {
                unmap(start, skipped);
                unmap(start.add(skipped + length), spare - skipped);
                return Ok(start.add(skipped));
            }
            unmap(start, length + spare);
        }
        // At most `length` and one alignment are ever skipped, so this ends.
        spare = mapped(skipped.max(2 * spare));
    }
}

fn map(length: usize, flags: libc::c_int) -> io::Result<NonNull<u8>> {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags);
    // SAFETY: a new anonymous mapping changes no existing memory.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length, protection, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

unsafe fn unmap(start: NonNull<u8>, length: usize) {
    if length > 0 {
        // SAFETY: the caller owns the range, and does not use it again.
        unsafe { libc::munmap(start.as_ptr().cast(), length) };
    }
}

unsafe fn release(start: NonNull<u8>, length: usize) {
    #[cfg(target_os = "linux")]
    shared::forget(start);
    // SAFETY: `allocate_private` or `reserve` made this mapping, and the `Memory` that owned it is gone.
    unsafe { unmap(start, mapped(length)) };
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn a_place_is_aligned_and_on_one_side_of_a_boundary() {
        assert_eq!(place(4096, 100), 16 << 10);
        assert_eq!(place(3 * GIB, GIB), 3 * GIB);
        assert_eq!(place(3 * GIB, GIB + 1), 4 * GIB);
        assert_eq!(place(4 * GIB - 4096, 1), 4 * GIB);
        assert_eq!(place(GIB, 4 * GIB), 4 * GIB);
        assert_eq!(place(GIB, 4 * GIB + 1), GIB);
    }

    /// The pages are never touched. Laid end to end, some of these would cross.
    #[test]
    fn no_allocation_crosses_a_boundary() {
        let held: Vec<_> = (0..24).map(|count| allocate(GIB / 3 + 4096 * count).unwrap()).collect();
        for memory in &held {
            let (first, last) = (memory.as_ptr().addr().get(), memory.as_ptr().addr().get() + memory.len() - 1);
            assert_eq!((first % (16 << 10), first >> 32), (0, last >> 32));
            assert_eq!(memory.as_slice().last(), Some(&0));
        }
    }
}
