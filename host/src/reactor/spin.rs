//! How a wait spends its first moments, before it sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Longer than a round trip on a fast network. After it a wait offers its core to others, such as a peer that shares it.
const HOLD_CORE: Duration = Duration::from_micros(20);
/// A yield that takes this long has let another thread run.
const TAKEN: Duration = Duration::from_micros(4);

thread_local! {
    /// Whether this thread's last yield was taken up. Spinning would then only hold the other up.
    static IS_CROWDED: Cell<bool> = const { Cell::new(false) };
}

/// Call it between two looks, with the time since anything last moved, unless something just has.
#[inline]
pub(crate) fn pause(idle: Option<Duration>) {
    if idle.is_some_and(|idle| idle >= HOLD_CORE || IS_CROWDED.get()) {
        let start = Instant::now();
        std::thread::yield_now();
        IS_CROWDED.set(start.elapsed() >= TAKEN);
    }
}
