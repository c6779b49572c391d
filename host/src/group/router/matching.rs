//! Chooses the sender for a receive from any rank. A send's first message leaves before its receive has begun.

use verbcore_core::group::{Blocks, Operation, Request, Work};

use super::address::Lane;
use super::job::Queue;
use super::{JobId, Router};

impl Router {
    /// Returns whether a rank has a send that no other receive waits for. The job is then a receive from that rank.
    pub(super) fn choose_source(&mut self, id: JobId) -> bool {
        let (job, switch) = (&mut self.jobs[id.0], &mut self.switch);
        let Some(open) = self.groups.get_mut(&job.group) else { return false };
        let (tag, size) = (job.matching.tag, open.members.shape.size());
        let has_sent = |rank: &usize| {
            !open.queues.contains_key(&Queue::Receives(*rank, tag))
                && switch.has_message(job.group, open.members.place(*rank).0, Lane::Data(tag))
        };
        let Some(from) = (open.next_source..size).chain(0..open.next_source).find(has_sent) else { return false };
        let (operation, data_type) = (Operation::Receive { from }, job.work.call().data_type);
        let request = Request { operation, data_type, lengths: job.loan.lengths(), blocks: Blocks::default() };
        let Ok(work) = Work::new(&open.members.shape, &request, switch.segment) else { return false };
        (job.work, job.matching.is_from_any, open.next_source) = (work, false, from + 1);
        self.running.extend(open.dequeue(Queue::Unmatched(tag)));
        open.enqueue(job.queue(), id)
    }

    /// The rank that a receive takes its bytes from, once that is known.
    pub fn source(&self, id: JobId) -> Option<usize> {
        match self.jobs[id.0].queue() {
            Queue::Receives(from, _) => Some(from),
            _ => None,
        }
    }
}
