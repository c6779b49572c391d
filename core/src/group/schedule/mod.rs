//! What each hop carries in each direction, as a function of the call. Nothing is stored.
//!
//! A direction carries transfers, numbered from 0. One that needs bytes from another has a gate, and
//! follows that one byte by byte, which is all the pipelining there is. A send is only ever gated on
//! a lower number, or on a receive that comes before it along a chain, so no cycle of waits can form.
//!
//! Every schedule also proves that all ranks made the same call, even with no data: each message
//! carries the call, and no rank ends before a chain of them has come from every other. Each starts with a
//! message to the next rank that waits for nothing, so ranks that have chosen different schedules find that out.

mod doubling;
mod mesh;
mod ring;

use core::ops::Range;

use super::arguments::{Blocks, block_of};
use super::buffers::{Area, Buffers, Place};
use super::call::CALL_BITS;
use super::fold::Fold;
use super::{Call, Operation, Shape, Topology};

/// What a gate follows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stream {
    From(usize),
    To(usize),
    ToAll,
    /// The gate opens wholly when the step with its number begins.
    Step,
}

/// A transfer may not pass the byte that this other one has reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gate(pub Stream, pub usize);

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    /// Where the bytes come from, or go to.
    pub place: Place,
    pub length: usize,
    pub fold: Option<Fold>,
    pub gates: [Option<Gate>; 2],
}

impl Transfer {
    const EMPTY: Self = Self::new(Place { area: Area::Relay, offset: 0 }, 0);

    const fn new(place: Place, length: usize) -> Self {
        Self { place, length, fold: None, gates: [None; 2] }
    }

    const fn after(self, gate: Option<Gate>) -> Self {
        Self { gates: [gate, None], ..self }
    }

    /// The step that it belongs to, or 0 in a schedule that has none.
    pub fn step(&self) -> usize {
        if let Some(Gate(Stream::Step, step)) = self.gates[0] { step } else { 0 }
    }
}

/// An operation, as one rank sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub call: Call,
    /// The one whose schedule it follows.
    pub operation: Operation,
    /// The bytes of the larger buffer. Ranges are of that one.
    pub whole: usize,
    /// The bytes of the longest block.
    pub longest: usize,
    pub is_in_place: bool,
    pub segment: usize,
}

impl Plan {
    /// Ranks with different segments would cut a call differently, so it holds their size too.
    #[inline]
    pub fn tag(&self, call: Call) -> u64 {
        u64::from(self.segment.ilog2()) << CALL_BITS | call.to_bits()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// A send and its receive.
    Pair(usize),
    Mesh,
    Ring,
    Doubling,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule<'a> {
    pub shape: &'a Shape,
    pub blocks: Blocks<'a>,
    pub plan: &'a Plan,
}

impl Schedule<'_> {
    fn pattern(self) -> Pattern {
        match self.plan.operation {
            Operation::Send { to: peer } | Operation::Receive { from: peer } => Pattern::Pair(peer),
            // No rank knows the lengths of the blocks that it would have to pass on.
            Operation::AllToAllV => Pattern::Mesh,
            _ if !self.shape.is_ring() => Pattern::Mesh,
            _ if self.shape.topology() == Topology::Switched && doubling::suits(self) => Pattern::Doubling,
            _ => Pattern::Ring,
        }
    }

    /// The ranks that it exchanges messages with, lowest first.
    pub fn peers(self) -> impl Iterator<Item = usize> {
        let (rank, size, mut few) = (self.shape.rank(), self.shape.size(), doubling::Peers::new());
        match self.pattern() {
            Pattern::Pair(peer) => few.extend([peer]),
            Pattern::Mesh => {}
            Pattern::Ring => few.extend([1, size - 1].map(|places| self.shape.ahead(places))),
            Pattern::Doubling => few = doubling::peers(self),
        }
        few.sort_unstable();
        let all = if few.is_empty() { 0..size } else { 0..0 };
        few.into_iter().chain(all.filter(move |peer| *peer != rank))
    }

    pub fn outgoing(self, peer: usize, index: usize) -> Option<Transfer> {
        match (self.pattern(), self.plan.operation) {
            (Pattern::Pair(_), Operation::Send { .. }) => (index == 0).then(|| self.input(0..self.plan.whole)),
            (Pattern::Pair(_), _) => (index == 0).then_some(Transfer::EMPTY),
            (Pattern::Mesh, _) => mesh::outgoing(self, peer, index),
            (Pattern::Ring, _) => ring::outgoing(self, peer, index),
            (Pattern::Doubling, _) => doubling::outgoing(self, peer, index),
        }
    }

