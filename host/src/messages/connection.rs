//! A channel to one peer.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{fmt, io};

use verbcore_core::channel::{Abort, Channel, ChannelError, Label, Liveness, Next};
use verbcore_core::connect::PeerId;

use super::driver::NodeDriver;
use super::handle::{Attempt, NodeHandle};
use super::inbox::{Inbox, healthy};
use super::sending::PIECE;
use crate::reactor::{FAREWELL, Handle, Io};
use crate::time::now;
use crate::{Canceller, Context, Device, Reactor, Result, Statistics};

/// Ordered messages of any length, or a byte stream, to and from one peer.
///
/// One thread may send while another receives. Its [`Reactor`] answers the peer while the
/// program computes. A wait that reaches [its timeout](Connection::set_timeout) fails with
/// [`Error::Stalled`](crate::Error::Stalled), and one on a dead peer with [`Error::Disconnected`](crate::Error::Disconnected).
///
/// End it with [`Connection::close`]. To drop it is to abort it, so that the peer cannot take a
/// stream that was cut short for a whole one.
pub struct Connection {
    /// It is there before the program gets the connection.
    pub(crate) established: Option<Established>,
    pub(crate) node: NodeHandle,
    pub(super) peer: PeerId,
}

pub(crate) struct Established {
    context: Context,
    peer_address: Option<SocketAddr>,
}

impl Established {
    /// Do not drop it under the lock.
    pub(super) fn new(node: &mut NodeDriver, io: &mut Io, handle: &Handle, peer: PeerId) -> Self {
        Self { context: node.context(&handle.reactor, io, peer), peer_address: node.host.peers.entry(peer).tcp_address }
    }
}

impl Connection {
    /// The device, for the bytes of regions and to deregister them. Other connections share it, so do not poll it or wait on it.
    pub fn context(&self) -> &Context {
        &self.established.as_ref().expect("the program gets only open connections").context
    }

    /// The reactor that moves its packets.
    pub fn reactor(&self) -> &Reactor {
        &self.node.handle.reactor
    }

