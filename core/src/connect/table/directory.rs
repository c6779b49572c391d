//! The known peers, found by identity or by handle.

use super::attempt::Entry;
use crate::connect::Identity;
use crate::mem::{Arena, FixedVec, Footprint, Key, Slab};

/// A known peer. It goes stale when the peer is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PeerId(pub(crate) Key);

impl PeerId {
    /// A number below the table's capacity that no other known peer has, to index tables of your own.
    pub const fn index(self) -> usize {
        self.0.slot as usize
    }

    /// For passing an id through C. No peer is 0.
    #[doc(hidden)]
    pub const fn to_bits(self) -> u64 {
        self.0.to_bits()
    }

    /// The inverse of `to_bits`.
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(Key::from_bits(bits))
    }
}

const END: u32 = u32::MAX;

struct Chained {
    entry: Entry,
    /// The next slot in the same bucket.
    next: u32,
}

pub(super) struct Directory<'s> {
    slots: Slab<'s, Chained>,
    buckets: FixedVec<'s, u32>,
}

impl<'s> Directory<'s> {
    pub const fn footprint(peers: u32) -> Footprint {
        Slab::<Chained>::footprint(peers).and(Footprint::of::<u32>((peers as usize).saturating_add(1)))
    }

    pub fn new(arena: &mut Arena<'s>, peers: u32, first_generation: u32) -> Self {
        let slots = Slab::new(arena, peers, first_generation);
        let mut buckets = arena.vec((peers as usize).saturating_add(1));
        buckets.grow_to(usize::MAX, END);
        Self { slots, buckets }
    }

    fn bucket(&self, identity: &Identity) -> usize {
        identity.digest() as usize % self.buckets.len()
    }

    fn chain(&self, identity: &Identity) -> impl Iterator<Item = Key> {
        let first = self.slots.key_at(self.buckets[self.bucket(identity)]);
        core::iter::successors(first, |key| self.slots.key_at(self.slots[*key].next))
    }

    pub fn find(&self, identity: &Identity) -> Option<PeerId> {
        self.chain(identity).find(|key| self.slots[*key].entry.identity == *identity).map(PeerId)
    }

    pub fn insert(&mut self, entry: Entry) -> Option<PeerId> {
        let (key, bucket) = (self.slots.vacancy()?, self.bucket(&entry.identity));
        self.slots.insert(key, Chained { entry, next: core::mem::replace(&mut self.buckets[bucket], key.slot) });
        Some(PeerId(key))
    }

    pub fn remove(&mut self, peer: PeerId) {
        let Some(identity) = self.get(peer).map(|entry| entry.identity) else { return };
        let (before, bucket) = (self.chain(&identity).take_while(|key| *key != peer.0).last(), self.bucket(&identity));
        let next = self.slots.remove(peer.0).map_or(END, |removed| removed.next);
        *before.map_or(&mut self.buckets[bucket], |key| &mut self.slots[key].next) = next;
    }

    pub fn get(&self, peer: PeerId) -> Option<&Entry> {
        self.slots.get(peer.0).map(|chained| &chained.entry)
    }

    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Entry> {
        self.slots.get_mut(peer.0).map(|chained| &mut chained.entry)
    }

    pub fn at(&self, slot: u32) -> Option<PeerId> {
        self.slots.key_at(slot).map(PeerId)
    }
}
