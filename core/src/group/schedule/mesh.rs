//! Schedules in which every rank talks to every other. All reductions go in the order of the ranks.

use core::ops::Range;

use super::{Gate, Schedule, Stream, Transfer};
use crate::group::Operation;
use crate::group::buffers::{Area, Place, RELAYS};
use crate::group::fold::Fold;

/// A reduce keeps the other relays for results that wait for its root.
const RELAYS_OF_A_REDUCE: usize = RELAYS / 2;

pub(super) fn outgoing(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let (rank, whole) = (schedule.shape.rank(), 0..schedule.plan.whole);
    match schedule.plan.operation {
        Operation::Broadcast { root } => broadcast(schedule, root, (rank, peer), index),
        _ if is_scattered(schedule) => Some(match Rounds::of(schedule).phase(index)? {
            (round, Phase::Scatter) => schedule.input(schedule.segment(schedule.block(peer), round)),
            (_, Phase::Gather) if !gets_result(schedule, peer) => Transfer::EMPTY,
            (round, Phase::Gather) => result(schedule, schedule.segment(schedule.block(rank), round), round)
                .after(Some(Gate(Stream::From(last_peer(schedule)), Rounds::of(schedule).scatter(round)))),
        }),
        _ if index > 0 => None,
        Operation::Reduce { root, .. } | Operation::Gather { root } if root != peer => Some(Transfer::EMPTY),
        Operation::Scatter { root } if root != rank => Some(Transfer::EMPTY),
        Operation::AllGather | Operation::AllGatherV | Operation::Gather { .. } => {
            Some(schedule.input(schedule.block(rank)))
        }
        Operation::AllToAll | Operation::Scatter { .. } => Some(schedule.input(schedule.block(peer))),
        Operation::AllToAllV => Some(schedule.input(schedule.input_block(peer))),
        _ => Some(schedule.input(whole)),
    }
}

pub(super) fn incoming(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let (rank, is_in_place) = (schedule.shape.rank(), schedule.plan.is_in_place);
    match schedule.plan.operation {
        Operation::Broadcast { root } => broadcast(schedule, root, (peer, rank), index),
        _ if is_scattered(schedule) => Some(match Rounds::of(schedule).phase(index)? {
            (round, Phase::Scatter) => fold(schedule, peer, schedule.segment(schedule.block(rank), round), round),
            (_, Phase::Gather) if !gets_result(schedule, rank) => Transfer::EMPTY,
            (round, Phase::Gather) => schedule.output(schedule.segment(schedule.block(peer), round)),
        }),
        _ if index > 0 => None,
        Operation::Reduce { root, .. } | Operation::Gather { root } if root != rank => Some(Transfer::EMPTY),
        Operation::Scatter { root } if root != peer => Some(Transfer::EMPTY),
        Operation::Scatter { .. } => Some(schedule.output(schedule.block(rank))),
        Operation::Reduce { .. } => Some(fold(schedule, peer, 0..schedule.plan.whole, 0)),
        Operation::AllReduce(_) => {
            let mut transfer = fold(schedule, peer, 0..schedule.plan.whole, 0);
            // The result may not replace bytes that some rank has yet to be sent.
            transfer.gates[1] = (is_in_place && peer == last_peer(schedule)).then_some(Gate(Stream::ToAll, 0));
            Some(transfer)
        }
        Operation::AllToAll => {
            Some(schedule.output(schedule.block(peer)).after(is_in_place.then_some(Gate(Stream::To(peer), 0))))
        }
        _ => Some(schedule.output(schedule.block(peer))),
    }
}

/// Whether each rank reduces only its own block. Otherwise a rank gets all inputs, which takes one step.
pub(super) fn is_scattered(schedule: Schedule<'_>) -> bool {
    match schedule.plan.operation {
        Operation::ReduceScatter(_) => true,
        // Two ranks send the same bytes either way, but each then does half of the arithmetic.
        Operation::AllReduce(_) if schedule.shape.size() == 2 => schedule.plan.whole > 2 * schedule.plan.segment,
        Operation::AllReduce(_) | Operation::Reduce { .. } => schedule.shape.size() > 2 && !schedule.is_small(),
        _ => false,
    }
}

fn gets_result(schedule: Schedule<'_>, rank: usize) -> bool {
    !matches!(schedule.plan.operation, Operation::Reduce { root, .. } if root != rank)
}

enum Phase {
    Scatter,
    Gather,
}

/// The order of a scattered reduction's transfers. A round's gather follows the next round's scatter, so that a
/// link has bytes to carry while the result is worked out.
#[derive(Clone, Copy)]
struct Rounds {
    count: usize,
    gathers: bool,
}

