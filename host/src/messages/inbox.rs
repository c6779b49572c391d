//! The ways to receive from one channel, each of which can take over from a wait that was cut short.

use std::collections::VecDeque;
use std::mem;

use verbcore_core::channel::{Buffer, Channel, ChannelError, Label, Next, Ticket};

use super::read_timing::{self, ReadTiming};
use crate::memory::regions::VecRegion;
use crate::time::now;
use crate::{Access, Device, Mr};

/// A message's buffer is touched only as its bytes come, whatever length its label claims.
const GROWTH: u64 = 64 << 10;
/// Up to this much is reserved at once, which saves moving it.
const RESERVED: u64 = 4 << 20;
const STILL_FILLING: ChannelError =
    ChannelError::Misuse("a message is on its way into a registered buffer; call receive_into again with that one");
const REGION_GONE: ChannelError = ChannelError::Misuse("the connection's own region has been deregistered");

type Outcome<T> = Result<Next<T>, ChannelError>;

pub(super) fn healthy(channel: &Channel) -> Result<(), ChannelError> {
    channel.failure().cloned().map_or(Ok(()), Err)
}

/// The sender of a long message waits for its receipt, so that must not wait for an answer.
fn hurry_receipt(length: u64, channel: &mut Channel, device: &mut dyn Device) {
    if length >= read_timing::SHORTEST {
        channel.send_report(device);
    }
}

/// How far the messages from one peer have come.
#[derive(Default)]
pub(crate) struct Inbox {
    /// How many of the current one's bytes the program has had from `read`.
    given: u64,
    /// Those that follow, which have left the channel. The last is among them only if it is `whole`.
    held: Vec<u8>,
    /// How many zeros follow them there, ready for the next.
    spare: usize,
    /// The message, while READs bring it straight into the memory that `receive` returns.
    reading: Option<(Label, Ticket, VecRegion)>,
    /// The message, once that memory is `held`. Its sender hears of it only after [`Channel::confirm`].
    whole: Option<Label>,
    timing: ReadTiming,
    /// The buffer of a `receive_into` that has yet to return it, its length there, and its number.
    filling: Option<(Buffer, usize, u64)>,
    /// How many messages are whole in registered buffers. Their sender may count them as delivered, so
    /// this outlasts the channel.
    pub filled: u64,
    /// Those that follow.
    tickets: VecDeque<Ticket>,
}

impl Inbox {
    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    /// One that the inbox has registered.
    pub fn region(&self) -> Option<Mr> {
        self.reading.as_ref().map(|(.., region)| region.mr)
    }

    pub fn catch_up(&mut self, channel: &Channel) {
        self.count_filled(|ticket| channel.is_done(ticket) == Ok(true));
    }

    fn count_filled(&mut self, is_done: impl Fn(Ticket) -> bool) {
        while self.tickets.front().copied().is_some_and(&is_done) {
            self.tickets.pop_front();
            self.filled += 1;
        }
    }

    /// Drops all that needs the channel, which is gone. Returns whether that spoilt a `receive_into`.
    pub fn cut_short(&mut self, was_done: impl Fn(Ticket) -> bool) -> bool {
        self.count_filled(was_done);
        let is_spoilt = self.filling.take_if(|(.., number)| *number > self.filled).is_some();
        *self = Self { filling: self.filling, filled: self.filled, reading: self.reading.take(), ..Self::default() };
        is_spoilt
    }

    /// The length of the message that `receive_into` has put into `buffer`, if it is whole. Its sender
    /// hears of it only after [`Channel::confirm`].
    pub fn take_filled(&mut self, buffer: Buffer) -> Option<usize> {
        let (_, length, _) = self.filling.take_if(|(its, _, number)| *its == buffer && *number <= self.filled)?;
        if length as u64 >= read_timing::SHORTEST {
            self.timing.finish(now());
        }
        Some(length)
    }

