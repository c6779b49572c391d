//! A connection's messages between registered buffers.

use verbcore_core::channel::{Buffer, Label};
use verbcore_core::verbs::{Memory, RegionSource};

use super::connection::Connection;
use super::driver::NodeDriver;
use super::environment::Queued;
use super::handle::Attempt;
use crate::reactor::Io;
use crate::{Mr, Result};

/// A send or a receive that goes on after its call. It means something only to the connection that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "its buffer is in use until it is complete"]
pub struct Transfer(Work);

impl Transfer {
    /// For passing a transfer through C. It is never 0.
    #[doc(hidden)]
    pub const fn to_bits(self) -> u64 {
        match self.0 {
            Work::Send(count) => count << 1,
            Work::Receive(count) => count << 1 | 1,
        }
    }

    /// The inverse of `to_bits`.
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Option<Self> {
        match (bits >> 1, bits & 1) {
            (0, _) => None,
            (count, 0) => Some(Self(Work::Send(count))),
            (count, _) => Some(Self(Work::Receive(count))),
        }
    }
}

/// Each direction completes in order, so a count stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Send(u64),
    Receive(u64),
}

/// Messages between registered buffers, which on RC are not copied. Any way of sending works with
/// any way of receiving.
impl Connection {
    /// Registers memory for the calls below. The peer cannot read it until part of it is sent, and can then
    /// read all of it. On iWARP the peer can write it. Dropping the connection deregisters it.
    ///
    /// After a failure, [`Error::into_memory`](crate::Error::into_memory) gives the memory back.
    pub fn register(&self, memory: Memory) -> Result<Mr> {
        self.register_with(memory.into())
    }

    /// The same for any kind of memory. One that the processor cannot touch, such as a dmabuf, is never copied: each
    /// message from it or into it goes by READ, or is refused.
    pub fn register_with(&self, source: RegionSource) -> Result<Mr> {
        let mut place = Some(source);
        let outcome = self.node.call(|node, io| node.register(io, self.peer, &mut place));
        outcome.map_err(|error| error.with_memory(place.map(RegionSource::into_memory)))
    }

    /// Sends a buffer as one message. Leave it alone until [`Connection::drain`] has succeeded.
    pub fn send_from(&self, buffer: Buffer) -> Result<()> {
        self.start_send(buffer, 0).map(drop)
    }

    /// Waits for the next message to be in `buffer`, and returns its length, or `None` at the end.
    ///
    /// After a timeout or a cancellation, leave the buffer alone and call again with the same one. The
    /// message counts as delivered only once a call has returned it.
    pub fn receive_into(&self, buffer: Buffer) -> Result<Option<usize>> {
        let mut receive = self.try_inbox(|inbox, channel, device| inbox.receive_into(channel, device, buffer));
        self.wait(|node, io| match node.take_filled(io, self.peer, buffer) {
            None => receive(node, io),
            length => Ok(Some(length)),
        })
    }

    /// Sends a buffer as one message, with a tag for the peer's [`Connection::peek`]. The transfer
    /// is complete when the peer's program has received it. It waits only as [`Connection::send`] does.
    pub fn start_send(&self, buffer: Buffer, tag: u64) -> Result<Transfer> {
        self.wait(|node, io| {
            node.check_source(io, self.peer, buffer)?;
            if !self.may_send(node, io)? {
                return Ok(None);
            }
            Ok(Some(self.queue_transfer(node, io, Queued::Registered(buffer, tag))))
        })
    }

    /// Waits for the next message to begin, and lets it go on into `buffer`. The next can be started
    /// before it is complete. `None` means the end.
    pub fn start_receive(&self, buffer: Buffer) -> Result<Option<(Label, Transfer)>> {
        let started = self.wait(self.try_inbox(|inbox, channel, device| inbox.aim(channel, device, buffer, false)));
        Ok(started?.map(|(label, count)| (label, Transfer(Work::Receive(count)))))
    }

    /// Waits until a transfer is complete, and its buffer is free. Those of one direction complete in order.
    pub fn complete(&self, transfer: Transfer) -> Result<()> {
        self.wait(self.try_complete(transfer))
    }

    pub(super) fn try_complete(&self, transfer: Transfer) -> impl Attempt<()> {
        move |node: &mut NodeDriver, io: &mut Io| {
            let state = node.host.peers.entry(self.peer);
            let is_complete = match transfer.0 {
                Work::Send(count) => state.delivered >= count,
                Work::Receive(count) => state.inbox.filled >= count,
            };
            if is_complete { Ok(Some(())) } else { self.try_channel(|_| false)(node, io) }
        }
    }

    /// There must be room.
    pub(super) fn queue_transfer(&self, node: &mut NodeDriver, io: &mut Io, message: Queued) -> Transfer {
        node.queue(io, self.peer, message);
        let state = node.host.peers.entry(self.peer);
        Transfer(Work::Send(state.delivered + u64::from(state.messages)))
    }
}
