//! How long a wait stays awake after anything last moved.
//!
//! If waking takes longer than that, each side of a ping-pong falls asleep while the other wakes, in every round.
//! So after a few short sleeps, waits spin for longer for a moment, which ends that state.

use std::time::Duration;

use verbcore_core::types::Instant;

const USUAL: Duration = Duration::from_micros(200);
const LONG: Duration = Duration::from_millis(1);
const SHORT_SLEEPS: u8 = 2;
/// A peer that is simply slow looks the same, so long spins take at most a twentieth of the time.
const REST: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SpinTime {
    short_sleeps: u8,
    /// The end of the last long spin.
    long_until: Option<Instant>,
}

impl SpinTime {
    #[inline]
    pub fn is_over(&self, busy_at: Instant, now: Instant) -> bool {
        now >= busy_at + USUAL && self.long_until.is_none_or(|end| now >= end)
    }

    pub fn note_sleep(&mut self, start: Instant, end: Instant) {
        self.short_sleeps = if end < start + LONG { self.short_sleeps.saturating_add(1) } else { 0 };
        if self.short_sleeps >= SHORT_SLEEPS && self.long_until.is_none_or(|last| end >= last + REST) {
            *self = Self { short_sleeps: 0, long_until: Some(end + LONG) };
        }
    }
}
