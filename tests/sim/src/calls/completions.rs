//! Judges the completions and the events that a device reports.

use std::time::Duration;

use verbcore_core::verbs::{Cause, Cq, Event, Notify, Srq, Status};

use super::expect::{Expect, at_most};
use super::model::Model;
use crate::violation::Verdict;

#[derive(Default)]
pub(super) struct CompletionQueue {
    pub depth: u32,
    pub is_armed: bool,
    /// More requests were once outstanding than it holds completions.
    pub may_overrun: bool,
}

impl Model<'_> {
    pub fn arm_cq(&mut self, cq: Cq, solicited: bool) -> Verdict {
        let outcome = self.device.arm_cq(cq, if solicited { Notify::Solicited } else { Notify::Any });
        let expect = Expect::new(self.cqs.find(cq)).or_unsupported(!self.is_exact);
        let is_armed = expect.judge(outcome, "the completion queue exists")?.is_some();
        self.cqs.get_mut(cq).into_iter().for_each(|queue| queue.is_armed |= is_armed);
        Ok(())
    }

    pub fn arm_srq(&mut self, srq: Srq, limit: u32) -> Verdict {
        let rules = self.srqs.find(srq).and_then(|spec| at_most("the limit", limit, "the queue's depth", spec.depth));
        let expect = Expect::new(rules).or_unsupported(!self.is_exact);
        expect.judge(self.device.arm_srq(srq, limit), "the limit is within the queue's depth").map(drop)
    }

    pub fn progress(&mut self, duration: Duration) -> Verdict {
        const TURNS: u32 = 8;
        (0..TURNS).for_each(|_| self.clock.advance(self.device, duration / TURNS));
        while let Some(event) = self.device.poll_event()? {
            let has_cause = match event {
                Event::Completion(cq) => self.cqs.get(cq).is_some_and(|queue| queue.is_armed),
                Event::CqOverrun(cq) => self.may_overrun(cq),
                Event::SrqLimit(srq) => self.srqs.has(srq),
                Event::LastReceive(qp) => self.qps.get(qp).is_some_and(|qp| qp.spec.srq.is_some()),
                Event::Established(qp) | Event::Drained(qp) | Event::QpFatal(qp) => self.qps.has(qp),
                Event::QpInvalidRequest(qp) | Event::QpAccessViolation(qp) => self.qps.has(qp),
                _ => true,
            };
            ensure!(has_cause, "{event:?} has no cause, or names an object that is gone");
        }
        Ok(())
    }

    /// Follows each post.
    pub fn note_load(&mut self) {
        for (cq, queue) in &mut self.cqs.live {
            queue.may_overrun |= self.ledger.most_completions(*cq) > queue.depth as usize;
        }
    }

    fn may_overrun(&self, cq: Cq) -> bool {
        self.cqs.get(cq).is_some_and(|queue| queue.may_overrun)
    }

    /// Not all hardware can tell that it has overrun a queue.
    fn may_lose_silently(&self, cq: Cq) -> bool {
        !self.is_exact && self.may_overrun(cq)
    }

    /// Returns how many completions there were, or `None` if the queue is gone or has lost some.
    pub fn poll(&mut self, cq: Cq, room: usize) -> Verdict<Option<usize>> {
        let mut batch = vec![Default::default(); room];
        let outcome = self.device.poll_cq(cq, &mut batch);
        if outcome.is_err_and(|error| error.cause() == Cause::CqOverrun) {
            ensure!(self.may_overrun(cq), "a completion queue with room to spare overflowed");
            return Ok(None);
        }
        let count = Expect::new(self.cqs.find(cq)).judge(outcome, "the completion queue exists")?;
        self.observe_states()?;
        for completion in &batch[..count.unwrap_or(0)] {
            self.ledger.complete(cq, completion, self.may_lose_silently(cq))?;
            match completion.status {
                Status::Success => self.reached.successes += 1,
                _ => self.reached.failures += 1,
            }
        }
        Ok(count)
    }

    /// Takes all that a queue is owed, once every queue pair is in ERR or RESET.
    pub fn drain(&mut self, cq: Cq) -> Verdict {
        while let Some(count) = self.poll(cq, 16)? {
            if count == 0 {
                match self.ledger.check_all_completed(cq) {
                    Err(_) if self.may_lose_silently(cq) => break,
                    Err(_) if !self.is_exact && self.clock.wait(self.device) => {}
                    verdict => return verdict,
                }
            }
        }
        Ok(())
    }
}
