//! A min-heap of table slots, each with one key that can change.

use super::{Arena, FixedVec, Footprint, NONE};

pub(crate) struct KeyedHeap<'s, K> {
    heap: FixedVec<'s, (K, u32)>,
    /// Where in `heap` each slot is.
    positions: FixedVec<'s, u32>,
}

impl<'s, K: Copy + Ord> KeyedHeap<'s, K> {
    pub const fn footprint(slots: u32) -> Footprint {
        Footprint::of::<(K, u32)>(slots as usize).and(Footprint::of::<u32>(slots as usize))
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(arena: &mut Arena<'s>, slots: u32) -> Self {
        Self { heap: arena.vec(slots as usize), positions: arena.vec(slots as usize) }
    }

    /// The smallest key, and its slot.
    pub fn first(&self) -> Option<(K, u32)> {
        self.heap.first().copied()
    }

    /// The slots that have a key, in no order.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.heap.iter().map(|(_, slot)| *slot)
    }

    /// Gives the slot a new key, or with `None` takes it out.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn set(&mut self, slot: u32, key: Option<K>) {
        if key.is_none() && self.heap.is_empty() {
            return;
        }
        self.positions.grow_to(slot as usize + 1, NONE);
        let position = self.positions[slot as usize] as usize;
        match (self.heap.get(position), key) {
            (None, None) => {}
            (Some((old, _)), Some(key)) if *old == key => {}
            (Some(_), Some(key)) => self.place((key, slot), position),
            (None, Some(key)) => {
                let end = self.heap.len();
                self.positions[slot as usize] = end as u32;
                if self.heap.push((key, slot)).is_ok() && end > 0 {
                    self.place((key, slot), end);
                }
            }
            (Some(_), None) => {
                self.positions[slot as usize] = NONE;
                if let Some(last) = self.heap.pop().filter(|last| last.1 != slot) {
                    self.place(last, position);
                }
            }
        }
    }

    /// Moves the hole up or down to where `entry` belongs, and fills it.
    #[inline(never)]
    fn place(&mut self, entry: (K, u32), mut hole: usize) {
        while hole > 0 && entry.0 < self.heap[(hole - 1) / 2].0 {
            let parent = (hole - 1) / 2;
            self.put(self.heap[parent], hole);
            hole = parent;
        }
        while let Some(child) = self.smaller_child(hole).filter(|child| self.heap[*child].0 < entry.0) {
            self.put(self.heap[child], hole);
            hole = child;
        }
        self.put(entry, hole);
    }

    fn smaller_child(&self, parent: usize) -> Option<usize> {
        let left = 2 * parent + 1;
        let left_key = self.heap.get(left)?.0;
        Some(left + usize::from(self.heap.get(left + 1).is_some_and(|right| right.0 < left_key)))
    }

    fn put(&mut self, entry: (K, u32), position: usize) {
        self.heap[position] = entry;
        self.positions[entry.1 as usize] = position as u32;
    }
}
