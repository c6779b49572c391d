//! Sealed memory files, and their mappings.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

/// Maps a new file of `length` zeros. Whoever gets the file can read it, but can neither write nor resize it.
/// A forked child does not inherit the mapping.
///
/// # Safety
///
/// `at` is null, or the start of `length` bytes of the caller's own pages, which nothing uses. They are replaced,
/// even if this fails.
pub unsafe fn map_shared(at: *mut u8, length: usize) -> io::Result<(NonNull<u8>, OwnedFd)> {
    // `ulimit -f` counts for these files too, and ends the process.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| length as u64 > limit) {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let file = fs::memfd_create("verbcore", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, length as u64)?;
    let flags = if at.is_null() { MapFlags::SHARED } else { MapFlags::SHARED | MapFlags::FIXED };
    // SAFETY: the caller's promise, and the advice is about the mapping just made.
    unsafe {
        let start = mm::mmap(at.cast(), length, ProtFlags::READ | ProtFlags::WRITE, flags, &file, 0)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        if let Err(error) = fs::fcntl_add_seals(&file, seals).and(mm::madvise(start, length, Advice::LinuxDontFork)) {
            _ = at.is_null().then(|| mm::munmap(start, length));
            return Err(error.into());
        }
        Ok((NonNull::new(start.cast()).ok_or(ErrorKind::Other)?, file))
    }
}

#[derive(Debug)]
struct Pages {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the whole process.
unsafe impl Send for Pages {}

impl Pages {
    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.length & !7);
        // SAFETY: the word is aligned and mapped. Only `OwnMapping::bytes` gives other access, and borrows exclusively.
        unsafe { AtomicU64::from_ptr(self.start.as_ptr().add(offset).cast()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and every reference into it borrows this value.
        _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

/// Pages that only this process writes.
#[derive(Debug)]
pub(super) struct OwnMapping(Pages);

impl OwnMapping {
    pub fn new(length: usize) -> io::Result<(Self, OwnedFd)> {
        // SAFETY: it replaces nothing.
        let (start, file) = unsafe { map_shared(ptr::null_mut(), length) }?;
        Ok((Self(Pages { start, length }), file))
    }

    pub fn address(&self) -> usize {
        self.0.start.addr().get()
    }

    /// It lands after all that was written before.
    #[inline]
    pub fn store(&self, offset: usize, value: u64) {
        self.0.word(offset).store(value, Ordering::Release);
    }

    #[inline]
    pub fn bytes(&mut self, offset: usize, length: usize) -> &mut [u8] {
        assert!(offset <= self.0.length && length <= self.0.length - offset);
        // SAFETY: the range is mapped, the seals keep other processes from writing it, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr().add(offset), length) }
    }
}

/// Pages that a peer may change at any moment, but cannot take away.
#[derive(Debug)]
pub struct PeerMapping(Pages);

impl PeerMapping {
    /// Refuses a file in which a read could raise SIGBUS: one that can shrink, or that needs huge pages.
    pub fn new(file: impl AsFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) || fs::fstatfs(&file)?.f_type != libc::TMPFS_MAGIC {
            return Err(io::Error::new(ErrorKind::InvalidData, "the peer's memory is not sealed"));
        }
        let length = usize::try_from(fs::fstat(&file)?.st_size).map_err(|_| ErrorKind::OutOfMemory)?;
        // SAFETY: a new mapping changes no existing memory, and the advice is about that mapping.
        unsafe {
            let start = mm::mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, 0)?;
            let pages = Pages { start: NonNull::new(start.cast()).ok_or(ErrorKind::Other)?, length };
            mm::madvise(start, length, Advice::LinuxDontFork)?;
            Ok(Self(pages))
        }
    }

    pub(super) fn length(&self) -> usize {
        self.0.length
    }

    /// Rust promises only relaxed loads on pages that are read-only.
    #[inline]
    pub(super) fn load(&self, offset: usize) -> u64 {
        self.0.word(offset).load(Ordering::Relaxed)
    }

    /// Bytes to copy. Decide nothing from them, as two reads of one may differ.
    #[inline]
    pub(super) fn bytes(&self, offset: usize, length: usize) -> Option<&[u8]> {
        let fits = offset <= self.0.length && length <= self.0.length - offset;
        // SAFETY: the range is mapped, and stays so. A peer that breaks the protocol changes only what a copy gets.
        fits.then(|| unsafe { std::slice::from_raw_parts(self.0.start.as_ptr().add(offset), length) })
    }
}
