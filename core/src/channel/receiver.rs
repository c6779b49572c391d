//! The incoming direction: holds data frames until the reader has taken them.
//!
//! Frames are released in order, and a rendezvous request only when all its bytes are here. So the one count of
//! released frames returns credits, frees the sender's buffers, and confirms the end mark.

use super::backlog::{Backlog, Frame};
use super::frame::{Header, Kind, MAX_HEADER, OVERWRITTEN};
use super::growth::Level;
use super::layout::{BOUNCE_BUFFERS, MAX_FRAMES};
use super::request_id::Work;
use super::work_queues::WorkQueues;
use super::{Buffer, ChannelError, Label, Next, Result};
use crate::types::RemoteAddress;
use crate::verbs::Device;

/// The bytes of one READ. Each completion shows that the peer is alive, even on a slow link.
const LONGEST_READ: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
struct Held {
    slot: u16,
    length: u32,
    marks: Marks,
    bytes: Bytes,
}

flags! {
    struct Marks: u8 {
        const WANTS_REPORT = 1;
        const ENDS_MESSAGE = 1 << 1;
    }
}

/// Where a held frame's payload is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Bytes {
    #[default]
    Here,
    /// READs are still bringing it.
    Reading,
    /// In a large frame. The held length is then the payload's.
    Large,
}

/// The message that the reader is at.
#[derive(Clone, Copy, Debug)]
struct Incoming {
    label: Label,
    /// The bytes that were copied out, or that READs into the reader's buffer have asked for.
    taken: u64,
    origin: Origin,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    /// What is left of the payload of the frame that the reader is at, if it has been opened.
    Frames(Option<Buffer>),
    /// The peer's memory, and how many of its bytes were asked into the bounce buffers, and are there.
    Rendezvous { source: RemoteAddress, asked: u64, landed: u64 },
}

/// A place for bytes.
pub(super) enum Sink<'a> {
    Slice(&'a mut [u8]),
    Region(Buffer),
    /// It is shown each piece, with the count of the bytes before. The slice limits them, and takes those that
    /// cannot be shown in place.
    Visitor(&'a mut [u8], &'a mut dyn FnMut(usize, &[u8])),
}

impl Sink<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Slice(bytes) | Self::Visitor(bytes, _) => bytes.len(),
            Self::Region(buffer) => buffer.length,
        }
    }

    fn fill(&mut self, device: &mut dyn Device, at: usize, from: Buffer) -> Result<()> {
        Ok(match self {
            Self::Slice(bytes) => device.read_region(from.mr, from.offset, &mut bytes[at..at + from.length]),
            Self::Region(buffer) => from.copy_to(device, buffer.mr, buffer.offset + at),
            Self::Visitor(spare, visit) => match device.view_region(from.mr, from.offset, from.length) {
                Some(bytes) => {
                    visit(at, bytes);
                    Ok(())
                }
                None => {
                    let spare = &mut spare[..from.length];
                    device.read_region(from.mr, from.offset, spare).map(|()| visit(at, spare))
                }
            },
        }?)
    }
}

#[derive(Debug)]
pub(super) struct Receiver {
    /// By the frame's number, which wraps.
    held: [Held; MAX_FRAMES as usize],
    /// How many data frames have come into `held`.
    arrived: u64,
    /// Those that have come after them.
    backlog: Backlog,
    /// How many of those the reader has passed.
    passed: u64,
    /// The bytes that the newest message still lacks.
    lacking: u64,
    end_has_arrived: bool,
    pub end_was_read: bool,
    current: Option<Incoming>,
    /// What is left of the registered buffer that the current message goes to.
    target: Option<Buffer>,
    /// Whether READs must keep out of that buffer, because their bytes may land in any order.
    pub bounces_all: bool,
    /// The bytes that have been copied out, or that READs have asked for.
    pub bytes: u64,
    messages_passed: u64,
    /// How many messages have wholly reached the reader.
    pub messages_received: u64,
    /// How many of those have been released, which tells the peer that they were delivered.
    messages_released: u64,
    /// The count of a message whose last frame is held until the program has got it.
    pub unconfirmed: Option<u64>,
}

