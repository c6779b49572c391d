//! Standard input and output that report every failure, and wait if another process made them non-blocking.
//!
//! Those of `std` take a closed descriptor for an empty input, and for an output that accepts anything.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};

/// By the descriptor's number.
pub static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main`, Rust's runtime opens /dev/null over a closed descriptor, just as a user may have on purpose.
/// The loader runs this earlier still.
// SAFETY: these sections hold pointers to C functions, and this one needs nothing of the runtime.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static NOTE_CLOSED: extern "C" fn() = {
    extern "C" fn note_closed() {
        for (descriptor, was_closed) in [stdin(), stdout(), stderr()].into_iter().zip(&WAS_CLOSED) {
            was_closed.store(rustix::io::fcntl_getfd(descriptor).is_err(), Ordering::Relaxed);
        }
    }
    note_closed
};

fn is_usable(descriptor: BorrowedFd<'_>, wrong_mode: OFlags) -> bool {
    let has_right_mode = rustix::fs::fcntl_getfl(descriptor).is_ok_and(|flags| flags & OFlags::RWMODE != wrong_mode);
    has_right_mode && !WAS_CLOSED[descriptor.as_raw_fd() as usize].load(Ordering::Relaxed)
}

/// Call it before any work whose results would have nowhere to go.
pub fn check_output() -> anyhow::Result<()> {
    let is_usable = is_usable(stdout(), OFlags::RDONLY);
    ensure!(is_usable, "standard output is closed to writing; to discard the results, send them to /dev/null");
    Ok(())
}

/// Standard input, with no buffer.
pub struct Input(());

pub fn input() -> io::Result<Input> {
    if is_usable(stdin(), OFlags::WRONLY) {
        return Ok(Input(()));
    }
    Err(io::Error::other("standard input is closed to reading; for an empty input, take it from /dev/null"))
}

impl Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        blocking(stdin(), PollFlags::IN, || rustix::io::read(stdin(), &mut *into))
    }
}

/// Standard output, with no buffer.
pub struct Output;

impl Output {
    /// NFS reports a full disk or a quota only when a descriptor is closed, so this closes a copy.
    pub fn finish(self) -> io::Result<()> {
        // SAFETY: the copy is open, and nothing else owns it.
        Ok(unsafe { rustix::io::try_close(rustix::io::dup(stdout())?.into_raw_fd()) }?)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        blocking(stdout(), PollFlags::OUT, || rustix::io::write(stdout(), bytes))
    }

    /// One write, so that another process's line cannot land inside this one.
    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(text.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Clearing `O_NONBLOCK` instead would change it for every process that shares the descriptor.
fn blocking(
    descriptor: BorrowedFd<'_>,
    until: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match call() {
            // If the poll fails, the next call says why.
            Err(Errno::AGAIN) => _ = rustix::event::poll(&mut [PollFd::from_borrowed_fd(descriptor, until)], None),
            Err(Errno::INTR) => {}
            outcome => return Ok(outcome?),
        }
    }
}
