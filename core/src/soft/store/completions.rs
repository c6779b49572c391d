//! Completion queues.

use crate::entropy::Entropy;
use crate::mem::{Arena, Fifo, Footprint, IndexList, Key, Pool, Slab};
use crate::soft::config::Limits;
use crate::types::Qpn;
use crate::verbs::{Cause, Completion, Cq, Event, Notify, ObjectKind, Status, vacancy};

const STALE: Cause = Cause::StaleHandle(ObjectKind::Cq);
const FREE_SLOTS: &str = "the depth, out of the device's free completion slots,";

/// Polling a send's completion frees the slots of its queue pair's first `retired` sends.
#[derive(Clone, Copy)]
pub(in crate::soft) struct Ticket {
    pub qp: Key,
    pub retired: u32,
}

#[derive(Clone, Copy, Default)]
pub(in crate::soft) struct Entry {
    pub completion: Completion,
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
pub(in crate::soft) struct CompletionQueue {
    entries: Fifo,
    depth: u32,
    /// How many send and receive queues complete here.
    pub users: u32,
    pub armed: Option<Notify>,
    overran: bool,
    completion_event: bool,
    overrun_event: bool,
}

pub(in crate::soft) struct Completions<'s> {
    pub queues: Slab<'s, CompletionQueue>,
    entries: Pool<'s, Entry>,
    eventful: IndexList<'s>,
}

impl<'s> Completions<'s> {
    pub const fn footprint(limits: &Limits) -> Footprint {
        Slab::<CompletionQueue>::footprint(limits.cqs)
            .and(Pool::<Entry>::footprint(limits.completions))
            .and(IndexList::footprint(limits.cqs))
    }

    pub fn new(arena: &mut Arena<'s>, limits: &Limits, entropy: &mut Entropy) -> Self {
        Self {
            queues: Slab::new(arena, limits.cqs, entropy.u32()),
            entries: Pool::new(arena, limits.completions),
            eventful: IndexList::new(arena, limits.cqs),
        }
    }

    pub fn create(&mut self, depth: u32) -> Result<Cq, Cause> {
        if depth == 0 {
            return Err(Cause::Invalid("its depth must be at least 1"));
        }
        let key = vacancy(&self.queues, "completion queues")?;
        Cause::at_most(FREE_SLOTS, depth, self.entries.unreserved())?;
        self.entries.reserve(depth);
        self.queues.insert(key, CompletionQueue { depth, ..CompletionQueue::default() });
        Ok(Cq(key))
    }

    pub fn resize(&mut self, cq: Cq, depth: u32) -> Result<(), Cause> {
        let queue = self.queues.get_mut(cq.0).ok_or(STALE)?;
        if depth < queue.entries.len().max(1) {
            return Err(Cause::Invalid("its depth must be at least 1, and hold the completions that it has"));
        }
        Cause::at_most(FREE_SLOTS, depth, self.entries.unreserved() + queue.depth)?;
        self.entries.unreserve(core::mem::replace(&mut queue.depth, depth));
        self.entries.reserve(depth);
        Ok(())
    }

    pub fn destroy(&mut self, cq: Cq) -> Result<(), Cause> {
        let queue = self.queues.get_mut(cq.0).ok_or(STALE)?;
        if queue.users > 0 {
            return Err(Cause::InUse(ObjectKind::Cq));
        }
        self.entries.clear(&mut queue.entries);
        self.entries.unreserve(queue.depth);
        self.eventful.remove(cq.0.slot);
        self.queues.remove(cq.0);
        Ok(())
    }

    /// Drops the completions of one queue pair.
    pub fn purge(&mut self, cq: Cq, qpn: Qpn) {
        let queue = &mut self.queues[cq.0].entries;
        for _ in 0..queue.len() {
            if let Some(entry) = self.entries.pop(queue).filter(|entry| entry.completion.qpn != qpn) {
                self.entries.push(queue, entry);
            }
        }
    }

    pub fn get_mut(&mut self, cq: Cq) -> Result<&mut CompletionQueue, Cause> {
        self.queues.get_mut(cq.0).ok_or(STALE)
    }

    /// Returns false if the completion was lost because the queue has overflowed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[must_use]
    pub fn push(&mut self, cq: Cq, entry: Entry, solicited: bool) -> bool {
        let queue = &mut self.queues[cq.0];
        if queue.overran {
            return false;
        }
        if queue.entries.len() == queue.depth {
            (queue.overran, queue.overrun_event) = (true, true);
            self.eventful.push(cq.0.slot);
            return false;
        }
        self.entries.push(&mut queue.entries, entry);
        let urgent = solicited || entry.completion.status != Status::Success;
        if queue.armed.take_if(|notify| *notify == Notify::Any || urgent).is_some() {
            queue.completion_event = true;
            self.eventful.push(cq.0.slot);
        }
        true
    }

    /// A queue that overflowed first gives up what it holds, and then reports the loss.
    #[inline]
    pub fn poll(&mut self, cq: Cq, into: &mut [Completion], mut redeem: impl FnMut(Ticket)) -> Result<usize, Cause> {
        let queue = self.queues.get_mut(cq.0).ok_or(STALE)?;
        if queue.overran && queue.entries.len() == 0 {
            return Err(Cause::CqOverrun);
        }
        let mut count = 0;
        for slot in into {
            let Some(entry) = self.entries.pop(&mut queue.entries) else { break };
            *slot = entry.completion;
            if let Some(ticket) = entry.ticket {
                redeem(ticket);
            }
            count += 1;
        }
        Ok(count)
    }

    #[inline]
    pub fn has_event(&self) -> bool {
        self.eventful.front().is_some()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        let key = self.queues.key_at(self.eventful.front()?)?;
        let queue = &mut self.queues[key];
        let event = if core::mem::take(&mut queue.completion_event) {
            Event::Completion(Cq(key))
        } else {
            queue.overrun_event = false;
            Event::CqOverrun(Cq(key))
        };
        if !queue.overrun_event {
            self.eventful.remove(key.slot);
        }
        Some(event)
    }
}
