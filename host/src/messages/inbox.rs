//! The three ways to receive from one channel, each of which can take over from a wait that was cut short.

use std::mem;

use verbcore_core::channel::{Buffer, Channel, ChannelError, Next, Ticket};

use crate::Device;

/// A message's buffer grows only as its bytes come, whatever length its label claims.
const GROWTH: u64 = 64 << 10;
const STILL_FILLING: ChannelError =
    ChannelError::Misuse("a message is on its way into a registered buffer; call receive_into again with that one");

type Outcome<T> = Result<Next<T>, ChannelError>;

/// How far the current message has come.
#[derive(Default)]
pub(super) struct Inbox {
    /// How many of its bytes the program has had from `read`.
    given: u64,
    /// Those that follow, which have left the channel. The last is never among them.
    held: Vec<u8>,
    /// The registered buffer that it goes to, and its length there.
    filling: Option<(Buffer, usize, Ticket)>,
}

impl Inbox {
    pub fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    /// The message, if all of it has come.
    pub fn receive(&mut self, channel: &mut Channel, device: &mut dyn Device) -> Outcome<Vec<u8>> {
        if self.is_filling() {
            return Err(STILL_FILLING);
        }
        loop {
            let label = match channel.peek(device)? {
                Next::Ready(label) => label,
                Next::Pending => return Ok(Next::Pending),
                Next::End => return Ok(Next::End),
            };
            let start = self.held.len();
            let room = label.length.saturating_sub(self.given + start as u64).min(GROWTH) as usize;
            if self.held.try_reserve(room).is_err() {
                return Err(ChannelError::TooLong { length: label.length, capacity: start as u64 });
            }
            self.held.resize(start + room, 0);
            let next = channel.read(device, &mut self.held[start..]);
            self.held.truncate(start + if let Ok(Next::Ready(piece)) = next { piece.length } else { 0 });
            match next? {
                Next::Ready(piece) if piece.is_last => return Ok(Next::Ready(mem::take(self).held)),
                Next::Ready(_) => {}
                _ => return Ok(Next::Pending),
            }
        }
    }

    /// At least one byte, of as many messages as fit.
    pub fn read(&mut self, channel: &mut Channel, device: &mut dyn Device, into: &mut [u8]) -> Outcome<usize> {
        if self.is_filling() {
            return Err(STILL_FILLING);
        }
        let mut filled = self.held.len().min(into.len());
        into[..filled].copy_from_slice(self.held.drain(..filled).as_slice());
        self.given += filled as u64;
        while filled < into.len() {
            match channel.read(device, &mut into[filled..]) {
                Ok(Next::Ready(piece)) => {
                    filled += piece.length;
                    self.given = if piece.is_last { 0 } else { self.given + piece.length as u64 };
                }
                // The next call meets it again.
                _ if filled > 0 => break,
                other => return other.map(|next| if next == Next::End { Next::End } else { Next::Pending }),
            }
        }
        Ok(Next::Ready(filled))
    }

    /// The message's length, if all of it is in `buffer`.
    pub fn receive_into(&mut self, channel: &mut Channel, device: &mut dyn Device, buffer: Buffer) -> Outcome<usize> {
        if !self.is_filling() {
            match channel.peek(device)? {
                Next::Ready(label) => self.aim(channel, device, buffer, label.length - self.given)?,
                Next::Pending => {}
                Next::End => return Ok(Next::End),
            }
        }
        match self.filling {
            Some((other, ..)) if other != buffer => Err(STILL_FILLING),
            Some((_, length, ticket)) if channel.is_done(ticket)? => {
                self.filling = None;
                Ok(Next::Ready(length))
            }
            _ => Ok(Next::Pending),
        }
    }

    fn aim(
        &mut self,
        channel: &mut Channel,
        device: &mut dyn Device,
        buffer: Buffer,
        length: u64,
    ) -> Result<(), ChannelError> {
        if length > buffer.length as u64 {
            return Err(ChannelError::TooLong { length, capacity: buffer.length as u64 });
        }
        device.write_region(buffer.mr, buffer.offset, &self.held)?;
        let rest = Buffer::new(buffer.mr, buffer.offset + self.held.len(), buffer.length - self.held.len());
        if let Next::Ready((_, ticket)) = channel.receive_into(device, rest)? {
            *self = Self { filling: Some((buffer, length as usize, ticket)), ..Self::default() };
        }
        Ok(())
    }
}
