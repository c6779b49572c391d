//! Memory from the operating system, for regions and for the software device.

#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use verbcore_core::verbs::Memory;

use crate::{Error, Result};

/// Zeroed memory to register. It has pages of its own, so every kind of device accepts it.
pub fn allocate(length: usize) -> Result<Memory> {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping changes no existing memory.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length.max(1), protection, flags, -1, 0) };
    let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error);
    let start = start.map_err(Error::io(format_args!("allocate {length} bytes")))?;
    // SAFETY: the mapping is zeroed, writable and ours alone until `unmap` gets these same values.
    Ok(unsafe { Memory::from_raw(start, length, Some(unmap)) })
}

unsafe fn unmap(start: NonNull<u8>, length: usize) {
    // SAFETY: `allocate` made this mapping, and the `Memory` that owned it is gone.
    unsafe { libc::munmap(start.as_ptr().cast(), length.max(1)) };
}
