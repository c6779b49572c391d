//! Which way long READs take through shared memory.
//!
//! In any order, the kernel copies once. In order, the two sides copy through the ring at the same time. That is
//! twice as fast between cores that share a cache, and half as fast between others. Nothing says which these are,
//! so both ways are timed.

use verbcore_core::types::Instant;

/// A shorter message says more about round trips than about copies.
pub(super) const SHORTEST: u64 = 256 << 10;
/// The slower way gets two messages in so many. The first of those finds cold caches.
const PERIOD: u32 = 128;
const TRIALS: u32 = 2;
/// The first messages also open the window.
const FIRST_TRIAL: u32 = 8;

#[derive(Default)]
pub(super) struct ReadTiming {
    /// Nanoseconds a MiB, in order and in any order.
    costs: [Option<u64>; 2],
    count: u32,
    /// The start, the length and the way of the message that is being read.
    current: Option<(Instant, u64, bool)>,
}

impl ReadTiming {
    /// Returns whether to read this message in any order.
    pub fn start(&mut self, length: u64, now: Instant) -> bool {
        let prefers_any_order = !matches!(self.costs, [Some(in_order), Some(in_any_order)] if in_order < in_any_order);
        let is_trial = (FIRST_TRIAL..FIRST_TRIAL + TRIALS).contains(&self.count);
        self.count = (self.count + 1) % PERIOD;
        self.current.insert((now, length, prefers_any_order != is_trial)).2
    }

    pub fn finish(&mut self, now: Instant) {
        let Some((start, length, in_any_order)) = self.current.take() else { return };
        let cost = (now.since(start).as_nanos() * (1 << 20) / u128::from(length.max(1))).try_into().unwrap_or(u64::MAX);
        // A message can be held up by anything, but none is fast by chance.
        let known = &mut self.costs[usize::from(in_any_order)];
        *known = Some(known.map_or(cost, |known| cost.min(known.saturating_add(known / 8))));
    }
}

#[test]
fn the_faster_way_is_found_and_survives_one_slow_message() {
    let (mut timing, mut now) = (ReadTiming::default(), Instant::default());
    let mut in_any_order = |micros: [u64; 2], messages: u32| {
        let read = |_: &u32| {
            let way = timing.start(1 << 20, now);
            now = now + std::time::Duration::from_micros(micros[usize::from(way)]);
            timing.finish(now);
            way
        };
        (0..messages).filter(read).count() as u32
    };
    for (micros, expected) in [([70, 130], TRIALS), ([200, 130], PERIOD - TRIALS), ([70, 130], TRIALS)] {
        in_any_order(micros, PERIOD);
        in_any_order([5000, 5000], 1);
        assert_eq!(in_any_order(micros, PERIOD), expected);
    }
}
