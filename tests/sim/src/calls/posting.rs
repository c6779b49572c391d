//! Predicts which requests are posted.

use verbcore_core::qp::QpState;
use verbcore_core::types::Transport;
use verbcore_core::verbs::{
    Cause, Destination, Features, Operation, Payload, PostError, Qp, QpInfo, RecvRequest, SendRequest, Sge, Srq,
    SrqSpec,
};

use super::expect::{Expect, at_most, refused};
use super::ledger::Queue;
use super::model::Model;
use super::transitions::QKEY;
use super::{Entry, Kind, Work};
use crate::memory::noise;
use crate::violation::Verdict;

/// The feature that an operation needs, if its form and its transport suit it.
fn operation_rules(request: &SendRequest<'_>, transport: Transport) -> Verdict<Features> {
    if request.operation.fetches() {
        ensure!(transport == Transport::Rc, "READs and atomics need RC, and the queue pair is {transport}");
        ensure!(!matches!(request.payload, Payload::Inline(_)), "a READ or an atomic cannot be inline");
        ensure!(request.immediate.is_none(), "a READ or an atomic cannot carry immediate data");
    }
    Ok(match request.operation {
        Operation::Send => Features::empty(),
        Operation::Write(_) => {
            ensure!(transport != Transport::Ud, "UD cannot WRITE");
            Features::WRITE
        }
        Operation::Read(_) => Features::READ,
        _ => {
            let length = request.payload.length();
            ensure!(length == 8, "an atomic needs 8 bytes for its result, and has {length}");
            Features::ATOMICS
        }
    })
}

