//! When to resend early, from the measured round trip.

use core::num::NonZeroU64;

use crate::types::Instant;

/// A shorter wait mistakes an ordinary scheduling pause for a loss.
const SHORTEST_NANOS: u64 = 1_000_000;
const UNMEASURED_NANOS: u64 = 10_000_000;
/// During a long silence, a peer that has come back or has died is noticed within a second.
const LONGEST_NANOS: u64 = 800_000_000;
const MOST_DOUBLINGS: u8 = 8;

/// TCP's estimator (RFC 6298), in nanoseconds that saturate at about four seconds.
#[derive(Default)]
pub(super) struct RoundTrip {
    smoothed: u32,
    variation: u32,
    /// The packet after the one that is being timed, and when that left.
    sample: Option<(NonZeroU64, Instant)>,
    doublings: u8,
}

impl RoundTrip {
    /// `packet` has left for the first time, and will be answered.
    #[inline]
    pub fn start(&mut self, packet: u64, now: Instant) {
        self.sample.get_or_insert((NonZeroU64::MIN.saturating_add(packet), now));
    }

    /// 0 before the first sample.
    pub fn smoothed(&self) -> u32 {
        self.smoothed
    }

    /// Before that, a timer that runs out says nothing about congestion.
    pub fn is_measured(&self) -> bool {
        self.smoothed > 0
    }

    /// An answer to a packet that was sent twice cannot be timed.
    pub fn cancel(&mut self) {
        self.sample = None;
    }

    /// Returns the round trip, if this ends its measurement.
    #[inline]
    pub fn acknowledged(&mut self, unacked: u64, now: Instant) -> Option<u32> {
        let (_, sent_at) = self.sample.take_if(|(end, _)| end.get() <= unacked)?;
        self.end_back_off();
        let measured = u32::try_from(now.nanos_since(sent_at)).unwrap_or(u32::MAX).max(1);
        if self.smoothed == 0 {
            (self.smoothed, self.variation) = (measured, measured / 2);
        } else {
            self.variation = self.variation - self.variation / 4 + self.smoothed.abs_diff(measured) / 4;
            self.smoothed = self.smoothed - self.smoothed / 8 + measured / 8;
        }
        Some(measured)
    }

    /// It lasts until a round trip is measured, or a packet is known to be lost. If any answer
    /// ended it, a path slower than the estimate would have every packet resent, and none timed.
    pub fn back_off(&mut self) {
        self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
    }

    #[inline]
    pub fn end_back_off(&mut self) {
        self.doublings = 0;
    }

    /// `shared` is the estimate of all queue pairs to this peer, or 0. While it `is_repairing`, the peer is known to
    /// be awake, and silence most likely means another loss.
    #[inline]
    pub fn resend_at(&self, shared: u32, is_repairing: bool, now: Instant) -> Instant {
        let smoothed = u64::from(self.smoothed.max(shared));
        // On a steady path the variation falls to nothing, so the floor is on the margin.
        let floor = if is_repairing && self.doublings == 0 { SHORTEST_NANOS.min(2 * smoothed) } else { SHORTEST_NANOS };
        let wait = match self.smoothed {
            0 => UNMEASURED_NANOS.max(2 * u64::from(shared)),
            _ => smoothed + (4 * u64::from(self.variation)).max(floor),
        };
        now.plus_nanos((wait << self.doublings).min(LONGEST_NANOS.max(shared.into())))
    }
}
