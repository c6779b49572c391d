//! The parts of the store that need no packets. `tests/engine` has the rest.

mod congestion;
mod held_posts;
mod peers;

use crate::types::Instant;

fn at_micros(micros: u64) -> Instant {
    Instant::from_nanos(1_000_000_000 + micros * 1000)
}
