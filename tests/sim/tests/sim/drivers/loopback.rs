//! The simulated hardware: it runs and flushes requests between the queue pairs of one device.

#![allow(unsafe_code)]

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{RemoteAddress, Transport};
use verbcore_core::verbs::{Completion, CompletionKind, Cq, Operation, Payload, Sge, Status, UD_HEADER};

use super::nic::{Fault, Nic, SendWork};

impl Nic {
    pub(super) fn work(&mut self) {
        let indices: Vec<_> = self.qps.keys().copied().collect();
        for &qp in &indices {
            while self.qp(qp).state == QpState::Rts
                && let Some(send) = self.qp(qp).sends.pop_front()
            {
                let outcome = self.run(qp, &send);
                self.complete_send(qp, &send, outcome.err().unwrap_or(Status::Success));
                if outcome.is_err() {
                    let qp = self.qp(qp);
                    qp.state = if qp.spec.transport == Transport::Rc { QpState::Error } else { QpState::Sqe };
                }
            }
        }
        indices.into_iter().for_each(|qp| self.flush(qp));
    }

    fn flush(&mut self, qp: usize) {
        let state = self.qp(qp).state;
        while matches!(state, QpState::Sqe | QpState::Error)
            && let Some(send) = self.qp(qp).sends.pop_front()
        {
            self.complete_send(qp, &send, Status::Flushed);
        }
        while state == QpState::Error
            && !self.has(Fault::ForgetsToFlushReceives)
            && let Some((id, _)) = self.qp(qp).receives.waiting.pop_front()
        {
            let mut completion = Completion::default();
            (completion.id, completion.status, completion.qpn) = (id, Status::Flushed, self.qp(qp).qpn);
            self.complete(self.qps[&qp].spec.recv_cq, completion, 0);
        }
    }

    fn run(&mut self, qp: usize, send: &SendWork) -> Result<(), Status> {
        let message = send.inline.clone().or_else(|| self.gather(&send.sges)).ok_or(Status::LocalProtection)?;
        let (qpn, transport) = (self.qp(qp).qpn, self.qp(qp).spec.transport);
        let peer = self.qps.iter().find(|(_, peer)| {
            (peer.qpn, peer.spec.transport) == (send.peer, transport)
                && matches!(peer.state, QpState::Rtr | QpState::Rts | QpState::Sqd | QpState::Sqe)
                && (transport == Transport::Ud || peer.settings.dest_qpn == qpn)
        });
        let peer = peer.map(|(index, _)| *index).ok_or(Status::RetryExceeded);
        let answer = peer.and_then(|peer| {
            let answer = self.respond(peer, send, message);
            if transport == Transport::Rc && answer.as_ref().is_err_and(|status| *status != Status::RnrRetryExceeded) {
                self.qp(peer).state = QpState::Error;
            }
            answer
        });
        match answer {
            Ok(fetched) if send.operation.fetches() => {
                self.scatter(&send.sges, &fetched).ok_or(Status::LocalProtection)
            }
            Err(status) if transport == Transport::Rc => Err(status),
            _ => Ok(()),
        }
    }

    /// Returns what a READ or an atomic fetches.
    fn respond(&mut self, qp: usize, send: &SendWork, mut message: Vec<u8>) -> Result<Vec<u8>, Status> {
        let length = message.len() as u32;
        let (remote, right) = match send.operation {
            Operation::Write(remote) => (remote, Access::REMOTE_WRITE),
            Operation::Read(remote) => (remote, Access::REMOTE_READ),
            Operation::FetchAdd { remote, .. } | Operation::CompareSwap { remote, .. } => {
                (remote, Access::REMOTE_ATOMIC)
            }
            _ => {
                if self.qp(qp).spec.transport == Transport::Ud {
                    message.splice(..0, [0; UD_HEADER as usize]);
                }
                return self.receive(qp, send, &message).map(|()| Vec::new());
            }
        };
        let target = self.resolve(qp, remote, length, right).ok_or(Status::RemoteAccess)?;
        let old = self.gather(&target).expect("the range was checked");
        let word = || u64::from_ne_bytes(old[..].try_into().expect("an atomic has 8 bytes"));
        match send.operation {
            Operation::Write(_) => self.scatter(&target, &message),
            Operation::FetchAdd { add, .. } => self.scatter(&target, &word().wrapping_add(add).to_ne_bytes()),
            Operation::CompareSwap { compare, swap, .. } if word() == compare => {
                self.scatter(&target, &swap.to_ne_bytes())
            }
            _ => None,
        };
        send.immediate.map_or(Ok(()), |_| self.receive(qp, send, &message)).map(|()| old)
    }

