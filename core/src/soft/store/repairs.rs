//! What each requester has yet to resend. It lies outside the queue pair, so a device that goes back N pays nothing.

use core::ops::Range;

use crate::mem::{Arena, FixedVec, Footprint};
use crate::soft::config::Limits;
use crate::soft::holes::{Holes, SELECTIVE_REPEAT};

#[derive(Clone, Copy, Default)]
pub(in crate::soft) struct Repair {
    /// With none, the requester goes back N.
    pub holes: Holes,
    /// The packet that they are counted from.
    pub base: u64,
    /// The holes before this packet have been resent, or are being.
    pub resent: u64,
    /// The requester's `next` and `solicited`, for when all have.
    pub resume: (u64, u64),
}

impl Repair {
    /// What is left of the first hole that has packets in `wanted`.
    pub fn first_hole(&self, wanted: Range<u64>) -> Option<Range<u64>> {
        let (from, at) = (wanted.start.max(self.resent), |offset| self.base + u64::from(offset));
        self.holes.iter().map(|hole| at(hole.start).max(from)..at(hole.end).min(wanted.end)).find(|it| !it.is_empty())
    }
}

pub(in crate::soft) struct Repairs<'s>(FixedVec<'s, Repair>);

impl<'s> Repairs<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Footprint::of::<Repair>(limits.selective_qps())
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        Self(arena.vec(limits.selective_qps()))
    }

    /// `None` if the device goes back N.
    pub fn of(&mut self, slot: u32) -> Option<&mut Repair> {
        if !SELECTIVE_REPEAT {
            return None;
        }
        self.0.grow_to(slot as usize + 1, Repair::default());
        self.0.get_mut(slot as usize)
    }
}
