//! The network between the hosts, and each host's link to it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use oorandom::Rand64;
use verbcore_core::soft::{Link, Transmit};
use verbcore_core::types::{Gid, GidEntry, Instant, Port};
use verbcore_core::wire::{Datagram, Envelope};

use crate::bottleneck::Queue;
use crate::{Capture, Sent};

/// What the network does to packets. Each chance is from 0 to 1, and is drawn for each packet.
/// Start from [`Faults::NONE`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// How long every packet takes.
    pub latency: Duration,
    /// The chance that it is dropped.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplication: f64,
    /// The chance that it is held back, so that later ones pass it.
    pub reordering: f64,
    /// The longest that it is held back.
    pub longest_delay: Duration,
    /// The chance that up to three of its bits flip. The link checks all 32 bits of the ICRC.
    pub corruption: f64,
    /// The chance that the sender's link has no room for it yet.
    pub congestion: f64,
}

impl Faults {
    /// A perfect network, which takes 10 µs.
    pub const NONE: Self = Self {
        latency: Duration::from_micros(10),
        loss: 0.0,
        duplication: 0.0,
        reordering: 0.0,
        longest_delay: Duration::from_millis(1),
        corruption: 0.0,
        congestion: 0.0,
    };
}

const ECN_BITS: u8 = 0b11;

/// Packets on their way to one host, by arrival time and then in the order of sending.
type Inbox = BTreeMap<(Instant, u64), Arc<[u8]>>;

pub(crate) struct Network {
    pub random: Rand64,
    pub faults: Faults,
    pub capture: Capture,
    /// The directions that are cut, as sender and receiver.
    pub cuts: BTreeSet<(usize, usize)>,
    /// The hosts whose packets get another source port on their way.
    pub masqueraded: BTreeSet<usize>,
    /// The packets to drop, by their place among all that devices send.
    pub doomed: Range<u64>,
    pub packets_sent: u64,
    /// By the host that each leads to.
    pub bottlenecks: BTreeMap<usize, Queue>,
    addresses: BTreeMap<Gid, usize>,
    inboxes: Vec<Inbox>,
    packets_queued: u64,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rand64::new(seed.into()),
            faults: Faults::NONE,
            capture: Capture::default(),
            cuts: BTreeSet::new(),
            masqueraded: BTreeSet::new(),
            doomed: 0..0,
            packets_sent: 0,
            bottlenecks: BTreeMap::new(),
            addresses: BTreeMap::new(),
            inboxes: Vec::new(),
            packets_queued: 0,
        }
    }

    pub fn attach(&mut self, gids: [Gid; 2]) {
        self.addresses.extend(gids.map(|gid| (gid, self.inboxes.len())));
        self.inboxes.push(Inbox::new());
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.inboxes.iter().filter_map(|inbox| inbox.keys().next()).map(|(arrival, _)| *arrival).min()
    }

    /// A forged packet meets no fault, and arrives at once.
    pub fn inject(&mut self, now: Instant, to: usize, bytes: Arc<[u8]>) {
        self.capture.0.push(Sent { time: now, bytes: bytes.clone(), forged: true, lost: false });
        self.queue(to, now, bytes);
    }

    fn carry(&mut self, now: Instant, from: usize, envelope: &Envelope, bytes: Arc<[u8]>) {
        let faults = self.faults;
        let is_dropped = self.doomed.contains(&self.packets_sent) || self.happens(faults.loss);
        self.packets_sent += 1;
        let to = self.addresses.get(&envelope.destination).copied();
        let to = to.filter(|to| !is_dropped && !self.cuts.contains(&(from, *to)));
        let allows_ecn = envelope.traffic_class & ECN_BITS != 0;
        let passage = to.and_then(|to| match self.bottlenecks.get_mut(&to) {
            Some(queue) => queue.pass(now, bytes.len(), allows_ecn),
            None => Some((now, false)),
        });
        self.capture.0.push(Sent { time: now, bytes: bytes.clone(), forged: false, lost: passage.is_none() });
        let (Some(to), Some((departure, is_marked))) = (to, passage) else { return };
        let mut arriving = *envelope;
        // The ICRC leaves the ECN bits out, but covers the port.
        arriving.traffic_class |= if is_marked { ECN_BITS } else { 0 };
        arriving.source_port ^= if self.masqueraded.contains(&from) { 0x8000 } else { 0 };
        let bytes = if arriving == *envelope { bytes } else { with_envelope(&arriving, &bytes) };
        for _ in 0..=u8::from(self.happens(faults.duplication)) {
            let mut arrival = departure + faults.latency;
            if self.happens(faults.reordering) {
                arrival = arrival + faults.longest_delay.mul_f64(self.random.rand_float());
            }
            let copy = if self.happens(faults.corruption) { self.corrupt(&bytes) } else { bytes.clone() };
            self.queue(to, arrival, copy);
        }
    }

    fn queue(&mut self, to: usize, arrival: Instant, bytes: Arc<[u8]>) {
        self.packets_queued += 1;
        self.inboxes[to].insert((arrival, self.packets_queued), bytes);
    }

    /// CRC-32 finds every change of three bits in a packet of this size, so none gets through by luck.
    fn corrupt(&mut self, bytes: &[u8]) -> Arc<[u8]> {
        let mut bytes = bytes.to_vec();
        for _ in 0..self.random.rand_range(1..4) {
            let bit = self.random.rand_range(0..bytes.len() as u64 * 8);
            bytes[bit as usize / 8] ^= 1 << (bit % 8);
        }
        bytes.into()
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.rand_float() < chance
    }

    fn take_arrival(&mut self, host: usize, now: Instant) -> Option<Arc<[u8]>> {
        self.inboxes[host].first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}

