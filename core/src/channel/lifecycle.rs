//! A channel from its start to its end: completions, time and failure.

use core::mem;

use super::frame::{Header, Kind, MAX_HEADER};
use super::growth::Level;
use super::layout::first_level;
use super::liveness::{KeepAliveStep, KeepAliveTimer};
use super::protocol::{CONTROL_CREDITS, MAX_CONTROL_FRAME, MOST_FURTHER_CREDITS};
use super::receiver::Receiver;
use super::request_id::{RequestId, Work};
use super::sender::Sender;
use super::suspicion::{Suspicion, SuspicionStep};
use super::work_queues::WorkQueues;
use super::{Abort, Buffer, ChannelError, HELLO_SIZE, Layout, Liveness, Result, token};
use crate::qp::Access;
use crate::types::{Instant, LinkLayer, PortState, Qpn, Transport};
use crate::verbs::{Cause, Completion, Device, Error, LinkKind, Qp, Statistics, Status};

/// Which side of the connection a channel is. The two sides must differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// It sends the first frame, as iWARP demands of the side that connected.
    Initiator,
    /// It sends nothing until it has heard from the initiator.
    Responder,
}

/// The last frame that this side owes its peer: the report of the peer's end mark, or an abort.
#[derive(Debug, PartialEq, Eq)]
enum LastFrame {
    NotDue,
    /// An abort that waits until a frame may be sent.
    Owed(Abort),
    /// It has left once this many more control frames have completed.
    InFlight(u8),
    Done,
}

/// One end of a channel. When it is over, call [`Channel::release`] and destroy the queue pair,
/// and then the block is free.
#[derive(Debug)]
pub struct Channel {
    pub(super) queues: WorkQueues,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    pub(super) timer: KeepAliveTimer,
    /// The slot and the length of each sideband frame that the owner has yet to take.
    pub(super) sideband: heapless::Deque<(u16, u16), { (CONTROL_CREDITS + MOST_FURTHER_CREDITS) as usize }>,
    /// By direction, the one-sided requests of whose success the owner has yet to hear.
    pub(super) completed: [u32; 2],
    suspicion: Option<Suspicion>,
    qpn: Qpn,
    role: Option<Role>,
    is_direct: bool,
    /// Whether its device knows when requests last got further.
    has_statistics: bool,
    has_receives: bool,
    has_received: bool,
    next_sequence: u32,
    pub(super) owes_ping: bool,
    holds_report: bool,
    last_frame: LastFrame,
    failure: Option<ChannelError>,
}

impl Channel {
    /// A channel on a queue pair that has no other use. `block` is its alone, and may be part of a
    /// larger region. `token` comes back in [`token`](super::token) of each of its completions.
    pub fn new(device: &dyn Device, layout: &Layout, qp: Qp, block: Buffer, token: u32) -> Result<Self> {
        block.check(device, Access::LOCAL_WRITE)?;
        if block.length < layout.block_size() {
            return Err(ChannelError::Misuse("the block is too small; give it the layout's block_size"));
        }
        let info = device.query_qp(qp)?;
        let spec = info.spec;
        if spec.transport != layout.transport
            || spec.srq.is_some()
            || spec.send_depth < layout.send_depth()
            || spec.recv_depth < layout.recv_depth()
        {
            return Err(ChannelError::Misuse("the queue pair does not fit; create it from the layout's qp_spec"));
        }
        let mut layout = *layout;
        layout.max_inline = layout.max_inline.min(spec.max_inline);
        Ok(Self {
            queues: WorkQueues::new(layout, qp, block, token),
            sender: Sender::default(),
            receiver: Receiver::new(),
            timer: KeepAliveTimer::default(),
            sideband: heapless::Deque::new(),
            completed: [0; 2],
            suspicion: None,
            qpn: info.qpn,
            role: None,
            is_direct: false,
            has_statistics: false,
            has_receives: false,
            has_received: false,
            next_sequence: 0,
            owes_ping: false,
            holds_report: false,
            last_frame: LastFrame::NotDue,
            failure: None,
        })
    }

