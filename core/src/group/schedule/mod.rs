//! What each hop carries in each direction, as a function of the call. Nothing is stored.
//!
//! A direction carries transfers, numbered from 0. One that needs bytes from another has a gate, and
//! follows that one byte by byte, which is all the pipelining there is. A send is only ever gated on
//! a lower number, or on a receive that has no gate, so no cycle of waits can form.
//!
//! Every schedule also proves that all ranks made the same call, even with no data: each message
//! carries the call, and no rank ends before a chain of them has come from every other.

mod mesh;
mod ring;

use core::ops::Range;

use super::buffers::{Area, Place};
use super::{Call, Operation, Shape};

/// One direction of a hop, or the outgoing one of all.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stream {
    From(usize),
    To(usize),
    ToAll,
}

/// A transfer may not pass the byte that this other one has reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gate(pub Stream, pub usize);

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    /// Where the bytes come from, or go to.
    pub place: Place,
    pub length: usize,
    /// What incoming bytes are combined with, in this order. One of them may be `place` itself.
    pub operands: [Option<Place>; 2],
    pub gates: [Option<Gate>; 2],
}

impl Transfer {
    const EMPTY: Self = Self::new(Place { area: Area::Relay, offset: 0 }, 0);

    const fn new(place: Place, length: usize) -> Self {
        Self { place, length, operands: [None; 2], gates: [None; 2] }
    }

    const fn after(self, gate: Option<Gate>) -> Self {
        Self { gates: [gate, None], ..self }
    }
}

/// An operation, as one rank sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub call: Call,
    /// The bytes of the larger buffer. Ranges are of that one.
    pub whole: usize,
    pub is_in_place: bool,
    pub segment: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule<'a> {
    pub shape: &'a Shape,
    pub plan: &'a Plan,
}

impl Schedule<'_> {
    pub fn outgoing(self, peer: usize, index: usize) -> Option<Transfer> {
        match self.plan.call.operation {
            Operation::Send { to } => (peer == to && index == 0).then(|| self.input(0..self.plan.whole)),
            Operation::Receive { from } => (peer == from && index == 0).then_some(Transfer::EMPTY),
            _ if self.shape.is_ring() => ring::outgoing(self, peer, index),
            _ => mesh::outgoing(self, peer, index),
        }
    }

    pub fn incoming(self, peer: usize, index: usize) -> Option<Transfer> {
        match self.plan.call.operation {
            Operation::Send { to } => (peer == to && index == 0).then_some(Transfer::EMPTY),
            Operation::Receive { from } => (peer == from && index == 0).then(|| self.output(0..self.plan.whole)),
            _ if self.shape.is_ring() => ring::incoming(self, peer, index),
            _ => mesh::incoming(self, peer, index),
        }
    }

    /// What goes straight from this rank's input to its output.
    pub fn own_copy(self) -> Option<(Transfer, Place)> {
        let range = match self.plan.call.operation {
            _ if self.plan.is_in_place => return None,
            Operation::AllGather | Operation::AllToAll => self.block(self.shape.rank()),
            Operation::Broadcast { root } if root == self.shape.rank() => 0..self.plan.whole,
            Operation::AllReduce(_) | Operation::ReduceScatter(_) if self.shape.size() == 1 => 0..self.plan.whole,
            _ => return None,
        };
        Some((self.input(range.clone()), self.output(range).place))
    }

    fn input(self, range: Range<usize>) -> Transfer {
        let area = if self.plan.is_in_place { Area::Output } else { Area::Input };
        self.within(area, range, self.plan.call.operation == Operation::AllGather)
    }

    fn output(self, range: Range<usize>) -> Transfer {
        self.within(Area::Output, range, matches!(self.plan.call.operation, Operation::ReduceScatter(_)))
    }

    fn within(self, area: Area, range: Range<usize>, is_one_block: bool) -> Transfer {
        let start = if is_one_block && !self.plan.is_in_place { self.block(self.shape.rank()).start } else { 0 };
        Transfer::new(Place { area, offset: range.start - start }, range.len())
    }

    fn relay(self, slot: usize, length: usize) -> Transfer {
        Transfer::new(Place { area: Area::Relay, offset: slot * self.plan.segment }, length)
    }

    /// Up to this size the count of messages matters more than their bytes.
    fn is_small(self) -> bool {
        self.plan.whole <= self.plan.segment / 16
    }

    /// One of `parts` runs of whole elements, whose lengths differ by at most one.
    fn share(self, range: Range<usize>, part: usize, parts: usize) -> Range<usize> {
        let size = self.plan.call.data_type.size();
        let count = range.len() / size;
        let start = |part: usize| range.start + (count / parts * part + (count % parts).min(part)) * size;
        start(part)..start(part + 1)
    }

    fn block(self, rank: usize) -> Range<usize> {
        self.share(0..self.plan.whole, rank, self.shape.size())
    }

    /// How many segments a range has. An empty one has one.
    fn rounds(self, range: Range<usize>) -> usize {
        range.len().div_ceil(self.plan.segment).max(1)
    }

    fn segment(self, range: Range<usize>, round: usize) -> Range<usize> {
        let start = |round: usize| range.start + range.len().min(round.saturating_mul(self.plan.segment));
        start(round)..start(round + 1)
    }
}
