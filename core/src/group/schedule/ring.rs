//! Schedules in which each rank passes on what its neighbour sent. Half of the data goes each way round.
//!
//! A round has a number of steps, and moves one segment of each block. What a rank receives in one
//! step it sends in the next, and two relays for each direction take turns to hold that.

use core::ops::Range;

use super::{Gate, Schedule, Stream, Transfer};
use crate::group::Operation;
use crate::group::fold::Fold;

/// One direction round the ring.
#[derive(Clone, Copy)]
struct Way<'a> {
    schedule: Schedule<'a>,
    is_reversed: bool,
}

pub(super) fn outgoing(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let way = Way { schedule, is_reversed: peer != schedule.shape.ahead(1) };
    let (round, step) = way.locate(index)?;
    let (others, from_root) = (schedule.shape.size() - 1, way.places_from_root());
    let passed_on = |transfer: Transfer| transfer.after(Some(Gate(Stream::From(way.behind(1)), index - 1)));
    let own_or = |is_own: bool, range: Range<usize>, held: &dyn Fn(Range<usize>) -> Transfer| {
        if is_own { schedule.input(range) } else { passed_on(held(range)) }
    };
    let (in_relay, in_output) = (|range: Range<usize>| way.relay(index - 1, range), |range| schedule.output(range));
    Some(match schedule.plan.operation {
        Operation::ReduceScatter(_) => own_or(step == 0, way.piece(way.behind(step + 1), round), &in_relay),
        Operation::AllReduce(_) if step < others => {
            own_or(step == 0, way.piece(way.behind(step + 1), round), &in_output)
        }
        Operation::AllReduce(_) => own_or(false, way.piece(way.behind(step - others), round), &in_output),
        Operation::AllGather | Operation::AllGatherV => {
            own_or(step == 0, way.piece(way.behind(step), round), &in_output)
        }
        // A block stops at the root.
        Operation::Gather { .. } if step < from_root => {
            own_or(step == 0, way.piece(way.behind(step), round), &in_relay)
        }
        // The farthest block sets out first.
        Operation::Scatter { .. } if step >= from_root => {
            let range = way.piece(way.ahead(others - step), round);
            let transfer = own_or(from_root == 0, range, &in_relay);
            if step == 0 { transfer } else { passed_on(transfer) }
        }
        Operation::Reduce { .. } if step == others => match (from_root, way.chain_link(round)) {
            (0, _) => return None,
            (1, range) => schedule.input(range),
            (_, range) => way.relay(index, range).after(Some(Gate(Stream::From(way.behind(1)), index))),
        },
        Operation::AllToAll => {
            let (distance, hop) = journey(step);
            own_or(hop == 0, way.parcel(way.ahead(distance), distance, round), &in_relay)
        }
        Operation::Broadcast { root } if way.behind(step) == root => {
            own_or(step == 0, way.half(0..schedule.plan.whole), &in_output)
        }
        _ if step == 0 => Transfer::EMPTY,
        _ => passed_on(Transfer::EMPTY),
    })
}

pub(super) fn incoming(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let way = Way { schedule, is_reversed: peer == schedule.shape.ahead(1) };
    let (round, step) = way.locate(index)?;
    let (others, from_root) = (schedule.shape.size() - 1, way.places_from_root());
    // The rank before this one is this far from the root.
    let senders = (from_root + others) % (others + 1);
    let with_own = |ranks: usize, range: Range<usize>, target: Transfer| {
        let (first, ranks) = (Some(schedule.input(range).place), [ranks, 1, ranks + 1]);
        Transfer { fold: Some(Fold { first, second: None, ranks }), ..target }
    };
    // What the relay held before must have left.
    let to_relay =
        |range| way.relay(index, range).after(index.checked_sub(1).map(|it| Gate(Stream::To(way.ahead(1)), it)));
    Some(match schedule.plan.operation {
        Operation::AllReduce(_) | Operation::ReduceScatter(_) if step < others => {
            let range = way.piece(way.behind(step + 2), round);
            // An all-reduce's result comes later to where its partial one was, and needs no relay.
            let needs_relay = step + 1 < others && matches!(schedule.plan.operation, Operation::ReduceScatter(_));
            with_own(step + 1, range.clone(), if needs_relay { to_relay(range) } else { schedule.output(range) })
        }
        Operation::AllReduce(_) => schedule.output(way.piece(way.behind(step - others + 1), round)),
        Operation::AllGather | Operation::AllGatherV => schedule.output(way.piece(way.behind(step + 1), round)),
        Operation::Gather { .. } if step < senders => {
            let range = way.piece(way.behind(step + 1), round);
            if from_root == 0 { schedule.output(range) } else { to_relay(range) }
        }
        Operation::Scatter { .. } if step >= senders => {
            let range = way.piece(way.ahead(others - step - 1), round);
            if step + 1 == others { schedule.output(range) } else { to_relay(range) }
        }
        Operation::Reduce { .. } if step == others => {
            let (range, gate) = (way.chain_link(round), Gate(Stream::To(way.ahead(1)), index - 2));
            let target = match from_root {
                0 => schedule.output(range.clone()),
                1 => return None,
                _ => way.relay(index, range.clone()).after(Some(gate)),
            };
            with_own(senders, range, target)
        }
        Operation::AllToAll => {
            let (distance, hop) = journey(step);
            let range = way.parcel(way.behind(distance), distance, round);
            // In place, these bytes set out for their sender first.
            let via = if way.is_opposite(distance) { way.ahead(1) } else { way.behind(1) };
            let gate = schedule.plan.is_in_place.then_some(Gate(Stream::To(via), index - hop));
            if hop + 1 == distance { schedule.output(range).after(gate) } else { to_relay(range) }
        }
        Operation::Broadcast { root } if way.behind(step + 1) == root => {
            schedule.output(way.half(0..schedule.plan.whole))
        }
        _ => Transfer::EMPTY,
    })
}

