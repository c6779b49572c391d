//! The calls that send and receive.

use super::message::Milestone;
use super::receiver::Sink;
use super::work_queues::Source;
use super::{Buffer, Channel, ChannelError, Label, Next, Piece, Result, Ticket};
use crate::qp::Access;
use crate::types::RemoteAddress;
use crate::verbs::{Device, RegionInfo};

const NOT_DIRECT: ChannelError = ChannelError::Misuse(
    "the processor cannot touch that memory, and this channel has no READ; copy the bytes to the host's memory first",
);
const NEEDS_COPY: ChannelError = ChannelError::Misuse(
    "the processor cannot touch that memory, and this message would have to be copied; receive it into the host's \
     memory, or send it from a device's memory and leave `in_order` off",
);

/// Sending. Before [`Channel::start`] there is no room, and after a failure each call returns it.
impl Channel {
    /// Begins a message, whose bytes [`Channel::write`] then takes. One of no bytes needs no write.
    ///
    /// Returns false, and does nothing, while the message before still waits for room.
    pub fn begin(&mut self, device: &mut dyn Device, label: Label) -> Result<bool> {
        self.check()?;
        if !self.sender.is_free()? {
            return Ok(false);
        }
        self.sender.begin(label, None);
        if label.length == 0 {
            self.step(device, |_, _| Ok(()))?;
        }
        Ok(true)
    }

    /// Copies and sends as many of `bytes` as there is room for, and returns how many.
    ///
    /// They continue the message that was begun, and may not exceed it. If none was begun, those
    /// that fit form a message of their own with tag 0, which suits a byte stream.
    pub fn write(&mut self, device: &mut dyn Device, mut bytes: &[u8]) -> Result<usize> {
        self.check()?;
        let awaited = self.sender.awaited();
        if awaited == 0 {
            let (is_free, fitting) = (self.sender.is_free()?, self.sender.fitting(&mut self.queues, bytes.len()));
            if fitting < bytes.len() {
                self.ask_for_room(device);
            }
            bytes = &bytes[..fitting];
            if !is_free || bytes.is_empty() {
                return Ok(0);
            }
            self.sender.begin(Label { length: bytes.len() as u64, tag: 0 }, None);
        } else if bytes.len() as u64 > awaited {
            return Err(ChannelError::Misuse("the bytes exceed the length that their message was begun with"));
        }
        self.step(device, |this, device| this.sender.write(&mut this.queues, device, Source::Slice(bytes)))
    }

    /// The bytes that the message of [`Channel::begin`] still lacks.
    #[doc(hidden)]
    pub fn unwritten(&self) -> u64 {
        self.sender.awaited()
    }

    /// How many bytes to [write](Channel::write) at once, for about `size`. A short frame would end a link's batch.
    #[doc(hidden)]
    pub fn piece_length(&self, size: usize) -> usize {
        self.sender.whole_frames(size)
    }

    /// The bytes of the longest message that fits the full window.
    #[doc(hidden)]
    pub fn window_capacity(&self) -> usize {
        self.sender.capacity(self.queues.layout.options.frames)
    }

    /// From now on the last frame of each message asks for a report, so a [`Channel::receipt`] needs no frame.
    #[doc(hidden)]
    pub fn want_receipts(&mut self) {
        self.queues.always_wants_receipts = true;
    }

    /// Sends a registered buffer as one message, or returns `None` if there is no room yet.
    /// Leave the buffer alone until the ticket is done, or the queue pair is destroyed.
    ///
    /// If the channel [is direct](Channel::is_direct), a message that exceeds one frame stays there until
    /// the peer READs it. The region needs no right for that: it is [exposed](Device::expose) to the peer,
    /// who can then read all of it. Any other message is copied into frames as room appears, and so is
    /// one whose region the device cannot expose.
    ///
    /// Memory that the processor cannot touch, such as a dmabuf, is READ however short the message is, or else refused.
    pub fn send_from(&mut self, device: &mut dyn Device, buffer: Buffer, tag: u64) -> Result<Option<Ticket>> {
        self.check()?;
        let region = buffer.check(device, Access::empty())?;
        if !self.sender.is_free()? || self.queues.room() == 0 {
            self.ask_for_room(device);
            return Ok(None);
        }
        let label = Label { length: buffer.length as u64, tag };
        let remote = self.rendezvous_address(device, buffer, &region)?;
        self.step(device, |this, device| {
            Ok(Some(Ticket(if let Some(remote) = remote {
                this.sender.request_rendezvous(&mut this.queues, device, label, remote.plus(buffer.offset as u64))?;
                Milestone::FramesReleased(this.queues.credits.data_sent)
            } else {
                this.sender.begin(label, Some(buffer).filter(|buffer| buffer.length > 0));
                Milestone::MessagesSent(this.sender.messages_sent + 1)
            })))
        })
    }