    /// If the next message is a long rendezvous from this host, READs it straight into new memory. The owner must
    /// deregister [`Inbox::region`] in the end.
    pub fn read_in_place(
        &mut self,
        channel: &mut Channel,
        device: &mut dyn Device,
        limit: u64,
    ) -> Result<(), ChannelError> {
        if self.is_filling() || self.reading.is_some() || self.whole.is_some() {
            return Ok(());
        }
        let Next::Ready(label) = channel.peek(device)? else { return Ok(()) };
        if !((read_timing::SHORTEST..=limit).contains(&label.length)
            && channel.is_at_rendezvous()
            && channel.shares_memory(device))
        {
            return Ok(());
        }
        let (pd, length) =
            (device.query_qp(channel.qp())?.spec.pd, usize::try_from(label.length).unwrap_or(usize::MAX));
        let Some(region) = VecRegion::new(device, pd, length) else { return Ok(()) };
        channel.allow_any_order(self.timing.start(label.length, now()));
        match channel.receive_unconfirmed(device, Buffer::new(region.mr, 0, length)) {
            Ok(Next::Ready((_, ticket))) => self.reading = Some((label, ticket, region)),
            // The channel keeps a failure.
            _ => drop(region.into_vec(device)),
        }
        Ok(())
    }

    /// Returns false while those READs go on.
    fn finish_reading(&mut self, channel: &Channel, device: &mut dyn Device) -> Result<bool, ChannelError> {
        let Some((_, ticket, _)) = self.reading else { return Ok(true) };
        let is_done = channel.is_done(ticket)?;
        if let Some((label, _, region)) = self.reading.take_if(|_| is_done) {
            self.timing.finish(now());
            (self.held, self.spare, self.whole) = (region.into_vec(device).ok_or(REGION_GONE)?, 0, Some(label));
        }
        Ok(is_done)
    }

    /// The program has had all of the `whole` message.
    fn confirm_whole(&mut self, channel: &mut Channel, device: &mut dyn Device) -> Vec<u8> {
        (self.given, self.whole) = (0, None);
        channel.confirm(device);
        channel.send_report(device);
        mem::take(&mut self.held)
    }

    /// The message, if all of it has come. One that exceeds `limit` stays where it is.
    pub fn receive(&mut self, channel: &mut Channel, device: &mut dyn Device, limit: u64) -> Outcome<Vec<u8>> {
        loop {
            let length = match self.peek(channel, device)? {
                Next::Ready(label) => label.length,
                Next::Pending => return Ok(Next::Pending),
                Next::End => return Ok(Next::End),
            };
            if length > limit {
                return Err(ChannelError::TooLong { length, capacity: limit });
            }
            if !self.finish_reading(channel, device)? {
                return Ok(Next::Pending);
            }
            if self.whole.is_some() {
                return Ok(Next::Ready(self.confirm_whole(channel, device)));
            }
            let start = self.held.len() - self.spare;
            if self.spare == 0 {
                let left = length.saturating_sub(start as u64);
                if self.held.try_reserve(left.min(RESERVED) as usize).is_err() {
                    return Err(ChannelError::TooLong { length, capacity: start as u64 });
                }
                self.spare = left.min(GROWTH) as usize;
                self.held.resize(start + self.spare, 0);
            }
            let next = channel.read(device, &mut self.held[start..]);
            self.spare -= if let Ok(Next::Ready(piece)) = next { piece.length } else { 0 };
            match next? {
                Next::Ready(piece) if piece.is_last => {
                    hurry_receipt(mem::take(&mut self.given) + length, channel, device);
                    return Ok(Next::Ready(mem::take(&mut self.held)));
                }
                Next::Ready(_) => {}
                _ => return Ok(Next::Pending),
            }
        }
    }

    fn drop_spare(&mut self) {
        self.held.truncate(self.held.len() - mem::take(&mut self.spare));
    }

