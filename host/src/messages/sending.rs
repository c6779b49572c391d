//! A connection's plain send. Only the calling thread reads the message, a piece at a time, straight into frames.
//! What the peer is not ready for is copied without the lock, and queued.

use std::io::ErrorKind;
use std::sync::atomic::Ordering;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, Label};

use super::connection::Connection;
use super::driver::NodeDriver;
use super::environment::Queued;
use super::handle::Attempt;
use super::inbox::healthy;
use crate::reactor::{Io, Step};
use crate::time::{Deadline, now};
use crate::{Error, Result};

/// About the most bytes that are copied under the lock. They fill four segmented datagrams.
pub(super) const PIECE: usize = 240 << 10;
/// A long message is copied once the peer has taken none of it for this long.
pub(super) const PATIENCE: Duration = Duration::from_millis(2);

/// Room for a copy of a message.
pub(super) fn reserve(length: usize) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    let refusal = |_| Error::io(format!("copy a message of {length} bytes"))(ErrorKind::OutOfMemory.into());
    copy.try_reserve_exact(length).map_err(refusal).map(|()| copy)
}

/// `written` is how much of the message is in the channel, if it was begun there.
fn rest_of(message: &[u8], written: Option<usize>, mut copy: Vec<u8>) -> Queued {
    copy.extend_from_slice(&message[written.unwrap_or(0)..]);
    if written.is_some() { Queued::Rest(copy) } else { Queued::Bytes(copy) }
}

impl Connection {
    /// Whether a message may be sent now.
    #[inline]
    pub(super) fn may_send(&self, node: &mut NodeDriver, io: &mut Io) -> Result<bool> {
        let is_finished =
            node.with_channel(io, self.peer, |channel, _, state| healthy(channel).map(|()| state.wants_finish))?;
        if is_finished {
            return Err(ChannelError::Misuse("this side has finished; send before calling finish or close").into());
        }
        Ok(node.has_room(self.peer))
    }

    /// Sends a short message once there is room. A long one gets the turn instead, and memory for its copy,
    /// so that nothing can refuse it half-way: [`Connection::send_long`] must follow.
    pub(crate) fn begin_send(&self, message: &[u8]) -> impl Attempt<Option<Vec<u8>>> {
        move |node: &mut NodeDriver, io: &mut Io| {
            if !self.may_send(node, io)? {
                return Ok(None);
            }
            node.receipts.note_sent(self.peer, now());
            let copy = reserve(message.len())?;
            if message.len() > PIECE {
                (node.host.peers.entry(self.peer).is_sending, node.messages) = (true, node.messages + 1);
                return Ok(Some(Some(copy)));
            }
            let written = self.write_piece(node, io, message, None)?;
            if written != Some(message.len()) {
                node.queue(io, self.peer, rest_of(message, written, copy));
            }
            Ok(Some(None))
        }
    }

    /// Writes for as long as the peer keeps up, but no longer than `timeout`, and queues the rest.
    pub(crate) fn send_long(&self, message: &[u8], copy: Vec<u8>, timeout: Duration) -> Result<()> {
        let (handle, deadline, mut written) = (&self.node.handle, Deadline::after(timeout), None);
        let outcome = handle.wait(timeout.min(PATIENCE), false, |state| {
            let before = written;
            written = state.with_driver(self.node.driver, |node, io| self.write_piece(node, io, message, before))?;
            let must_return = handle.is_cancelled.load(Ordering::Relaxed) || deadline.left().is_none();
            Ok(match written {
                Some(count) if count == message.len() => Step::Done(()),
                _ if written != before && (!must_return || timeout.is_zero()) => Step::Moved,
                _ if must_return => Step::Done(()),
                _ => Step::Waiting,
            })
        });
        let rest = (outcome.is_ok() && written != Some(message.len())).then(|| rest_of(message, written, copy));
        self.node.call(|node, io| {
            let health = outcome.and_then(|_| {
                rest.as_ref().map_or(Ok(()), |_| node.with_channel(io, self.peer, |channel, _, _| healthy(channel)))
            });
            rest.filter(|_| health.is_ok()).into_iter().for_each(|rest| node.queue(io, self.peer, rest));
            node.host.peers.entry(self.peer).is_sending = false;
            node.free_place(io, self.peer);
            node.wake(io, self.peer);
            health
        })
    }

    /// Returns the new count of bytes that are in the channel. It overtakes no queued message.
    #[inline]
    fn write_piece(
        &self,
        node: &mut NodeDriver,
        io: &mut Io,
        message: &[u8],
        written: Option<usize>,
    ) -> Result<Option<usize>> {
        node.with_channel(io, self.peer, |channel, device, state| {
            // A receipt would not cover an empty message that waits for room.
            let label = Label { length: message.len() as u64, tag: 0 };
            let start = match written {
                Some(start) => start,
                None if state.messages == 0 && !message.is_empty() && channel.begin(device, label)? => 0,
                None => return healthy(channel).map(|()| None),
            };
            state.has_written = true;
            let end = if message.len() - start <= PIECE { message.len() } else { start + channel.piece_length(PIECE) };
            Ok(Some(start + channel.write(device, &message[start..end.min(message.len())])?))
        })
    }

    /// Takes as much of a byte stream as it can now, which is not nothing.
    pub(crate) fn try_write(&self, bytes: &[u8]) -> impl Attempt<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        move |node: &mut NodeDriver, io: &mut Io| {
            if !self.may_send(node, io)? {
                return Ok(None);
            }
            node.receipts.note_sent(self.peer, now());
            if node.host.peers.entry(self.peer).messages > 0 {
                node.queue(io, self.peer, rest_of(piece, None, reserve(piece.len())?));
                return Ok(Some(piece.len()));
            }
            let count = node.with_channel(io, self.peer, |channel, device, state| {
                state.has_written = true;
                channel.write(device, piece)
            })?;
            Ok((count > 0).then_some(count))
        }
    }
}
