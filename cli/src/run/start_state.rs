//! Undoes, for the program, what Rust's runtime has changed: it ignores SIGPIPE, and opens /dev/null over closed descriptors.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::stdio::WAS_CLOSED;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the section holds pointers to C functions, and this one needs nothing of the runtime.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note_pipe() {
        // SAFETY: a process starts with no handler, and the runtime is about to ignore the signal anyway.
        let former = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        PIPE_WAS_IGNORED.store(former == libc::SIG_IGN, Ordering::Relaxed);
    }
    note_pipe
};

pub fn restore_for(command: &mut Command) {
    // SAFETY: it runs just before `exec`, and only sets a disposition and the flags of descriptors.
    unsafe {
        command.pre_exec(|| {
            libc::signal(
                libc::SIGPIPE,
                if PIPE_WAS_IGNORED.load(Ordering::Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL },
            );
            for (descriptor, _) in (0..).zip(&WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Ordering::Relaxed)) {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        });
    }
}
