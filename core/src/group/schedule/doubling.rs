//! Schedules whose number of steps is logarithmic: the distance between the ranks that talk doubles with each.
//!
//! A reduction of whole buffers uses recursive doubling, a broadcast a binomial tree, and an operation on blocks
//! Bruck's all-to-all. In each step a rank sends at most one transfer and receives one, and all must fit a relay.

use super::{Gate, Schedule, Stream, Transfer};
use crate::group::buffers::{Buffers, Place};
use crate::group::fold::Fold;
use crate::group::reduce::reduce_all;
use crate::group::{MAX_RANKS, Operation};

/// The relays of an operation on blocks. Place `j` of the first starts with the block for the rank `j` places
/// ahead, and ends with that from the rank `j` places behind.
const TRAVELLING: usize = 0;
const OUTBOUND: usize = 1;
const INBOUND: usize = 2;
/// Before it doubles, a reduction greets the next rank, and takes in the ranks beyond a power of two.
const FIRST_DOUBLING: usize = 2;

pub(super) type Peers = heapless::Vec<usize, { 2 * (MAX_RANKS.ilog2() as usize + FIRST_DOUBLING + 1) }>;

/// A transfer, and the rank at its other end.
type Leg = Option<(usize, Transfer)>;

/// A ring sends fewer bytes, in a number of steps that grows with the ranks. So does the size at which it wins.
pub(super) fn suits(schedule: Schedule<'_>) -> bool {
    let (plan, size) = (schedule.plan, schedule.shape.size());
    let length = if plan.operation == Operation::AllGatherV { plan.longest.saturating_mul(size) } else { plan.whole };
    length <= (plan.segment / 128).saturating_mul(size).clamp(plan.segment / 16, plan.segment)
}

pub(super) fn steps(schedule: Schedule<'_>) -> usize {
    let size = schedule.shape.size();
    if is_reduction(schedule) { FIRST_DOUBLING + size.ilog2() as usize + 1 } else { (size - 1).ilog2() as usize + 1 }
}

pub(super) fn peers(schedule: Schedule<'_>) -> Peers {
    let mut peers = Peers::new();
    for (peer, _) in (0..steps(schedule)).flat_map(|step| legs(schedule, step)).flatten() {
        if !peers.contains(&peer) {
            peers.extend([peer]);
        }
    }
    peers
}

pub(super) fn outgoing(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    find(schedule, 0, peer, index)
}

pub(super) fn incoming(schedule: Schedule<'_>, peer: usize, index: usize) -> Option<Transfer> {
    find(schedule, 1, peer, index)
}

fn find(schedule: Schedule<'_>, direction: usize, peer: usize, index: usize) -> Option<Transfer> {
    let of_step = |step| {
        let (_, transfer) = legs(schedule, step)[direction].filter(|(other, _)| *other == peer)?;
        Some(transfer.after(Some(Gate(Stream::Step, step))))
    };
    (0..steps(schedule)).filter_map(of_step).nth(index)
}

fn is_reduction(schedule: Schedule<'_>) -> bool {
    matches!(schedule.plan.operation, Operation::AllReduce(_) | Operation::Reduce { .. })
}

/// What this rank sends in a step, and what it receives.
fn legs(schedule: Schedule<'_>, step: usize) -> [Leg; 2] {
    let (shape, distance, whole) = (schedule.shape, 1 << step, 0..schedule.plan.whole);
    let size = shape.size();
    let [sent, received] = match schedule.plan.operation {
        _ if is_reduction(schedule) && step > 0 => return reduction(schedule, step),
        _ if is_reduction(schedule) => [Transfer::EMPTY; 2],
        Operation::Broadcast { root } => {
            let place = (shape.rank() + size - root) % size;
            let held = if place == 0 { schedule.input(whole.clone()) } else { schedule.output(whole.clone()) };
            let sends = place < distance && place + distance < size;
            let receives = (distance..2 * distance).contains(&place);
            [sends.then_some(held), receives.then(|| schedule.output(whole))].map(|it| it.unwrap_or(Transfer::EMPTY))
        }
        _ => {
            let count = size / (2 * distance) * distance + (size % (2 * distance)).saturating_sub(distance);
            [OUTBOUND, INBOUND].map(|slot| schedule.relay(slot, count * schedule.plan.longest))
        }
    };
    [Some((shape.ahead(distance), sent)), Some((shape.ahead(size - distance), received))]
}