    pub fn incoming(self, peer: usize, index: usize) -> Option<Transfer> {
        match (self.pattern(), self.plan.operation) {
            (Pattern::Pair(_), Operation::Send { .. }) => (index == 0).then_some(Transfer::EMPTY),
            (Pattern::Pair(_), _) => (index == 0).then(|| self.output(0..self.plan.whole)),
            (Pattern::Mesh, _) => mesh::incoming(self, peer, index),
            (Pattern::Ring, _) => ring::incoming(self, peer, index),
            (Pattern::Doubling, _) => doubling::incoming(self, peer, index),
        }
    }

    /// How many steps it has, if it has any.
    pub fn steps(self) -> Option<usize> {
        (self.pattern() == Pattern::Doubling).then(|| doubling::steps(self))
    }

    /// This rank's own work before a step, or after the last.
    pub fn prepare(self, step: usize, buffers: &mut Buffers<'_>) {
        doubling::prepare(self, step, buffers);
    }

    /// The call, with the count of the block that `peer` has in an all-to-all-v's buffer.
    pub fn call_with(self, ends: &[usize], peer: usize) -> Call {
        match self.plan.operation {
            Operation::AllToAllV => Call { count: block_of(ends, peer).len() as u64, ..self.plan.call },
            _ => self.plan.call,
        }
    }

    /// Whether the bytes may stay in the caller's buffer until the peer READs them. No gate may follow such a send.
    pub fn may_lend(self, transfer: &Transfer) -> bool {
        let is_replaced = match self.plan.operation {
            Operation::AllToAll => true,
            Operation::AllReduce(_) => self.pattern() == Pattern::Mesh && !mesh::is_scattered(self),
            _ => false,
        };
        matches!(transfer.place.area, Area::Input | Area::Output) && !(is_replaced && self.plan.is_in_place)
    }

    /// What goes straight from this rank's input to its output.
    pub fn own_copy(self) -> Option<(Transfer, Place)> {
        let (rank, whole) = (self.shape.rank(), 0..self.plan.whole);
        let range = match self.plan.operation {
            _ if self.plan.is_in_place => return None,
            Operation::AllToAllV => {
                return Some((self.input(self.input_block(rank)), self.output(self.block(rank)).place));
            }
            Operation::Broadcast { root } if root == rank => whole,
            _ if self.pattern() == Pattern::Doubling => return None,
            Operation::AllGather | Operation::AllGatherV | Operation::AllToAll => self.block(rank),
            Operation::Gather { root } | Operation::Scatter { root } if root == rank => self.block(rank),
            operation if operation.reduction().is_some() && self.shape.size() == 1 => whole,
            _ => return None,
        };
        Some((self.input(range.clone()), self.output(range).place))
    }

    fn input(self, range: Range<usize>) -> Transfer {
        let area = if self.plan.is_in_place { Area::Output } else { Area::Input };
        let gathers =
            matches!(self.plan.operation, Operation::AllGather | Operation::AllGatherV | Operation::Gather { .. });
        self.within(area, range, gathers)
    }

    fn output(self, range: Range<usize>) -> Transfer {
        let scatters = matches!(self.plan.operation, Operation::ReduceScatter(_) | Operation::Scatter { .. });
        self.within(Area::Output, range, scatters)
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
        match self.plan.operation {
            Operation::AllGatherV | Operation::AllToAllV => self.in_bytes(block_of(self.blocks.output, rank)),
            _ => self.share(0..self.plan.whole, rank, self.shape.size()),
        }
    }

    /// That of an all-to-all-v's input.
    fn input_block(self, rank: usize) -> Range<usize> {
        self.in_bytes(block_of(self.blocks.input, rank))
    }

    fn in_bytes(self, elements: Range<usize>) -> Range<usize> {
        let size = self.plan.call.data_type.size();
        elements.start * size..elements.end * size
    }

    /// Whether relays hold 16-bit floats as `f32`s. Only in a mesh do they never leave.
    fn is_wide(self) -> bool {
        let widens = self.plan.operation.reduction().is_some_and(|it| it.widens(self.plan.call.data_type));
        widens && !self.shape.is_ring() && self.shape.size() > 2
    }

    /// The bytes of a block that one round moves.
    fn stride(self) -> usize {
        self.plan.segment >> u32::from(self.is_wide())
    }

    /// How many rounds a range takes. An empty one takes one.
    fn rounds(self, range: Range<usize>) -> usize {
        range.len().div_ceil(self.stride()).max(1)
    }

    fn segment(self, range: Range<usize>, round: usize) -> Range<usize> {
        let start = |round: usize| range.start + range.len().min(round.saturating_mul(self.stride()));
        start(round)..start(round + 1)
    }
}