    /// Posts the receives, unless that has been done. A responder must do this, or start, before it
    /// tells the initiator that it is ready. See [`Layout::takes_early_receives`].
    pub fn post_receives(&mut self, device: &mut dyn Device) -> Result<()> {
        if !self.has_receives {
            self.queues.post_receives(device, 0..self.queues.block.receive_count() as u16)?;
            self.has_receives = true;
        }
        Ok(())
    }

    /// Starts the channel on its queue pair in RTS, with the peer's [`Layout::hello`]. An initiator
    /// must know that the responder is ready. Call [`Channel::progress`] next, for the first deadline.
    pub fn start(&mut self, device: &mut dyn Device, role: Role, hello: [u8; HELLO_SIZE], now: Instant) -> Result<()> {
        if self.role.is_some() {
            return Err(ChannelError::Misuse("the channel has been started before; make a new one"));
        }
        let mut agreed = self.queues.layout.agree(hello)?;
        let settings = device.query_qp(self.queues.qp())?.settings;
        let (mut sideband, further_controls) = self.queues.layout.agree_on_sideband(hello).unwrap_or_default();
        if let (Transport::Uc, Some(buffer)) = (self.queues.layout.transport, settings.path.receive_buffer) {
            agreed.fit_socket(buffer, settings.path_mtu);
            sideband = sideband.min(MAX_CONTROL_FRAME);
        }
        self.queues.sideband_size =
            sideband.min(agreed.frame_size as usize).saturating_sub(Kind::Sideband.header_size());
        self.queues.credits.further_controls = further_controls;
        self.post_receives(device)?;
        self.sender.frame_size = agreed.frame_size as usize;
        self.receiver.bounces_all = agreed.in_order && !device.places_in_order(self.queues.qp());
        self.queues.credits.window = self.queues.growth.start(agreed.frames, first_level(hello));
        self.queues.credits.report_wanted |= role == Role::Initiator;
        (self.role, self.is_direct) = (Some(role), agreed.direct);
        self.has_statistics = device.statistics(self.queues.qp()).is_ok_and(|its| its.since_acknowledged.is_some());
        self.timer.start(now, &agreed);
        self.step(device, |_, _| Ok(()))?;
        self.check()
    }

    /// Takes one completion, and does all that it makes possible. One that a former channel with
    /// the same token left behind is ignored.
    pub fn handle(&mut self, device: &mut dyn Device, completion: &Completion) {
        // A failure is kept, and each later call returns it.
        if completion.qpn == self.qpn {
            let _ = self.step(device, |this, device| this.complete(device, completion));
        } else if self.queues.large.owns(completion) {
            let _ = self.step(device, |this, device| this.queues.large.complete(device, completion));
        }
    }

    /// Sends a keep-alive if one is due, and says when to call again. Completions never bring that
    /// time forward. Handle those that wait first. `None` means not started, or closed.
    pub fn progress(&mut self, device: &mut dyn Device, now: Instant) -> Option<Instant> {
        if self.role.is_none() || self.is_closed() {
            return None;
        }
        self.check_suspicion(device, now);
        let options = self.queues.layout.options;
        let is_due = self.has_statistics && now >= self.timer.deadline(&options);
        let statistics = is_due.then(|| device.statistics(self.queues.qp()).ok()).flatten();
        match self.timer.advance(now, &options, statistics.as_ref()) {
            KeepAliveStep::Wait => {}
            KeepAliveStep::SendKeepAlive => drop(self.step(device, Self::keep_alive)),
            KeepAliveStep::Dead => {
                let failure = self.explain_silence(device);
                self.fail(device, failure);
                self.last_frame = LastFrame::Done;
            }
        }
        let keep_alive = self.timer.deadline(&options);
        let deadline = self.suspicion.as_ref().map_or(keep_alive, |suspicion| suspicion.deadline().min(keep_alive));
        (!self.is_closed()).then_some(deadline)
    }

