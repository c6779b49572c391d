//! How a wait spends its first moments, before it sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Longer than a round trip on a fast network. After it a wait offers its core to others, such as a peer that shares it.
const HOLD_CORE: Duration = Duration::from_micros(20);
/// A yield that takes this long has let another thread run.
const TAKEN: Duration = Duration::from_micros(4);
/// The scheduler may decline a yield although others are ready, so it takes this many to show that none is.
const YIELDS_IN_VAIN: u8 = 8;

thread_local! {
    /// How many more times this thread yields at once, since a yield was taken up. Spinning would hold the other up.
    static PROMPT_YIELDS: Cell<u8> = const { Cell::new(0) };
}

/// Call it between two looks, with the time since anything last moved, unless something just has.
#[inline]
pub(crate) fn pause(idle: Option<Duration>) {
    if idle.is_some_and(|idle| idle >= HOLD_CORE || PROMPT_YIELDS.get() > 0) {
        let start = Instant::now();
        std::thread::yield_now();
        PROMPT_YIELDS.set(if start.elapsed() >= TAKEN {
            YIELDS_IN_VAIN
        } else {
            PROMPT_YIELDS.get().saturating_sub(1)
        });
    }
}
