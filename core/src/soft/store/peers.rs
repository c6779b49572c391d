//! Finds the congestion state that the RC queue pairs to one address and UDP port share.

use super::congestion::Congestion;
use crate::features::RICH_CONGESTION;
use crate::mem::{Arena, FixedVec, Footprint};
use crate::types::{Gid, Mtu};

const MOST_BUCKETS: u32 = 1024;

/// The default is no peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::soft) struct PeerIndex(u32);

impl Default for PeerIndex {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

#[derive(Clone, Copy)]
struct Peer {
    address: (Gid, u16),
    users: u32,
    /// The next in its bucket, or the next free one.
    next: PeerIndex,
    congestion: Congestion,
}

pub(in crate::soft) struct Peers<'s> {
    peers: FixedVec<'s, Peer>,
    buckets: FixedVec<'s, PeerIndex>,
    first_free: PeerIndex,
}

const fn at_least_one(capacity: u32) -> usize {
    if capacity == 0 || !RICH_CONGESTION { 1 } else { capacity as usize }
}

const fn buckets(capacity: u32) -> usize {
    at_least_one(if capacity < MOST_BUCKETS { capacity } else { MOST_BUCKETS })
}

impl<'s> Peers<'s> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Footprint::of::<Peer>(at_least_one(capacity)).and(Footprint::of::<PeerIndex>(buckets(capacity)))
    }

    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        let (peers, mut buckets) = (arena.vec(at_least_one(capacity)), arena.vec(buckets(capacity)));
        buckets.grow_to(buckets.capacity(), PeerIndex::default());
        Self { peers, buckets, first_free: PeerIndex::default() }
    }

    #[inline]
    pub fn get(&self, peer: PeerIndex) -> Option<&Congestion> {
        self.peers.get(peer.0 as usize).map(|peer| &peer.congestion)
    }

    #[inline]
    pub fn get_mut(&mut self, peer: PeerIndex) -> Option<&mut Congestion> {
        self.peers.get_mut(peer.0 as usize).map(|peer| &mut peer.congestion)
    }

    /// If the table is full, the queue pair shares another peer's state.
    pub fn join(&mut self, address: (Gid, u16), mtu: Mtu) -> PeerIndex {
        if !RICH_CONGESTION {
            return self.join_only_window(address, mtu);
        }
        let mut index = self.buckets[hash(address) % self.buckets.len()];
        while let Some(other) = self.peers.get(index.0 as usize).filter(|peer| peer.address != address) {
            index = other.next;
        }
        if index == PeerIndex::default() {
            index = self.add(address, mtu).unwrap_or_else(|| PeerIndex((hash(address) % self.peers.len()) as u32));
        }
        self.peers[index.0 as usize].users += 1;
        index
    }

    fn join_only_window(&mut self, address: (Gid, u16), mtu: Mtu) -> PeerIndex {
        match self.peers.first_mut() {
            Some(peer) => peer.users += 1,
            None => {
                _ = self.peers.push(Peer {
                    address,
                    users: 1,
                    next: PeerIndex::default(),
                    congestion: Congestion::new(mtu),
                })
            }
        }
        PeerIndex(0)
    }

    fn add(&mut self, address: (Gid, u16), mtu: Mtu) -> Option<PeerIndex> {
        let bucket = hash(address) % self.buckets.len();
        let peer = Peer { address, users: 0, next: self.buckets[bucket], congestion: Congestion::new(mtu) };
        self.buckets[bucket] = match self.peers.get_mut(self.first_free.0 as usize) {
            Some(free) => core::mem::replace(&mut self.first_free, core::mem::replace(free, peer).next),
            None => self.peers.push(peer).ok().map(|()| PeerIndex(self.peers.len() as u32 - 1))?,
        };
        Some(self.buckets[bucket])
    }

    pub fn leave(&mut self, index: PeerIndex) {
        let Some(peer) = self.peers.get_mut(index.0 as usize) else { return };
        peer.users -= 1;
        if peer.users > 0 {
            return;
        }
        if !RICH_CONGESTION {
            self.peers.pop();
            return;
        }
        let next = core::mem::replace(&mut peer.next, core::mem::replace(&mut self.first_free, index));
        let bucket = hash(peer.address) % self.buckets.len();
        let mut before = self.buckets[bucket];
        if before == index {
            self.buckets[bucket] = next;
            return;
        }
        while self.peers[before.0 as usize].next != index {
            before = self.peers[before.0 as usize].next;
        }
        self.peers[before.0 as usize].next = next;
    }
}

fn hash((gid, port): (Gid, u16)) -> usize {
    gid.octets().iter().fold(port.into(), |hash: usize, byte| hash.wrapping_mul(257).wrapping_add((*byte).into()))
}
