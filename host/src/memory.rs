//! Memory from the operating system, for regions and for the software device.

#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use verbcore_core::soft::{Link, SoftConfig, SoftDevice};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Device, Memory};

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

/// A software device that owns its storage.
pub(crate) struct OwnedDevice<L> {
    /// It is dropped first, because it is declared first.
    device: SoftDevice<'static, L>,
    _storage: Memory,
}

impl<L: Link> OwnedDevice<L> {
    pub fn new(config: &SoftConfig, link: L) -> Result<Self> {
        let storage = allocate(config.limits.storage_size())?;
        // SAFETY: nothing else touches the mapping, and it does not move with `storage`. It
        // outlives the device, which cannot be moved out: no method gives `&mut SoftDevice`.
        let lent = unsafe { std::slice::from_raw_parts_mut(storage.as_ptr().as_ptr().cast(), storage.len()) };
        Ok(Self { device: SoftDevice::new(lent, config, link)?, _storage: storage })
    }

    pub fn get(&self) -> &SoftDevice<'_, L> {
        &self.device
    }

    pub fn verbs(&mut self) -> &mut dyn Device {
        &mut self.device
    }

    pub fn transmit(&mut self, now: Instant) -> Option<Instant> {
        self.device.transmit(now)
    }
}
