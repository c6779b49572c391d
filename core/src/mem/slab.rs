//! A table whose keys go stale when their entry is removed.

use core::ops::{Index, IndexMut};

use super::{Arena, FixedVec, Footprint, NONE};
use crate::DROP_IN;

/// A slot and which of its occupants is meant. No occupant has generation 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub(crate) struct Key {
    pub slot: u32,
    pub generation: u32,
}

impl Key {
    pub const fn from_bits(bits: u64) -> Self {
        Self { slot: bits as u32, generation: (bits >> 32) as u32 }
    }

    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.slot as u64
    }
}

/// A tag of its own is quicker to test than one that hides in `T`.
#[repr(u8)]
enum Entry<T> {
    Used { generation: u32, value: T },
    Free { next: u32 },
}

pub(crate) struct Slab<'s, T> {
    entries: FixedVec<'s, Entry<T>>,
    first_free: u32,
    next_generation: u32,
    /// The end of the free list, if slots are used in turn.
    last_free: Option<u32>,
}

impl<'s, T> Slab<'s, T> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Footprint::of::<Entry<T>>(capacity as usize)
    }

    /// A random `first_generation` makes the keys of another table stale in this one.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(arena: &mut Arena<'s>, capacity: u32, first_generation: u32) -> Self {
        let entries = arena.vec(capacity as usize);
        Self { entries, first_free: NONE, next_generation: first_generation.max(1), last_free: None }
    }

    /// From now on a freed slot is the last to be used again. The table must be empty.
    pub fn use_slots_in_turn(&mut self) {
        self.last_free = Some(NONE);
    }

    pub fn capacity(&self) -> u32 {
        self.entries.capacity() as u32
    }

    /// The key that the next `insert` fills, or `None` if the table is full.
    pub fn vacancy(&self) -> Option<Key> {
        let unused = self.entries.len() as u32;
        let takes_turns = DROP_IN && self.last_free.is_some() && unused < self.capacity();
        let slot = if self.first_free == NONE || takes_turns { unused } else { self.first_free };
        (slot < self.capacity()).then_some(Key { slot, generation: self.next_generation })
    }

    /// Fills the key that `vacancy` has just returned.
    pub fn insert(&mut self, key: Key, value: T) {
        debug_assert_eq!(Some(key), self.vacancy());
        match self.entries.get(key.slot as usize) {
            Some(Entry::Free { next }) => self.first_free = *next,
            _ => drop(self.entries.push(Entry::Free { next: NONE })),
        }
        self.entries[key.slot as usize] = Entry::Used { generation: key.generation, value };
        self.next_generation = self.next_generation.wrapping_add(1).max(1);
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        let last = self.last_free.as_mut().filter(|_| DROP_IN).map(|last| core::mem::replace(last, key.slot));
        let next = match last.filter(|_| self.first_free != NONE) {
            Some(last) => {
                self.entries[last as usize] = Entry::Free { next: key.slot };
                NONE
            }
            None => core::mem::replace(&mut self.first_free, key.slot),
        };
        let free = Entry::Free { next };
        match core::mem::replace(&mut self.entries[key.slot as usize], free) {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn get(&self, key: Key) -> Option<&T> {
        match self.entries.get(key.slot as usize)? {
            Entry::Used { generation, value } if *generation == key.generation => Some(value),
            _ => None,
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        match self.entries.get_mut(key.slot as usize)? {
            Entry::Used { generation, value } if *generation == key.generation => Some(value),
            _ => None,
        }
    }

    /// `None` also if the keys are the same.
    pub fn get_both_mut(&mut self, keys: [Key; 2]) -> Option<[&mut T; 2]> {
        keys.iter().try_for_each(|key| self.get(*key).map(drop))?;
        match self.entries.get_disjoint_mut(keys.map(|key| key.slot as usize)).ok()? {
            [Entry::Used { value: one, .. }, Entry::Used { value: other, .. }] => Some([one, other]),
            _ => None,
        }
    }

    /// The key of the slot's present occupant.
    pub fn key_at(&self, slot: u32) -> Option<Key> {
        match self.entries.get(slot as usize)? {
            Entry::Used { generation, .. } => Some(Key { slot, generation: *generation }),
            Entry::Free { .. } => None,
        }
    }

    /// Every occupant.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(|entry| match entry {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        })
    }

    /// The slot's present occupant.
    pub fn at_mut(&mut self, slot: u32) -> Option<&mut T> {
        match self.entries.get_mut(slot as usize)? {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        }
    }
}

/// For keys that a count of users keeps alive.
impl<T> Index<Key> for Slab<'_, T> {
    type Output = T;

    fn index(&self, key: Key) -> &T {
        self.get(key).expect("an object in use cannot be destroyed")
    }
}

impl<T> IndexMut<Key> for Slab<'_, T> {
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect("an object in use cannot be destroyed")
    }
}
