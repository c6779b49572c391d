//! READs and WRITEs on a channel that has only SEND: the two processors copy the bytes through sideband frames.

use std::collections::VecDeque;

use verbcore_core::channel::{Buffer, Channel, ChannelError, Direction};

use super::stream::Stream;
use super::wire::{DIRECTIONS, Message, Violation};
use crate::Device;

/// The most requests that one side may have outstanding.
pub(super) const MOST_COPIES: usize = 128;

/// The first byte of a sideband frame that has the next bytes of the oldest request of a direction.
pub(super) const fn data_frame(direction: Direction) -> u8 {
    1 + direction as u8
}

#[derive(Default)]
pub(super) struct Copies {
    /// By direction: what is left of the peer's READs and of this side's WRITEs.
    to_send: [VecDeque<Buffer>; 2],
    /// By direction: what is left of this side's READs and of the peer's WRITEs.
    to_fill: [VecDeque<Buffer>; 2],
    /// How many of this side's WRITEs are wholly sent, and not yet known to be stored.
    unconfirmed: u32,
    completed: [u32; 2],
    /// The directions take turns.
    turn: usize,
}

/// Splits off the first bytes of the oldest buffer. Returns them, and whether they were its last.
fn take(buffers: &mut VecDeque<Buffer>, most: usize) -> Option<(Buffer, bool)> {
    let Buffer { mr, offset, length } = buffers.pop_front()?;
    if length > most {
        buffers.push_front(Buffer::new(mr, offset + most, length - most));
    }
    Some((Buffer::new(mr, offset, length.min(most)), length <= most))
}

impl Copies {
    /// Notes one of this side's requests.
    pub fn start(&mut self, direction: Direction, local: Buffer) {
        let queues = if direction == Direction::Read { &mut self.to_fill } else { &mut self.to_send };
        queues[direction as usize].push_back(local);
    }

    /// Notes one of the peer's, whose range and rights have been checked.
    pub fn serve(&mut self, direction: Direction, exposed: Buffer) -> Result<(), Violation> {
        let queues = if direction == Direction::Read { &mut self.to_send } else { &mut self.to_fill };
        let queue = &mut queues[direction as usize];
        (queue.len() < MOST_COPIES)
            .then(|| queue.push_back(exposed))
            .ok_or("more requests than it may have outstanding")
    }

    /// As [`Channel::take_completed`].
    pub fn take_completed(&mut self, direction: Direction) -> u32 {
        std::mem::take(&mut self.completed[direction as usize])
    }

    pub fn note_stored(&mut self) -> Result<(), Violation> {
        self.unconfirmed = self.unconfirmed.checked_sub(1).ok_or("a receipt for bytes that were never sent")?;
        self.completed[Direction::Write as usize] += 1;
        Ok(())
    }

    /// Copies the bytes of a data frame into place.
    pub fn receive(
        &mut self,
        device: &mut dyn Device,
        stream: &mut Stream,
        direction: Direction,
        bytes: Buffer,
    ) -> Result<(), Violation> {
        let place = take(&mut self.to_fill[direction as usize], bytes.length);
        let (place, is_last) =
            place.filter(|(place, _)| place.length == bytes.length).ok_or("bytes that no request has room for")?;
        let copied = device.copy_region(bytes.mr.slice(bytes.offset, bytes.length as u32), place.mr, place.offset);
        copied.map_err(|_| "bytes for a region that it had given up")?;
        match direction {
            _ if !is_last => {}
            Direction::Read => self.completed[direction as usize] += 1,
            Direction::Write => stream.send(&Message::Stored),
        }
        Ok(())
    }

    /// Sends as much as there is credit for. The requests must have been sent.
    pub fn send(&mut self, channel: &mut Channel, device: &mut dyn Device) -> Result<(), ChannelError> {
        while let room @ 2.. = channel.sideband_room()
            && self.to_send.iter().any(|queue| !queue.is_empty())
        {
            self.turn = (self.turn + 1) % DIRECTIONS.len();
            let Some((bytes, is_last)) = take(&mut self.to_send[self.turn], room - 1) else { continue };
            let direction = DIRECTIONS[self.turn];
            channel.send_sideband(device, &[data_frame(direction)], Some(bytes))?;
            self.unconfirmed += u32::from(is_last && direction == Direction::Write);
        }
        Ok(())
    }
}
