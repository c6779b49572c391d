//! The system calls that the verbs device needs, and `std` lacks.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};

use verbcore_core::types::Name;
use verbcore_core::verbs::Memory;

fn checked(returned: c_int) -> io::Result<c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// Makes `descriptors` non-blocking, and returns one that is readable while any of them is.
pub(super) fn watch(descriptors: impl Iterator<Item = RawFd>) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and the descriptor that it returns is new.
    let all = unsafe { OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
    for descriptor in descriptors {
        let mut interest = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: these calls only change flags, and `interest` outlives the last.
        unsafe {
            let flags = checked(libc::fcntl(descriptor, libc::F_GETFL))?;
            checked(libc::fcntl(descriptor, libc::F_SETFL, flags | libc::O_NONBLOCK))?;
            checked(libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC))?;
            checked(libc::epoll_ctl(all.as_raw_fd(), libc::EPOLL_CTL_ADD, descriptor, &raw mut interest))?;
        }
    }
    Ok(all)
}

/// Address space, of which only the pages that get touched cost memory.
pub(super) fn reserve(length: usize) -> io::Result<Memory> {
    unsafe fn unmap(start: NonNull<u8>, length: usize) {
        // SAFETY: `reserve` made this mapping, and the `Memory` that owned it is gone.
        unsafe { libc::munmap(start.as_ptr().cast(), length) };
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping changes no existing memory.
    let start = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    let start =
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the mapping is zeroed, writable and ours alone until `unmap` gets these same values.
    Ok(unsafe { Memory::from_raw(start, length, Some(unmap)) })
}

pub(super) fn interface_name(index: u32) -> Option<Name> {
    let mut name = [0u8; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call asks for.
    NonNull::new(unsafe { libc::if_indextoname(index, name.as_mut_ptr().cast()) })?;
    Some(Name::new(&CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy()))
}

/// The limit on locked memory in bytes, if there is one.
pub(super) fn lock_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the call writes one `rlimit64`.
    unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    Some(limit.rlim_cur).filter(|bytes| *bytes != u64::MAX)
}

pub(super) fn page_size() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.try_into().unwrap_or(4096)
}
