//! Deadlines, and the clock that the core's state machines are given.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use verbcore_core::types;

use crate::Error;
use crate::os::{self, monotonic_nanos};

/// A monotonic clock that starts when it is first read.
#[inline]
pub fn now() -> types::Instant {
    static START: LazyLock<u64> = LazyLock::new(monotonic_nanos);
    let start = *START;
    types::Instant::from_nanos(1 + monotonic_nanos().saturating_sub(start))
}

/// [`now`], or what that gave at most a few microseconds ago. Reading the clock takes a tenth of a post.
#[inline]
pub(crate) fn recent() -> types::Instant {
    const FRESH_CYCLES: u64 = 8192;
    thread_local!(static LAST: Cell<Option<(u64, types::Instant)>> = const { Cell::new(None) });
    let Some(cycles) = os::cycles() else { return now() };
    let fresh = LAST.get().filter(|(read_at, _)| cycles.wrapping_sub(*read_at) < FRESH_CYCLES);
    let (read_at, time) = fresh.unwrap_or_else(|| (cycles, now()));
    LAST.set(Some((read_at, time)));
    time
}

#[test]
fn the_recent_time_is_never_ahead_and_follows_a_pause() {
    recent();
    let before = now();
    std::thread::sleep(Duration::from_millis(1));
    assert!(recent() > before && recent() <= now());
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