/// A rank beyond the largest power of two gives its input to a lower one, and gets the result from there.
fn reduction(schedule: Schedule<'_>, step: usize) -> [Leg; 2] {
    let (rank, size) = (schedule.shape.rank(), schedule.shape.size());
    let (power, last) = (1 << size.ilog2(), steps(schedule) - 1);
    let (held, next) = (partial(schedule, step), partial(schedule, step + 1));
    let fold = |incoming: usize, own: usize| Transfer {
        fold: Some(Fold { first: Some(held.place), second: None, ranks: [incoming, own, incoming + own] }),
        ..next
    };
    match (rank.checked_sub(power), step) {
        (Some(lower), 1) => [Some((lower, held)), None],
        (Some(lower), _) if step == last => [None, Some((lower, held))],
        (None, 1) if rank + power < size => [None, Some((rank + power, fold(1, 1)))],
        (None, _) if step == last && rank + power < size => [Some((rank + power, held)), None],
        (None, FIRST_DOUBLING..) if step < last => {
            let distance = 1 << (step - FIRST_DOUBLING);
            // The ranks whose inputs a partial result holds: a run, and those that joined it from beyond.
            let ranks = |rank: usize| distance + (size - power).saturating_sub(rank & !(distance - 1)).min(distance);
            let partner = rank ^ distance;
            [Some((partner, held)), Some((partner, fold(ranks(partner), ranks(rank))))]
        }
        _ => [None; 2],
    }
}

/// Where a reduction's partial result is when a step begins. Each fold moves it, because it is being sent meanwhile.
fn partial(schedule: Schedule<'_>, step: usize) -> Transfer {
    let (rank, size) = (schedule.shape.rank(), schedule.shape.size());
    let (power, doublings) = (1 << size.ilog2(), step.saturating_sub(FIRST_DOUBLING).min(size.ilog2() as usize));
    let folds = if rank < power { usize::from(rank + power < size && step > 1) + doublings } else { 0 };
    schedule.relay(folds % 2, schedule.plan.whole)
}

pub(super) fn prepare(schedule: Schedule<'_>, step: usize, buffers: &mut Buffers<'_>) {
    let (whole, is_end) = (0..schedule.plan.whole, step == steps(schedule));
    match schedule.plan.operation {
        Operation::Barrier | Operation::Broadcast { .. } => {}
        Operation::Reduce { root, .. } if is_end && root != schedule.shape.rank() => {}
        _ if !is_reduction(schedule) => move_blocks(schedule, step, buffers),
        _ if step == 0 => buffers.copy(partial(schedule, 0).place, schedule.input(whole.clone()).place, whole.end),
        _ if is_end => buffers.copy(schedule.output(whole.clone()).place, partial(schedule, step).place, whole.end),
        _ => {}
    }
}

/// A block moves in each step whose bit is set in its place.
fn move_blocks(schedule: Schedule<'_>, step: usize, buffers: &mut Buffers<'_>) {
    let (size, length) = (schedule.shape.size(), schedule.plan.longest);
    let moving = |step: usize| (0..size).filter(move |place| place >> step & 1 == 1).enumerate();
    let at = |slot, place| place_in(schedule, slot, place);
    if step == 0 {
        load_blocks(schedule, buffers);
    } else {
        moving(step - 1).for_each(|(packed, place)| buffers.copy(at(TRAVELLING, place), at(INBOUND, packed), length));
    }
    if step == steps(schedule) {
        return store_blocks(schedule, buffers);
    }
    moving(step).for_each(|(packed, place)| buffers.copy(at(OUTBOUND, packed), at(TRAVELLING, place), length));
}

fn place_in(schedule: Schedule<'_>, slot: usize, place: usize) -> Place {
    schedule.relay(slot, 0).place.plus(place * schedule.plan.longest)
}

fn load_blocks(schedule: Schedule<'_>, buffers: &mut Buffers<'_>) {
    let (rank, size) = (schedule.shape.rank(), schedule.shape.size());
    // Blocks that nobody needs travel too, and must not hold an earlier operation's data.
    buffers.get_mut(place_in(schedule, TRAVELLING, 0), size * schedule.plan.longest).fill(0);
    for place in 0..size {
        let block = match schedule.plan.operation {
            Operation::Scatter { root } if root != rank => return,
            Operation::AllGather | Operation::AllGatherV | Operation::Gather { .. } => schedule.block(rank),
            _ => schedule.block(schedule.shape.ahead(place)),
        };
        buffers.copy(place_in(schedule, TRAVELLING, place), schedule.input(block.clone()).place, block.len());
    }
}

fn store_blocks(schedule: Schedule<'_>, buffers: &mut Buffers<'_>) {
    let (rank, size, length) = (schedule.shape.rank(), schedule.shape.size(), schedule.plan.longest);
    let place_of = |sender: usize| (rank + size - sender) % size;
    let mut store = |sender: usize, block: usize| {
        let into = schedule.output(schedule.block(block));
        buffers.copy(into.place, place_in(schedule, TRAVELLING, place_of(sender)), into.length);
    };
    match schedule.plan.operation {
        Operation::Gather { root } if root != rank => {}
        Operation::Scatter { root } => store(root, rank),
        Operation::ReduceScatter(reduction) => {
            let own = (schedule.output(schedule.block(rank)).place, length);
            let (into, all) = buffers.pair(own, (place_in(schedule, TRAVELLING, 0), size * length));
            let of_rank = |sender| &all[place_of(sender) * length..][..length];
            reduce_all(schedule.plan.call.data_type, reduction, into, size, of_rank);
        }
        _ => (0..size).for_each(|sender| store(sender, sender)),
    }
}
