//! What a channel lends to one-sided transfers: a sideband for their protocol, and places in its send queue.
//!
//! A sideband frame is a control frame, so it passes messages that the program has not read. The owner must take
//! each at once, because it holds a credit that reports need too.

use super::request_id::Work;
use super::{Buffer, Channel, ChannelError, Result};
use crate::types::RemoteAddress;
use crate::verbs::{Device, Sge};

/// Which way a one-sided request moves its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's memory.
    Read,
    /// To the peer's memory.
    Write,
}

/// A READ or a WRITE, whose ranges and rights have been checked. A mistake in it fails the channel.
#[derive(Clone, Copy, Debug)]
pub struct OneSidedRequest {
    /// Which of the two.
    pub direction: Direction,
    /// This side's bytes.
    pub local: Sge,
    /// The first of the peer's.
    pub remote: RemoteAddress,
}

#[doc(hidden)]
impl Channel {
    /// Whether both sides have [room for transfers](super::Layout::with_transfers). Known from the start on.
    pub fn carries_transfers(&self) -> bool {
        self.queues.sideband_size > 0
    }

    /// The most bytes of a sideband frame, or 0 while none may be sent.
    pub fn sideband_room(&self) -> usize {
        if self.queues.may_send_sideband() && !self.is_complete() { self.queues.sideband_size } else { 0 }
    }

    /// Sends `head`, and a copy of `tail` behind it, as one frame. They must fit the room.
    pub fn send_sideband(&mut self, device: &mut dyn Device, head: &[u8], tail: Option<Buffer>) -> Result<()> {
        self.check()?;
        if !(1..=self.sideband_room()).contains(&(head.len() + tail.map_or(0, |tail| tail.length))) {
            return Err(ChannelError::Misuse("a sideband frame must have from one byte to `sideband_room`"));
        }
        self.step(device, |this, device| this.queues.send_sideband(device, head, tail))
    }

    /// The bytes of the oldest sideband frame that has come. They stay until [`Channel::release_sideband`].
    #[inline]
    pub fn next_sideband(&self) -> Option<Buffer> {
        let (slot, length) = *self.sideband.front()?;
        let frame = Buffer { length: length.into(), ..self.queues.block.receive(slot) };
        Some(frame.after(super::frame::Kind::Sideband.header_size()))
    }

    /// Frees that frame. Its credit returns with the next frame, or with [`Channel::return_sideband_credit`].
    pub fn release_sideband(&mut self, device: &mut dyn Device) {
        let Some((slot, _)) = self.sideband.pop_front().filter(|_| self.failure().is_none()) else { return };
        self.queues.credits.saw_control();
        if let Err(error) = self.queues.post_receives(device, [slot].into_iter()) {
            self.fail(device, error);
        }
    }

    /// Sends a report, if released frames have made one due.
    pub fn return_sideband_credit(&mut self, device: &mut dyn Device) {
        if self.queues.credits.owe_controls() {
            self.send_report(device);
        }
    }

    /// How many one-sided requests may be posted now. None may unless the channel is direct.
    pub fn one_sided_room(&self) -> u32 {
        if self.is_direct() && self.carries_transfers() { self.queues.one_sided_room() } else { 0 }
    }

    /// The most bytes of one such request.
    pub fn longest_request(&self) -> u32 {
        self.queues.layout.max_message
    }

    /// Posts requests that fit the room.
    pub fn post_one_sided(&mut self, device: &mut dyn Device, requests: &[OneSidedRequest]) -> Result<()> {
        self.check()?;
        if requests.len() > self.one_sided_room() as usize {
            return Err(ChannelError::Misuse("there are more one-sided requests than `one_sided_room`"));
        }
        self.step(device, |this, device| this.queues.post_one_sided(device, requests))
    }

    /// How many requests of this direction have succeeded since the last call. They do so in order.
    pub fn take_completed(&mut self, direction: Direction) -> u32 {
        core::mem::take(&mut self.completed[direction as usize])
    }

    /// Fails the channel, because the peer has sent `what` on the sideband.
    pub fn refuse_sideband(&mut self, device: &mut dyn Device, what: &'static str) {
        self.fail(device, ChannelError::Protocol(what));
    }

    pub(super) fn count_completed(&mut self, work: Work) {
        if let Work::OneSided(direction) = work {
            self.completed[direction as usize] += 1;
        }
    }

    pub(super) fn hold_sideband(&mut self, slot: u16, length: u32) -> Result<()> {
        if !self.carries_transfers() {
            return Err(ChannelError::Protocol("a sideband frame, though this side has no transfers"));
        }
        let length = u16::try_from(length).map_err(|_| ChannelError::Protocol("a sideband frame that is too long"))?;
        let has_credit = self.sideband.len() < self.queues.credits.control_window().into();
        let held = has_credit && self.sideband.push_back((slot, length)).is_ok();
        held.then_some(()).ok_or(ChannelError::Protocol("more frames than it had credit for"))
    }
}