impl Rounds {
    fn of(schedule: Schedule<'_>) -> Self {
        let gathers = !matches!(schedule.plan.operation, Operation::ReduceScatter(_));
        Self { count: schedule.rounds(0..schedule.plan.longest), gathers }
    }

    fn scatter(self, round: usize) -> usize {
        if self.gathers { (2 * round).saturating_sub(1) } else { round }
    }

    fn gather(self, round: usize) -> usize {
        (2 * round + 2).min(2 * self.count - 1)
    }

    fn phase(self, index: usize) -> Option<(usize, Phase)> {
        match index {
            _ if !self.gathers => (index < self.count).then_some((index, Phase::Scatter)),
            _ if index >= 2 * self.count => None,
            _ if index == 2 * self.count - 1 => Some((self.count - 1, Phase::Gather)),
            _ if index == 0 || index % 2 == 1 => Some((index.div_ceil(2), Phase::Scatter)),
            _ => Some((index / 2 - 1, Phase::Gather)),
        }
    }
}

fn last_peer(schedule: Schedule<'_>) -> usize {
    let last = schedule.shape.size() - 1;
    if schedule.shape.rank() == last { last - 1 } else { last }
}

/// Where this rank's reduction of a range goes.
fn result(schedule: Schedule<'_>, range: Range<usize>, round: usize) -> Transfer {
    if gets_result(schedule, schedule.shape.rank()) {
        return schedule.output(range);
    }
    schedule.relay(RELAYS_OF_A_REDUCE + round % RELAYS_OF_A_REDUCE, range.len())
}

/// Adds a peer's bytes to those of the lower ranks, which wait in a relay. The last peer's give the result.
fn fold(schedule: Schedule<'_>, peer: usize, range: Range<usize>, round: usize) -> Transfer {
    let (rank, last, rounds) = (schedule.shape.rank(), last_peer(schedule), Rounds::of(schedule));
    let root = schedule.plan.operation.rank();
    let relays = if root.is_some() { RELAYS_OF_A_REDUCE } else { RELAYS };
    let area = if schedule.is_wide() { Area::WideRelay } else { Area::Relay };
    let relay = Place { area, offset: round % relays * schedule.stride() };
    // The first two operands can be exchanged, so rank 0 adds its own after rank 1's.
    let own = (peer + 1 == rank || (rank, peer) == (0, 1)).then(|| schedule.input(range.clone()).place);
    let previous = (0..peer).rev().find(|other| *other != rank);
    // The round that last used the same relays.
    let former = round.checked_sub(relays);
    let gate = match previous {
        Some(previous) => Some(Gate(Stream::From(previous), rounds.scatter(round))),
        None => former.filter(|_| peer != last).map(|former| Gate(Stream::From(last), rounds.scatter(former))),
    };
    let (first, second) = if previous.is_some() { (Some(relay), own) } else { (own, None) };
    let ranks = [1, 1, if peer == last { schedule.shape.size() } else { 0 }];
    // The lowest rank's bytes have nothing to be added to, but may have to be widened.
    let fold = match first {
        Some(first) => Some(Fold { first: Some(first), second, ranks }),
        None => schedule.is_wide().then_some(Fold { first: None, second, ranks }),
    };
    if peer != last {
        return Transfer { fold, ..Transfer::new(relay, range.len()).after(gate) };
    }
    let sent = former.zip(root.filter(|root| *root != rank));
    let gates = [gate, sent.map(|(former, root)| Gate(Stream::To(root), rounds.gather(former)))];
    Transfer { fold, gates, ..result(schedule, range, round) }
}

/// The root sends each rank a share of a large buffer, and they pass those to each other.
fn broadcast(schedule: Schedule<'_>, root: usize, (from, to): (usize, usize), index: usize) -> Option<Transfer> {
    let (rank, others, whole) = (schedule.shape.rank(), schedule.shape.size() - 1, 0..schedule.plan.whole);
    let share = |holder: usize| {
        if schedule.is_small() { whole } else { schedule.share(whole, holder - usize::from(holder > root), others) }
    };
    match index {
        0 if rank == root && from == root => Some(schedule.input(share(to))),
        0 if from == root => Some(schedule.output(share(to))),
        // It waits for nothing, so that ranks which name different roots find that out.
        0 => Some(Transfer::EMPTY),
        1 if from != root && to != root && !schedule.is_small() => {
            Some(schedule.output(share(from)).after((from == rank).then_some(Gate(Stream::From(root), 0))))
        }
        _ => None,
    }
}
