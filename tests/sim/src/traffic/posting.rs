//! Turns steps into work requests, and records what must come of them.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{QKey, RemoteAddress, RemoteKey, Transport};
use verbcore_core::verbs::{
    Cause, Destination, Operation, Payload, PostError, RecvRequest, SendFlags, SendRequest, Status, UD_HEADER,
};

use super::buffer::{Buffer, UNWRITTEN};
use super::connection::{End, MAX_INLINE};
use super::records::{Posted, after_atomic, word_at};
use super::step::LONGEST;
use super::{Aim, Op, Request, World};
use crate::memory::noise;
use crate::violation::Verdict;

/// Above the bits that hold a slot, so that the key finds its region and must still be refused.
const WRONG_BIT: u32 = 1 << 30;

fn is_atomic(op: Op) -> bool {
    matches!(op, Op::FetchAdd | Op::Swap | Op::MissedSwap)
}

fn header_of(transport: Transport) -> usize {
    if transport == Transport::Ud { UD_HEADER as usize } else { 0 }
}

fn is_full(outcome: Result<(), PostError>) -> Verdict<bool> {
    match outcome {
        Err(refused) if refused.error.cause() == Cause::QueueFull => Ok(true),
        _ => Ok(outcome.map(|()| false)?),
    }
}

impl World<'_> {
    pub(super) fn post(&mut self, index: usize, request: Request) -> Verdict {
        if self.ends[index].state == QpState::Reset {
            return Ok(());
        }
        let posted = self.plan(index, self.fit(index, request));
        let Posted { id, request, operation, .. } = posted;
        let (side, peer_qpn, end) = (&self.sides[index % 2], self.ends[index ^ 1].qpn, &mut self.ends[index]);
        let device = self.sim.device(side.host);
        let buffer = match request.pieces {
            0 => None,
            pieces if operation.fetches() => {
                Some(Buffer::new(device, side.pd, &vec![UNWRITTEN; posted.length()], pieces, Access::LOCAL_WRITE)?)
            }
            pieces => Some(Buffer::new(device, side.pd, posted.data(), pieces, Access::empty())?),
        };
        let payload = buffer.as_ref().map_or(Payload::Inline(posted.data()), |buffer| Payload::List(&buffer.sges));
        let mut work = SendRequest::new(id, operation, payload);
        work.immediate = posted.immediate();
        work.flags.set(SendFlags::SIGNALLED, !request.unsignalled);
        work.flags.set(SendFlags::FENCE, request.fenced);
        let qkey = if posted.refusal.is_some() { QKey(End::QKEY.0 ^ WRONG_BIT) } else { End::QKEY };
        work.destination = (end.transport == Transport::Ud).then_some(Destination { ah: side.ah, qpn: peer_qpn, qkey });

        let (is_full, outstanding) = (is_full(device.post_send(end.qp, &[work]))?, end.sends.len());
        ensure!(
            is_full == (outstanding >= self.setup.depth as usize),
            "a queue with {outstanding} sends: full is {is_full}"
        );
        if is_full {
            return buffer.map_or(Ok(()), |mut buffer| buffer.deregister(device));
        }
        if is_atomic(request.op) && posted.refusal.is_none() {
            let word = &mut end.flow.planned_words[posted.offset / 8];
            *word = after_atomic(operation, *word);
        }
        end.sends.push_back(buffer);
        end.flow.requests.push(posted);
        Ok(())
    }

    /// The nearest request that the queue pair takes.
    fn fit(&self, index: usize, request: Request) -> Request {
        let end = &self.ends[index];
        let (op, longest) = match (end.transport, request.op) {
            (Transport::Ud, _) => (Op::Send, self.setup.mtu.bytes() as u16),
            (Transport::Rc, op) | (_, op @ Op::Send) => (op, LONGEST as u16),
            _ => (Op::Write, LONGEST as u16),
        };
        let length = if is_atomic(op) { 8 } else { request.length.min(longest) };
        let has_data = matches!(op, Op::Send | Op::Write);
        // A queue full of unsignalled sends could never be emptied.
        let silent = end.outstanding().iter().rev().take_while(|posted| posted.request.unsignalled).count();
        Request {
            op,
            length,
            pieces: if has_data && length <= MAX_INLINE { request.pieces } else { request.pieces.max(1) },
            immediate: request.immediate && has_data,
            unsignalled: request.unsignalled && silent + 1 < self.setup.depth as usize,
            ..request
        }
    }

    fn plan(&mut self, index: usize, request: Request) -> Posted {
        self.last_id += 1;
        let (id, end) = (self.last_id, &self.ends[index]);
        let (offset, remote) = self.aim(index ^ 1, &request);
        let (operand, compare) = (word_at(noise(id, 8), 0), end.flow.planned_words[offset / 8 % 2]);
        let operation = match request.op {
            Op::Send => Operation::Send,
            Op::Write => Operation::Write(remote),
            Op::Read => Operation::Read(remote),
            Op::FetchAdd => Operation::FetchAdd { remote, add: operand },
            Op::Swap => Operation::CompareSwap { remote, compare, swap: operand },
            Op::MissedSwap => Operation::CompareSwap { remote, compare: !compare, swap: operand },
        };
        let messages = end.flow.requests.iter().filter(|posted| posted.takes_receive()).count();
        let needed = header_of(end.transport) + usize::from(request.length);
        Posted {
            id,
            request,
            operation,
            offset,
            refusal: self.refusal(end, &request),
            is_held: end.state == QpState::Sqd,
            had_receive: end.flow.receives_posted > messages && end.flow.shortest_receive >= Some(needed),
            status: None,
            fetched: Vec::new(),
        }
    }

    /// The offset in the responder's region, and the address to send.
    fn aim(&self, responder: usize, request: &Request) -> (usize, RemoteAddress) {
        let (side, end, atomic) = (&self.sides[responder % 2], &self.ends[responder], is_atomic(request.op));
        let (start, last) =
            if atomic { (end.words.remote, 8) } else { (end.target.remote, LONGEST - usize::from(request.length)) };
        let (at, unit) = (|offset: usize| (offset, start.plus(offset as u64)), if atomic { 8 } else { 1 });
        match request.aim {
            Aim::At(offset) => at(usize::from(offset).min(last) / unit * unit),
            Aim::Misaligned => at(last.min(1)),
            Aim::PastEnd => (0, at(last + unit).1),
            Aim::BeforeStart => (0, start.plus((unit as u64).wrapping_neg())),
            Aim::WrongKey => (0, RemoteAddress { key: RemoteKey(start.key.0 ^ WRONG_BIT), ..start }),
            Aim::WrongRights => (0, if request.op == Op::Read { side.private } else { side.read_only }),
            Aim::WrongDomain => (0, side.foreign),
        }
    }

    fn refusal(&self, end: &End, request: &Request) -> Option<Status> {
        let right = match request.op {
            Op::Send if end.transport == Transport::Ud && request.aim == Aim::WrongKey => {
                return Some(Status::RemoteAccess);
            }
            Op::Send => return None,
            Op::Write => Access::REMOTE_WRITE,
            Op::Read => Access::REMOTE_READ,
            Op::FetchAdd | Op::Swap | Op::MissedSwap => Access::REMOTE_ATOMIC,
        };
        if self.setup.denied.contains(right) || (is_atomic(request.op) && request.aim == Aim::Misaligned) {
            return Some(Status::RemoteInvalidRequest);
        }
        let is_astray = !matches!(request.aim, Aim::At(_) | Aim::Misaligned);
        let is_gone = end.flow.lost_target && !is_atomic(request.op);
        // A request for no bytes needs no key.
        (request.length > 0 && (is_astray || is_gone)).then_some(Status::RemoteAccess)
    }

    /// Posts as many of `count` receives as fit.
    pub(super) fn receive(&mut self, index: usize, count: usize, length: u16, pieces: u8) -> Verdict {
        let side = &mut self.sides[index % 2];
        let device = self.sim.device(side.host);
        let length = header_of(self.ends[index].transport) + usize::from(length);
        for _ in 0..count {
            let end = &mut self.ends[index];
            if side.srq.is_none() && end.state == QpState::Reset {
                break;
            }
            self.last_id += 1;
            let mut buffer = Buffer::new(device, side.pd, &vec![UNWRITTEN; length], pieces, Access::LOCAL_WRITE)?;
            let work = [RecvRequest::new(self.last_id, &buffer.sges[..])];
            let (outcome, queue) = match side.srq {
                Some(srq) => (device.post_srq_recv(srq, &work), &mut side.shared_receives),
                None => (device.post_recv(end.qp, &work), &mut end.receives),
            };
            if is_full(outcome)? {
                ensure!(queue.len() >= self.setup.depth as usize, "a queue is full with {} receives", queue.len());
                return buffer.deregister(device);
            }
            queue.push_back((self.last_id, buffer));
            if side.srq.is_none() || self.setup.connections.len() == 1 {
                self.ends[index ^ 1].flow.count_receive(length);
            }
        }
        Ok(())
    }
}