impl Model<'_> {
    pub fn list(&self, entries: &[Entry]) -> Vec<Sge> {
        entries.iter().map(|entry| self.regions.pick(entry.mr).slice(entry.offset, entry.length)).collect()
    }

    pub fn post_works(&mut self, qp: Qp, works: &[Work]) -> Verdict {
        let lists: Vec<_> = works.iter().map(|work| self.list(&work.entries)).collect();
        let parts = works.iter().zip(&lists).zip(self.ledger.next_id()..);
        let requests: Vec<_> = parts.map(|((work, list), id)| self.request(id, work, list, self.qps.get(qp))).collect();
        self.post_send(qp, &requests).map(drop)
    }

    fn request<'a>(&self, id: u64, work: &Work, list: &'a [Sge], qp: Option<&QpInfo>) -> SendRequest<'a> {
        let remote = self.device.region(self.regions.pick(work.remote)).unwrap_or_default().remote;
        let operation = match work.kind {
            Kind::Send => Operation::Send,
            Kind::Write => Operation::Write(remote),
            Kind::Read => Operation::Read(remote),
            Kind::FetchAdd => Operation::FetchAdd { remote, add: 1 },
            Kind::CompareSwap => Operation::CompareSwap { remote, compare: 0, swap: 1 },
        };
        let payload = work.inline.map_or(Payload::List(list), |length| Payload::Inline(noise(id, length.into())));
        let mut request = SendRequest::new(id, operation, payload);
        (request.flags, request.immediate) = (work.flags, work.immediate.then_some(1));
        let addressed = qp.filter(|qp| (qp.spec.transport == Transport::Ud) != work.misaddressed);
        request.destination = addressed.map(|qp| Destination { ah: self.ahs.pick(work.ah), qpn: qp.qpn, qkey: QKEY });
        request
    }

    /// The requests' ids count up from the ledger's next. Returns whether all were posted.
    pub fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Verdict<bool> {
        let outcome = self.device.post_send(qp, requests);
        let posted = outcome.err().map_or(requests.len(), |refused| refused.posted);
        for (index, request) in requests.iter().enumerate().take(posted + 1) {
            let judged = self.judge_send(qp, request, if index < posted { Ok(()) } else { outcome });
            judged.map_err(|violation| match requests.len() {
                1 => violation,
                count => violation!("{violation}\nin request {} of {count}", index + 1),
            })?;
        }
        Ok(outcome.is_ok())
    }

    fn judge_send(&mut self, qp: Qp, request: &SendRequest<'_>, outcome: Result<(), PostError>) -> Verdict {
        let info = match self.qps.find(qp) {
            Ok(info) => *info,
            Err(stale) => return refused(outcome, stale),
        };
        let is_read = matches!(request.operation, Operation::Read(_));
        let expect =
            Expect::new(self.send_rules(qp, &info, request)).or_refused(is_read && self.can.read_needs_remote_write);
        if self.judge_post(expect, Queue::Send(qp), info.spec.send_depth, &request.payload, outcome)? {
            self.ledger.add_send(qp, &info, request, self.slots(&request.payload));
            self.note_written(if request.operation.fetches() { request.payload.sges() } else { &[] });
            self.note_load();
        }
        Ok(())
    }

    fn send_rules(&self, qp: Qp, info: &QpInfo, request: &SendRequest<'_>) -> Verdict {
        let QpInfo { state, spec, .. } = info;
        let (sges, length, fetches) = (request.payload.sges(), request.payload.length(), request.operation.fetches());
        let is_early = matches!(state, QpState::Reset | QpState::Init | QpState::Rtr);
        ensure!(!is_early, "the queue pair is in {state}, and takes no send before RTS");
        let mut needs = operation_rules(request, spec.transport)?;
        needs.set(Features::IMMEDIATE, request.immediate.is_some());
        needs.set(Features::EMPTY_MESSAGES, length == 0);
        self.claims(needs)?;
        let never_starts = fetches && info.settings.max_rd_atomic == 0 && *state != QpState::Error;
        ensure!(!never_starts, "the queue pair's max_rd_atomic is 0");
        match (spec.transport, request.destination) {
            (Transport::Ud, Some(to)) => {
                ensure!(*self.ahs.find(to.ah)? == spec.pd, "the address handle is in another protection domain");
                at_most("the datagram's length", length, "the port's MTU", self.port.mtu.bytes())?;
            }
            (Transport::Ud, None) => return Err(violation!("a UD send needs a destination")),
            (transport, to) => ensure!(to.is_none(), "{transport} takes no destination"),
        }
        if let Payload::Inline(_) = request.payload {
            at_most("the inline length", length, "the queue pair's max_inline", spec.max_inline)?;
        }
        at_most("the number of entries", sges.len() as u64, "the queue pair's max_send_sges", spec.max_send_sges)?;
        self.list_rules(sges, spec.pd, fetches)?;
        at_most("the message's length", length, "max_message", self.can.max_message)?;
        // A device that counts frames may free those of a send as they leave.
        if self.can.frame_size.is_some() { Ok(()) } else { self.room_rule(Queue::Send(qp), spec.send_depth) }
    }

    /// Returns whether it was posted.
    pub fn post_recv(&mut self, qp: Qp, list: &[Sge]) -> Verdict<bool> {
        let outcome = self.device.post_recv(qp, &[RecvRequest::new(self.ledger.next_id(), list)]);
        let info = match self.qps.find(qp) {
            Ok(info) => *info,
            Err(stale) => return refused(outcome, stale).map(|()| false),
        };
        let QpInfo { state, spec, .. } = info;
        let rules = || {
            ensure!(spec.srq.is_none(), "the queue pair takes its receives from a shared queue");
            ensure!(state != QpState::Reset, "the queue pair is in RESET, and takes no receive before INIT");
            let mut shape = SrqSpec::new(spec.pd, spec.recv_depth);
            shape.max_sges = spec.max_recv_sges;
            self.receive_rules(Queue::Receive(qp), &shape, list, state == QpState::Error)
        };
        let was_posted = self.judge_receive(rules(), Queue::Receive(qp), spec.recv_depth, list, outcome)?;
        if was_posted {
            self.ledger.add_receive(qp, &info, list, self.slots(&list.into()));
            self.note_written(list);
            self.note_load();
        }
        Ok(was_posted)
    }

    /// Returns whether it was posted.
    pub fn post_srq_recv(&mut self, srq: Srq, list: &[Sge]) -> Verdict<bool> {
        let outcome = self.device.post_srq_recv(srq, &[RecvRequest::new(self.ledger.next_id(), list)]);
        let spec = match self.srqs.find(srq) {
            Ok(spec) => *spec,
            Err(stale) => return refused(outcome, stale).map(|()| false),
        };
        let rules = self.receive_rules(Queue::Shared(srq), &spec, list, false);
        let was_posted = self.judge_receive(rules, Queue::Shared(srq), spec.depth, list, outcome)?;
        if was_posted {
            self.ledger.add_shared(srq, list, self.slots(&list.into()));
            self.note_written(list);
            self.note_load();
        }
        Ok(was_posted)
    }

    fn receive_rules(&self, queue: Queue, shape: &SrqSpec, list: &[Sge], is_flushing: bool) -> Verdict {
        at_most("the number of entries", list.len() as u64, "the most that the queue takes", shape.max_sges)?;
        self.list_rules(list, shape.pd, true)?;
        // A receive's slot may be free before its completion is polled.
        if is_flushing || self.ledger.has_sends() { Ok(()) } else { self.room_rule(queue, shape.depth) }
    }

    fn judge_receive(
        &self,
        rules: Verdict,
        queue: Queue,
        depth: u32,
        list: &[Sge],
        outcome: Result<(), PostError>,
    ) -> Verdict<bool> {
        // The capabilities speak of messages, and a device may hold a receive to them too.
        let length = Payload::List(list).length();
        let fits_no_message =
            length > self.can.max_message.into() || length == 0 && !self.has(Features::EMPTY_MESSAGES);
        self.judge_post(Expect::new(rules).or_refused(fits_no_message), queue, depth, &list.into(), outcome)
    }

    /// The most requests that a queue of this depth may hold. The conformance suite allows the same rounding.
    pub fn rounded_up(&self, depth: u32) -> u64 {
        if self.is_exact { depth.into() } else { 4 * u64::from(depth) + 64 }
    }

    fn room_rule(&self, queue: Queue, depth: u32) -> Verdict {
        let taken = self.ledger.taken(queue);
        ensure!(taken < self.rounded_up(depth), "the {queue} is full: its depth is {depth}, and it holds {taken}");
        Ok(())
    }

    /// How much of its queue's depth a request takes.
    fn slots(&self, payload: &Payload<'_>) -> u64 {
        self.can.frame_size.map_or(1, |frame| payload.length().div_ceil(frame.max(1).into()).max(1))
    }

    /// Adds to `expect` that the queue may be full, and returns whether the request was posted.
    fn judge_post(
        &self,
        expect: Expect,
        queue: Queue,
        depth: u32,
        payload: &Payload<'_>,
        outcome: Result<(), PostError>,
    ) -> Verdict<bool> {
        let (taken, slots) = (self.ledger.taken(queue), self.slots(payload));
        let may_be_full = taken + slots > depth.into();
        // More than one frame is not sure to work, and a request that exceeds the whole depth is too large.
        let expect = expect
            .or_cause(may_be_full, |cause| cause == Cause::QueueFull)
            .or_refused(slots > 1 || self.can.frame_size.is_some() && may_be_full);
        let room = if may_be_full { "only QueueFull may refuse it" } else { "it has room" };
        let grounds = format_args!(
            "the request suits the device's features and limits, the {queue} has {taken} of {depth} slots taken, \
             and {room}"
        );
        Ok(expect.judge(outcome, grounds)?.is_some())
    }
}