fn with_envelope(envelope: &Envelope, bytes: &[u8]) -> Arc<[u8]> {
    let mut bytes = bytes.to_vec();
    envelope.emit(bytes.len() - envelope.length(), &mut bytes).expect("it had the same headers before");
    bytes.into()
}

/// A host's link to the simulated network. GID 0 is an IPv4 address, and GID 1 an IPv6 address.
///
/// A clone is the same host's link, and keeps the network alive.
#[derive(Clone)]
pub struct SimLink {
    pub(crate) network: Rc<RefCell<Network>>,
    pub(crate) host: usize,
    pub(crate) gids: [Gid; 2],
    pub(crate) port: Port,
    pub(crate) batch: u32,
}

impl Link for SimLink {
    fn port(&self) -> Port {
        self.port
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.gids.get(usize::from(index)).map(|gid| GidEntry::new(index, *gid))
    }

    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        const BUDGET: u32 = 64;
        (0..BUDGET).all(|_| {
            let arrival = self.network.borrow_mut().take_arrival(self.host, now);
            arrival.inspect(|bytes| Datagram::parse(bytes).iter().for_each(&mut *deliver)).is_some()
        })
    }

    fn is_ready(&mut self) -> bool {
        let network = &mut *self.network.borrow_mut();
        !network.happens(network.faults.congestion)
    }

    fn send(&mut self, now: Instant, packets: &Transmit<'_>) {
        packets.for_each_segment(|packet| self.send_one(now, packet));
    }

    fn room_in_batch(&self) -> u32 {
        self.batch
    }
}

impl SimLink {
    fn send_one(&mut self, now: Instant, packet: &Transmit<'_>) {
        let envelope = packet.envelope();
        // Not zeros, so that padding which was never written shows.
        let mut bytes = vec![0xee; envelope.length() + packet.length()];
        let (headers, payload) = bytes.split_at_mut(envelope.length());
        let written = envelope.emit(payload.len(), headers).and_then(|_| packet.write_around(&envelope, payload));
        if let Some(gap) = written.expect("a packet is as long as it says") {
            payload[gap.range()].copy_from_slice(packet.payloads().get(&gap).expect("a gap's payload is lent"));
        }
        self.network.borrow_mut().carry(now, self.host, &envelope, bytes.into());
    }
}

impl fmt::Debug for SimLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimLink").field("gids", &self.gids).finish_non_exhaustive()
    }
}
