//! The counts behind `Device::statistics`. Without the cargo feature `statistics` they take no memory and no time.

use core::time::Duration;

use super::queue_pair::QueuePair;
use super::store::Store;
use crate::features::COUNTERS;
use crate::types::{Gid, Instant};
use crate::verbs::{Counters, DropReason, Statistics};

const KEEPS_STATISTICS: bool = cfg!(feature = "statistics");

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub retransmits: u64,
    pub rnr_naks: u64,
    /// Whether the last news of the oldest request was an RNR NAK, and neither progress nor silence.
    pub is_refused: bool,
    pub acknowledged_at: Instant,
    pub delivered_at: Instant,
    pub heard_at: Instant,
}

/// One queue pair's.
#[derive(Default)]
pub(super) struct Tally([Counts; KEEPS_STATISTICS as usize]);

impl Tally {
    /// Its times count from `now`.
    pub fn new(now: Instant) -> Self {
        let counts = Counts { acknowledged_at: now, delivered_at: now, heard_at: now, ..Counts::default() };
        Self([counts; KEEPS_STATISTICS as usize])
    }

    #[inline(always)]
    pub fn count(&mut self, change: impl FnOnce(&mut Counts)) {
        if let Some(counts) = self.0.first_mut() {
            change(counts);
        }
    }

    pub fn is_refused(&self) -> bool {
        self.0.first().is_some_and(|counts| counts.is_refused)
    }

    #[inline(always)]
    pub fn delivered(&mut self, bytes: usize, now: Instant) {
        self.count(|counts| (counts.bytes_received, counts.delivered_at) = (counts.bytes_received + bytes as u64, now));
    }
}

impl QueuePair {
    pub fn describe(&self, statistics: &mut Statistics, store: &Store<'_>) {
        let Some(counts) = self.common.tally.0.first() else { return };
        let since = |time: Instant| Some(store.now.since(time));
        (statistics.bytes_sent, statistics.bytes_received) = (Some(counts.bytes_sent), Some(counts.bytes_received));
        (statistics.retransmits, statistics.rnr_naks) = (Some(counts.retransmits), Some(counts.rnr_naks));
        statistics.since_moved = since(counts.acknowledged_at.max(counts.delivered_at));
        statistics.since_acknowledged = since(counts.acknowledged_at).filter(|_| self.common.is_reliable());
        statistics.since_heard = since(counts.heard_at);
        self.requester.describe(statistics, &self.common, store);
    }
}

/// `None` for a round trip that has not been measured.
pub(super) fn measured(nanos: u32) -> Option<Duration> {
    (nanos > 0).then(|| Duration::from_nanos(nanos.into()))
}

/// The first drop of each kind with its sender, until the host takes it to log it.
#[derive(Default)]
pub(super) struct FirstDrops {
    seen: u32,
    untaken: heapless::Vec<(DropReason, Gid), { DropReason::ALL.len() * KEEPS_STATISTICS as usize }>,
}

impl FirstDrops {
    #[cold]
    pub fn note(&mut self, reason: DropReason, source: Gid) {
        const { assert!(DropReason::ALL.len() <= u32::BITS as usize) };
        if KEEPS_STATISTICS && self.seen & 1 << reason as u32 == 0 {
            self.seen |= 1 << reason as u32;
            self.untaken.extend([(reason, source)]);
        }
    }

    #[inline]
    pub fn take(&mut self) -> Option<(DropReason, Gid)> {
        self.untaken.pop()
    }
}

/// The device's [`Counters`]. Without the cargo feature `counters` it takes no memory.
#[derive(Default)]
pub(super) struct DeviceTally([Counters; COUNTERS as usize]);

impl DeviceTally {
    #[inline(always)]
    pub fn count(&mut self, change: impl FnOnce(&mut Counters)) {
        if let Some(counters) = self.0.first_mut() {
            change(counters);
        }
    }

    #[inline]
    pub fn get(&self) -> Option<&Counters> {
        self.0.first()
    }
}