    fn receive(&mut self, qp: usize, send: &SendWork, message: &[u8]) -> Result<(), Status> {
        let (qpn, spec) = (self.qp(qp).qpn, self.qp(qp).spec);
        let queue = match spec.srq {
            Some(srq) => self.srqs.entry(srq).or_default(),
            None => &mut self.qp(qp).receives,
        };
        let (id, sges) = queue.waiting.pop_front().ok_or(Status::RnrRetryExceeded)?;
        let (capacity, is_send) = (Payload::List(&sges).length(), send.operation == Operation::Send);
        let (status, answer) = if is_send && message.len() as u64 > capacity {
            (Status::LocalLength, Err(Status::RemoteInvalidRequest))
        } else if is_send && self.scatter(&sges, message).is_none() {
            (Status::LocalProtection, Err(Status::RemoteOperation))
        } else {
            (Status::Success, Ok(()))
        };
        let mut completion = Completion::default();
        (completion.id, completion.status, completion.qpn, completion.immediate) = (id, status, qpn, send.immediate);
        completion.kind = if is_send { CompletionKind::Recv } else { CompletionKind::RecvWrite };
        // The ICRC is the usual thing to count by mistake.
        completion.length = message.len() as u32 + if self.has(Fault::ReportsWrongLength) { 4 } else { 0 };
        self.complete(spec.recv_cq, completion, 0);
        answer
    }

    /// The list that a peer's range stands for. An empty range needs no key.
    fn resolve(&self, qp: usize, remote: RemoteAddress, length: u32, right: Access) -> Option<Vec<Sge>> {
        if length == 0 {
            return Some(Vec::new());
        }
        let (qp, (mr, region)) = (&self.qps[&qp], self.regions.iter().find(|(_, its)| its.remote.key == remote.key)?);
        let offset = usize::try_from(remote.address.checked_sub(region.remote.address)?).ok()?;
        let slack = usize::from(self.has(Fault::WritesPastARegion));
        let is_allowed = (region.access.contains(right) || self.has(Fault::IgnoresRegionRights))
            && qp.settings.access.contains(right)
            && region.pd == qp.spec.pd
            && offset + length as usize <= region.bytes.len() + slack;
        is_allowed.then(|| vec![mr.slice(offset, length)])
    }

    /// `None` if a region has gone.
    fn gather(&self, sges: &[Sge]) -> Option<Vec<u8>> {
        let mut message = Vec::new();
        for sge in sges {
            let start = self.regions.get(&sge.mr)?.bytes.cast::<u8>();
            // SAFETY: the range is in a registered region, or with a fault one byte into the model's guard.
            message.extend(unsafe { std::slice::from_raw_parts(start.add(sge.offset).as_ptr(), sge.length as usize) });
        }
        Some(message)
    }

    fn scatter(&self, sges: &[Sge], mut message: &[u8]) -> Option<()> {
        for sge in sges {
            let start = self.regions.get(&sge.mr)?.bytes.cast::<u8>();
            let part = message.split_off(..message.len().min(sge.length as usize))?;
            // SAFETY: as in `gather`. Nothing holds a reference to a region that a request may write.
            unsafe { start.add(sge.offset).as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
        Some(())
    }

    fn complete_send(&mut self, qp: usize, send: &SendWork, status: Status) {
        if send.is_signalled || status != Status::Success {
            let mut completion = Completion::default();
            (completion.id, completion.status, completion.qpn) = (send.id, status, self.qp(qp).qpn);
            completion.kind = send.operation.completion_kind();
            completion.length = Payload::List(&send.sges).length() as u32;
            self.complete(self.qps[&qp].spec.send_cq, completion, send.ticket);
        }
    }

    fn complete(&mut self, cq: Cq, completion: Completion, ticket: u32) {
        let (is_always_armed, is_silent) = (self.has(Fault::RaisesUnarmedEvents), self.habits.overruns_silently);
        let queue = self.cqs.entry(cq).or_default();
        if queue.has_overrun || queue.entries.len() == queue.depth {
            queue.has_overrun = !is_silent;
        } else {
            queue.entries.push_back((completion, ticket));
            queue.has_event |= std::mem::take(&mut queue.is_armed) || is_always_armed;
        }
    }
}
