//! Forked children, and what this process has.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::PATIENCE;

/// Dropping it kills it.
pub struct Child(i32);

impl Child {
    /// Only a test that runs alone may call it.
    pub fn start(body: impl FnOnce()) -> Self {
        // SAFETY: the child takes no lock that another thread may hold, and the allocator is safe to fork.
        let child = unsafe { libc::fork() };
        assert!(child >= 0);
        if child == 0 {
            // SAFETY: it takes no pointer. The signal ends a child that hangs.
            unsafe { libc::alarm(20 * PATIENCE.as_secs() as u32) };
            let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
            // SAFETY: it ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) };
        }
        Self(child)
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointer, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.0, signal) }, 0);
    }

    /// Whether it finished without a panic.
    pub fn succeeds(mut self) -> bool {
        self.reap() == 0
    }

    fn reap(&mut self) -> i32 {
        let (child, mut status) = (std::mem::take(&mut self.0), 0);
        // SAFETY: `status` is a live integer.
        assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0 != 0 {
            self.signal(libc::SIGKILL);
            self.reap();
        }
    }
}

pub fn in_a_child(body: impl FnOnce()) -> bool {
    Child::start(body).succeeds()
}

/// Moves the calling thread, and returns its id, by which `ip` finds the namespace.
#[cfg(target_os = "linux")]
pub fn enter_a_new_network() -> i32 {
    // SAFETY: neither call takes a pointer.
    unsafe {
        assert_eq!(libc::unshare(libc::CLONE_NEWNET), 0, "it needs root");
        libc::gettid()
    }
}

/// A line of `/proc/self/status` that counts KiB, in bytes.
pub fn status(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// The entries of a folder in `/proc/self`, such as `fd` or `task`.
pub fn count(folder: &str) -> usize {
    std::fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}