impl Receiver {
    pub fn new() -> Self {
        Self {
            held: [Held::default(); MAX_FRAMES as usize],
            arrived: 0,
            backlog: Backlog::default(),
            bytes: 0,
            passed: 0,
            lacking: 0,
            end_has_arrived: false,
            end_was_read: false,
            current: None,
            target: None,
            bounces_all: false,
            messages_passed: 0,
            messages_received: 0,
            messages_released: 0,
            unconfirmed: None,
        }
    }

    fn held(&mut self, number: u64) -> &mut Held {
        &mut self.held[number as usize % MAX_FRAMES as usize]
    }

    /// Checks that a data frame may come now, and keeps it.
    pub fn arrive(
        &mut self,
        queues: &mut WorkQueues,
        device: &mut dyn Device,
        slot: u16,
        header: &Header,
    ) -> Result<()> {
        let unreleased = self.arrived - queues.credits.data_released + u64::from(self.backlog.len());
        if unreleased >= queues.block.receive_window().into() {
            return Err(ChannelError::Protocol("more frames than it had credit for"));
        }
        let expected = match (header.kind, self.lacking) {
            _ if self.end_has_arrived => Err("a frame after its end mark"),
            (Kind::More | Kind::Marker(_), lacking) => Ok(lacking),
            (_, 1..) => Err("something else in the middle of a message"),
            (Kind::Start(label), _) => Ok(label.length),
            (Kind::Rendezvous(..), _) if !queues.layout.options.direct => {
                Err("a rendezvous request, though this side cannot READ")
            }
            (Kind::Rendezvous(Label { length: 0, .. }, _), _) => Err("a rendezvous request of no bytes"),
            _ => Ok(0),
        };
        let (bytes, payload, length) = match header.kind {
            Kind::Marker(length) => queues.large.announce(length).map(|()| (Bytes::Large, length, length))?,
            kind => (Bytes::Here, header.payload, kind.header_size() as u32 + header.payload),
        };
        let lacking = expected.map_err(ChannelError::Protocol)?.checked_sub(payload.into());
        self.lacking = lacking.ok_or(ChannelError::Protocol("more bytes than its message has"))?;
        self.end_has_arrived = header.kind == Kind::End;
        if unreleased >= MAX_FRAMES.into() || self.backlog.len() > 0 {
            return self.backlog.push(queues, device, slot);
        }
        self.hold(Frame { slot, length, wants_report: header.wants_report }, bytes);
        Ok(())
    }

    #[inline]
    fn hold(&mut self, Frame { slot, length, wants_report }: Frame, bytes: Bytes) {
        let marks = if wants_report { Marks::WANTS_REPORT } else { Marks::empty() };
        *self.held(self.arrived) = Held { slot, length, marks, bytes };
        self.arrived += 1;
    }

    /// Moves frames from the backlog to the records that are free. Returns whether there was one.
    #[inline]
    pub fn take_backlog(&mut self, queues: &WorkQueues, device: &dyn Device) -> Result<bool> {
        let before = self.arrived;
        while self.backlog.len() > 0 && self.arrived - queues.credits.data_released < MAX_FRAMES.into() {
            let frame = self.backlog.pop(queues, device)?;
            self.hold(frame, Bytes::Here);
        }
        Ok(self.arrived > before)
    }

    /// Each frame that is held now will be reported when it is released.
    pub fn report_held(&mut self, queues: &WorkQueues) {
        (queues.credits.data_released..self.arrived).for_each(|number| self.held(number).marks |= Marks::WANTS_REPORT);
        self.backlog.report_all();
    }