/// An all-to-all moves the blocks that go one place, then those that go two, and so on. This gives a
/// step's distance, and how many of those hops are behind it.
fn journey(step: usize) -> (usize, usize) {
    let distance = (8 * step + 1).isqrt().div_ceil(2);
    (distance, step - distance * (distance - 1) / 2)
}

impl Way<'_> {
    /// A transfer's round and step.
    fn locate(self, index: usize) -> Option<(usize, usize)> {
        let (schedule, size) = (self.schedule, self.schedule.shape.size());
        let block = 0..schedule.plan.longest;
        let (steps, longest) = match schedule.plan.operation {
            Operation::AllToAll => (size / 2 * (size / 2 + 1) / 2, block),
            _ if self.is_reversed && schedule.is_small() => return None,
            Operation::Barrier | Operation::Broadcast { .. } => (size - 1, 0..0),
            // A barrier comes first, because ranks that name different roots might all wait for another to begin.
            Operation::Reduce { .. } => {
                let (round, step) = (index.saturating_sub(size - 1), index.min(size - 1));
                return (round < schedule.rounds(self.half(0..schedule.plan.whole))).then_some((round, step));
            }
            Operation::AllReduce(_) => (2 * (size - 1), self.half(block)),
            _ => (size - 1, self.half(block)),
        };
        (index / steps < schedule.rounds(longest)).then_some((index / steps, index % steps))
    }

    /// How far this way leads from the root to this rank, or 0 if there is no root.
    fn places_from_root(self) -> usize {
        let root = self.schedule.plan.operation.rank();
        root.and_then(|root| self.schedule.shape.place_of(root)).map_or(0, |place| {
            let size = self.schedule.shape.size();
            if self.is_reversed { place } else { (size - place) % size }
        })
    }

    /// What one round of a reduce takes along the chain of ranks that ends at the root.
    fn chain_link(self, round: usize) -> Range<usize> {
        self.schedule.segment(self.half(0..self.schedule.plan.whole), round)
    }

    fn ahead(self, places: usize) -> usize {
        let size = self.schedule.shape.size();
        self.schedule.shape.ahead(if self.is_reversed { size - places % size } else { places })
    }

    fn behind(self, places: usize) -> usize {
        Self { is_reversed: !self.is_reversed, ..self }.ahead(places)
    }

    /// What goes this way. A small operation goes only forward.
    fn half(self, range: Range<usize>) -> Range<usize> {
        if self.schedule.is_small() { range } else { self.schedule.share(range, self.is_reversed.into(), 2) }
    }

    fn piece(self, rank: usize, round: usize) -> Range<usize> {
        self.schedule.segment(self.half(self.schedule.block(rank)), round)
    }

    fn is_opposite(self, distance: usize) -> bool {
        2 * distance == self.schedule.shape.size()
    }

    /// An all-to-all's block takes the shorter way, and is split only if both are as long.
    fn parcel(self, rank: usize, distance: usize, round: usize) -> Range<usize> {
        let (schedule, block) = (self.schedule, self.schedule.block(rank));
        let part = if self.is_opposite(distance) { schedule.share(block, self.is_reversed.into(), 2) } else { block };
        schedule.segment(part, round)
    }

    fn relay(self, index: usize, range: Range<usize>) -> Transfer {
        self.schedule.relay(2 * usize::from(self.is_reversed) + index % 2, range.len())
    }
}
