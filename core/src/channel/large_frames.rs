//! Large frames, on a device where a send and its receive must have the same size.
//!
//! They need receives of their own, and a size that does not work can block its queue for good. So
//! they get a second queue pair, which the first long message asks for, and which carries data only
//! after each side has received a full window of probes intact. A marker in an ordinary data frame
//! stands for each, so order, credits and keep-alives all stay with the first queue pair.

use super::credits::Credits;
use super::frame::{Notice, Stage};
use super::protocol::LARGE_FRAMES;
use super::{Buffer, ChannelError, ChannelOptions, Result};
use crate::qp::{Access, QpAttrs};
use crate::types::{Psn, Qpn};
use crate::verbs::{Completion, CompletionKind, Device, Qp, QpSpec, RecvRequest, SendRequest, Status};

/// The frame's number, and zeros that keep the payload aligned as in other frames.
const HEADER: usize = 16;
const PIECE: usize = 512;

#[derive(Debug, Default)]
pub(super) struct LargeFrames {
    /// The receives, and then the frames to send.
    room: Buffer,
    /// The bytes in a large frame. Without any it is 0.
    size: usize,
    id: u64,
    qp: Option<(Qp, Qpn)>,
    is_wanted: bool,
    stage: Stage,
    told: Stage,
    theirs: Notice,
    /// Frames by their numbers, which count the probes too.
    sent: u64,
    completed: u64,
    announced: u64,
    arrived: u64,
    released: u64,
    /// For each place, the count of data frames at its last marker.
    markers: [u64; LARGE_FRAMES],
    /// How many keep-alives have been due since it last moved on.
    waited: u32,
}

impl LargeFrames {
    pub fn new(room: Buffer, token: u32) -> Self {
        Self { room, size: room.length / (2 * LARGE_FRAMES), id: u64::from(token) << 32, ..Self::default() }
    }

    /// The size of the frames, once they carry data.
    pub fn proven_size(&self) -> Option<usize> {
        ([self.stage, self.told, self.theirs.stage] == [Stage::Proven; 3]).then_some(self.size)
    }

    /// How many of these bytes belong in the next large frame. One that is less than half full is no gain.
    pub fn share(&mut self, length: usize) -> Option<usize> {
        let is_long = self.size > 0 && length >= self.size / 2;
        self.is_wanted |= is_long;
        self.proven_size().filter(|_| is_long).map(|size| length.min(size - HEADER))
    }

    pub fn has_room(&self, credits: &Credits) -> bool {
        self.sent - self.completed < LARGE_FRAMES as u64 && self.markers[index(self.sent)] <= credits.data_returned
    }

    fn received(&self, number: u64) -> Buffer {
        Buffer { length: self.size, ..self.room.after(index(number) * self.size) }
    }

    fn outgoing(&self) -> Buffer {
        Buffer { length: self.size, ..self.room.after((LARGE_FRAMES + index(self.sent)) * self.size) }
    }

    /// Where the next frame's payload goes.
    pub fn next_payload(&self) -> Buffer {
        self.outgoing().after(HEADER)
    }

    /// Sends the whole frame, whatever it holds. `marker` is the count of data frames with its marker.
    pub fn send(&mut self, device: &mut dyn Device, marker: u64) -> Result<()> {
        let (Buffer { mr, offset, length }, (qp, _)) = (self.outgoing(), self.qp.ok_or(ChannelError::LargeFrame)?);
        device.write_region(mr, offset, &header(self.sent))?;
        self.markers[index(self.sent)] = marker;
        self.sent += 1;
        Ok(device.post_send(qp, &[SendRequest::send(self.id, mr.slice(offset, length as u32))])?)
    }

    /// Checks and counts a marker.
    pub fn announce(&mut self, length: u32) -> Result<()> {
        let fits = self.proven_size().is_some_and(|size| (1..=size - HEADER).contains(&(length as usize)));
        if !fits || self.announced - self.released == LARGE_FRAMES as u64 {
            return Err(ChannelError::Protocol("a marker for a large frame that cannot come"));
        }
        self.announced += 1;
        Ok(())
    }

    /// The payload of the frame that has this many unreleased ones before it. It is empty until that has come.
    pub fn payload(&self, before: u64, length: u32) -> Buffer {
        let number = self.released + before;
        let length = if number < self.arrived { length as usize } else { 0 };
        Buffer { length, ..self.received(number).after(HEADER) }
    }

    /// Frees the oldest frame, and posts its receive again if `repost`.
    pub fn release(&mut self, device: &mut dyn Device, repost: bool) -> Result<()> {
        self.released += 1;
        if repost { self.post_receive(device, self.released - 1) } else { Ok(()) }
    }

    fn post_receive(&self, device: &mut dyn Device, number: u64) -> Result<()> {
        let (Buffer { mr, offset, length }, Some((qp, _))) = (self.received(number), self.qp) else { return Ok(()) };
        Ok(device.post_recv(qp, &[RecvRequest::new(self.id, mr.slice(offset, length as u32))])?)
    }

    fn post_receives(&self, device: &mut dyn Device) -> Result<()> {
        (0..LARGE_FRAMES as u64).try_for_each(|number| self.post_receive(device, number))
    }

    pub fn owns(&self, completion: &Completion) -> bool {
        self.qp.is_some_and(|(_, qpn)| qpn == completion.qpn)
    }