    /// Refuses a buffer that [`Channel::send_from`] would refuse.
    #[doc(hidden)]
    pub fn check_source(&self, device: &mut dyn Device, buffer: Buffer) -> Result<()> {
        let region = buffer.check(device, Access::empty())?;
        if region.kind.is_cpu_accessible() {
            Ok(())
        } else {
            self.rendezvous_address(device, buffer, &region).map(drop)
        }
    }

    /// Where the peer can READ the buffer's region, or `None` if the message is to be copied.
    fn rendezvous_address(
        &self,
        device: &mut dyn Device,
        buffer: Buffer,
        region: &RegionInfo,
    ) -> Result<Option<RemoteAddress>> {
        let needs_read = !region.kind.is_cpu_accessible() && buffer.length > 0;
        if !needs_read && (!self.is_direct() || buffer.length <= self.sender.capacity(1)) {
            return Ok(None);
        }
        if !self.is_direct() {
            return Err(NOT_DIRECT);
        }
        if region.access.contains(Access::REMOTE_READ) {
            return Ok(Some(region.remote));
        }
        match device.expose(buffer.mr, self.queues.qp()) {
            Err(error) if needs_read => Err(error.into()),
            exposed => Ok(exposed.ok()),
        }
    }

    /// A ticket that is done when the peer's reader has taken all that is in frames by now.
    pub fn receipt(&mut self, device: &mut dyn Device) -> Ticket {
        if self.queues.credits.ask_for_all() {
            self.owes_ping = true;
            // A failure is kept, and the ticket shows it.
            let _ = self.step(device, |_, _| Ok(()));
        }
        Ticket(Milestone::FramesReleased(self.queues.credits.data_sent))
    }

    /// Ends the outgoing direction with a mark. The ticket is done when the peer's reader has met
    /// the mark, and so has taken all before it. Calling again gives the same ticket.
    pub fn finish(&mut self, device: &mut dyn Device) -> Result<Ticket> {
        if !self.sender.is_delivered(&self.queues) {
            self.check()?;
            self.sender.finish()?;
            self.step(device, |_, _| Ok(()))?;
        }
        Ok(Ticket(Milestone::EndReleased))
    }

    /// Whether the end mark has left, behind all that was sent. An abort can no longer overtake it.
    #[doc(hidden)]
    pub fn has_finished(&self) -> bool {
        self.sender.has_finished()
    }

    /// Whether the work behind one of this channel's tickets is done. It is an error if it never will be.
    pub fn is_done(&self, ticket: Ticket) -> Result<bool> {
        let is_done = match ticket.0 {
            Milestone::MessagesSent(count) => self.sender.messages_sent >= count,
            Milestone::FramesReleased(count) => self.queues.credits.data_returned >= count,
            Milestone::MessagesReceived(count) => self.receiver.messages_received >= count,
            Milestone::EndReleased => self.sender.is_delivered(&self.queues),
        };
        if is_done { Ok(true) } else { self.check().map(|()| false) }
    }

    fn ask_for_room(&mut self, device: &mut dyn Device) {
        if self.queues.lacks_room(device) {
            // A failure is kept, and the next call returns it.
            let _ = self.step(device, |_, _| Ok(()));
        }
    }
}

/// Receiving. Frames that came before a failure can still be read; the failure then replaces `Pending`.
impl Channel {
    /// The label of the message that the next read or receive will take from.
    pub fn peek(&mut self, device: &mut dyn Device) -> Result<Next<Label>> {
        self.with_next(device, |_, _, label, _| Ok(Some(label)))
    }

    /// Whether all of the message that was [peeked](Channel::peek) at is still in the sender's buffer.
    #[doc(hidden)]
    pub fn is_at_rendezvous(&self) -> bool {
        self.receiver.is_at_rendezvous()
    }