    /// Says that the peer's process seems to have ended, as when its TCP stream has closed. Call
    /// [`Channel::progress`] next, for the new deadline.
    ///
    /// After 100 ms the peer's channel is asked for a report. If no frame comes in the 500 ms that follow, this
    /// one fails with [`ChannelError::PeerGone`], and is closed. If both streams are complete, it just closes.
    pub fn suspect(&mut self, now: Instant) {
        if self.is_complete() && matches!(self.last_frame, LastFrame::InFlight(_)) {
            // A peer that has gone sends no ACK for the last report.
            self.last_frame = LastFrame::Done;
        }
        self.suspicion.get_or_insert(Suspicion::new(now));
    }

    fn check_suspicion(&mut self, device: &mut dyn Device, now: Instant) {
        let Some(suspicion) = &mut self.suspicion else { return };
        match suspicion.advance(now, &self.queues.credits) {
            SuspicionStep::Wait => {}
            // An empty WRITE would prove nothing: a forked child or iWARP can keep a dead process's queue pair up.
            SuspicionStep::SendPing => {
                self.owes_ping = true;
                let _ = self.step(device, |_, _| Ok(()));
            }
            SuspicionStep::Gone => {
                self.fail(device, ChannelError::PeerGone);
                self.last_frame = LastFrame::Done;
            }
        }
    }

    /// Fails the channel, and tells the peer the first 63 bytes of `reason`.
    pub fn abort(&mut self, device: &mut dyn Device, reason: &str) {
        self.abort_with(device, Abort::program(0, reason));
    }

    /// Fails the channel, and tells the peer why.
    pub fn abort_with(&mut self, device: &mut dyn Device, abort: Abort) {
        self.fail(device, ChannelError::Aborted(abort));
    }

    /// The rights to register its buffers with.
    pub fn access(&self) -> Access {
        self.queues.layout.access()
    }

    /// Why the channel has failed, if it has.
    pub fn failure(&self) -> Option<&ChannelError> {
        self.failure.as_ref()
    }

    /// Whether the channel is over, and has nothing more to tell its peer. Either it has failed, or
    /// each reader has met the other side's end mark. Until then, keep driving it.
    pub fn is_closed(&self) -> bool {
        let can_tell = self.role.is_some() && self.last_frame != LastFrame::Done;
        !can_tell && (self.failure.is_some() || self.is_complete())
    }

    /// Whether the peer waits for a report that could not leave yet, such as a message's receipt.
    #[doc(hidden)]
    pub fn owes_receipt(&self) -> bool {
        self.queues.credits.report_wanted && self.failure.is_none() && !self.is_complete()
    }

