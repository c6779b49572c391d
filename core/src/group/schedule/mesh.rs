//! Schedules in which every rank talks to every other. All reductions go in the order of the ranks.

use core::ops::Range;

use super::{Gate, Schedule, Stream, Transfer};
use crate::group::Operation;
use crate::group::buffers::RELAYS;

pub(super) fn outgoing(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let (rank, whole) = (schedule.shape.rank(), 0..schedule.plan.whole);
    match schedule.plan.call.operation {
        Operation::Broadcast { root } => broadcast(schedule, root, (rank, peer), index),
        Operation::AllReduce(_) | Operation::ReduceScatter(_) if is_scattered(schedule) => {
            Some(match phase(schedule, index)? {
                (round, Phase::Scatter) => schedule.input(schedule.segment(schedule.block(peer), round)),
                (round, Phase::Gather) => schedule
                    .output(schedule.segment(schedule.block(rank), round))
                    .after(Some(Gate(Stream::From(last_peer(schedule)), index - 1))),
            })
        }
        _ if index > 0 => None,
        Operation::AllGather => Some(schedule.input(schedule.block(rank))),
        Operation::AllToAll => Some(schedule.input(schedule.block(peer))),
        _ => Some(schedule.input(whole)),
    }
}

pub(super) fn incoming(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    let (rank, is_in_place) = (schedule.shape.rank(), schedule.plan.is_in_place);
    match schedule.plan.call.operation {
        Operation::Broadcast { root } => broadcast(schedule, root, (peer, rank), index),
        Operation::AllReduce(_) | Operation::ReduceScatter(_) if is_scattered(schedule) => {
            Some(match phase(schedule, index)? {
                (round, Phase::Scatter) => {
                    fold(schedule, peer, schedule.segment(schedule.block(rank), round), (round, index))
                }
                (round, Phase::Gather) => schedule.output(schedule.segment(schedule.block(peer), round)),
            })
        }
        _ if index > 0 => None,
        Operation::AllReduce(_) => {
            let mut transfer = fold(schedule, peer, 0..schedule.plan.whole, (0, 0));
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

/// Whether each rank reduces only its own block. Otherwise each gets all, which takes one step, and
/// between two ranks no more bytes.
fn is_scattered(schedule: Schedule<'_>) -> bool {
    !matches!(schedule.plan.call.operation, Operation::AllReduce(_))
        || (schedule.shape.size() > 2 && !schedule.is_small())
}

enum Phase {
    Scatter,
    Gather,
}

fn phases(schedule: Schedule<'_>) -> usize {
    if matches!(schedule.plan.call.operation, Operation::AllReduce(_)) { 2 } else { 1 }
}

fn phase(schedule: Schedule<'_>, index: usize) -> Option<(usize, Phase)> {
    let (round, step) = (index / phases(schedule), index % phases(schedule));
    (round < schedule.rounds(schedule.block(0)))
        .then_some((round, if step == 0 { Phase::Scatter } else { Phase::Gather }))
}

fn last_peer(schedule: Schedule<'_>) -> usize {
    let last = schedule.shape.size() - 1;
    if schedule.shape.rank() == last { last - 1 } else { last }
}

/// Adds a peer's bytes to those of the lower ranks, which wait in a relay. The last peer's go to the output.
fn fold(schedule: Schedule<'_>, peer: usize, range: Range<usize>, (round, index): (usize, usize)) -> Transfer {
    let (rank, last) = (schedule.shape.rank(), last_peer(schedule));
    let previous = (0..peer).rev().find(|other| *other != rank);
    let relay = schedule.relay(round % RELAYS, range.len());
    // The first two operands can be exchanged, so rank 0 adds its own after rank 1's.
    let own = (peer + 1 == rank || (rank, peer) == (0, 1)).then(|| schedule.input(range.clone()).place);
    let gate = match previous {
        Some(previous) => Some(Gate(Stream::From(previous), index)),
        None if peer != last && round >= RELAYS => Some(Gate(Stream::From(last), index - RELAYS * phases(schedule))),
        None => None,
    };
    let target = if peer == last { schedule.output(range) } else { relay };
    Transfer { operands: [previous.map(|_| relay.place), own], ..target.after(gate) }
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
