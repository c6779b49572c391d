//! A queue of table slots, in which each stands at most once.

use super::{Arena, FixedVec, Footprint, NONE};

#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

const UNLINKED: Links = Links { previous: NONE, next: NONE };

pub(crate) struct IndexList<'s> {
    links: FixedVec<'s, Links>,
    head: u32,
    tail: u32,
}

impl<'s> IndexList<'s> {
    pub const fn footprint(slots: u32) -> Footprint {
        Footprint::of::<Links>(slots as usize)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(arena: &mut Arena<'s>, slots: u32) -> Self {
        Self { links: arena.vec(slots as usize), head: NONE, tail: NONE }
    }

    pub fn front(&self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }

    fn contains(&self, slot: u32) -> bool {
        self.head == slot || self.links.get(slot as usize).is_some_and(|links| links.previous != NONE)
    }

    /// A slot that is already in the list keeps its place.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn push(&mut self, slot: u32) {
        if self.contains(slot) {
            return;
        }
        self.links.grow_to(slot as usize + 1, UNLINKED);
        self.links[slot as usize].previous = self.tail;
        match self.links.get_mut(self.tail as usize) {
            Some(tail) => tail.next = slot,
            None => self.head = slot,
        }
        self.tail = slot;
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn remove(&mut self, slot: u32) {
        if !self.contains(slot) {
            return;
        }
        let Links { previous, next } = core::mem::replace(&mut self.links[slot as usize], UNLINKED);
        match self.links.get_mut(previous as usize) {
            Some(links) => links.next = next,
            None => self.head = next,
        }
        match self.links.get_mut(next as usize) {
            Some(links) => links.previous = previous,
            None => self.tail = previous,
        }
    }

    pub fn pop(&mut self) -> Option<u32> {
        let slot = self.front()?;
        self.remove(slot);
        Some(slot)
    }
}