    /// Whether READs into registered buffers may take the bytes in any order, unless the options forbid that.
    #[doc(hidden)]
    pub fn allow_any_order(&mut self, is_allowed: bool) {
        self.queues.reads_in_any_order = is_allowed && !self.queues.layout.options.in_order;
    }

    /// Copies out what has come of the next message, as far as it fits. A piece is empty only if its
    /// message is.
    pub fn read(&mut self, device: &mut dyn Device, into: &mut [u8]) -> Result<Next<Piece>> {
        self.read_into(device, Sink::Slice(into))
    }

    /// The same, but `visit` gets the bytes, in pieces and with the count of those before. Where the device allows
    /// they are not copied. `spare` says how many to take, and otherwise holds them.
    pub(crate) fn visit(
        &mut self,
        device: &mut dyn Device,
        spare: &mut [u8],
        visit: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<Next<Piece>> {
        self.read_into(device, Sink::Visitor(spare, visit))
    }

    fn read_into(&mut self, device: &mut dyn Device, sink: Sink<'_>) -> Result<Next<Piece>> {
        self.with_next(device, |this, device, label, left| {
            if sink.len() == 0 && left > 0 {
                return Err(ChannelError::TooLong { length: left, capacity: 0 });
            }
            let (length, is_last) =
                this.step(device, |this, device| this.receiver.copy(&mut this.queues, device, sink))?;
            Ok((length > 0 || is_last).then_some(Piece { length, is_last, label }))
        })
    }

    /// Starts to move the next message, or what reads have left of it, to the start of a registered
    /// buffer. Leave the buffer alone until the ticket is done, or the queue pair is destroyed.
    ///
    /// The next message can be received before then. Tickets for receives are done in order.
    ///
    /// Memory that the processor cannot touch takes only a message that can be READ straight into it. Any other is
    /// refused, and stays next.
    pub fn receive_into(&mut self, device: &mut dyn Device, buffer: Buffer) -> Result<Next<(Label, Ticket)>> {
        self.start_receive(device, buffer, false)
    }

    /// The same, but the peer hears of this message, and of those behind it, only after [`Channel::confirm`].
    /// Start no other receive before that.
    #[doc(hidden)]
    pub fn receive_unconfirmed(&mut self, device: &mut dyn Device, buffer: Buffer) -> Result<Next<(Label, Ticket)>> {
        self.start_receive(device, buffer, true)
    }

    /// Says that the program has got the message of [`Channel::receive_unconfirmed`].
    #[doc(hidden)]
    pub fn confirm(&mut self, device: &mut dyn Device) {
        if self.receiver.unconfirmed.take().is_some() {
            // A failure is kept, and the next call returns it.
            let _ = self.step(device, |_, _| Ok(()));
        }
    }

    fn start_receive(
        &mut self,
        device: &mut dyn Device,
        buffer: Buffer,
        needs_confirming: bool,
    ) -> Result<Next<(Label, Ticket)>> {
        self.with_next(device, |this, device, label, left| {
            let region = buffer.check(device, Access::LOCAL_WRITE)?;
            if !region.kind.is_cpu_accessible() && left > 0 && (!this.is_at_rendezvous() || this.receiver.bounces_all) {
                return Err(NEEDS_COPY);
            }
            if left > buffer.length as u64 {
                return Err(ChannelError::TooLong { length: left, capacity: buffer.length as u64 });
            }
            let count = this.step(device, |this, _| Ok(this.receiver.aim(buffer, needs_confirming)))?;
            Ok(Some((label, Ticket(Milestone::MessagesReceived(count)))))
        })
    }

    /// Lets `take` have the next message, with its label and how many of its bytes are left.
    fn with_next<T>(
        &mut self,
        device: &mut dyn Device,
        take: impl FnOnce(&mut Self, &mut dyn Device, Label, u64) -> Result<Option<T>>,
    ) -> Result<Next<T>> {
        let next = self.receiver.peek(&mut self.queues, device).map_err(|error| self.fail(device, error))?;
        let taken = match next {
            Next::Ready((label, left)) => take(self, device, label, left)?,
            Next::Pending => None,
            Next::End => return self.step(device, |_, _| Ok(Next::End)),
        };
        taken.map_or_else(|| self.check().map(|()| Next::Pending), |taken| Ok(Next::Ready(taken)))
    }
}
