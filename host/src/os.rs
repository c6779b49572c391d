//! The operating system's calls that `std` lacks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use verbcore_core::types::Psn;

use crate::{Error, Result};

/// From the kernel. A forked child would repeat what a generator in the process gives.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::io("get random bytes")(io::Error::other(error.to_string())))?;
    Ok(bytes)
}

/// A first PSN that a stranger cannot guess.
pub fn random_psn() -> Result<Psn> {
    random().map(|bytes| Psn::new(u32::from_ne_bytes(bytes)))
}

pub(crate) fn readable(descriptor: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(descriptor, PollFlags::IN)
}

/// Sleeps until a descriptor is ready. It may return early, so callers check again in a loop.
pub(crate) fn sleep_on(descriptors: &mut [PollFd<'_>], timeout: Duration) {
    // Some systems take the time as milliseconds in an `int`.
    const LONGEST: Duration = Duration::from_secs(3600);
    let is_short = !timeout.is_zero() && timeout < Duration::from_millis(2);
    let has_slept = cfg!(not(target_os = "linux")) && is_short && select(descriptors, timeout);
    let timeout = Timespec::try_from(if has_slept { Duration::ZERO } else { timeout.min(LONGEST) }).unwrap_or_default();
    // A signal is the only failure that valid descriptors allow.
    let _ = rustix::event::poll(descriptors, Some(&timeout));
}

/// The keys of an epoll's ready descriptors, without waiting. rustix's call leaves an argument unset, which Valgrind reports.
#[cfg(target_os = "linux")]
pub(crate) fn ready_keys<const N: usize>(epoll: BorrowedFd<'_>) -> heapless::Vec<u64, N> {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; N];
    // SAFETY: the call writes at most `N` events.
    let count = unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), N as libc::c_int, 0) };
    events.iter().take(count.try_into().unwrap_or(0)).map(|event| event.u64).collect()
}

/// Sleeps with `select`, which counts microseconds where `poll` rounds up to a millisecond. Only input
/// ends it early. Returns false at once if a descriptor is too high for it.
fn select(descriptors: &[PollFd<'_>], timeout: Duration) -> bool {
    let numbers = || descriptors.iter().map(|descriptor| descriptor.as_fd().as_raw_fd());
    let end = numbers().max().map_or(0, |highest| highest + 1);
    if end as usize > libc::FD_SETSIZE {
        return false;
    }
    // SAFETY: zero is the empty set.
    let mut reads: libc::fd_set = unsafe { std::mem::zeroed() };
    // SAFETY: each descriptor is open, and so not negative, and is below the set's size.
    numbers().for_each(|number| unsafe { libc::FD_SET(number, &raw mut reads) });
    let mut timeout = libc::timeval { tv_sec: timeout.as_secs() as _, tv_usec: timeout.subsec_micros() as _ };
    // SAFETY: the set and the time outlive the call.
    unsafe { libc::select(end, &raw mut reads, std::ptr::null_mut(), std::ptr::null_mut(), &raw mut timeout) };
    true
}

/// The ICRC covers the IPv4 ID and flags. With Don't Fragment, macOS sets the ID to 0.
#[cfg(target_os = "macos")]
pub(crate) fn forbid_fragments(socket: &std::net::UdpSocket) -> io::Result<()> {
    let (level, name) = if socket.local_addr()?.is_ipv4() {
        (libc::IPPROTO_IP, libc::IP_DONTFRAG)
    } else {
        (libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG)
    };
    let on: libc::c_int = 1;
    // SAFETY: the option takes an `int`, which outlives the call.
    let returned =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const on).cast(), size_of_val(&on) as _) };
    if returned == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A process's parent, and the arguments and variables that it was started with, in the kernel's own form.
#[cfg(target_os = "macos")]
pub(crate) fn process_start(id: u32) -> Option<(u32, Vec<u8>)> {
    let (id, size) = (libc::c_int::try_from(id).ok()?, size_of::<libc::proc_bsdinfo>() as libc::c_int);
    // SAFETY: it holds only integers, for which zero is a value.
    let mut info: libc::proc_bsdinfo = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes at most `size` bytes, which `info` has.
    if unsafe { libc::proc_pidinfo(id, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size) } != size {
        return None;
    }
    // SAFETY: the call takes no pointer.
    let mut length = usize::try_from(unsafe { libc::sysconf(libc::_SC_ARG_MAX) }).ok()?;
    let (mut name, mut bytes) = ([libc::CTL_KERN, libc::KERN_PROCARGS2, id], vec![0u8; length]);
    // SAFETY: `name` has three numbers, and the call writes at most `length` bytes, which `bytes` has.
    let returned = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &raw mut length, std::ptr::null_mut(), 0)
    };
    bytes.truncate(length);
    (returned == 0).then_some((info.pbi_ppid, bytes))
}

/// How many of the bytes that a TCP socket has taken its peer has not acknowledged.
pub(crate) fn unacknowledged(socket: BorrowedFd<'_>) -> u64 {
    let mut count: libc::c_int = 0;
    // SAFETY: each call stores one `int`, or fails and stores nothing.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count);
        #[cfg(target_os = "macos")]
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, (&raw mut count).cast(), &mut 4);
    }
    count.unsigned_abs().into()
}

/// Has `handler` called when the process exits, unless it does so by `_exit` or a signal.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the C library calls the handler at the latest when this code is unloaded.
    unsafe { libc::atexit(handler) };
}

/// The IP MTU of a network interface. `socket` can be any socket.
pub(crate) fn interface_mtu(socket: &impl AsRawFd, interface: &str) -> io::Result<u32> {
    #[cfg(target_os = "linux")]
    use libc::SIOCGIFMTU;
    #[cfg(not(target_os = "linux"))]
    const SIOCGIFMTU: libc::c_ulong = 0xc020_6933;

    // SAFETY: it holds only integers and raw pointers, for which zero is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.bytes().take(libc::IFNAMSIZ - 1)) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: this request takes an `ifreq`, whose name here ends in a zero.
    if unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGIFMTU as _, &raw mut request) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the union was zeroed, and the request filled this member.
    Ok(unsafe { request.ifr_ifru.ifru_mtu }.unsigned_abs())
}

/// A counter of about the processor's rate, where that is far quicker to read than the clock.
#[inline]
pub(crate) fn cycles() -> Option<u64> {
    // SAFETY: every x86-64 processor has the instruction, and the C library's clock uses it too.
    #[cfg(target_arch = "x86_64")]
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// The clock of `Instant`, without its conversions. Every post and every turn reads it.
#[inline]
pub(crate) fn monotonic_nanos() -> u64 {
    #[cfg(target_os = "macos")]
    const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;
    #[cfg(not(target_os = "macos"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: a `timespec` holds only integers, and the call writes nothing else.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(CLOCK, &raw mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;
    use std::time::Instant;

    use super::*;

    #[test]
    fn select_sleeps_until_the_time_is_up_or_a_descriptor_is_ready() {
        let ((sender, receiver), long) = (UnixDatagram::pair().unwrap(), Duration::from_secs(60));
        let start = Instant::now();
        assert!(select(&[readable(receiver.as_fd())], Duration::from_micros(900)));
        assert!(start.elapsed() >= Duration::from_micros(900));
        sender.send(&[0]).unwrap();
        assert!(select(&[readable(sender.as_fd()), readable(receiver.as_fd())], long));
        assert!(start.elapsed() < long);
    }
}
