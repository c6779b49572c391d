//! Moves one operation as far as its gates and its streams allow.

use super::arguments::{Blocks, Request};
use super::buffers::{Area, Buffers};
use super::fold::Rule;
use super::schedule::{Gate, Plan, Schedule, Stream, Transfer};
use super::streams::{Cursor, Fetch, Hop, Stop, Streams};
use super::{Call, Operation, Reduction, Shape};
use crate::channel::Label;

/// Bytes are combined while they are still in the nearest cache.
const COMBINED_AT_ONCE: usize = 16 << 10;
/// A rank's copy to itself must not keep it from its neighbours.
const COPIED_AT_ONCE: usize = 256 << 10;
/// Every frame but a message's last then holds whole elements.
const MESSAGE_UNIT: usize = 16;

/// What a call that moves an operation did.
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

/// One operation of one rank. Give each call the same shape, blocks and buffers.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    plan: Plan,
    /// The bytes of this rank's copy to itself that are done.
    copied: usize,
    /// How many steps have begun, in a schedule that has steps.
    steps: usize,
}

impl Work {
    /// Checks the request. All ranks give the same [`segment_size`](super::segment_size).
    #[inline]
    pub fn new(shape: &Shape, request: &Request<'_>, segment: usize) -> super::Result<Self> {
        Ok(Self { plan: request.plan(shape, segment)?, copied: 0, steps: 0 })
    }

    /// What it was asked to do.
    pub fn call(&self) -> Call {
        self.plan.call
    }

    /// The bytes of its larger buffer, as a root has it.
    pub fn length(&self) -> usize {
        self.plan.whole
    }

    /// What stands for the call in a message.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.plan.tag(self.plan.call)
    }

    /// Why it cannot go on after `peer` has sent a message with this tag, which is not the one that it expects.
    #[cold]
    pub fn reject(&self, shape: &Shape, blocks: Blocks<'_>, peer: usize, tag: u64) -> Stop {
        let own = Schedule { shape, blocks, plan: &self.plan }.call_with(blocks.output, peer);
        let theirs = Call::from_bits(tag).filter(|theirs| *theirs != own.counterpart(shape.rank()));
        Stop::Unexpected { peer, own, theirs }
    }

    /// The ranks that it exchanges messages with, lowest first, before the first of those.
    pub fn hops<'a>(&'a self, shape: &'a Shape, blocks: Blocks<'a>) -> impl Iterator<Item = Hop> + 'a {
        let schedule = Schedule { shape, blocks, plan: &self.plan };
        schedule.peers().map(move |peer| Hop {
            peer,
            outgoing: Cursor::at(schedule.outgoing(peer, 0)),
            incoming: Cursor::at(schedule.incoming(peer, 0)),
        })
    }

    /// What must follow it before the call is done.
    ///
    /// Only two ranks know the length of an all-to-all-v's block, and others may forward it. After a barrier every
    /// rank has agreed, and has all its bytes.
    pub fn sequel(&self) -> Option<Self> {
        let (call, plan) =
            (Call { operation: Operation::Barrier, data_type: super::DataType::U8, count: 0 }, self.plan);
        let plan = Plan { call, operation: Operation::Barrier, whole: 0, longest: 0, is_in_place: true, ..plan };
        (self.plan.operation == Operation::AllToAllV).then_some(Self { plan, copied: 0, steps: 0 })
    }

    /// Does what can be done now. No completion is handled meanwhile, so the streams' windows bound the work.
    pub fn advance(
        &mut self,
        (shape, blocks): (&Shape, Blocks<'_>),
        hops: &mut [Hop],
        streams: &mut dyn Streams,
        mut buffers: Buffers<'_>,
    ) -> Result<Advance, Stop> {
        let (plan, spare) = (self.plan, buffers.take_spare(self.plan.segment));
        Run { schedule: Schedule { shape, blocks, plan: &plan }, work: self, hops, streams, buffers, spare }.advance()
    }

    /// The rank that it has waited for longest.
    pub fn awaited(&self, hops: &[Hop]) -> Option<usize> {
        let cursors = hops.iter().flat_map(|hop| [(&hop.incoming, 0, hop.peer), (&hop.outgoing, 1, hop.peer)]);
        let open = cursors.filter_map(|(cursor, side, peer)| Some((cursor, cursor.transfer?.step(), side, peer)));
        let slowest = open
            .min_by_key(|(cursor, step, side, _)| (*step, *side, cursor.index, cursor.message_left > 0, cursor.done));
        slowest.map(|(.., peer)| peer)
    }
}

