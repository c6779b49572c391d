//! Checks each completion and event as it is polled: once, in order, and with a cause.

use std::time::Duration;

use verbcore_core::qp::QpState;
use verbcore_core::types::Transport;
use verbcore_core::verbs::{Completion, CompletionKind, Event, Status};

use super::buffer::Buffer;
use super::records::Received;
use super::step::LONGEST_DELAY;
use super::{Op, Trust, World};
use crate::violation::Verdict;

impl World<'_> {
    pub fn poll(&mut self) -> Verdict {
        for side in 0..2 {
            let (host, cq) = (self.sides[side].host, self.sides[side].cq);
            while let Some(event) = self.sim.device(host).poll_event()? {
                self.handle_event(side, event)?;
            }
            let mut batch = [Completion::default(); 5];
            while let count @ 1.. = self.sim.device(host).poll_cq(cq, &mut batch)? {
                batch[..count].iter().try_for_each(|completion| self.handle_completion(side, completion))?;
            }
        }
        self.polled_at = self.sim.now();
        (0..self.ends.len()).try_for_each(|index| self.check_state(index).and_then(|()| self.check_flushed(index)))
    }

    pub(super) fn check_state(&mut self, index: usize) -> Verdict {
        let end = &self.ends[index];
        let state = self.sim.device(self.sides[index % 2].host).query_qp(end.qp)?.state;
        ensure!(state == end.state, "end {index} is in {state}, but all that it reported leads to {}", end.state);
        self.reached.states.insert(state);
        Ok(())
    }

    fn check_flushed(&self, index: usize) -> Verdict {
        let end = &self.ends[index];
        let has_failed = matches!(end.state, QpState::Error | QpState::Sqe);
        // An unsignalled one may have succeeded just before. A later completion will tell.
        let kept = end.outstanding().iter().find(|posted| has_failed && !posted.request.unsignalled);
        kept.map_or(Ok(()), |posted| Err(violation!("{posted} was not flushed in {}", end.state)))?;
        ensure!(end.state != QpState::Error || end.receives.is_empty(), "end {index} kept a receive in ERR");
        Ok(())
    }

    fn handle_event(&mut self, side: usize, event: Event) -> Verdict {
        let (qp, accusation) = match event {
            Event::QpAccessViolation(qp) => (qp, Some(Status::RemoteAccess)),
            Event::QpInvalidRequest(qp) => (qp, Some(Status::RemoteInvalidRequest)),
            Event::Drained(qp) | Event::LastReceive(qp) => (qp, None),
            _ => return Err(violation!("{event:?} has no cause")),
        };
        let index = (side..self.ends.len()).step_by(2).find(|index| self.ends[*index].qp == qp);
        let index = index.ok_or_else(|| violation!("{event:?} names no queue pair"))?;
        let has_cause = match event {
            Event::Drained(_) => std::mem::take(&mut self.ends[index].awaits_drained),
            // The completion that explains the state is polled after this event.
            Event::LastReceive(_) => {
                let state = self.sim.device(self.sides[side].host).query_qp(qp)?.state;
                self.setup.shared_receives && state == QpState::Error
            }
            // The audit looks for the cause among the peer's requests.
            _ => true,
        };
        ensure!(has_cause, "{event:?} has no cause");
        if let Some(accusation) = accusation {
            self.ends[index].state = QpState::Error;
            self.ends[index ^ 1].flow.accusations.push(accusation);
        }
        Ok(())
    }

    fn handle_completion(&mut self, side: usize, completion: &Completion) -> Verdict {
        self.reached.statuses.insert(completion.status);
        let index = (side..self.ends.len()).step_by(2).find(|index| self.ends[*index].qpn == completion.qpn);
        let index = index.ok_or_else(|| violation!("{completion:?} names no queue pair"))?;
        let Some(skipped) = self.ends[index].outstanding().iter().position(|posted| posted.id == completion.id) else {
            return self.end_receive(index, completion);
        };
        for _ in 0..skipped {
            let oldest = self.ends[index].oldest_send();
            ensure!(oldest.request.unsignalled, "{oldest} did not complete before request {}", completion.id);
            self.end_send(index, Status::Success)?;
        }
        let posted = self.ends[index].oldest_send();
        if completion.status == Status::Success {
            let kind = match posted.request.op {
                Op::Send => CompletionKind::Send,
                Op::Write => CompletionKind::Write,
                Op::Read => CompletionKind::Read,
                Op::FetchAdd => CompletionKind::FetchAdd,
                Op::Swap | Op::MissedSwap => CompletionKind::CompareSwap,
            };
            let has_length = !posted.operation.fetches() || completion.length as usize == posted.length();
            let fits = completion.kind == kind && has_length && !posted.request.unsignalled;
            ensure!(fits, "{posted} does not match {completion:?}");
        }
        self.end_send(index, completion.status)
    }

    /// A last try that was lost just before the network healed times out once. A later try gets through.
    fn fault_may_still_show(&self) -> bool {
        let timeout = Duration::from_nanos(4096 << self.setup.timeout.get());
        self.is_disturbed || self.polled_at <= self.healed_at + 2 * LONGEST_DELAY + timeout
    }

    /// Ends the oldest send.
    pub(super) fn end_send(&mut self, index: usize, status: Status) -> Verdict {
        let peer = self.sim.device(self.sides[(index ^ 1) % 2].host).query_qp(self.ends[index ^ 1].qp)?.state;
        let may_be_silent = self.fault_may_still_show();
        let end = &mut self.ends[index];
        let position = end.flow.requests.len() - end.sends.len();
        let (posted, buffer) = (&mut end.flow.requests[position], end.sends.pop_front().flatten());
        let is_reliable = end.transport == Transport::Rc;
        let has_cause = match status {
            Status::Flushed => end.has_failed_send || end.state == QpState::Error,
            _ if end.has_failed_send || posted.is_held => false,
            Status::Success => true,
            Status::LocalProtection => buffer.as_ref().is_some_and(|buffer| !buffer.is_registered()),
            Status::RetryExceeded if is_reliable && self.trust == Trust::Honest => {
                (end.flow.was_disturbed && may_be_silent) || matches!(peer, QpState::Error | QpState::Reset)
            }
            // The audit looks for the cause at the responder.
            _ => is_reliable,
        };
        ensure!(has_cause, "{posted} ended with {status:?}, which has no cause");
        posted.status = Some(status);
        if let Some(buffer) = buffer {
            let contents = buffer.into_contents(self.sim.device(self.sides[index % 2].host))?;
            if posted.operation.fetches() {
                posted.fetched = contents;
            } else {
                ensure!(contents == posted.data(), "{posted} changed its own source");
            }
        }
        if status == Status::Success {
            self.reached.successes += 1;
        } else {
            self.reached.failures += 1;
            end.has_failed_send = true;
            end.state = if is_reliable || end.state == QpState::Error { QpState::Error } else { QpState::Sqe };
        }
        Ok(())
    }

    fn end_receive(&mut self, index: usize, completion: &Completion) -> Verdict {
        let buffer = self.take_receive(index, completion.id);
        let buffer = buffer.ok_or_else(|| violation!("{completion:?} is repeated, out of order or made up"))?;
        let (end, was_registered) = (&mut self.ends[index], buffer.is_registered());
        let contents = buffer.into_contents(self.sim.device(self.sides[index % 2].host))?;
        let has_cause = match completion.status {
            Status::Success if completion.kind == CompletionKind::Recv => completion.length as usize <= contents.len(),
            Status::Success => completion.kind == CompletionKind::RecvWrite,
            Status::Flushed => end.state == QpState::Error,
            Status::LocalProtection => !was_registered,
            Status::LocalLength | Status::LocalAccess | Status::RemoteInvalidRequest => end.transport == Transport::Rc,
            _ => false,
        };
        ensure!(has_cause, "a receive of {} bytes cannot end as {completion:?}", contents.len());
        if completion.status != Status::Success {
            end.state = QpState::Error;
        }
        if completion.status != Status::Flushed {
            self.ends[index ^ 1].flow.receives.push(Received { completion: *completion, contents });
        }
        Ok(())
    }

    /// Queue pairs that share a queue take its receives, finish them and give them back in any order.
    fn take_receive(&mut self, index: usize, id: u64) -> Option<Buffer> {
        let side = &mut self.sides[index % 2];
        let taken = if side.srq.is_some() {
            side.shared_receives.remove(side.shared_receives.iter().position(|(posted, _)| *posted == id)?)
        } else {
            self.ends[index].receives.pop_front().filter(|(posted, _)| *posted == id)
        };
        taken.map(|(_, buffer)| buffer)
    }
}
