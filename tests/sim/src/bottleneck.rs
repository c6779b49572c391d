//! A link with a rate and a queue, in front of one host.

use std::time::Duration;

use verbcore_core::types::Instant;

/// The slowest link on the way to a host. All packets to that host share its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bottleneck {
    /// Of IP packets.
    pub bits_per_second: u64,
    /// The bytes that can wait. A packet that finds no room is dropped.
    pub queue: u64,
    /// The longest IP packet that passes. A longer one is dropped in silence.
    pub mtu: Option<usize>,
    /// With more bytes waiting, a packet that allows ECN is marked.
    pub ecn_threshold: Option<u64>,
}

impl Bottleneck {
    /// It takes packets of any size, and marks none.
    pub const fn new(bits_per_second: u64, queue: u64) -> Self {
        Self { bits_per_second, queue, mtu: None, ecn_threshold: None }
    }
}

/// What a [`Bottleneck`] has done, in packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Marked ones count too.
    pub passed: u64,
    /// For want of room, or for their length.
    pub dropped: u64,
    /// With ECN's "congestion experienced".
    pub marked: u64,
}

pub(crate) struct Queue {
    link: Bottleneck,
    empty_at: Instant,
    pub traffic: Traffic,
}

impl Queue {
    pub fn new(link: Bottleneck) -> Self {
        Self { link, empty_at: Instant::default(), traffic: Traffic::default() }
    }

    /// When the packet has left the link, and whether it is marked.
    pub fn pass(&mut self, now: Instant, length: usize, allows_ecn: bool) -> Option<(Instant, bool)> {
        let bytes_per_second = self.link.bits_per_second.max(1) as f64 / 8.0;
        let waiting = (self.empty_at.since(now).as_secs_f64() * bytes_per_second) as u64;
        if waiting + length as u64 > self.link.queue || self.link.mtu.is_some_and(|mtu| length > mtu) {
            self.traffic.dropped += 1;
            return None;
        }
        let is_marked = allows_ecn && self.link.ecn_threshold.is_some_and(|threshold| waiting > threshold);
        self.traffic.passed += 1;
        self.traffic.marked += u64::from(is_marked);
        self.empty_at = self.empty_at.max(now) + Duration::from_secs_f64(length as f64 / bytes_per_second);
        Some((self.empty_at, is_marked))
    }
}