impl Plan {
    /// The bytes of a transfer's next message, of which a gate lets through all or nothing.
    fn message_length(&self, transfer: usize, left: usize, cables: usize) -> usize {
        // Just under a power of two, so that the frames' headers do not spill into one more frame.
        let longest = self.segment / 4 - self.segment / 512;
        let length = ((transfer / cables).clamp(longest / 8, longest) / MESSAGE_UNIT).max(1) * MESSAGE_UNIT;
        if left <= length + length / 4 { left } else { length }
    }
}

struct Run<'a, 'b> {
    schedule: Schedule<'a>,
    work: &'a mut Work,
    hops: &'a mut [Hop],
    streams: &'a mut dyn Streams,
    buffers: Buffers<'b>,
    /// For bytes to combine, where a device cannot show them in their frame.
    spare: &'b mut [u8],
}

impl Run<'_, '_> {
    fn advance(&mut self) -> Result<Advance, Stop> {
        let mut has_moved = false;
        loop {
            let mut moves = self.begin_steps();
            for at in 0..self.hops.len() {
                while self.send(at)? {
                    moves = true;
                }
            }
            for at in 0..self.hops.len() {
                while self.receive(at)? {
                    moves = true;
                }
            }
            has_moved |= moves;
            let is_over =
                self.hops.iter().all(|hop| hop.outgoing.transfer.is_none() && hop.incoming.transfer.is_none());
            if is_over {
                self.begin_steps();
            }
            if is_over || !moves {
                return Ok(match self.copy_own() {
                    (_, true) if is_over && self.streams.is_repaid()? => Advance::Done,
                    (false, _) if !has_moved => Advance::Waiting,
                    _ => Advance::Moved,
                });
            }
        }
    }

    /// A step begins when all transfers of the one before are over. Returns whether one did.
    fn begin_steps(&mut self) -> bool {
        let Some(last) = self.schedule.steps() else { return false };
        let transfers = self.hops.iter().flat_map(|hop| [&hop.outgoing.transfer, &hop.incoming.transfer]).flatten();
        let due = self.work.steps..transfers.map(Transfer::step).min().unwrap_or(last) + 1;
        self.work.steps = self.work.steps.max(due.end);
        due.clone().for_each(|step| self.schedule.prepare(step, &mut self.buffers));
        !due.is_empty()
    }

    /// Returns whether it copied any, and whether all is copied.
    fn copy_own(&mut self) -> (bool, bool) {
        let Some((from, into)) = self.schedule.own_copy() else { return (false, true) };
        let copied = &mut self.work.copied;
        let length = (from.length - *copied).min(COPIED_AT_ONCE);
        self.buffers.copy(into.plus(*copied), from.place.plus(*copied), length);
        *copied += length;
        (length > 0, *copied == from.length)
    }

    /// How many bytes of a transfer its gates let through.
    fn allowed(&self, transfer: &Transfer) -> usize {
        let hop = |peer| &self.hops[self.hops.partition_point(|hop| hop.peer < peer)];
        let reached = |Gate(stream, index)| match stream {
            Stream::From(peer) => hop(peer).incoming.reached(index),
            Stream::To(peer) => hop(peer).outgoing.reached(index),
            Stream::ToAll => self.hops.iter().map(|hop| hop.outgoing.reached(index)).fold(usize::MAX, usize::min),
            Stream::Step => usize::MAX * usize::from(self.work.steps > index),
        };
        transfer.gates.into_iter().flatten().map(reached).fold(usize::MAX, usize::min)
    }

