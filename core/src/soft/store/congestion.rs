//! Congestion control for the way to one peer: slow start, CUBIC (RFC 9438) and pacing, counted in packets.

use crate::features::RICH_CONGESTION;
use crate::types::{Instant, Mtu};

const SMALLEST: u32 = 4;
/// A host moves packets in bursts of about this length, so a shorter round trip says nothing about the path.
const SHORT_RTT_NANOS: u32 = 1_000_000;
/// What the window gains in each short round trip. With less, a rare loss would keep system calls half empty.
const SHORT_RTT_GROWTH: u32 = 4;
/// The window stops growing at a queue this long, because keep-alives wait in it too.
const LONGEST_QUEUE_NANOS: u32 = 250_000_000;
/// Above it, `in_transit` lets slow start add little more than a quarter in each round trip.
const DOUBLES_UP_TO: u32 = 1024;
const LONGEST_GAP_NANOS: u64 = 100_000_000;
/// CUBIC's curve is this many milliseconds cubed for each packet, which is 1 / C.
const MILLIS_CUBED: u64 = 2_500_000_000;

/// Why the window shrinks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::soft) enum Sign {
    Congestion,
    /// One packet is missing between others that came.
    LoneLoss,
}

#[derive(Clone, Copy, Default)]
pub(in crate::soft) struct Congestion {
    /// For all of the peer's queue pairs together.
    pub window: u32,
    /// How many of them have requests in their send queues.
    pub senders: u32,
    /// Packets acknowledged since the window last grew.
    credit: u32,
    /// The window at the last sign of congestion. It is 0 during slow start.
    peak: u32,
    reduced_at: Instant,
    /// In nanoseconds, or 0 before the first sample.
    pub smoothed_rtt: u32,
    pub min_rtt: u32,
    latest_rtt: u32,
    /// How many packets may be travelling, beside those that wait in buffers.
    pub in_transit: u32,
    delivered: u32,
    counting_since: Instant,
}

impl Congestion {
    /// The first window has 32 KiB, or TCP's ten packets.
    pub fn new(mtu: Mtu) -> Self {
        Self { window: (32 * 1024 / mtu.bytes()).clamp(10, 32), ..Self::default() }
    }

    /// One busy queue pair's part. Mostly there is only one, which needs no division.
    #[inline]
    pub fn share(&self, packets: u32) -> u32 {
        if self.senders <= 1 { packets } else { packets / self.senders }
    }

    #[inline]
    pub fn note_rtt(&mut self, nanos: u32) {
        if self.smoothed_rtt == 0 {
            (self.smoothed_rtt, self.min_rtt) = (nanos, nanos);
        }
        self.smoothed_rtt = (self.smoothed_rtt - self.smoothed_rtt / 8 + nanos / 8).max(1);
        (self.min_rtt, self.latest_rtt) = (self.min_rtt.min(nanos), nanos);
    }

    /// Measures how many packets the path itself holds, from the rate at which they are acknowledged.
    #[inline]
    pub fn note_delivery(&mut self, count: u32, now: Instant) {
        let travel = self.min_rtt.saturating_sub(SHORT_RTT_NANOS);
        if !RICH_CONGESTION || travel == 0 {
            self.in_transit = 0;
            return;
        }
        self.delivered = self.delivered.saturating_add(count);
        let elapsed = now.nanos_since(self.counting_since);
        if elapsed >= self.min_rtt.into() {
            let measured = (u64::from(self.delivered) * u64::from(travel) / elapsed) as u32;
            // A quarter more finds out whether the path has room. One slow round trip must not undo that.
            self.in_transit = measured.saturating_add(measured / 4).max(self.in_transit - self.in_transit.div_ceil(8));
            (self.delivered, self.counting_since) = (0, now);
        }
    }

    /// The nanoseconds between two packets of one queue pair, or 0 if ACKs alone may pace them.
    #[inline]
    pub fn gap(&self) -> u32 {
        // Each queue pair may always have one packet out, so with many only their pace can be less.
        let is_crowded = self.window < self.senders && self.peak > 0;
        if !RICH_CONGESTION || (!is_crowded && self.min_rtt < SHORT_RTT_NANOS) {
            return 0;
        }
        let rtt = if is_crowded { self.smoothed_rtt } else { self.min_rtt };
        // A little above one window in each round trip, or the window could not grow.
        let quarters = if self.peak == 0 && self.window < DOUBLES_UP_TO { 8 } else { 5 };
        let gap = 4 * u64::from(rtt) * u64::from(self.senders.max(1)) / (quarters * u64::from(self.window));
        gap.min(LONGEST_GAP_NANOS) as u32
    }

    /// Call it only if the window held these packets' sender back.
    #[inline]
    pub fn grow(&mut self, acknowledged: u32, now: Instant) {
        if RICH_CONGESTION && self.latest_rtt - self.min_rtt > LONGEST_QUEUE_NANOS && self.window > 4 * SMALLEST {
            return;
        }
        if self.peak == 0 {
            self.window = self.window.saturating_add(acknowledged);
            return;
        }
        self.credit = self.credit.saturating_add(acknowledged);
        if self.credit >= self.window {
            self.credit = (self.credit - self.window).min(self.window);
            self.window = self.window.saturating_add(self.growth(now));
        }
    }

    /// What one round trip adds.
    #[inline(never)]
    fn growth(&self, now: Instant) -> u32 {
        if self.smoothed_rtt < SHORT_RTT_NANOS {
            return SHORT_RTT_GROWTH;
        }
        if !RICH_CONGESTION {
            return 1;
        }
        let peak = u64::from(self.peak);
        let plateau = cube_root(peak * 3 * (MILLIS_CUBED / 10));
        let millis = (now.nanos_since(self.reduced_at) / 1_000_000).min(1 << 20);
        let distance = millis.abs_diff(plateau).pow(3) / MILLIS_CUBED;
        let target = if millis < plateau { peak.saturating_sub(distance) } else { peak + distance };
        target.saturating_sub(self.window.into()).min((self.window / 2).into()).max(1) as u32
    }

    /// `in_use` is what the buffers let the queue pairs have, which may be less than the window.
    pub fn shrink(&mut self, sign: Sign, in_use: u32, now: Instant) {
        // The other queue pairs see the same congestion for a round trip.
        if self.senders > 1 && self.peak > 0 && now.nanos_since(self.reduced_at) < self.smoothed_rtt.into() {
            return;
        }
        self.peak = self.window.min(in_use).max(SMALLEST);
        // Over a short round trip packets leave in bursts, of which a full queue would have dropped the whole end.
        let tenths = if sign == Sign::LoneLoss && self.smoothed_rtt < SHORT_RTT_NANOS { 9 } else { 7 };
        self.window = (self.peak.saturating_mul(tenths) / 10).max(SMALLEST);
        (self.credit, self.reduced_at) = (0, now);
    }
}

/// Rounded down.
fn cube_root(value: u64) -> u64 {
    (0..21).rev().fold(0, |root, bit| Some(root | 1 << bit).filter(|root: &u64| root.pow(3) <= value).unwrap_or(root))
}
