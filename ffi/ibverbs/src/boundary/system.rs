//! The C library's calls that `std` lacks.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::{io, mem};

use libc::{sockaddr_in, sockaddr_in6, sockaddr_storage};
use socket2::SockAddr;

use super::{Failure, Ptr, Result};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, former: *mut c_int) -> c_int;
    fn recv(socket: c_int, bytes: *mut c_void, length: usize, flags: c_int) -> isize;
}

#[inline]
pub(super) fn errno() -> c_int {
    // SAFETY: it points to this thread's own.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub(super) fn set_errno(errno: c_int) {
    // SAFETY: it points to this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Returns what to restore.
#[inline]
pub(super) fn forbid_cancellation() -> c_int {
    let mut former = 0;
    // SAFETY: it stores one `int`.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut former) };
    former
}

#[inline]
pub(super) fn restore_cancellation(mut state: c_int) {
    // SAFETY: it stores one `int`.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
}

/// Waits for a datagram, and leaves it in the socket. If it returns false, `errno` says why.
pub fn await_datagram(socket: RawFd) -> bool {
    let mut byte = 0u8;
    // SAFETY: it stores at most the one byte.
    unsafe { recv(socket, (&raw mut byte).cast(), 1, libc::MSG_PEEK) >= 0 }
}

pub fn on_fork_in_child(handler: unsafe extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

pub fn interface_index(name: &CStr) -> u32 {
    // SAFETY: the name ends in a zero.
    unsafe { libc::if_nametoindex(name.as_ptr()) }
}

/// Faults the pages in, as pinning them would, and so finds those that are not mapped with these rights.
pub(super) fn populate(start: NonNull<u8>, length: usize, is_writable: bool) -> Result<()> {
    // SAFETY: it takes no pointer.
    let slack = start.addr().get() % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (page, length) = (start.as_ptr().wrapping_sub(slack).cast(), length.saturating_add(slack));
    let advice = if is_writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: neither call changes a byte. Before Linux 5.14 the advice is refused even for no bytes, and only
    // `msync` can tell whether pages are mapped.
    let has_failed = unsafe {
        let is_known = || libc::syscall(libc::SYS_madvise, page, 0usize, advice) == 0;
        libc::syscall(libc::SYS_madvise, page, length, advice) != 0
            && (is_known() || libc::msync(page, length, libc::MS_ASYNC) != 0)
    };
    let rights = if is_writable { "writable" } else { "readable" };
    let refusal = || {
        Failure::new(
            libc::EFAULT,
            format!("not all of the {} bytes at {start:p} are mapped and {rights}", length - slack),
        )
    };
    if has_failed { Err(refusal()) } else { Ok(()) }
}

pub fn read_address(address: Ptr<libc::sockaddr>) -> Result<SocketAddr> {
    match c_int::from(*address.cast::<libc::sa_family_t>().get()?) {
        libc::AF_INET => {
            let sockaddr_in { sin_port, sin_addr, .. } = *address.cast().get()?;
            Ok((sin_addr.s_addr.to_ne_bytes(), u16::from_be(sin_port)).into())
        }
        libc::AF_INET6 => {
            let sockaddr_in6 { sin6_port, sin6_addr, sin6_scope_id, .. } = *address.cast().get()?;
            Ok(SocketAddrV6::new(Ipv6Addr::from(sin6_addr.s6_addr), u16::from_be(sin6_port), 0, sin6_scope_id).into())
        }
        family => {
            Err(Failure::new(libc::EAFNOSUPPORT, format!("the address's family is {family}, not AF_INET or AF_INET6")))
        }
    }
}

/// Zeros for `None`. Also returns its length.
pub fn to_storage(address: Option<SocketAddr>) -> (sockaddr_storage, libc::socklen_t) {
    let address = address.map(SockAddr::from);
    // SAFETY: it holds only integers, and is long enough for any address.
    unsafe {
        let mut storage: sockaddr_storage = mem::zeroed();
        let Some(address) = address else { return (storage, 0) };
        (&raw mut storage).cast::<u8>().copy_from(address.as_ptr().cast(), address.len() as usize);
        (storage, address.len())
    }
}

/// The first address that `getaddrinfo` gives, or its error's own number.
pub fn look_up(node: Option<&CStr>, service: Option<&CStr>, family: c_int, flags: c_int) -> Result<SocketAddr, c_int> {
    let [node, service] = [node, service].map(|text| text.map_or(ptr::null(), CStr::as_ptr));
    // SAFETY: zero is a value of the hints, the texts end in zeros, and the list is read only until it is freed.
    unsafe {
        let hints =
            libc::addrinfo { ai_flags: flags, ai_family: family, ai_socktype: libc::SOCK_STREAM, ..mem::zeroed() };
        let mut list = ptr::null_mut();
        match libc::getaddrinfo(node, service, &raw const hints, &raw mut list) {
            0 => {
                let first = read_address(Ptr::to(&*(*list).ai_addr));
                libc::freeaddrinfo(list);
                first.map_err(|_| libc::EAI_FAMILY)
            }
            code => Err(code),
        }
    }
}

/// For the library's own waits, which a signal does not end.
pub fn await_input(socket: RawFd) -> Result<()> {
    let mut watched = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
    // SAFETY: it gets the one entry.
    while unsafe { libc::poll(&raw mut watched, 1, -1) } < 0 {
        if errno() != libc::EINTR {
            return Err(io::Error::last_os_error().into());
        }
    }
    Ok(())
}
