//! A connection's long send to a peer on this host, as a rendezvous on the caller's own slice.

use std::hint::black_box;
use std::mem;
use std::sync::atomic::Ordering;

use verbcore_core::channel::Buffer;

use super::connection::Connection;
use super::driver::NodeDriver;
use super::environment::Queued;
use super::registered::Transfer;
use super::sending::{PATIENCE, reserve};
use crate::interrupt;
use crate::memory::regions::LentSlice;
use crate::reactor::Io;
use crate::time::Deadline;
use crate::{Qp, Result};

/// More than a channel's requests and reports take while a send waits.
const PROGRESS: u64 = 4096;
/// Room that was not needed is kept up to this size. To free it each time would make the allocator shrink the heap,
/// and the program's next buffer would take a page fault for each page.
const LARGEST_SPARE: usize = 4 << 20;

const SMALLEST_PAGE: usize = 4096;

/// A message that has been queued.
struct Offer {
    transfer: Transfer,
    qp: Qp,
    /// What that queue pair had sent at the last look.
    bytes_sent: u64,
}

impl Connection {
    /// Returns false, and sends nothing, if the message must go into frames.
    pub(super) fn send_lent(&self, message: &[u8]) -> Result<bool> {
        if self.node.call(|node, io| Ok(self.qp_for_lending(node, io, message.len())))?.is_none() {
            return Ok(false);
        }
        // Pages may come in slowly, as from a mapped file. Neither this reactor nor the peer's may wait for them.
        message.iter().step_by(SMALLEST_PAGE).chain(message.last()).for_each(|byte| _ = black_box(*byte));
        LentSlice::during(self.context(), message, |slice| self.send_slice(slice))
    }

    fn send_slice(&self, slice: &mut LentSlice<'_>) -> Result<bool> {
        let (length, mut room) = (slice.len(), Vec::new());
        let offer = self.wait(|node, io| {
            if !self.may_send(node, io)? {
                return Ok(None);
            }
            let Some(qp) = self.qp_for_lending(node, io, length) else { return Ok(Some(None)) };
            // An offer cannot be taken back, so the memory for its copy comes first.
            let spare = node.spare.take().filter(|spare| spare.capacity() == length);
            room = spare.map_or_else(|| reserve(length), Ok)?;
            Ok(Some(self.offer(node, io, qp, slice)))
        })?;
        let Some(offer) = offer else { return Ok(false) };
        if !self.await_reader(offer, &mut room)? {
            slice.replace_by(room);
        }
        Ok(true)
    }

    /// A message that fits the window must not wait for its reader, and so is never lent.
    fn qp_for_lending(&self, node: &mut NodeDriver, io: &mut Io, length: usize) -> Option<Qp> {
        let (channel, _) = node.core.channel(self.peer)?;
        let is_suited = length > channel.window_capacity()
            && self.node.handle.timeout >= PATIENCE
            && channel.shares_memory(io.device(self.context().id()));
        is_suited.then(|| channel.qp())
    }

    fn offer(&self, node: &mut NodeDriver, io: &mut Io, qp: Qp, slice: &mut LentSlice<'_>) -> Option<Offer> {
        let pd = io.device(self.context().id()).query_qp(qp).ok()?.spec.pd;
        let (mr, bytes_sent) = (slice.register(io, pd)?, self.bytes_sent(io, qp));
        let state = node.host.peers.entry(self.peer);
        state.regions.push((state.device, mr));
        let transfer = self.queue_transfer(node, io, Queued::Lent(Buffer::new(mr, 0, slice.len())));
        Some(Offer { transfer, qp, bytes_sent })
    }

    /// Waits for as long as the peer goes on reading, but no longer than the timeout. Returns whether it has the
    /// message, and `room` is then of no more use.
    fn await_reader(&self, mut offer: Offer, room: &mut Vec<u8>) -> Result<bool> {
        let (handle, deadline) = (&self.node.handle, Deadline::after(self.node.handle.timeout));
        let mut try_complete = self.try_complete(offer.transfer);
        let mut attempt = |node: &mut NodeDriver, io: &mut Io| {
            let outcome = try_complete(node, io)?;
            if outcome.is_some() && room.capacity() <= LARGEST_SPARE {
                node.spare = Some(mem::take(room));
            }
            Ok(outcome)
        };
        let must_return = || handle.is_cancelled.load(Ordering::Relaxed) || interrupt::check().is_err();
        while let Some(left) = deadline.left().filter(|_| !must_return()) {
            if self.node.wait_within(left.min(PATIENCE), &mut attempt)?.is_some() {
                return Ok(true);
            }
            let bytes_sent = self.node.call(|_, io| Ok(self.bytes_sent(io, offer.qp)))?;
            if bytes_sent < mem::replace(&mut offer.bytes_sent, bytes_sent) + PROGRESS {
                break;
            }
        }
        Ok(false)
    }

    fn bytes_sent(&self, io: &mut Io, qp: Qp) -> u64 {
        io.device(self.context().id()).statistics(qp).ok().and_then(|its| its.bytes_sent).unwrap_or(0)
    }
}
