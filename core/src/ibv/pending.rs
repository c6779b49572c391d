//! The events that wait on each object.

use core::ffi::c_uint;

use super::Limits;
use crate::mem::{Arena, FixedVec, Footprint, IndexList};

/// Port numbers have eight bits.
const PORTS: u32 = 256;

/// The types of event that wait on one object, in the order in which each last came.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    /// No object has more types than this.
    types: [u8; 7],
    count: u8,
}

impl Pending {
    pub const NONE: Self = Self { types: [0; 7], count: 0 };

    /// A repeat moves to the back, so that the last event of a flapping port tells its state.
    pub fn push(&mut self, event_type: c_uint) {
        let waiting = &mut self.types[..self.count.into()];
        if let Some(position) = waiting.iter().position(|earlier| *earlier == event_type as u8) {
            waiting[position..].rotate_left(1);
        } else {
            self.types[usize::from(self.count)] = event_type as u8;
            self.count += 1;
        }
    }

    /// Takes the oldest, and takes the object's slot off `list` with its last.
    pub fn pop(&mut self, slot: u32, list: &mut IndexList<'_>) -> c_uint {
        let oldest = self.types[0];
        self.types.rotate_left(1);
        self.count -= 1;
        if self.count == 0 {
            list.remove(slot);
        }
        oldest.into()
    }
}

/// The objects that have events pending.
pub(super) struct Events<'s> {
    pub cqs: IndexList<'s>,
    pub qps: IndexList<'s>,
    pub srqs: IndexList<'s>,
    pub ports: IndexList<'s>,
    pub of_ports: FixedVec<'s, Pending>,
    pub device_failed: bool,
    /// How many have been read from the driver.
    pub collected: u64,
}

impl<'s> Events<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        IndexList::footprint(limits.cqs)
            .and(IndexList::footprint(limits.qps))
            .and(IndexList::footprint(limits.srqs))
            .and(IndexList::footprint(PORTS))
            .and(Footprint::of::<Pending>(PORTS as usize))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        Self {
            cqs: IndexList::new(arena, limits.cqs),
            qps: IndexList::new(arena, limits.qps),
            srqs: IndexList::new(arena, limits.srqs),
            ports: IndexList::new(arena, PORTS),
            of_ports: arena.vec(PORTS as usize),
            device_failed: false,
            collected: 0,
        }
    }
}
