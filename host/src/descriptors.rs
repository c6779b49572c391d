//! Limits the descriptors that only buy speed, so that the program does not run out of its own.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

/// Each kind gets this part of `ulimit -n`.
const SHARE: u64 = 8;

static SOCKETS: AtomicU64 = AtomicU64::new(0);
static FILES: AtomicU64 = AtomicU64::new(0);

/// Counts one descriptor for as long as it lives.
pub(crate) struct Permit(&'static AtomicU64);

impl Permit {
    /// For the shm link.
    pub fn for_socket() -> Option<Self> {
        Self::within_limit(&SOCKETS)
    }

    /// The same, for one that cannot be refused.
    pub fn beyond_limit() -> Self {
        SOCKETS.fetch_add(1, Ordering::Relaxed);
        Self(&SOCKETS)
    }

    /// For memory that a peer can map.
    pub fn for_file() -> Option<Self> {
        Self::within_limit(&FILES)
    }

    fn within_limit(count: &'static AtomicU64) -> Option<Self> {
        let (before, permit) = (count.fetch_add(1, Ordering::Relaxed), Self(count));
        (before < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