    /// At least one byte, of as many messages as fit.
    pub fn read(&mut self, channel: &mut Channel, device: &mut dyn Device, into: &mut [u8]) -> Outcome<usize> {
        if self.is_filling() {
            return Err(STILL_FILLING);
        }
        if !self.finish_reading(channel, device)? {
            return Ok(Next::Pending);
        }
        self.drop_spare();
        let mut filled = self.held.len().min(into.len());
        into[..filled].copy_from_slice(self.held.drain(..filled).as_slice());
        self.given += filled as u64;
        if self.whole.is_some() && self.held.is_empty() {
            self.confirm_whole(channel, device);
        }
        while filled < into.len() {
            match channel.read(device, &mut into[filled..]) {
                Ok(Next::Ready(piece)) => {
                    filled += piece.length;
                    self.given += piece.length as u64;
                    if piece.is_last {
                        hurry_receipt(mem::take(&mut self.given), channel, device);
                    }
                }
                // The next call meets it again.
                _ if filled > 0 => break,
                other => return other.map(|next| if next == Next::End { Next::End } else { Next::Pending }),
            }
        }
        Ok(Next::Ready(filled))
    }

    /// The message's length, if all of it is in `buffer`. A wait may end first, and the program may never
    /// call again, so only returning the length tells the sender that it was delivered.
    pub fn receive_into(&mut self, channel: &mut Channel, device: &mut dyn Device, buffer: Buffer) -> Outcome<usize> {
        if !self.is_filling() {
            match self.aim(channel, device, buffer, true)? {
                Next::Ready((label, number)) => self.filling = Some((buffer, label.length as usize, number)),
                Next::Pending => {}
                Next::End => return Ok(Next::End),
            }
        }
        match (self.take_filled(buffer), self.filling) {
            (Some(length), _) => {
                channel.confirm(device);
                hurry_receipt(length as u64, channel, device);
                Ok(Next::Ready(length))
            }
            (None, Some((other, ..))) if other != buffer => Err(STILL_FILLING),
            _ => healthy(channel).map(|()| Next::Pending),
        }
    }

    /// The message's label, with the length that the program has yet to get.
    pub fn peek(&mut self, channel: &mut Channel, device: &mut dyn Device) -> Outcome<Label> {
        if self.is_filling() {
            return Err(STILL_FILLING);
        }
        let taken = self.whole.or(self.reading.as_ref().map(|(label, ..)| *label));
        Ok(match taken.map_or_else(|| channel.peek(device), |label| Ok(Next::Ready(label)))? {
            Next::Ready(label) => Next::Ready(Label { length: label.length - self.given, ..label }),
            other => other,
        })
    }

    /// Starts the message on its way into `buffer`. It is there when `filled` reaches the number.
    pub fn aim(
        &mut self,
        channel: &mut Channel,
        device: &mut dyn Device,
        buffer: Buffer,
        needs_confirming: bool,
    ) -> Outcome<(Label, u64)> {
        let label = match self.peek(channel, device)? {
            Next::Ready(label) => label,
            Next::Pending => return Ok(Next::Pending),
            Next::End => return Ok(Next::End),
        };
        buffer.check(device, Access::LOCAL_WRITE)?;
        if label.length > buffer.length as u64 {
            return Err(ChannelError::TooLong { length: label.length, capacity: buffer.length as u64 });
        }
        if !self.finish_reading(channel, device)? {
            return Ok(Next::Pending);
        }
        self.drop_spare();
        if !self.held.is_empty() {
            device.write_region(buffer.mr, buffer.offset, &self.held)?;
        }
        if self.whole.take().is_some() {
            // Those before it are done too.
            self.catch_up(channel);
            (self.given, self.held, self.filled) = (0, Vec::new(), self.filled + 1);
            if !needs_confirming {
                channel.confirm(device);
            }
            return Ok(Next::Ready((label, self.filled)));
        }
        // Only a receive that the program waits for has a time of its own.
        let is_timed = needs_confirming && label.length >= read_timing::SHORTEST && channel.is_at_rendezvous();
        channel.allow_any_order(!is_timed || self.timing.start(label.length, now()));
        let start = if needs_confirming { Channel::receive_unconfirmed } else { Channel::receive_into };
        let rest = Buffer::new(buffer.mr, buffer.offset + self.held.len(), buffer.length - self.held.len());
        let Next::Ready((_, ticket)) = start(channel, device, rest)? else { return Ok(Next::Pending) };
        (self.given, self.held) = Default::default();
        self.tickets.push_back(ticket);
        self.catch_up(channel);
        Ok(Next::Ready((label, self.filled + self.tickets.len() as u64)))
    }
}
