//! Posts requests and collects completions.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::verbs::{
    Cause, Completion, Cq, Device, Error, ObjectKind, Operation, Payload, PostError, Qp, RecvRequest, SendFlags,
    SendRequest, Status,
};

use super::queue::{CompletionQueue, QueuePair, Request, Side};
use super::watch::{BEFORE_POLL, BEFORE_POST};
use super::{Region, Table, ThunderboltDevice, find, find_mut};
use crate::hardware::Hardware;

/// Some drivers take a WRITE and deliver it as a SEND.
pub(super) fn describe_send(request: &SendRequest<'_>) -> Result<Request, Cause> {
    Err(Cause::Unsupported(if request.operation != Operation::Send {
        "WRITE, READ or atomics, as it is Thunderbolt; use SEND"
    } else if request.immediate.is_some() {
        "immediate data"
    } else if request.destination.is_some() {
        "UD"
    } else {
        return describe(request.id, &request.payload, request.flags.contains(SendFlags::SIGNALLED));
    }))
}

pub(super) fn describe_receive(request: &RecvRequest<'_>) -> Result<Request, Cause> {
    describe(request.id, &request.payload, true)
}

/// An empty send would never complete, and a second entry would be a second message.
fn describe(id: u64, payload: &Payload<'_>, is_signalled: bool) -> Result<Request, Cause> {
    match payload.sges() {
        _ if payload.length() == 0 => Err(Cause::Unsupported("empty messages")),
        [] => Err(Cause::Unsupported("inline data")),
        [sge] => Ok(Request { id, sge: *sge, is_signalled }),
        list => Err(Cause::TooLarge { what: "the number of entries", value: list.len() as u64, limit: 1 }),
    }
}

impl QueuePair {
    fn check(&self, side: Side, request: &Request, regions: &Table<Region>) -> Result<(), Cause> {
        let (is_ready, needed, depth) = match side {
            Side::Send => (self.state.accepts_sends(), Access::empty(), self.spec.send_depth),
            Side::Receive => (self.state.accepts_receives(), Access::LOCAL_WRITE, self.spec.recv_depth),
        };
        if !is_ready {
            return Err(Cause::WrongState(self.state));
        }
        let (sge, region) = (request.sge, find(regions, request.sge.mr.to_bits(), ObjectKind::Mr)?);
        if region.is_borrowed {
            return Err(Cause::RegionBorrowed);
        }
        region.grant.covers(&sge, self.spec.pd, needed)?;
        Cause::at_most(
            "the number of 4 KiB frames in the message, which the queue's depth counts,",
            request.frames(),
            depth,
        )?;
        if self.queues[side as usize].frames + request.frames() <= depth { Ok(()) } else { Err(Cause::QueueFull) }
    }

    /// One request to a call, because the driver does not say which of a list it refused.
    fn post(&mut self, side: Side, request: Request, hardware: &mut Hardware) -> Result<(), PostError> {
        let queue = &mut self.queues[side as usize];
        let ticket = queue.ticket(side, queue.requests.len());
        match (self.wire.as_ref().filter(|_| self.state == QpState::Rts), side) {
            (Some(wire), Side::Send) => hardware.verbs.post_send(wire.qp, &[SendRequest::send(ticket, request.sge)])?,
            (Some(wire), Side::Receive) => {
                hardware.verbs.post_recv(wire.qp, &[RecvRequest::new(ticket, request.sge)])?
            }
            (None, _) => {}
        }
        queue.frames += request.frames();
        queue.requests.push_back(request);
        Ok(())
    }

    /// Takes what the driver has completed, and says whether that was anything. A failure ends the queue pair.
    pub fn collect(
        &mut self,
        hardware: &mut Hardware,
        cqs: &mut Table<CompletionQueue>,
        room: &mut [Completion],
    ) -> bool {
        let (mut index, mut has_any) = (0, false);
        while let Some(cq) =
            self.wire.as_ref().filter(|_| self.state == QpState::Rts).and_then(|wire| wire.cqs.get(index))
        {
            let count = hardware.verbs.poll_cq(*cq, room);
            let is_sound =
                count.is_ok_and(|count| room[..count].iter().all(|found| self.take(found, cqs) == Status::Success));
            if !is_sound {
                self.fail(hardware, cqs);
            }
            has_any |= count != Ok(0);
            index += usize::from(count != Ok(room.len()));
        }
        has_any
    }
}

impl ThunderboltDevice {
    pub(super) fn post(
        &mut self,
        handle: Qp,
        side: Side,
        requests: impl Iterator<Item = Result<Request, Cause>>,
    ) -> Result<(), PostError> {
        let action = if side == Side::Send { "post a send" } else { "post a receive" };
        let refuse = |posted, cause| PostError { posted, error: Error::new(action, cause) };
        self.watch_cable(BEFORE_POST);
        self.watch.note_activity();
        let qp = find_mut(&mut self.qps, handle.to_bits(), ObjectKind::Qp).map_err(|cause| refuse(0, cause))?;
        let mut hardware = self.lease.lock();
        let outcome = requests.enumerate().try_for_each(|(posted, request)| {
            let request = request.and_then(|request| qp.check(side, &request, &self.regions).map(|()| request));
            let request = request.map_err(|cause| refuse(posted, cause))?;
            qp.post(side, request, &mut hardware).map_err(|refused| PostError { posted, ..refused })
        });
        if qp.state == QpState::Error {
            qp.fail(&mut hardware, &mut self.cqs);
        }
        outcome
    }

    /// Collects for the queue pairs that complete on `cq`, or for all.
    pub(super) fn collect(&mut self, cq: Option<Cq>) {
        let mut has_any = false;
        for qp in self.qps.values_mut() {
            if cq.is_none_or(|cq| [qp.spec.send_cq, qp.spec.recv_cq].contains(&cq)) {
                has_any |= qp.collect(&mut self.lease.lock(), &mut self.cqs, &mut self.polled);
            }
        }
        if has_any {
            self.watch.note_activity();
        }
        self.watch_cable(BEFORE_POLL);
    }

    pub(super) fn take_completions(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize, Cause> {
        if find(&self.cqs, cq.to_bits(), ObjectKind::Cq)?.done.len() < into.len() {
            self.collect(Some(cq));
        }
        let waiting = &mut find_mut(&mut self.cqs, cq.to_bits(), ObjectKind::Cq)?.done;
        let count = waiting.len().min(into.len());
        for (place, done) in into.iter_mut().zip(waiting.drain(..count)) {
            *place = done.completion;
            self.qps.entry(done.qp).and_modify(|qp| qp.queue(done.side).frames -= done.frames);
        }
        Ok(count)
    }
}
