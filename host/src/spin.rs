//! How a wait spends its first moments, before it sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Longer than a round trip on a fast network, which waking from sleep would double.
const SPIN: Duration = Duration::from_micros(20);
/// Until then a wait offers its core to others, such as a peer that shares it. Then it sleeps.
pub(crate) const YIELD: Duration = Duration::from_micros(200);
/// A yield that takes this long has let another thread run.
const TAKEN: Duration = Duration::from_micros(4);

thread_local! {
    /// Whether this thread's last yield was taken up. Spinning would then only hold the other up.
    static IS_CROWDED: Cell<bool> = const { Cell::new(false) };
}

/// Call it between two looks, with the time since anything last moved.
#[inline]
pub(crate) fn pause(idle: Duration) {
    if idle >= SPIN || IS_CROWDED.get() {
        let start = Instant::now();
        std::thread::yield_now();
        IS_CROWDED.set(start.elapsed() >= TAKEN);
    }
}
