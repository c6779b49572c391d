//! The unread frames of a wide window that the receiver has no record for yet.
//!
//! They form a list in their own memory, so a channel that never widens pays nothing. Each one's sequence
//! number has been checked, and makes way for the next one's slot.

use super::frame::{MAX_HEADER, SEQUENCE};
use super::work_queues::WorkQueues;
use super::{Result, frame};
use crate::verbs::Device;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    first: u16,
    last: u16,
    count: u32,
    /// How many of the oldest have been asked for a report since they came.
    to_report: u32,
}

/// A frame that has left the backlog.
pub(super) struct Frame {
    pub slot: u16,
    pub length: u32,
    pub wants_report: bool,
}

impl Backlog {
    #[inline]
    pub fn len(&self) -> u32 {
        self.count
    }

    #[cold]
    pub fn push(&mut self, queues: &WorkQueues, device: &mut dyn Device, slot: u16) -> Result<()> {
        if self.count == 0 {
            self.first = slot;
        } else {
            let last = queues.block.receive(self.last);
            device.write_region(last.mr, last.offset + SEQUENCE, &slot.to_be_bytes())?;
        }
        (self.last, self.count) = (slot, self.count + 1);
        Ok(())
    }

    /// There must be one.
    #[cold]
    pub fn pop(&mut self, queues: &WorkQueues, device: &dyn Device) -> Result<Frame> {
        let (slot, mut bytes) = (self.first, [0; MAX_HEADER]);
        queues.read_frame(device, slot, &mut bytes)?;
        let (header, length) = frame::Header::parse_kept(&bytes, queues.layout.options.frame_size)?;
        let wants_report = header.wants_report || self.to_report > 0;
        let next = u16::from_be_bytes([bytes[SEQUENCE], bytes[SEQUENCE + 1]]);
        (self.count, self.to_report) = (self.count - 1, self.to_report.saturating_sub(1));
        if self.count > 0 && u32::from(next) >= queues.block.receive_count() {
            return Err(frame::OVERWRITTEN);
        }
        self.first = next;
        Ok(Frame { slot, length, wants_report })
    }

    /// Each frame that it has now will be reported when it is released.
    pub fn report_all(&mut self) {
        self.to_report = self.count;
    }
}
