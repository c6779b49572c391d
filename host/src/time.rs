//! Deadlines, and the clock that the core's state machines are given.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use verbcore_core::types;

use crate::Error;
use crate::os::monotonic_nanos;

/// A monotonic clock that starts when it is first read.
#[inline]
pub fn now() -> types::Instant {
    static START: LazyLock<u64> = LazyLock::new(monotonic_nanos);
    let start = *START;
    types::Instant::from_nanos(1 + monotonic_nanos().saturating_sub(start))
}

/// The end of a wait.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    start: Instant,
    pub(crate) length: Duration,
}

impl Deadline {
    /// This long from now.
    pub fn after(length: Duration) -> Self {
        Self { start: Instant::now(), length }
    }

    /// `None` once it has passed.
    pub fn left(self) -> Option<Duration> {
        self.length.checked_sub(self.start.elapsed()).filter(|left| !left.is_zero())
    }

    pub(crate) fn missed(self, reason: String) -> Error {
        Error::Timeout { after: self.length, reason }
    }
}
