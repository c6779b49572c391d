//! The operating system's calls that `std` lacks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use verbcore_core::types::Psn;

use crate::{Error, Result};

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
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
    let timeout = Timespec::try_from(timeout.min(LONGEST)).unwrap_or_default();
    // A signal is the only failure that valid descriptors allow.
    let _ = rustix::event::poll(descriptors, Some(&timeout));
}

/// A thread inherits its creator's signal mask, so one started in here never gets a signal.
pub(crate) fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a value of `sigset_t`, and both calls get pointers to live sets.
    let previous = unsafe {
        let (mut all, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut previous);
        previous
    };
    let started = start();
    // SAFETY: `previous` is the set that the call above filled.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const previous, std::ptr::null_mut()) };
    started
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process that made it from that process's children, without a system call.
#[derive(Clone, Copy)]
pub(crate) struct Lineage(u32);

impl Lineage {
    pub fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handler only changes an atomic, which is allowed after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn has_forked(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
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
