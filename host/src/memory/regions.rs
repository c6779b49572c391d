//! The program's slices and vectors as regions of the software device, so that a peer on this host copies only once.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use verbcore_core::verbs::{Memory, RegionSource, RegionSpec};

use crate::device::Backend;
use crate::reactor::Io;
use crate::{Access, Context, Device, Mr, Pd};

/// A slice that is a region until the end of [`LentSlice::during`].
pub(crate) struct LentSlice<'a> {
    context: &'a Context,
    bytes: &'a [u8],
    mr: Option<Mr>,
}

impl<'a> LentSlice<'a> {
    /// Call it without the lock. `work` only borrows the value, and so cannot leak it.
    pub fn during<T>(context: &Context, bytes: &[u8], work: impl for<'b> FnOnce(&mut LentSlice<'b>) -> T) -> T {
        work(&mut LentSlice { context, bytes, mr: None })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// `None` if the bytes must be copied instead. `io` must be that of the context's reactor, from which `drop` deregisters.
    pub fn register(&mut self, io: &mut Io, pd: Pd) -> Option<Mr> {
        let Backend::Soft(device) = &mut io.devices[self.context.id()].opened.device else { return None };
        // The peer would map such an allocation anew for each call, and its READs would not survive `replace_by`.
        #[cfg(target_os = "linux")]
        if super::shared::file_at(self.bytes.as_ptr().addr()).is_some() {
            return None;
        }
        // SAFETY: the shared borrow keeps the bytes alive and unchanged, and before it ends `drop` deregisters the
        // region or `replace_by` gives it other memory.
        let source = unsafe { RegionSource::read_only(NonNull::from(self.bytes).cast(), self.bytes.len()) };
        self.mr = self.mr.or_else(|| device.register_with(pd, RegionSpec::new(source, Access::empty())).ok());
        self.mr
    }

    /// Copies the bytes into `room` without the lock, and gives that to the region. The caller must deregister it.
    pub fn replace_by(&mut self, mut room: Vec<u8>) {
        room.extend_from_slice(self.bytes);
        let copy = NonNull::from(Box::leak(room.into_boxed_slice()));
        // SAFETY: the bytes are initialised, and came from the global allocator with the layout that `free` gives.
        let copy = unsafe { Memory::from_raw(copy.cast(), copy.len(), Some(free)) };
        if let (Some(mr), Ok(mut state)) = (self.mr, self.context.reactor().lock())
            && let Backend::Soft(device) = &mut state.io.devices[self.context.id()].opened.device
            && device.replace_memory(mr, copy).is_ok()
        {
            self.mr = None;
        }
    }
}

impl Drop for LentSlice<'_> {
    fn drop(&mut self) {
        // The lock fails only in a forked child, where no device runs.
        if let (Some(mr), Ok(mut state)) = (self.mr, self.context.reactor().lock()) {
            // It may be gone already. It cannot be borrowed, and allows no windows.
            _ = state.io.device(self.context.id()).deregister(mr);
        }
    }
}

/// A region that becomes a `Vec`. The device owns its memory until then.
pub(crate) struct VecRegion {
    pub mr: Mr,
    address: usize,
}

impl VecRegion {
    /// Its bytes are arbitrary, so all must be written. `None` if it would be empty, or there is no room.
    pub fn new(device: &mut dyn Device, pd: Pd, length: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(length).ok().filter(|_| length > 0)?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: the bytes were just allocated with the layout that `free` gives, and `freeze` initialises them.
        let memory = unsafe {
            freeze(start, length);
            Memory::from_raw(start, length, Some(free))
        };
        Some(Self { mr: device.register(pd, memory, Access::LOCAL_WRITE).ok()?, address: start.addr().get() })
    }

    /// `None` if the region has been deregistered.
    pub fn into_vec(self, device: &mut dyn Device) -> Option<Vec<u8>> {
        let memory = device.deregister(self.mr).ok().filter(|memory| memory.as_ptr().addr().get() == self.address)?;
        let memory = std::mem::ManuallyDrop::new(memory);
        // SAFETY: this is the allocation of `new`, which has the layout of such a `Vec`, and is no longer the `Memory`'s.
        Some(unsafe { Vec::from_raw_parts(memory.as_ptr().as_ptr(), memory.len(), memory.len()) })
    }
}

/// Gives bytes values. Zeroing them would add a fifth to the time of the copy that follows.
///
/// # Safety
///
/// `length` bytes at `start` are valid for writing.
unsafe fn freeze(start: NonNull<u8>, length: usize) {
    // SAFETY: the block is empty. The compiler must assume that it has written to the bytes, and so to each the value
    // that it has.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {} {} */", in(reg) start.as_ptr(), in(reg) length, options(nostack, preserves_flags));
    }
    // SAFETY: the caller's promise.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    unsafe {
        start.write_bytes(0, length);
    }
}

unsafe fn free(start: NonNull<u8>, length: usize) {
    // SAFETY: the `Memory` that is being dropped owned these bytes, which have the layout of such a box.
    drop(unsafe { Box::from_raw(NonNull::slice_from_raw_parts(start, length).as_ptr()) });
}
