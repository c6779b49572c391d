//! The requests that have been posted, and whose completions have not been polled.
//!
//! The driver gets a ticket in place of the caller's id. That tells which regions a driver may
//! still write to, what a failed completion belongs to, and whether its queue still exists.

use super::tables::Region;
use crate::mem::{Arena, Fifo, Footprint, Key, Pool, Slab};
use crate::verbs::{Cause, CompletionKind, Mr, Qp, Sge, Srq, vacancy};

const WHAT: &str = "slots for outstanding requests";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(Key);

impl Ticket {
    #[inline]
    pub fn from_id(id: u64) -> Self {
        Self(Key::from_bits(id))
    }

    #[inline]
    pub fn id(self) -> u64 {
        self.0.to_bits()
    }
}

/// The queue that a request was posted to.
#[derive(Clone, Copy)]
pub(super) enum Queue {
    Send(Qp),
    Receive(Qp),
    Shared(Srq),
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub id: u64,
    pub queue: Queue,
    pub kind: CompletionKind,
    /// Of a send. Drivers report lengths only for some operations.
    pub length: u32,
    /// Whether it is a signalled READ. Soft-iWARP completes later sends while one waits for its data.
    pub may_be_overtaken: bool,
}

/// One queue's requests, oldest first. Those of a shared queue can complete in any order.
#[derive(Default)]
pub(super) struct Outstanding {
    oldest: Key,
    newest: Key,
    count: u32,
}

impl Outstanding {
    #[inline]
    pub fn check_room(&self, depth: u32) -> Result<(), Cause> {
        if self.count < depth { Ok(()) } else { Err(Cause::QueueFull) }
    }
}

struct Entry {
    request: Request,
    older: Key,
    newer: Key,
    written: Fifo,
}

pub(super) struct Requests<'s> {
    entries: Slab<'s, Entry>,
    written: Pool<'s, Mr>,
}

impl<'s> Requests<'s> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Slab::<Entry>::footprint(capacity).and(Pool::<Mr>::footprint(capacity))
    }

    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Option<Self> {
        Some(Self { entries: Slab::new(arena, capacity, 1)?, written: Pool::new(arena, capacity)? })
    }

    #[inline]
    pub fn get(&self, ticket: Ticket) -> Option<Request> {
        self.entries.get(ticket.0).map(|entry| entry.request)
    }

    /// `fills` are the checked ranges that the request writes to.
    #[inline]
    pub fn add(
        &mut self,
        request: Request,
        fills: &[Sge],
        queue: &mut Outstanding,
        regions: &mut Slab<'_, Region>,
    ) -> Result<Ticket, Cause> {
        let key = vacancy(&self.entries, WHAT)?;
        let filled = fills.chunk_by(|one, next| one.mr == next.mr).map(|run| run[0].mr);
        let count = filled.clone().count() as u32;
        if count > self.written.unreserved() {
            return Err(Cause::Exhausted { what: WHAT, limit: self.entries.capacity().into() });
        }
        self.written.reserve(count);
        let mut written = Fifo::default();
        for mr in filled {
            self.written.push(&mut written, mr);
            regions[mr.0].writers += 1;
        }
        match self.entries.get_mut(queue.newest) {
            Some(newest) => newest.newer = key,
            None => queue.oldest = key,
        }
        self.entries.insert(key, Entry { request, older: queue.newest, newer: Key::default(), written });
        queue.newest = key;
        queue.count += 1;
        Ok(Ticket(key))
    }

    #[inline]
    pub fn remove(&mut self, ticket: Ticket, queue: &mut Outstanding, regions: &mut Slab<'_, Region>) {
        let Some(Entry { older, newer, mut written, .. }) = self.entries.remove(ticket.0) else { return };
        *self.entries.get_mut(older).map_or(&mut queue.oldest, |entry| &mut entry.newer) = newer;
        *self.entries.get_mut(newer).map_or(&mut queue.newest, |entry| &mut entry.older) = older;
        queue.count -= 1;
        self.written.unreserve(written.len());
        while let Some(mr) = self.written.pop(&mut written) {
            regions[mr.0].writers -= 1;
        }
    }

    /// Removes a request and those before it: unsignalled sends end without a completion of their own.
    #[inline]
    pub fn remove_through(&mut self, last: Ticket, queue: &mut Outstanding, regions: &mut Slab<'_, Region>) {
        let mut key = last.0;
        while let Some(&Entry { request, older, .. }) = self.entries.get(key) {
            if key == last.0 || !request.may_be_overtaken {
                self.remove(Ticket(key), queue, regions);
            }
            key = older;
        }
    }

    pub fn clear(&mut self, queue: &mut Outstanding, regions: &mut Slab<'_, Region>) {
        while queue.count > 0 {
            self.remove(Ticket(queue.oldest), queue, regions);
        }
    }
}
