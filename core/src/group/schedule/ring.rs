//! Schedules in which each rank passes on what its neighbour sent. Half of the data goes each way round.
//!
//! A round has a number of steps, and moves one segment of each block. What a rank receives in one
//! step it sends in the next, and two relays for each direction take turns to hold that.

use core::ops::Range;

use super::{Gate, Schedule, Stream, Transfer};
use crate::group::Operation;

/// One direction round the ring.
#[derive(Clone, Copy)]
struct Way<'a> {
    schedule: Schedule<'a>,
    is_reversed: bool,
}

pub(super) fn outgoing(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let way = Way { schedule, is_reversed: peer != schedule.shape.ahead(1) };
    let (round, step) = way.locate(index)?;
    let others = schedule.shape.size() - 1;
    let passed_on = |transfer: Transfer| transfer.after(Some(Gate(Stream::From(way.behind(1)), index - 1)));
    let own_or = |is_own: bool, range: Range<usize>, held: &dyn Fn(Range<usize>) -> Transfer| {
        if is_own { schedule.input(range) } else { passed_on(held(range)) }
    };
    let (in_relay, in_output) = (|range: Range<usize>| way.relay(index - 1, range), |range| schedule.output(range));
    Some(match schedule.plan.call.operation {
        Operation::AllReduce(_) | Operation::ReduceScatter(_) if step < others => {
            own_or(step == 0, way.piece(way.behind(step + 1), round), &in_relay)
        }
        Operation::AllReduce(_) => own_or(false, way.piece(way.behind(step - others), round), &in_output),
        Operation::AllGather => own_or(step == 0, way.piece(way.behind(step), round), &in_output),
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
    let others = schedule.shape.size() - 1;
    // What the relay held before must have left.
    let to_relay =
        |range| way.relay(index, range).after(index.checked_sub(1).map(|it| Gate(Stream::To(way.ahead(1)), it)));
    Some(match schedule.plan.call.operation {
        Operation::AllReduce(_) | Operation::ReduceScatter(_) if step < others => {
            let range = way.piece(way.behind(step + 2), round);
            let operands = [Some(schedule.input(range.clone()).place), None];
            Transfer { operands, ..if step + 1 == others { schedule.output(range) } else { to_relay(range) } }
        }
        Operation::AllReduce(_) => schedule.output(way.piece(way.behind(step - others + 1), round)),
        Operation::AllGather => schedule.output(way.piece(way.behind(step + 1), round)),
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
        let (steps, longest) = match schedule.plan.call.operation {
            Operation::AllToAll => (size / 2 * (size / 2 + 1) / 2, schedule.block(0)),
            _ if self.is_reversed && schedule.is_small() => return None,
            Operation::Barrier | Operation::Broadcast { .. } => (size - 1, 0..0),
            Operation::AllReduce(_) => (2 * (size - 1), self.half(schedule.block(0))),
            _ => (size - 1, self.half(schedule.block(0))),
        };
        (index / steps < schedule.rounds(longest)).then_some((index / steps, index % steps))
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