    /// The label of the message that the reader is at, and how many of its bytes are left.
    pub fn peek(&mut self, queues: &mut WorkQueues, device: &mut dyn Device) -> Result<Next<(Label, u64)>> {
        if self.end_was_read {
            return Ok(Next::End);
        }
        if self.target.is_some() || (self.current.is_none() && self.passed == self.arrived) {
            return Ok(Next::Pending);
        }
        if let Some(Incoming { label, taken, .. }) = self.current {
            return Ok(Next::Ready((label, label.length - taken)));
        }
        let (Held { slot, length, .. }, mut bytes) = (*self.held(self.passed), [0; MAX_HEADER]);
        queues.read_frame(device, slot, &mut bytes)?;
        let (label, origin) = match Header::parse(&bytes, length)?.kind {
            kind @ Kind::Start(label) => (label, Origin::Frames(Some(self.payload(queues, kind)))),
            Kind::Rendezvous(label, source) => (label, Origin::Rendezvous { source, asked: 0, landed: 0 }),
            // The end mark vouches for all before it, so it waits for the READs.
            Kind::End if queues.credits.data_released < self.passed => return Ok(Next::Pending),
            Kind::End => {
                self.end_was_read = true;
                self.passed += 1;
                return Ok(Next::End);
            }
            _ => return Err(OVERWRITTEN),
        };
        self.current = Some(Incoming { label, taken: 0, origin });
        Ok(Next::Ready((label, label.length)))
    }

    /// Whether the message that the reader is at is a rendezvous, of which no READ has been posted.
    pub fn is_at_rendezvous(&self) -> bool {
        matches!(self.current, Some(Incoming { origin: Origin::Rendezvous { asked: 0, .. }, taken: 0, .. }))
    }

    /// The payload of the frame that the reader is at.
    fn payload(&mut self, queues: &WorkQueues, kind: Kind) -> Buffer {
        match *self.held(self.passed) {
            Held { bytes: Bytes::Large, length, .. } => {
                let before =
                    (queues.credits.data_released..self.passed).filter(|at| self.held(*at).bytes == Bytes::Large);
                queues.large.payload(before.count() as u64, length)
            }
            Held { slot, length, .. } => {
                Buffer { length: length as usize, ..queues.block.receive(slot) }.after(kind.header_size())
            }
        }
    }

    /// Copies what has come of the current message. Returns how much, and whether that ended it.
    pub fn copy(
        &mut self,
        queues: &mut WorkQueues,
        device: &mut dyn Device,
        mut sink: Sink<'_>,
    ) -> Result<(usize, bool)> {
        let Some(mut message) = self.current else { return Ok((0, false)) };
        let mut done = 0;
        let is_last = loop {
            let ready = self.ready_bytes(queues, &message);
            let length = ready.length.min(sink.len() - done);
            if length > 0 {
                sink.fill(device, done, Buffer { length, ..ready })?;
            }
            done += length;
            message.taken += length as u64;
            if message.taken >= message.label.length {
                break true;
            }
            match &mut message.origin {
                Origin::Frames(rest @ Some(_)) if ready.length == 0 => (*rest, self.passed) = (None, self.passed + 1),
                _ if length == 0 => break false,
                Origin::Frames(rest) if length == ready.length => (*rest, self.passed) = (None, self.passed + 1),
                Origin::Frames(rest) => *rest = Some(ready.after(length)),
                Origin::Rendezvous { .. } => {}
            }
        };
        self.bytes += done as u64;
        if is_last {
            self.pass_message();
        } else {
            fill_bounce_buffers(queues, device, &mut message)?;
            self.current = Some(message);
        }
        Ok((done, is_last))
    }

    /// The next bytes of the message that lie together in the block.
    fn ready_bytes(&mut self, queues: &WorkQueues, message: &Incoming) -> Buffer {
        match message.origin {
            Origin::Frames(Some(rest)) => rest,
            Origin::Frames(None) if self.passed < self.arrived => self.payload(queues, Kind::More),
            Origin::Frames(None) => Buffer::default(),
            Origin::Rendezvous { landed, .. } => {
                let size = queues.block.bounce_size();
                let length = (landed - message.taken).min(size - message.taken % size);
                queues.block.bounce(message.taken, length)
            }
        }
    }

    fn pass_message(&mut self) {
        self.held(self.passed).marks |= Marks::ENDS_MESSAGE;
        self.passed += 1;
        self.messages_passed += 1;
        (self.current, self.target) = (None, None);
    }

    /// Sends the rest of the current message to a buffer that fits it, and returns the message's count.
    pub fn aim(&mut self, target: Buffer, needs_confirming: bool) -> u64 {
        let count = self.messages_passed + 1;
        self.target = Some(target);
        if needs_confirming {
            self.unconfirmed = Some(count);
        }
        count
    }

