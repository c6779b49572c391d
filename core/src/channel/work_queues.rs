//! The queue pair and the block: builds frames, posts requests, and keeps the queues from overflowing.

use super::block::Block;
use super::credits::Credits;
use super::frame::{Header, Kind};
use super::growth::{Growth, Level, is_too_small_for_path};
use super::large_frames::LargeFrames;
use super::layout::{MAX_INLINE, MAX_READS, ONE_SIDED_SENDS};
use super::protocol::MAX_CONTROL_FRAME;
use super::request_id::{Frames, RequestId, Work};
use super::{Buffer, Direction, Layout, OneSidedRequest, Result};
use crate::types::{RemoteAddress, Transport};
use crate::verbs::{Device, Payload, Qp, RecvRequest, SendFlags, SendRequest, Sge};

/// The most requests in one call to the device.
const BATCH: usize = 16;

pub(super) type Batch<'a> = heapless::Vec<SendRequest<'a>, BATCH>;

/// Bytes to put into frames.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Slice(&'a [u8]),
    Region(Buffer),
}

impl Source<'_> {
    pub const NOTHING: Self = Self::Slice(&[]);

    pub fn len(self) -> usize {
        match self {
            Self::Slice(bytes) => bytes.len(),
            Self::Region(buffer) => buffer.length,
        }
    }

    pub fn part(self, start: usize, length: usize) -> Self {
        match self {
            Self::Slice(bytes) => Self::Slice(&bytes[start..start + length]),
            Self::Region(buffer) => Self::Region(Buffer { length, ..buffer.after(start) }),
        }
    }

    pub fn copy_to(self, device: &mut dyn Device, Buffer { mr, offset, .. }: Buffer) -> Result<()> {
        Ok(match self {
            Self::Slice(bytes) => device.write_region(mr, offset, bytes),
            Self::Region(buffer) => buffer.copy_to(device, mr, offset),
        }?)
    }
}

#[derive(Debug)]
pub(super) struct WorkQueues {
    pub layout: Layout,
    pub block: Block,
    pub credits: Credits,
    pub growth: Growth,
    pub large: LargeFrames,
    /// Whether requests may be posted: the channel has started and not failed, and a responder has heard.
    pub is_open: bool,
    /// Whether the last frame of each message asks for a report, so that its delivery is known at once.
    pub wants_receipts: bool,
    /// The same, but the owner has asked, so a node's queue leaves it alone.
    pub always_wants_receipts: bool,
    /// Whether the bytes of a READ into the reader's buffer may land in any order.
    pub reads_in_any_order: bool,
    /// The number of the next frame.
    pub sequence: u32,
    /// The most bytes in a sideband frame, or 0 if there is no sideband.
    pub sideband_size: usize,
    qp: Qp,
    token: u32,
    posted: Frames,
    completed: Frames,
    unsignalled: u32,
    reads: u32,
    one_sided: u32,
    is_probing: bool,
}

impl WorkQueues {
    pub fn new(layout: Layout, qp: Qp, block: Buffer, token: u32) -> Self {
        let (section, (level, highest)) = (layout.first_section(), layout.levels());
        Self {
            layout,
            block: Block::new(block, &section),
            growth: Growth::new(level, highest),
            credits: Credits::default(),
            large: LargeFrames::new(Buffer { length: layout.block_size(), ..block }.after(section.size()), token),
            is_open: false,
            wants_receipts: false,
            always_wants_receipts: false,
            reads_in_any_order: !layout.options.in_order,
            sequence: 0,
            sideband_size: 0,
            qp,
            token,
            posted: Frames::default(),
            completed: Frames::default(),
            unsignalled: 0,
            reads: 0,
            one_sided: 0,
            is_probing: false,
        }
    }

    pub fn qp(&self) -> Qp {
        self.qp
    }

    pub fn token(&self) -> u32 {
        self.token
    }

    fn id(&self, work: Work) -> u64 {
        RequestId { work, posted: self.posted }.pack(self.token)
    }

    pub fn post_receives(&self, device: &mut dyn Device, slots: impl Iterator<Item = u16>) -> Result<()> {
        let mut requests =
            slots.map(|slot| RecvRequest::new(self.id(Work::Receive(slot)), sge(self.block.receive(slot))));
        loop {
            let batch: heapless::Vec<_, BATCH> = requests.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            device.post_recv(self.qp, &batch)?;
        }
    }

    /// Copies out the start of a received frame.
    pub fn read_frame(&self, device: &dyn Device, slot: u16, into: &mut [u8]) -> Result<()> {
        let frame = self.block.receive(slot);
        Ok(device.read_region(frame.mr, frame.offset, into)?)
    }

    /// How many data frames can be sent now.
    pub fn room(&self) -> u32 {
        let unborrowed = self.data_places() - self.one_sided.saturating_sub(ONE_SIDED_SENDS);
        let places = self.block.data_count().min(unborrowed) - self.data_in_flight();
        if self.is_open { places.min(self.credits.for_data()) } else { 0 }
    }

