//! What a forked child does with all that it inherits: it closes the sockets, and makes shared allocations private.

#![allow(unsafe_code)]

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use verbcore_core::verbs::{self, Cause};

#[cfg(target_os = "linux")]
use crate::memory::shared::Allocations;

static FORKS: AtomicU32 = AtomicU32::new(0);
static INHERITED: Mutex<Inherited> = Mutex::new(Inherited {
    sockets: BTreeSet::new(),
    reactors: Vec::new(),
    #[cfg(target_os = "linux")]
    allocations: Allocations::new(),
});

thread_local! {
    /// The forking thread holds the lock, so that the child gets the lists whole.
    static HELD: RefCell<Option<MutexGuard<'static, Inherited>>> = const { RefCell::new(None) };
}

pub(crate) struct Inherited {
    sockets: BTreeSet<RawFd>,
    /// A child never drops these: another thread may have left one half-changed.
    pub reactors: Vec<Weak<dyn Any + Send + Sync>>,
    #[cfg(target_os = "linux")]
    pub allocations: Allocations,
}

/// Take no other lock while you hold this one.
pub(crate) fn inherited() -> MutexGuard<'static, Inherited> {
    ForkGuard::new();
    INHERITED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    _ = HELD.try_with(|held| {
        held.replace(Some(INHERITED.lock().unwrap_or_else(PoisonError::into_inner)));
        #[cfg(target_os = "linux")]
        held.borrow_mut().iter_mut().for_each(|inherited| inherited.allocations.before_fork());
    });
}

extern "C" fn in_parent() {
    let _held = HELD.try_with(RefCell::take);
    #[cfg(target_os = "linux")]
    if let Ok(Some(mut inherited)) = _held {
        inherited.allocations.in_parent();
    }
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    let Ok(Some(mut inherited)) = HELD.try_with(RefCell::take) else { return };
    #[cfg(target_os = "linux")]
    inherited.allocations.in_child();
    inherited.reactors.drain(..).for_each(|reactor| mem::forget(reactor.upgrade()));
    // SAFETY: these calls take no pointer and are allowed after a fork. Each listed descriptor is open and is
    // verbcore's own. It stays open, as another socket, so its owner cannot reach a file that the child opens.
    unsafe {
        let unconnected = libc::socket(libc::AF_UNIX, libc::SOCK_DGRAM, 0);
        for socket in &inherited.sockets {
            libc::dup2(unconnected, *socket);
            libc::fcntl(*socket, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        libc::close(unconnected);
    }
}

/// While this lives, a child closes the socket, which would keep a dead parent looking alive.
/// Drop it before the socket.
#[derive(Debug)]
pub(crate) struct CloseInChild(RawFd);

impl CloseInChild {
    pub fn new(socket: impl AsFd) -> Self {
        let number = socket.as_fd().as_raw_fd();
        inherited().sockets.insert(number);
        Self(number)
    }
}

impl Drop for CloseInChild {
    fn drop(&mut self) {
        inherited().sockets.remove(&self.0);
    }
}

/// Tells the process that made it from that process's children, without a system call.
#[derive(Clone, Copy)]
pub(crate) struct ForkGuard(u32);

impl ForkGuard {
    pub fn new() -> Self {
        static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLERS.swap(true, Ordering::Relaxed) {
            // SAFETY: the handlers last as long as this code is loaded, and the C library removes them with it.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Refuses in a child.
    #[inline]
    pub fn check(self) -> verbs::Result<()> {
        let has_forked = self.0 != FORKS.load(Ordering::Relaxed);
        if has_forked { Err(verbs::Error::new("use the device", Cause::Forked)) } else { Ok(()) }
    }
}
