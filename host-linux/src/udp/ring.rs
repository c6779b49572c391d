//! The rings in which a stream's packets are built, to be [spliced](super::splice) to the socket.
//!
//! The kernel reads a ring until the packet has left a NIC, or a receiver on this host has taken it. Only the engine
//! learns of that, from the peer's answers. One socket delivers in order, so an answer frees all that was sent before.
//! Where a network reorders, a late packet may be overwritten, and then fails its ICRC. So that it cannot show one
//! peer's data to another, no ring serves two.

use std::collections::VecDeque;
use std::time::Duration;

use verbcore_core::soft::{Delivery, Flow};
use verbcore_core::types::{Gid, Instant, Psn};

use super::splice::{ALIGNMENT, HUGE_PAGE, HugePage};

const MOST_RINGS: usize = 8;
/// A peer earns a ring by this many bytes, each part soon after the last.
const EARNING_BYTES: usize = 4 << 20;
const IDLE: Duration = Duration::from_millis(500);
const MOST_MARKS: usize = 256;

pub(super) type Address = (Gid, u16);

/// Once a flow has been confirmed up to `psn`, the ring is free up to `position`.
struct Mark {
    flow: Flow,
    psn: Psn,
    position: u64,
}

struct Ring {
    page: HugePage,
    /// Both count bytes without wrapping.
    written: u64,
    free_until: u64,
}

struct Stream {
    peer: Address,
    used_at: Instant,
    bytes: usize,
    ring: Option<Ring>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RingId(usize);

pub(super) struct Rings {
    streams: Vec<Stream>,
    /// Those of each stream's ring.
    marks: [VecDeque<Mark>; MOST_RINGS],
}

/// It has all its room from the start, because the data path allocates nothing.
impl Default for Rings {
    fn default() -> Self {
        let marks = std::array::from_fn(|_| VecDeque::with_capacity(MOST_MARKS));
        Self { streams: Vec::with_capacity(MOST_RINGS), marks }
    }
}

impl Rings {
    /// Counts bytes of a stream, and returns its ring if it has one. Only with `may_evict` can another peer lose its own.
    pub fn find(&mut self, peer: Address, bytes: usize, now: Instant, may_evict: bool) -> Option<RingId> {
        let new = || Stream { peer, used_at: now, bytes: 0, ring: None };
        let index = match self.streams.iter().position(|stream| stream.peer == peer) {
            Some(index) => index,
            None if self.streams.len() < MOST_RINGS => {
                self.streams.push(new());
                self.streams.len() - 1
            }
            None => {
                let index = self.streams.iter().position(|stream| may_evict && now.since(stream.used_at) >= IDLE)?;
                self.streams[index] = new();
                index
            }
        };
        let stream = &mut self.streams[index];
        if stream.ring.is_none() {
            stream.bytes = bytes + if now.since(stream.used_at) < IDLE { stream.bytes } else { 0 };
            if stream.bytes >= EARNING_BYTES {
                let ring = |page| Ring { page, written: 0, free_until: HUGE_PAGE as u64 };
                self.marks[index].clear();
                (stream.ring, stream.bytes) = (HugePage::new().ok().map(ring), 0);
            }
        }
        stream.used_at = now;
        stream.ring.as_ref().map(|_| RingId(index))
    }

    #[inline]
    fn ring(&mut self, id: RingId) -> (&mut Ring, &mut VecDeque<Mark>) {
        let ring = self.streams[id.0].ring.as_mut().expect("a ring is not evicted while its packets wait");
        (ring, &mut self.marks[id.0])
    }

    #[inline]
    pub fn bytes(&self, id: RingId) -> &[u8] {
        self.streams[id.0].ring.as_ref().map_or(&[], |ring| ring.page.bytes())
    }

    #[inline]
    pub fn bytes_mut(&mut self, id: RingId) -> &mut [u8] {
        self.ring(id).0.page.bytes_mut()
    }

    /// The offset of a place for a datagram of up to `length` bytes, unless the peer has yet to read what is there.
    pub fn begin(&mut self, id: RingId, length: usize, delivery: &Delivery) -> Option<usize> {
        const SIZE: u64 = HUGE_PAGE as u64;
        let (ring, marks) = self.ring(id);
        let mut start = ring.written.next_multiple_of(ALIGNMENT as u64);
        if start % SIZE + length as u64 > SIZE {
            start = start.next_multiple_of(SIZE);
        }
        let is_confirmed = |mark: &Mark| mark.flow == delivery.flow && delivery.confirmed.since(mark.psn) >= 0;
        if start + length as u64 > ring.free_until
            && let Some(last) = marks.iter().rposition(is_confirmed)
        {
            ring.free_until = marks[last].position + SIZE;
            marks.drain(..=last);
        }
        (start + length as u64 <= ring.free_until).then(|| {
            ring.written = start;
            (start % SIZE) as usize
        })
    }

    /// That datagram has grown.
    #[inline]
    pub fn advance(&mut self, id: RingId, bytes: usize) {
        self.ring(id).0.written += bytes as u64;
    }

    /// Follows the packets of `delivery`, also if they found no place here, as their answer frees the ring all the same.
    pub fn mark(&mut self, id: RingId, delivery: &Delivery) {
        let (ring, marks) = self.ring(id);
        let step = (2 * HUGE_PAGE / MOST_MARKS) as u64;
        if marks.back().is_none_or(|last| last.flow != delivery.flow || last.position + step <= ring.written) {
            if marks.len() == MOST_MARKS {
                marks.pop_front();
            }
            marks.push_back(Mark { flow: delivery.flow, psn: delivery.end, position: ring.written });
        }
    }
}