    pub fn complete(&mut self, device: &mut dyn Device, completion: &Completion) -> Result<()> {
        if completion.status != Status::Success {
            return self.give_up(device);
        }
        if completion.kind == CompletionKind::Send {
            self.completed = self.sent.min(self.completed + 1);
            return Ok(());
        }
        let (frame, mut bytes) = (self.received(self.arrived), [0; PIECE]);
        device.read_region(frame.mr, frame.offset, &mut bytes[..HEADER])?;
        let mut is_intact = completion.length as usize == self.size && bytes[..HEADER] == header(self.arrived);
        for at in (0..self.size).step_by(PIECE).take_while(|_| self.stage == Stage::Listening) {
            device.read_region(frame.mr, frame.offset + at, &mut bytes)?;
            is_intact &= bytes == probe(self.arrived, at);
        }
        (self.arrived, self.waited) = (self.arrived + u64::from(is_intact), 0);
        if is_intact { Ok(()) } else { self.give_up(device) }
    }

    pub fn receive_notice(&mut self, device: &mut dyn Device, notice: Notice) -> Result<()> {
        if notice.stage == Stage::Closed {
            self.give_up(device)?;
        }
        self.theirs = notice;
        Ok(())
    }

    /// What the peer has not been told yet. The caller must send it.
    pub fn take_notice(&mut self) -> Option<Notice> {
        let (qpn, size_bits) = (self.qp.unwrap_or_default().1, self.size.max(1).ilog2() as u8);
        (core::mem::replace(&mut self.told, self.stage) != self.stage).then_some(Notice {
            stage: self.stage,
            size_bits,
            qpn,
        })
    }

    /// Takes the steps that have become possible. `first` is the channel's own queue pair.
    pub fn advance(&mut self, device: &mut dyn Device, first: Qp) -> Result<()> {
        let is_idle = !self.is_wanted && self.theirs.stage == Stage::Unused;
        if is_idle || self.stage == Stage::Closed || self.try_advance(device, first).is_ok() {
            return Ok(());
        }
        self.give_up(device)
    }

    fn try_advance(&mut self, device: &mut dyn Device, first: Qp) -> Result<()> {
        if self.stage == Stage::Unused && self.size > 0 {
            let (spec, device_frame) = (device.query_qp(first)?.spec, device.info().capabilities.frame_size);
            let depth = (LARGE_FRAMES * self.size) as u32 / device_frame.unwrap_or(1);
            let qp = device.create_qp(&QpSpec { send_depth: depth, recv_depth: depth, ..spec })?;
            let qpn = &mut self.qp.insert((qp, Qpn::default())).1;
            (*qpn, self.stage) = (device.query_qp(qp)?.qpn, Stage::Created);
        }
        let (qp, _) = self.qp.ok_or(ChannelError::LargeFrame)?;
        if self.stage == Stage::Created && self.theirs.stage >= Stage::Created {
            let (settings, psn) = (device.query_qp(first)?.settings, Psn::default());
            self.size = self.size.min(1 << self.theirs.size_bits);
            device.modify_qp(qp, &QpAttrs::init(settings.port, settings.pkey_index, Access::empty()))?;
            device.modify_qp(qp, &QpAttrs::rtr_uc(settings.path, settings.path_mtu, self.theirs.qpn, psn))?;
            device.modify_qp(qp, &QpAttrs::rts(psn))?;
            self.post_receives(device)?;
            self.stage = Stage::Listening;
        }
        while self.theirs.stage >= Stage::Listening && self.sent < LARGE_FRAMES as u64 {
            let Buffer { mr, offset, length } = self.outgoing();
            (0..length)
                .step_by(PIECE)
                .try_for_each(|at| device.write_region(mr, offset + at, &probe(self.sent, at)))?;
            self.send(device, 0)?;
        }
        if self.stage == Stage::Listening && self.arrived == LARGE_FRAMES as u64 {
            self.post_receives(device)?;
            (self.stage, self.announced, self.released) = (Stage::Proven, self.arrived, self.arrived);
        }
        Ok(())
    }

    /// Call it with each keep-alive. A side whose probes have come leaves the verdict to the other.
    pub fn check_timeout(&mut self, device: &mut dyn Device, options: &ChannelOptions) -> Result<()> {
        let is_waiting = matches!(self.stage, Stage::Created | Stage::Listening) || self.announced > self.arrived;
        let is_overdue = is_waiting && options.keep_alive.saturating_mul(self.waited) >= options.timeout;
        self.waited = if is_waiting { self.waited.saturating_add(1) } else { 0 };
        if is_overdue { self.give_up(device) } else { Ok(()) }
    }

    /// The channel goes on with small frames, unless large ones may have carried data.
    fn give_up(&mut self, device: &mut dyn Device) -> Result<()> {
        let was_in_use = self.proven_size().is_some();
        self.close(device);
        if was_in_use { Err(ChannelError::LargeFrame) } else { Ok(()) }
    }

    pub fn close(&mut self, device: &mut dyn Device) {
        self.stage = Stage::Closed;
        // It fails only on a device that has gone, and taken the queue pair with it.
        _ = self.qp.take().map(|(qp, _)| device.destroy_qp(qp));
    }
}

const fn index(number: u64) -> usize {
    number as usize % LARGE_FRAMES
}

const fn header(number: u64) -> [u8; HEADER] {
    ((number as u128) << 64).to_be_bytes()
}

/// A piece of a probe. No two of its words are alike, and its first piece starts with the header.
fn probe(number: u64, at: usize) -> [u8; PIECE] {
    let mut piece = [0; PIECE];
    for (word, offset) in piece.chunks_mut(8).zip((at as u64..).step_by(8)) {
        word.copy_from_slice(&(number << 32 | offset).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes());
    }
    if at == 0 {
        piece[..HEADER].copy_from_slice(&header(number));
    }
    piece
}
