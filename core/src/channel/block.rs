//! Where the frames and the bounce buffers lie in a channel's registered memory.

use super::growth::Level;
use super::layout::{BOUNCE_BUFFERS, Section};
use super::message::Buffer;

/// The registered memory of a channel: one section, and another for each time that it has grown.
#[derive(Debug)]
pub(super) struct Block {
    frame_size: usize,
    /// Posted receives cannot be taken back, so those of the earlier sections stay in use.
    receives: [Buffer; Level::ALL.len()],
    receive_count: u32,
    /// How many of those are for control frames.
    control_receives: u32,
    data: Buffer,
    data_count: u32,
    next_data: u32,
    controls: Buffer,
    control_size: usize,
    bounce: Buffer,
    /// The newest section's bounce buffers, until no READ uses the present ones.
    larger_bounce: Option<Buffer>,
}

/// The receives, the data frames to send, the control frames to send and the bounce buffers, in that order.
fn divide(mut memory: Buffer, section: &Section) -> [Buffer; 4] {
    section.lengths().map(|length| {
        let part = Buffer { length, ..memory };
        memory = memory.after(length);
        part
    })
}

impl Block {
    pub fn new(memory: Buffer, section: &Section) -> Self {
        let [receives, data, controls, bounce] = divide(memory, section);
        Self {
            frame_size: section.frame_size,
            receives: core::array::from_fn(|place| if place == 0 { receives } else { Buffer::default() }),
            receive_count: section.receives,
            control_receives: section.receives - section.data_frames,
            data,
            data_count: section.data_frames,
            next_data: 0,
            controls,
            control_size: section.control_size,
            bounce,
            larger_bounce: None,
        }
    }

    /// Adds the section of a level. Data frames that are in flight stay where they are, and new ones go there.
    pub fn extend(&mut self, level: Level, memory: Buffer, section: &Section) {
        let [receives, data, _, bounce] = divide(memory, section);
        self.receives[level as usize] = receives;
        self.receive_count += section.receives;
        (self.data, self.data_count, self.next_data) = (data, section.data_frames, 0);
        self.larger_bounce = Some(bounce);
    }

    #[inline]
    pub fn receive_count(&self) -> u32 {
        self.receive_count
    }

    /// How many data frames the peer may leave unread here.
    #[inline]
    pub fn receive_window(&self) -> u32 {
        self.receive_count - self.control_receives
    }

    /// `slot` is below [`Block::receive_count`].
    #[inline]
    pub fn receive(&self, slot: u16) -> Buffer {
        let (mut section, mut at) = (0, usize::from(slot) * self.frame_size);
        while at >= self.receives[section].length {
            (section, at) = (section + 1, at - self.receives[section].length);
        }
        Buffer { length: self.frame_size, ..self.receives[section].after(at) }
    }

    /// How many data frames may be in the send queue.
    #[inline]
    pub fn data_count(&self) -> u32 {
        self.data_count
    }

    /// The place for the next data frame to send.
    #[inline]
    pub fn next_data(&mut self, length: usize) -> Buffer {
        let slot = self.next_data;
        self.next_data = if slot + 1 == self.data_count { 0 } else { slot + 1 };
        Buffer { length, ..self.data.after(slot as usize * self.frame_size) }
    }

    /// The place for the control frame that has this many before it.
    pub fn control(&self, count: u8, length: usize) -> Buffer {
        Buffer { length, ..self.controls.after(usize::from(count) * self.control_size % self.controls.length) }
    }

    /// The bytes of one bounce buffer.
    pub fn bounce_size(&self) -> u64 {
        self.bounce.length as u64 / u64::from(BOUNCE_BUFFERS)
    }

    /// Where the bytes of a rendezvous from `position` on land. They lie in one bounce buffer.
    pub fn bounce(&self, position: u64, length: u64) -> Buffer {
        Buffer { length: length as usize, ..self.bounce.after((position % self.bounce.length as u64) as usize) }
    }

    /// Whether larger bounce buffers wait, and one of them would start at this byte of a rendezvous.
    pub fn has_larger_bounce_at(&self, position: u64) -> bool {
        let size = |larger: Buffer| larger.length as u64 / u64::from(BOUNCE_BUFFERS);
        self.larger_bounce.is_some_and(|larger| position.is_multiple_of(size(larger)))
    }

    /// The present bounce buffers must be empty.
    pub fn use_larger_bounce(&mut self) {
        self.bounce = self.larger_bounce.take().unwrap_or(self.bounce);
    }
}
