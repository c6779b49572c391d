//! What the calls on UDP sockets and on packet sockets share.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use libc::{c_int, iovec, mmsghdr};

/// A system call's result: a count, or -1 with `errno`.
#[inline]
pub(crate) fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

pub(crate) fn set_option<T>(socket: &impl AsRawFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`. The kernel only reads it, and checks
    // any pointer inside it.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length) }).map(drop)
}

/// A message of `pieces`, with no address. It points at both arguments without borrowing them.
#[inline]
pub(crate) fn header<C>(pieces: *mut [iovec], controls: &mut [C]) -> mmsghdr {
    // SAFETY: it holds only integers and raw pointers, for which zero is a value.
    let mut header: mmsghdr = unsafe { std::mem::zeroed() };
    let message = &mut header.msg_hdr;
    (message.msg_iov, message.msg_iovlen) = (pieces.cast(), pieces.len() as _);
    (message.msg_controllen, message.msg_control) = (size_of_val(controls) as _, controls.as_mut_ptr().cast());
    header
}
