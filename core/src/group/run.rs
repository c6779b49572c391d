//! Moves one operation as far as its gates and its channels allow.

use super::Devices;
use super::buffers::Buffers;
use super::call::CALL_BITS;
use super::neighbour::{Neighbour, Stop};
use super::schedule::{Gate, Plan, Schedule, Stream, Transfer};
use super::{Call, Operation, Reduction};

/// Bytes are combined while they are still in the nearest cache.
const COMBINED_AT_ONCE: usize = 16 << 10;
/// A rank's copy to itself must not keep it from its neighbours.
const COPIED_AT_ONCE: usize = 256 << 10;
/// Every frame but a message's last then holds whole elements.
const MESSAGE_UNIT: usize = 16;

/// What [`Group::advance`](super::Group::advance) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Advance {
    /// The output is complete, and both buffers are free.
    Done,
    /// Some of the work. Handle the completions that wait, and call again.
    Moved,
    /// Nothing. Call again after the next completion.
    Waiting,
}

impl Plan {
    /// Ranks with different segments would cut a call differently, so it holds their size too.
    pub(super) fn tag(&self, call: Call) -> u64 {
        u64::from(self.segment.ilog2()) << CALL_BITS | call.to_bits()
    }

    /// The bytes of a transfer's next message, of which a gate lets through all or nothing.
    fn message_length(&self, transfer: usize, left: usize, cables: usize) -> usize {
        // Just under a power of two, so that the frames' headers do not spill into one more frame.
        let longest = self.segment / 4 - self.segment / 512;
        let length = ((transfer / cables).clamp(longest / 8, longest) / MESSAGE_UNIT).max(1) * MESSAGE_UNIT;
        if left <= length + length / 4 { left } else { length }
    }
}

pub(super) struct Run<'a> {
    pub schedule: Schedule<'a>,
    pub neighbours: &'a mut [Neighbour],
    pub devices: &'a mut dyn Devices,
    pub buffers: Buffers<'a>,
    /// For bytes to combine, where a device cannot show them in their frame.
    pub bounce: &'a mut [u8],
    /// The bytes of this rank's copy to itself that are done.
    pub copied: &'a mut usize,
}

impl Run<'_> {
    /// No completion is handled meanwhile, so the channels' windows bound the work. An error names the neighbour.
    pub fn advance(&mut self) -> Result<Advance, (usize, Stop)> {
        let mut has_moved = false;
        loop {
            let mut moves = false;
            for at in 0..self.neighbours.len() {
                while self.send(at).map_err(|stop| (at, stop))? {
                    moves = true;
                }
            }
            for at in 0..self.neighbours.len() {
                while self.receive(at).map_err(|stop| (at, stop))? {
                    moves = true;
                }
            }
            has_moved |= moves;
            let is_over = self
                .neighbours
                .iter()
                .all(|neighbour| neighbour.outgoing.transfer.is_none() && neighbour.incoming.transfer.is_none());
            if is_over || !moves {
                return Ok(match self.copy_own() {
                    (_, true) if is_over => Advance::Done,
                    (false, _) if !has_moved => Advance::Waiting,
                    _ => Advance::Moved,
                });
            }
        }
    }

    /// Returns whether it copied any, and whether all is copied.
    fn copy_own(&mut self) -> (bool, bool) {
        let Some((from, into)) = self.schedule.own_copy() else { return (false, true) };
        let length = (from.length - *self.copied).min(COPIED_AT_ONCE);
        let (into, source) = self.buffers.pair(into.plus(*self.copied), from.place.plus(*self.copied), length);
        into.copy_from_slice(source);
        *self.copied += length;
        (length > 0, *self.copied == from.length)
    }

    /// How many bytes of a transfer its gates let through.
    fn allowed(&self, transfer: &Transfer) -> usize {
        let neighbour = |peer| &self.neighbours[self.neighbours.partition_point(|neighbour| neighbour.peer < peer)];
        let reached = |Gate(stream, index)| match stream {
            Stream::From(peer) => neighbour(peer).incoming.reached(index),
            Stream::To(peer) => neighbour(peer).outgoing.reached(index),
            Stream::ToAll => {
                self.neighbours.iter().map(|neighbour| neighbour.outgoing.reached(index)).fold(usize::MAX, usize::min)
            }
        };
        transfer.gates.into_iter().flatten().map(reached).fold(usize::MAX, usize::min)
    }

    /// Sends some of one message, and returns whether it did.
    fn send(&mut self, at: usize) -> Result<bool, Stop> {
        let (Some(transfer), schedule) = (self.neighbours[at].outgoing.transfer, self.schedule) else {
            return Ok(false);
        };
        let (done, cables, plan) = (self.neighbours[at].outgoing.done, self.neighbours[at].links.len(), schedule.plan);
        if self.neighbours[at].outgoing.message_left == 0 {
            let length = plan.message_length(transfer.length, transfer.length - done, cables);
            // An empty message waits for its gate too, as it vouches for the ranks before this one.
            let is_open = self.allowed(&transfer) >= (done + length).max(1);
            if !is_open || !self.neighbours[at].begin(self.devices, length, plan.tag(plan.call))? {
                return Ok(false);
            }
        }
        let neighbour = &mut self.neighbours[at];
        let bytes = self.buffers.get(transfer.place.plus(done), neighbour.outgoing.message_left);
        let count = if bytes.is_empty() { 0 } else { neighbour.write(self.devices, bytes)? };
        neighbour.outgoing.count(count, cables, |index| schedule.outgoing(neighbour.peer, index));
        Ok(count > 0 || bytes.is_empty())
    }

    /// Takes some of one message, and returns whether it did.
    fn receive(&mut self, at: usize) -> Result<bool, Stop> {
        let (Some(transfer), schedule) = (self.neighbours[at].incoming.transfer, self.schedule) else {
            return Ok(false);
        };
        let (plan, allowed, neighbour) = (schedule.plan, self.allowed(&transfer), &mut self.neighbours[at]);
        let (done, tag) = (neighbour.incoming.done, plan.tag(plan.call.counterpart(schedule.shape.rank())));
        // The tag is checked whatever the gates say, or ranks that disagree could wait for each other.
        if neighbour.incoming.message_left == 0 && !neighbour.open(self.devices, transfer.length - done, tag)? {
            return Ok(false);
        }
        let (target, length) = (transfer.place.plus(done), neighbour.incoming.message_left.min(allowed - done));
        if length == 0 && transfer.length > 0 {
            return Ok(false);
        }
        let unit = plan.call.data_type.size();
        let reduction = match plan.call.operation {
            Operation::AllReduce(reduction) | Operation::ReduceScatter(reduction) => reduction,
            _ => Reduction::Sum,
        };
        let mut operands = transfer.operands.into_iter().flatten().map(|operand| operand.plus(done));
        let count = if let (Some(first), second) = (operands.next(), operands.next()) {
            let spare = &mut self.bounce[..length.min(COMBINED_AT_ONCE).min(plan.segment)];
            neighbour.visit(self.devices, spare, unit, |at, bytes| {
                let operands = (first.plus(at), second.map(|second| second.plus(at)));
                self.buffers.reduce((plan.call.data_type, reduction), target.plus(at), bytes, operands);
            })?
        } else {
            neighbour.read(self.devices, self.buffers.get_mut(target, length), unit)?
        };
        let Some(count) = count else { return Ok(false) };
        neighbour.incoming.count(count, neighbour.links.len(), |index| schedule.incoming(neighbour.peer, index));
        Ok(true)
    }
}