    fn data_in_flight(&self) -> u32 {
        self.posted.data.wrapping_sub(self.completed.data).into()
    }

    /// The send queue's places for data frames.
    fn data_places(&self) -> u32 {
        self.block.data_count().max(self.layout.options.frames)
    }

    /// A quarter of the data frames' places is never lent, because so many may wait for a signalled one.
    pub fn one_sided_room(&self) -> u32 {
        let places = self.data_places();
        let lent = places - self.data_in_flight().max(places.div_ceil(4));
        if self.is_open { (ONE_SIDED_SENDS + lent).saturating_sub(self.one_sided) } else { 0 }
    }

    pub fn post_one_sided(&mut self, device: &mut dyn Device, requests: &[OneSidedRequest]) -> Result<()> {
        self.one_sided += requests.len() as u32;
        let build = |&OneSidedRequest { direction, local, remote }: &OneSidedRequest| {
            let id = self.id(Work::OneSided(direction));
            let mut request = match direction {
                Direction::Read => SendRequest::read(id, local, remote),
                Direction::Write => return SendRequest::write(id, local, remote),
            };
            request.flags.set(SendFlags::IN_ANY_ORDER, cfg!(feature = "shm") && !self.layout.options.in_order);
            request
        };
        requests.chunks(BATCH).try_for_each(|some| self.post(device, &mut some.iter().map(build).collect()))
    }

    /// The sender has more than there is room for. Returns whether a report is now due, to ask the peer to grow.
    pub fn lacks_room(&mut self, device: &dyn Device) -> bool {
        if !self.is_open {
            return false;
        }
        let is_too_small =
            |_: &Level| device.statistics(self.qp).is_ok_and(|its| is_too_small_for_path(self.credits.window, &its));
        let level = self.growth.level_to_review(self.credits.data_sent).filter(is_too_small);
        let is_news = self.growth.want_window(level.unwrap_or(Level::Full));
        self.credits.report_wanted |= is_news;
        is_news
    }

    /// Takes the memory of the next level into use, and tells the peer of its receives.
    pub fn grow(&mut self, device: &mut dyn Device, memory: Buffer, level: Level) -> Result<()> {
        let posted = self.block.receive_count() as u16;
        self.block.extend(level, memory, &self.layout.further_section(self.growth.level(), level));
        self.growth.grew(level);
        self.credits.report_wanted = true;
        self.post_receives(device, posted..self.block.receive_count() as u16)
    }

    fn header(&mut self, kind: Kind, wants_report: bool, payload: usize) -> Header {
        let sequence = self.sequence;
        self.sequence = sequence.wrapping_add(1);
        let (growth, report) = (self.growth.fields(), self.credits.report());
        Header { kind, wants_report, growth, sequence, payload: payload as u32, report }
    }

    /// Adds a data frame to `batch`, which the caller must [`WorkQueues::post`]. There must be room.
    pub fn send_data(
        &mut self,
        device: &mut dyn Device,
        batch: &mut Batch<'_>,
        kind: Kind,
        payload: Source<'_>,
        ends_message: bool,
    ) -> Result<()> {
        let wants_receipt = ends_message && (self.wants_receipts || self.always_wants_receipts);
        let is_urgent = wants_receipt || matches!(kind, Kind::Rendezvous(..) | Kind::End | Kind::Marker(_));
        let wants_report = self.credits.spend_on_data(is_urgent);
        self.growth.count_frame(self.credits.data_sent);
        let mut frame = [0; MAX_INLINE as usize];
        self.header(kind, wants_report, payload.len()).emit(&mut frame);
        let header_size = kind.header_size();
        let length = header_size + payload.len();
        let place = self.block.next_data(length);
        self.posted.data = self.posted.data.wrapping_add(1);

        if length <= self.layout.max_inline as usize && batch.is_empty() {
            let rest = &mut frame[header_size..length];
            match payload {
                Source::Slice(bytes) => rest.copy_from_slice(bytes),
                Source::Region(buffer) => device.read_region(buffer.mr, buffer.offset, rest)?,
            }
            return Ok(device.post_send(self.qp, &[self.data_request(Payload::Inline(&frame[..length]))])?);
        }
        Source::Slice(&frame[..header_size]).copy_to(device, place)?;
        payload.copy_to(device, place.after(header_size))?;
        if batch.is_full() {
            self.post(device, batch)?;
        }
        batch.extend([self.data_request(sge(place).into())]);
        Ok(())
    }