    /// The other side's address, if the two met over TCP.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.established.as_ref()?.peer_address
    }

    /// Sets how long each call may wait. It starts as [`Options::timeout`](crate::Options::timeout). With zero no call waits.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.node.handle.timeout = timeout;
    }

    /// Lets another thread end a wait.
    pub fn canceller(&self) -> Canceller {
        self.node.handle.canceller()
    }

    /// For an event loop, with a timeout of zero. It is readable from when anything happens until a
    /// receive finds nothing. So receive first, and then repeat any other call that stalled.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.node.handle.descriptor()
    }

    /// Whether the peer is active, stalled or silent, or the error if the connection has failed.
    pub fn liveness(&self) -> Result<Liveness> {
        self.node.call(|node, io| {
            node.with_channel(io, self.peer, |channel, _, _| healthy(channel).map(|()| channel.liveness()))
        })
    }

    /// How it is doing: its link, its bytes, its round trip and window, and what holds it back.
    pub fn statistics(&self) -> Result<Statistics> {
        self.node.call(|node, io| {
            node.with_channel(io, self.peer, |_, _, _| Ok(()))?;
            node.statistics(io, self.peer)?.ok_or(ChannelError::PeerGone.into())
        })
    }

    /// Sends a copy of `message`. It waits while too much is not yet delivered: 4 MiB or 1,024 messages.
    ///
    /// A long message goes straight into frames for as long as the peer keeps up, or a peer on this host reads it
    /// where it is. It is copied only if the peer falls behind.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        if message.len() > PIECE && self.send_lent(message)? {
            return Ok(());
        }
        self.wait(self.begin_send(message))?
            .map_or(Ok(()), |copy| self.send_long(message, copy, self.node.handle.timeout))
    }

    /// Waits for the next message. `None` means that the peer has finished, and all of it has come.
    ///
    /// It takes as much memory as the peer sends. [`Connection::receive_at_most`] sets a limit.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        self.receive_at_most(u64::MAX)
    }

    /// The same, but a message of more than `limit` bytes fails with [`ChannelError::TooLong`]. It is then
    /// still next, and not delivered.
    pub fn receive_at_most(&self, limit: u64) -> Result<Option<Vec<u8>>> {
        self.wait(self.try_receive(limit))
    }

    pub(crate) fn try_receive(&self, limit: u64) -> impl Attempt<Option<Vec<u8>>> {
        self.try_inbox(move |inbox, channel, device| {
            inbox.read_in_place(channel, device, limit)?;
            inbox.receive(channel, device, limit)
        })
    }

    pub(crate) fn try_read(&self, into: &mut [u8]) -> impl Attempt<Option<usize>> {
        self.try_inbox(|inbox, channel, device| inbox.read(channel, device, into))
    }

    /// Waits for the next message's length and tag, and leaves it there. `None` is as for `receive`.
    pub fn peek(&self) -> Result<Option<Label>> {
        self.wait(self.try_inbox(Inbox::peek))
    }

    /// Waits until the peer's program has received all that was sent or written.
    pub fn drain(&self) -> Result<()> {
        self.wait(self.try_drain())
    }

    pub(crate) fn try_drain(&self) -> impl Attempt<()> {
        |node: &mut NodeDriver, io: &mut Io| {
            let state = node.host.peers.entry(self.peer);
            let has_no_messages = state.messages == 0 && !state.has_lost_messages && !state.is_sending;
            if has_no_messages && !state.has_written {
                return Ok(Some(()));
            }
            node.with_channel(io, self.peer, |channel, device, _| {
                if !has_no_messages {
                    return healthy(channel).map(|()| None);
                }
                let receipt = channel.receipt(device);
                Ok(channel.is_done(receipt)?.then_some(()))
            })
        }
    }

    /// Waits until the receipts for all that this side has received have left. They leave by themselves, and the
    /// process waits for them as it exits. So only one that may end by `_exit` or a signal needs this.
    pub fn flush_receipts(&self) -> Result<()> {
        self.wait(self.try_channel(|channel| !channel.owes_receipt()))
    }

    /// Says that this side will send no more. It does not wait.
    pub fn finish(&self) -> Result<()> {
        self.node.call(|node, io| node.finish(io, self.peer))
    }

    /// Finishes, and waits until the peer has too, and has received the end. If it succeeds, each side has received all that
    /// the other sent. A message that this side has not received is an error.
    pub fn close(&self) -> Result<()> {
        self.finish().and_then(|()| self.wait(self.try_close()))
    }

    /// Finishes, and is done when `is_done`, even if the connection has failed since.
    #[cfg(feature = "tokio")]
    pub(crate) fn try_finish(&self, is_done: fn(&Channel) -> bool) -> impl Attempt<()> {
        move |node: &mut NodeDriver, io: &mut Io| {
            let finished = node.finish(io, self.peer);
            let is_done = node.with_channel(io, self.peer, |channel, _, _| Ok(is_done(channel)))?;
            if is_done { Ok(Some(())) } else { finished.map(|()| None) }
        }
    }

    pub(crate) fn try_close(&self) -> impl Attempt<()> {
        |node: &mut NodeDriver, io: &mut Io| {
            if let Next::Ready(_) =
                node.with_channel(io, self.peer, |channel, device, state| state.inbox.peek(channel, device))?
            {
                return Err(ChannelError::Misuse("the peer has sent more; receive to the end before closing").into());
            }
            self.try_channel(Channel::is_closed)(node, io)
        }
    }

    /// Fails the connection, and waits up to a second to tell the peer the first 63 bytes of `reason`.
    /// It does not wait for a peer that is [silent](Liveness::Silent), nor a second time.
    pub fn abort(&self, reason: &str) {
        self.abort_with_code(0, reason);
    }

    /// The same, with a number for the peer's program, which finds it in [`Error::Disconnected`](crate::Error::Disconnected).
    pub fn abort_with_code(&self, code: u16, reason: &str) {
        self.give_up(Abort::program(code, reason), FAREWELL);
    }

    pub(crate) fn give_up(&self, abort: Abort, patience: Duration) {
        // Otherwise each connection to a host that has died would take its second, one after another.
        let is_futile = !matches!(self.liveness(), Ok(Liveness::Active | Liveness::Stalled));
        // It fails only if the connection is over already, or the peer is past telling.
        _ = self.node.wait_within(if is_futile { Duration::ZERO } else { patience }, |node, io| {
            node.with_channel(io, self.peer, |channel, device, _| {
                channel.abort_with(device, abort.clone());
                Ok(channel.is_closed().then_some(()))
            })
        });
        self.node.update(|node, io| {
            node.end_orphan(io, self.peer);
            node.wake(io, self.peer);
        });
    }

    pub(super) fn wait<T>(&self, attempt: impl Attempt<T>) -> Result<T> {
        self.node.wait(Some(self.peer), attempt)
    }

    /// Done when the channel is well and `is_done`.
    pub(super) fn try_channel(&self, is_done: impl Fn(&Channel) -> bool) -> impl Attempt<()> {
        move |node: &mut NodeDriver, io: &mut Io| {
            node.with_channel(io, self.peer, |channel, _, _| healthy(channel).map(|()| is_done(channel).then_some(())))
        }
    }

    /// One of the ways to receive. The inner `None` is the end.
    pub(super) fn try_inbox<T>(
        &self,
        mut receive: impl FnMut(&mut Inbox, &mut Channel, &mut dyn Device) -> Result<Next<T>, ChannelError>,
    ) -> impl Attempt<Option<T>> {
        move |node: &mut NodeDriver, io: &mut Io| {
            let holds = node.receipts.may_hold() && node.options.hold_acks && self.reactor().has_thread();
            let next = node.with_channel(io, self.peer, |channel, device, state| {
                let mut receive = |channel: &mut Channel| receive(&mut state.inbox, channel, device);
                if !holds {
                    return receive(channel);
                }
                let next = channel.holding_report(receive);
                // The rest of a long message may be waiting for credit.
                (!matches!(next, Ok(Next::Ready(_)))).then(|| channel.send_report(device));
                next
            })?;
            if let Next::Ready(found) = next {
                node.receipts.note_received(self.peer, holds, now());
                return Ok(Some(Some(found)));
            }
            self.node.handle.clear_descriptor();
            Ok(matches!(next, Next::End).then_some(None))
        }
    }
}

/// The peer's messages as one stream of bytes. It reads 0 bytes only when the peer has finished.
impl io::Read for &Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(if into.is_empty() { 0 } else { self.wait(self.try_read(into))?.unwrap_or(0) })
    }
}

/// What is written leaves at once, so `flush` has nothing to do. [`Connection::drain`] waits for the reader.
impl io::Write for &Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(if bytes.is_empty() { 0 } else { self.wait(self.try_write(bytes))? })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Read for Connection {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self).read(into)
    }
}

impl io::Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The reactor tells the peer afterwards. It waits only if nothing else would do that, or to free registered memory.
impl Drop for Connection {
    fn drop(&mut self) {
        // It fails only in a forked child.
        let has_regions = self.node.call(|node, _| {
            let state = node.host.peers.entry(self.peer);
            Ok(!state.regions.is_empty() || state.inbox.region().is_some() || node.transfers.has_regions(self.owner()))
        });
        if !self.node.handle.is_async && (has_regions.unwrap_or(false) || !self.reactor().has_thread()) {
            self.give_up(Abort::Dropped, FAREWELL);
        }
        self.node.update(|node, io| node.abandon(io, self.peer));
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("context", self.context()).finish_non_exhaustive()
    }
}