    /// Moves what it can into the registered buffer.
    pub fn fill_target(&mut self, queues: &mut WorkQueues, device: &mut dyn Device) -> Result<()> {
        while let (Some(target), Some(message)) = (self.target, &mut self.current) {
            let (Origin::Rendezvous { source, asked: 0, .. }, false) = (message.origin, self.bounces_all) else {
                let (length, is_last) = self.copy(queues, device, Sink::Region(target))?;
                self.target = (!is_last).then(|| target.after(length));
                break;
            };
            if !queues.may_read() {
                break;
            }
            let left = message.label.length - message.taken;
            let length = left.min(LONGEST_READ.min(queues.layout.max_message).into());
            let work = if length == left { Work::LastRead(self.passed as u8) } else { Work::Read };
            queues.post_read(device, work, Buffer { length: length as usize, ..target }, source.plus(message.taken))?;
            (message.taken, self.bytes) = (message.taken + length, self.bytes + length);
            self.target = Some(target.after(length as usize));
            if length == left {
                self.held(self.passed).bytes = Bytes::Reading;
                self.pass_message();
            }
        }
        Ok(())
    }

    /// A READ has completed.
    pub fn read_completed(&mut self, queues: &WorkQueues, work: Work) {
        match (work, &mut self.current) {
            (Work::LastRead(number), _) => self.held(number.into()).bytes = Bytes::Here,
            (Work::BounceRead, Some(Incoming { origin: Origin::Rendezvous { asked, landed, .. }, .. })) => {
                *landed = landed.saturating_add(queues.block.bounce_size()).min(*asked);
            }
            _ => {}
        }
    }

    /// Releases the frames that the reader is done with, and posts their receives again if `repost`.
    pub fn release(&mut self, queues: &mut WorkQueues, device: &mut dyn Device, repost: bool) -> Result<()> {
        let first = queues.credits.data_released;
        while queues.credits.data_released < self.passed {
            let held = *self.held(queues.credits.data_released);
            if held.bytes == Bytes::Reading {
                break;
            }
            if held.marks.contains(Marks::ENDS_MESSAGE) {
                self.messages_received = self.messages_released + 1;
                if self.unconfirmed == Some(self.messages_received) {
                    break;
                }
                self.messages_released += 1;
            }
            queues.credits.data_released += 1;
            queues.credits.report_wanted |= held.marks.contains(Marks::WANTS_REPORT);
            if held.bytes == Bytes::Large {
                queues.large.release(device, repost)?;
            }
        }
        let released = first..queues.credits.data_released;
        if repost && !released.is_empty() {
            queues.post_receives(device, released.map(|number| self.held(number).slot))?;
        }
        Ok(())
    }

    /// Goes on with READs into the bounce buffers that had found the send queue full.
    pub fn resume_bounce_reads(&mut self, queues: &mut WorkQueues, device: &mut dyn Device) -> Result<()> {
        match &mut self.current {
            Some(message @ Incoming { origin: Origin::Rendezvous { asked: 1.., .. }, .. }) => {
                fill_bounce_buffers(queues, device, message)
            }
            _ => Ok(()),
        }
    }
}

/// Starts a READ into each free bounce buffer, if the message is a rendezvous request.
fn fill_bounce_buffers(queues: &mut WorkQueues, device: &mut dyn Device, message: &mut Incoming) -> Result<()> {
    let Origin::Rendezvous { source, asked, .. } = &mut message.origin else { return Ok(()) };
    if message.label.length > u64::from(BOUNCE_BUFFERS) * queues.block.bounce_size() {
        queues.growth.want(Level::Full);
    }
    while *asked < message.label.length && queues.may_read() {
        let unread = *asked - message.taken;
        if queues.block.has_larger_bounce_at(*asked) {
            // The reader must first empty the small buffers.
            if unread > 0 {
                break;
            }
            queues.block.use_larger_bounce();
        }
        let size = queues.block.bounce_size();
        if unread > u64::from(BOUNCE_BUFFERS - 1) * size {
            break;
        }
        let length = size.min(message.label.length - *asked);
        let into = queues.block.bounce(*asked, length);
        queues.post_read(device, Work::BounceRead, into, source.plus(*asked))?;
        *asked += length;
    }
    Ok(())
}