    /// Sends some of one message, and returns whether it did.
    fn send(&mut self, at: usize) -> Result<bool, Stop> {
        let (Hop { peer, outgoing: cursor, .. }, schedule) = (&self.hops[at], self.schedule);
        let Some(transfer) = &cursor.transfer else { return Ok(false) };
        let (peer, place, mut length) = (*peer, transfer.place.plus(cursor.done), cursor.message_left);
        let mut is_lent = false;
        if length == 0 {
            let (plan, left, allowed) = (schedule.plan, transfer.length - cursor.done, self.allowed(transfer));
            // An empty message waits for its gate too, as it vouches for the ranks before this one.
            if allowed <= cursor.done {
                return Ok(false);
            }
            length = left.min(plan.segment);
            is_lent = schedule.may_lend(transfer) && self.streams.can_lend(peer, place, length);
            if !is_lent {
                length = plan.message_length(transfer.length, left, self.streams.cables(peer));
            }
            let label = Label { length: length as u64, tag: plan.tag(schedule.call_with(schedule.blocks.input, peer)) };
            if allowed < cursor.done + length
                || !if is_lent { self.streams.lend(peer, place, label)? } else { self.streams.begin(peer, label)? }
            {
                return Ok(false);
            }
        }
        let count =
            if is_lent || length == 0 { length } else { self.streams.write(peer, self.buffers.get(place, length))? };
        let cursor = &mut self.hops[at].outgoing;
        cursor.message_left = length;
        if count > 0 || length == 0 {
            cursor.count(count, |index| schedule.outgoing(peer, index));
        }
        Ok(count > 0 || length == 0)
    }

    /// Takes some of one message, and returns whether it did.
    fn receive(&mut self, at: usize) -> Result<bool, Stop> {
        let (Hop { peer, incoming: cursor, .. }, schedule) = (&self.hops[at], self.schedule);
        let Some(transfer) = cursor.transfer else { return Ok(false) };
        let (peer, done, is_partial, mut left) = (*peer, cursor.done, cursor.is_partial, cursor.message_left);
        let (plan, own) = (schedule.plan, schedule.call_with(schedule.blocks.output, peer));
        let unfit = Stop::Unexpected { peer, own, theirs: None };
        // The tag is checked whatever the gates say, or ranks that disagree could wait for each other.
        if left == 0 {
            let Some(Label { length, tag }) = self.streams.peek(peer)? else { return Ok(false) };
            let lacking = (transfer.length - done) as u64;
            if tag != plan.tag(own.counterpart(schedule.shape.rank())) {
                return Err(self.work.reject(schedule.shape, schedule.blocks, peer, tag));
            } else if length > lacking || (length == 0 && lacking > 0) {
                return Err(unfit);
            }
            left = length as usize;
            self.hops[at].incoming.message_left = left;
        }
        let (target, length) = (transfer.place.plus(done), left.min(self.allowed(&transfer) - done));
        if length == 0 && transfer.length > 0 {
            return Ok(false);
        }
        let (data_type, mut is_whole, mut fits) = (plan.call.data_type, true, true);
        let count = if let Some(fold) = transfer.fold {
            let reduction = plan.operation.reduction().unwrap_or(Reduction::Sum);
            let rule = Rule { data_type, reduction, size: schedule.shape.size() };
            let spare = &mut self.spare[..length.min(COMBINED_AT_ONCE).min(plan.segment)];
            self.streams.visit(peer, spare, &mut |before, bytes| {
                is_whole &= bytes.len() % data_type.size() == 0;
                if is_whole {
                    fits &= fold.apply(rule, &mut self.buffers, transfer.place, done + before, bytes);
                }
            })?
        } else {
            let may_fetch = target.area == Area::Output && length == left && !is_partial;
            match if may_fetch { self.streams.fetch(peer, target, length)? } else { Fetch::Declined } {
                Fetch::Declined => self.streams.read(peer, self.buffers.get_mut(target, length))?,
                Fetch::Pending => None,
                Fetch::Done => Some(length),
            }
        };
        if !fits {
            return Err(Stop::Overflow);
        }
        let Some(count) = count else { return Ok(false) };
        if !is_whole || count % data_type.size() != 0 {
            return Err(unfit);
        }
        self.hops[at].incoming.count(count, |index| schedule.incoming(peer, index));
        Ok(true)
    }
}
