//! A path between two tun interfaces, with a rate, a queue, a delay and faults. The kernel may lack netem.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const UDP: u8 = 17;
/// So that one direction cannot keep the other waiting.
const READ_BUDGET: usize = 64;
const OUTAGE_STARTS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, clap::Args)]
pub struct Wire {
    /// In Mbit/s, each way
    #[arg(long)]
    rate: f64,
    /// In ms
    #[arg(long)]
    rtt: f64,
    /// How many ms of packets the queue holds
    #[arg(long)]
    queue: f64,
    /// The share of packets that come 1 ms late
    #[arg(long, default_value_t = 0.0)]
    late: f64,
    /// Drop longer packets without ICMP. The hosts then have an MTU of 9000
    #[arg(long, value_name = "BYTES")]
    pub hop_mtu: Option<usize>,
    #[arg(long)]
    drop_udp: bool,
    /// Pass nothing for so many seconds, from the third on
    #[arg(long, default_value_t = 0.0)]
    outage: f64,
}

fn millis(count: f64) -> Duration {
    Duration::from_secs_f64(count / 1e3)
}

impl Wire {
    /// Returns the share of the first end's packets that found the queue full.
    pub fn run(&self, mut ends: [File; 2], stop: &AtomicBool) -> Result<f64> {
        let (start, mut buffer) = (Instant::now(), vec![0; 1 << 16]);
        let mut travelling = BinaryHeap::<Reverse<(Duration, u64, usize, Vec<u8>)>>::new();
        let (mut busy_until, mut offered, mut dropped) = ([Duration::ZERO; 2], [0u64; 2], [0u64; 2]);
        while !stop.load(Ordering::Relaxed) {
            let now = start.elapsed();
            while travelling.peek().is_some_and(|Reverse((due, ..))| *due <= now) {
                // A host that has no room loses the packet.
                _ = travelling.pop().map(|Reverse((_, _, to, packet))| ends[to].write(&packet));
            }
            let wait = travelling.peek().map_or(millis(20.0), |Reverse((due, ..))| due.saturating_sub(start.elapsed()));
            poll(&mut ends.each_ref().map(|end| PollFd::new(end, PollFlags::IN)), Some(&Timespec::try_from(wait)?))?;
            for from in 0..2 {
                for _ in 0..READ_BUDGET {
                    let Ok(length) = ends[from].read(&mut buffer) else { break };
                    let (now, packet) = (start.elapsed(), &buffer[..length]);
                    if self.blocks(packet, now) {
                        continue;
                    }
                    offered[from] += 1;
                    if busy_until[from] > now + millis(self.queue) {
                        dropped[from] += 1;
                        continue;
                    }
                    busy_until[from] = busy_until[from].max(now) + millis(length as f64 * 8e-3 / self.rate);
                    let lateness = if uniform((from, offered[from])) < self.late { 1.0 } else { 0.0 };
                    let due = busy_until[from] + millis(self.rtt / 2.0 + lateness);
                    travelling.push(Reverse((due, offered[from], 1 - from, packet.to_vec())));
                }
            }
        }
        Ok(dropped[0] as f64 / offered[0].max(1) as f64)
    }

    fn blocks(&self, packet: &[u8], now: Duration) -> bool {
        (OUTAGE_STARTS..OUTAGE_STARTS + Duration::from_secs_f64(self.outage)).contains(&now)
            || self.hop_mtu.is_some_and(|mtu| packet.len() > mtu)
            || (self.drop_udp && packet.get(9) == Some(&UDP))
    }
}

/// From 0 to 1, and the same for the same key.
pub fn uniform(key: impl std::hash::Hash) -> f64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as f64 / 2f64.powi(64)
}