    fn data_request<'a>(&mut self, payload: Payload<'a>) -> SendRequest<'a> {
        let request = SendRequest::send(self.id(Work::Frame), payload);
        self.unsignalled += 1;
        // Thunderbolt is only known to work with every send signalled.
        if self.layout.transport == Transport::Rc && self.unsignalled < self.block.data_count().div_ceil(4) {
            return request.unsignalled();
        }
        self.unsignalled = 0;
        request
    }

    pub fn post(&self, device: &mut dyn Device, batch: &mut Batch<'_>) -> Result<()> {
        if !batch.is_empty() {
            device.post_send(self.qp, batch)?;
            batch.clear();
        }
        Ok(())
    }

    /// How many control frames have not completed.
    pub fn controls_in_flight(&self) -> u8 {
        self.posted.control.wrapping_sub(self.completed.control)
    }

    pub fn may_send_report(&self) -> bool {
        self.is_open && self.credits.allow_control() && self.controls_in_flight() < self.credits.control_window()
    }

    /// A report must always find a credit and a place.
    pub fn may_send_sideband(&self) -> bool {
        self.is_open
            && self.credits.controls_left() > 1
            && self.controls_in_flight() + 1 < self.credits.control_window()
    }

    pub fn send_sideband(&mut self, device: &mut dyn Device, head: &[u8], tail: Option<Buffer>) -> Result<()> {
        let (start, length) = (Kind::Sideband.header_size(), head.len() + tail.map_or(0, |tail| tail.length));
        if tail.is_none() && start + length <= MAX_CONTROL_FRAME {
            return self.send_control(device, Kind::Sideband, false, head);
        }
        // The frame takes its number only once nothing can refuse its bytes, so that an abort can follow.
        let place = self.block.control(self.posted.control, start + length);
        Source::Slice(head).copy_to(device, place.after(start))?;
        tail.map_or(Ok(()), |tail| Source::Region(tail).copy_to(device, place.after(start + head.len())))?;
        let mut header = [0; MAX_CONTROL_FRAME];
        self.credits.spend_on_control();
        self.header(Kind::Sideband, false, length).emit(&mut header);
        Source::Slice(&header[..start]).copy_to(device, place)?;
        (self.posted.control, self.unsignalled) = (self.posted.control.wrapping_add(1), 0);
        Ok(device.post_send(self.qp, &[SendRequest::send(self.id(Work::Frame), sge(place))])?)
    }

    pub fn send_control(&mut self, device: &mut dyn Device, kind: Kind, wants_report: bool, body: &[u8]) -> Result<()> {
        let mut frame = [0; MAX_CONTROL_FRAME];
        self.credits.spend_on_control();
        self.header(kind, wants_report, body.len()).emit(&mut frame);
        let length = kind.header_size() + body.len();
        let place = self.block.control(self.posted.control, length);
        frame[kind.header_size()..length].copy_from_slice(body);
        self.posted.control = self.posted.control.wrapping_add(1);
        let payload = if length <= self.layout.max_inline as usize {
            Payload::Inline(&frame[..length])
        } else {
            device.write_region(place.mr, place.offset, &frame[..length])?;
            sge(place).into()
        };
        self.unsignalled = 0;
        Ok(device.post_send(self.qp, &[SendRequest::send(self.id(Work::Frame), payload)])?)
    }

    /// An empty WRITE needs no key, and no receive, so the peer's application need not run.
    pub fn probe(&mut self, device: &mut dyn Device) -> Result<()> {
        if self.is_open && !self.is_probing {
            self.is_probing = true;
            let request = SendRequest::write(self.id(Work::Probe), Payload::EMPTY, RemoteAddress::default());
            device.post_send(self.qp, &[request])?;
        }
        Ok(())
    }

    pub fn may_read(&self) -> bool {
        self.is_open && self.reads < MAX_READS
    }

    pub fn post_read(&mut self, device: &mut dyn Device, work: Work, into: Buffer, from: RemoteAddress) -> Result<()> {
        self.reads += 1;
        let mut request = SendRequest::read(self.id(work), sge(into), from);
        if cfg!(feature = "shm") && (work == Work::BounceRead || self.reads_in_any_order) {
            request.flags |= SendFlags::IN_ANY_ORDER;
        }
        Ok(device.post_send(self.qp, &[request])?)
    }

    /// Frees the send queue up to this request, and says whether it was one that is outstanding.
    pub fn complete(&mut self, RequestId { work, posted }: RequestId) -> bool {
        // Soft-iWARP completes later frames while a READ waits for its data, so its counts may be old.
        if matches!(work, Work::BounceRead | Work::Read | Work::LastRead(_)) {
            return self.reads.checked_sub(1).map(|left| self.reads = left).is_some();
        }
        if let Work::OneSided(_) = work {
            return self.one_sided.checked_sub(1).map(|left| self.one_sided = left).is_some();
        }
        let (from, to) = (self.completed, self.posted);
        if posted.data.wrapping_sub(from.data) > to.data.wrapping_sub(from.data)
            || posted.control.wrapping_sub(from.control) > to.control.wrapping_sub(from.control)
        {
            return false;
        }
        self.is_probing &= work != Work::Probe;
        self.completed = posted;
        true
    }
}

/// `buffer` is shorter than 4 GiB.
#[inline]
fn sge(buffer: Buffer) -> Sge {
    buffer.mr.slice(buffer.offset, buffer.length as u32)
}