    /// Runs `read`, and leaves a report that it makes due to the channel's next frame, such as the program's answer.
    /// Follow it soon with [`Channel::send_report`].
    #[doc(hidden)]
    pub fn holding_report<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.holds_report = true;
        let outcome = read(self);
        self.holds_report = false;
        outcome
    }

    /// Sends a report if one is still due, even within [`Channel::holding_report`].
    #[doc(hidden)]
    pub fn send_report(&mut self, device: &mut dyn Device) {
        self.holds_report = false;
        // A failure is kept, and the next call returns it.
        let _ = self.step(device, |_, _| Ok(()));
    }

    /// Sends a report, for the completion that it gives the peer. If it must wait, others are on their way.
    pub(crate) fn wake_peer(&mut self, device: &mut dyn Device) {
        self.queues.credits.report_wanted = true;
        self.send_report(device);
    }

    /// Whether such a report is owed, or has not been acknowledged yet.
    #[doc(hidden)]
    pub fn is_reporting(&self) -> bool {
        self.owes_receipt() || (self.queues.controls_in_flight() > 0 && self.failure.is_none() && !self.is_closed())
    }

    /// Whether the peer is stalled or dead.
    pub fn liveness(&self) -> Liveness {
        if self.failure.is_some() { Liveness::Dead } else { self.timer.liveness(&self.queues.layout.options) }
    }

    /// Whether large messages move between registered buffers with no copy. Known from the start on.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Its queue pair.
    #[doc(hidden)]
    pub fn qp(&self) -> Qp {
        self.queues.qp()
    }

    /// Whether a rendezvous goes through shared memory, between software devices. Registering a buffer for one
    /// message then costs less than copying it.
    #[doc(hidden)]
    pub fn shares_memory(&self, device: &dyn Device) -> bool {
        self.is_direct && device.statistics(self.qp()).is_ok_and(|its| its.link == LinkKind::Shm)
    }

    /// The size of the frames that long messages use on Thunderbolt, once probes of that size have
    /// arrived intact both ways. The first long message starts the probes, and does not wait for them.
    pub fn large_frame_size(&self) -> Option<usize> {
        self.queues.large.proven_size()
    }

    /// The bytes of a further block, while traffic asks a [growing](Layout::growing) channel for a larger window.
    ///
    /// Ask after completions, `progress`, and calls that send or receive.
    #[doc(hidden)]
    pub fn wanted_memory(&self) -> Option<usize> {
        let growth = &self.queues.growth;
        if !growth.needs_memory() || self.failure.is_some() || self.is_complete() {
            return None;
        }
        growth.next_level().map(|next| self.queues.layout.further_section(growth.level(), next).size())
    }

    /// How much more than [`Layout::cq_depth`] its completion queue must hold for it, once it has taken that block.
    #[doc(hidden)]
    pub fn wanted_completions(&self) -> u32 {
        self.queues.growth.next_level().map_or(0, |next| 2 * self.queues.layout.further_depth(next))
    }

    /// Gives it that block, which is then its alone, like the first. After an error it has not taken the block.
    #[doc(hidden)]
    pub fn grow(&mut self, device: &mut dyn Device, block: Buffer) -> Result<()> {
        block.check(device, self.access())?;
        let (layout, growth) = (&self.queues.layout, &self.queues.growth);
        let fits =
            |next: &Level| self.has_receives && block.length >= layout.further_section(growth.level(), *next).size();
        let level = growth.next_level().filter(fits);
        let level = level.ok_or(ChannelError::Misuse("a channel grows only by the bytes of `wanted_memory`"))?;
        if let further @ 1.. = layout.further_depth(level) {
            device.deepen_qp(self.queues.qp(), layout.send_depth() + further, layout.recv_depth() + further)?;
        }
        // A failure is kept, and the next call returns it.
        let _ = self.step(device, |this, device| this.queues.grow(device, block, level));
        Ok(())
    }

    /// Says that there is no such block. It carries on, and asks again no sooner than its next keep-alive.
    #[doc(hidden)]
    pub fn refuse_growth(&mut self) {
        self.queues.growth.refuse();
    }

    /// Destroys the second queue pair that the channel may have made for large frames.
    pub fn release(&mut self, device: &mut dyn Device) {
        self.queues.large.close(device);
    }

    /// Numbers the frames of both directions from `first`. None has been sent or received yet.
    pub(super) fn number_from(&mut self, first: u32) {
        (self.next_sequence, self.queues.sequence) = (first, first);
    }

    pub(super) fn is_complete(&self) -> bool {
        self.receiver.end_was_read && self.sender.is_delivered(&self.queues)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Runs `action`, whose error fails the channel, and then all that has become possible.
    pub(super) fn step<T>(
        &mut self,
        device: &mut dyn Device,
        action: impl FnOnce(&mut Self, &mut dyn Device) -> Result<T>,
    ) -> Result<T> {
        let outcome = action(self, device).map_err(|error| self.fail(device, error));
        // What the action did stands, so the caller hears of this failure from its next call.
        if let Err(error) = self.pump(device) {
            self.fail(device, error);
        }
        outcome
    }

    fn may_send(&self) -> bool {
        self.role.is_some_and(|role| role == Role::Initiator || self.has_received)
    }

    fn pump(&mut self, device: &mut dyn Device) -> Result<()> {
        self.queues.is_open = self.may_send() && self.failure.is_none();
        loop {
            self.receiver.fill_target(&mut self.queues, device)?;
            self.receiver.release(&mut self.queues, device, self.failure.is_none())?;
            if !self.receiver.take_backlog(&self.queues, device)? {
                break;
            }
        }
        if self.failure.is_some() {
            self.send_abort(device);
            return Ok(());
        }
        self.receiver.resume_bounce_reads(&mut self.queues, device)?;
        // The peer's close waits for this report, so it gets a signalled frame of its own.
        let owes_last_frame = self.receiver.end_was_read && self.last_frame == LastFrame::NotDue;
        if owes_last_frame && self.queues.may_send_report() {
            self.queues.send_control(device, Kind::Report, false, &[])?;
            self.last_frame = LastFrame::InFlight(self.queues.controls_in_flight());
        }
        self.sender.pump(&mut self.queues, device)?;
        if self.queues.is_open && !self.is_complete() {
            self.queues.large.advance(device, self.queues.qp())?;
            if self.queues.may_send_report()
                && let Some(notice) = self.queues.large.take_notice()
            {
                self.queues.send_control(device, Kind::Notice(notice), false, &[])?;
            }
        }
        let owes_report = self.owes_ping || (self.queues.credits.owe_report() && !self.holds_report);
        if owes_report && self.queues.may_send_report() && !self.is_complete() {
            self.queues.send_control(device, Kind::Report, mem::take(&mut self.owes_ping), &[])?;
        }
        Ok(())
    }

    fn keep_alive(&mut self, device: &mut dyn Device) -> Result<()> {
        // The next frame's number also shows the peer whether the one before was lost.
        self.owes_ping |= !self.is_direct;
        self.queues.growth.start_interval(self.queues.credits.data_sent);
        self.queues.large.check_timeout(device, &self.queues.layout.options)?;
        if self.is_direct { self.queues.probe(device) } else { Ok(()) }
    }

    fn complete(&mut self, device: &mut dyn Device, completion: &Completion) -> Result<()> {
        const STRAY: ChannelError =
            ChannelError::Misuse("a completion is not the channel's; post nothing else on its queue pair");
        if completion.status != Status::Success {
            self.handle_qp_error(device, completion.status);
            return Ok(());
        }
        let id = RequestId::unpack(completion.id).filter(|_| token(completion) == self.queues.token()).ok_or(STRAY)?;
        if let Work::Receive(slot) = id.work {
            self.has_received = true;
            if u32::from(slot) >= self.queues.block.receive_count()
                || completion.length > self.queues.layout.options.frame_size
            {
                return Err(STRAY);
            }
            return if self.failure.is_none() { self.receive(device, slot, completion.length) } else { Ok(()) };
        }
        let controls = self.queues.controls_in_flight();
        if !self.queues.complete(id) {
            return Err(STRAY);
        }
        if let LastFrame::InFlight(ahead) = self.last_frame {
            let ahead = ahead.saturating_sub(controls - self.queues.controls_in_flight());
            self.last_frame = if ahead == 0 { LastFrame::Done } else { LastFrame::InFlight(ahead) };
        }
        // Once the peer has aborted, it may have changed the bytes that a READ brings.
        if self.failure.is_none() && self.queues.layout.transport == Transport::Rc {
            self.timer.heard();
            if !matches!(id.work, Work::Frame | Work::Probe) {
                self.timer.data_moved();
                self.receiver.read_completed(&self.queues, id.work);
                self.count_completed(id.work);
            }
        }
        Ok(())
    }

    fn receive(&mut self, device: &mut dyn Device, slot: u16, length: u32) -> Result<()> {
        let mut bytes = [0; MAX_HEADER];
        self.queues.read_frame(device, slot, &mut bytes)?;
        let header = Header::parse(&bytes, length)?;
        if header.sequence != self.next_sequence {
            return Err(ChannelError::OutOfSequence { expected: self.next_sequence, found: header.sequence });
        }
        self.next_sequence = self.next_sequence.wrapping_add(1);
        self.timer.heard();
        if self.queues.credits.accept(header.report)? {
            self.timer.data_moved();
        }
        if let Some(window) = self.queues.growth.receive_fields(header.growth) {
            self.queues.credits.window = window;
        }
        self.suspicion.take_if(|suspicion| suspicion.is_cleared_by_frame(&self.queues.credits));
        match header.kind {
            Kind::Abort => {
                let mut frame = [0; MAX_CONTROL_FRAME];
                self.queues.read_frame(device, slot, &mut frame)?;
                let abort = Abort::parse(&frame[Kind::Abort.header_size()..length as usize]);
                Err(abort.map_or(ChannelError::Protocol("an abort that cannot be read"), ChannelError::PeerAborted))
            }
            Kind::Report | Kind::Notice(_) => {
                if let Kind::Notice(notice) = header.kind {
                    self.queues.large.receive_notice(device, notice)?;
                }
                self.queues.credits.saw_control();
                if header.wants_report {
                    self.queues.credits.report_wanted = true;
                    self.receiver.report_held(&self.queues);
                }
                self.queues.post_receives(device, [slot].into_iter())
            }
            Kind::Sideband => {
                self.timer.data_moved();
                self.hold_sideband(slot, length)
            }
            _ => {
                self.timer.data_moved();
                self.receiver.arrive(&mut self.queues, device, slot, &header)
            }
        }
    }

    /// The queue pair has failed, so nothing more can be sent.
    fn handle_qp_error(&mut self, device: &dyn Device, status: Status) {
        // A flushed receive may be polled before the send that says why.
        let knows_no_cause = matches!(self.failure, None | Some(ChannelError::Request(Status::Flushed)));
        if knows_no_cause && !self.is_complete() {
            let port = device.query_qp(self.queues.qp()).and_then(|qp| device.port(qp.settings.port));
            let is_unplugged =
                port.is_ok_and(|port| port.link_layer == LinkLayer::Thunderbolt && port.state != PortState::Active);
            self.failure = Some(match status {
                _ if is_unplugged => Error::new("reach the peer", Cause::Unplugged).into(),
                Status::RetryExceeded if self.suspicion.is_some() => ChannelError::PeerGone,
                Status::RetryExceeded => self.explain_silence(device),
                _ => ChannelError::Request(status),
            });
        }
        self.last_frame = LastFrame::Done;
    }

    /// A path whose MTU has shrunk still passes the peer's keep-alives.
    fn explain_silence(&self, device: &dyn Device) -> ChannelError {
        let silence = self.timer.silence();
        let is_one_way = |its: &Statistics| {
            silence >= self.queues.layout.options.timeout / 2
                && its.since_heard.is_some_and(|since| since < silence / 2)
        };
        let statistics = device.statistics(self.queues.qp()).ok().filter(is_one_way);
        statistics.map_or(ChannelError::Dead, |its| ChannelError::Unanswered(its.mtu))
    }

    /// Keeps the first failure, and returns it. Nothing can spoil a channel whose two streams have arrived.
    pub(super) fn fail(&mut self, device: &mut dyn Device, error: ChannelError) -> ChannelError {
        if self.is_complete() && self.failure.is_none() {
            return error;
        }
        if self.failure.is_none() {
            self.queues.is_open = false;
            self.last_frame = error.abort_for_peer().map_or(LastFrame::Done, LastFrame::Owed);
        }
        let first = self.failure.get_or_insert(error).clone();
        self.send_abort(device);
        first
    }

    fn send_abort(&mut self, device: &mut dyn Device) {
        if let LastFrame::Owed(abort) = &self.last_frame
            && self.may_send()
        {
            let sent = self.queues.send_control(device, Kind::Abort, false, &abort.to_bytes());
            self.last_frame = sent.map_or(LastFrame::Done, |()| LastFrame::InFlight(self.queues.controls_in_flight()));
        }
    }
}
