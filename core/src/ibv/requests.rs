//! The requests that have been posted, and whose completions have not been polled.
//!
//! The driver gets a ticket in place of the caller's id. That tells which regions a driver may
//! still use, what a failed completion belongs to, and whether its queue still exists.

use super::raw::Registration;
use crate::mem::{Arena, Fifo, Footprint, Key, Pool, Slab};
use crate::qp::Access;
use crate::verbs::{Cause, CompletionKind, Mr, Pd, Qp, Sge, Srq, vacancy};

const WHAT: &str = "slots for outstanding requests";

pub(super) struct Region {
    pub registration: Registration,
    pub pd: Pd,
    pub access: Access,
    /// How many outstanding requests name it.
    pub users: u32,
    /// How many of those write to it.
    pub writers: u32,
}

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

impl Request {
    #[inline]
    fn writes_locally(&self) -> bool {
        !matches!(self.kind, CompletionKind::Send | CompletionKind::Write)
    }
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
    named: Fifo,
}

pub(super) struct Requests<'s> {
    entries: Slab<'s, Entry>,
    named: Pool<'s, Mr>,
}

impl<'s> Requests<'s> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Slab::<Entry>::footprint(capacity).and(Pool::<Mr>::footprint(capacity))
    }

    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        Self { entries: Slab::new(arena, capacity, 1), named: Pool::new(arena, capacity) }
    }

    #[inline]
    pub fn get(&self, ticket: Ticket) -> Option<Request> {
        self.entries.get(ticket.0).map(|entry| entry.request)
    }

    /// `sges` are the request's checked ranges.
    #[inline]
    pub fn add(
        &mut self,
        request: Request,
        sges: &[Sge],
        queue: &mut Outstanding,
        regions: &mut Slab<'_, Region>,
    ) -> Result<Ticket, Cause> {
        let key = vacancy(&self.entries, WHAT)?;
        let mrs = sges.chunk_by(|one, next| one.mr == next.mr).map(|run| run[0].mr);
        let count = mrs.clone().count() as u32;
        if count > self.named.unreserved() {
            return Err(Cause::Exhausted { what: WHAT, limit: self.entries.capacity().into() });
        }
        self.named.reserve(count);
        let mut named = Fifo::default();
        for mr in mrs {
            self.named.push(&mut named, mr);
            let region = &mut regions[mr.0];
            region.users += 1;
            region.writers += u32::from(request.writes_locally());
        }
        match self.entries.get_mut(queue.newest) {
            Some(newest) => newest.newer = key,
            None => queue.oldest = key,
        }
        self.entries.insert(key, Entry { request, older: queue.newest, newer: Key::default(), named });
        queue.newest = key;
        queue.count += 1;
        Ok(Ticket(key))
    }

    #[inline]
    pub fn remove(&mut self, ticket: Ticket, queue: &mut Outstanding, regions: &mut Slab<'_, Region>) {
        let Some(Entry { request, older, newer, mut named }) = self.entries.remove(ticket.0) else { return };
        *self.entries.get_mut(older).map_or(&mut queue.oldest, |entry| &mut entry.newer) = newer;
        *self.entries.get_mut(newer).map_or(&mut queue.newest, |entry| &mut entry.older) = older;
        queue.count -= 1;
        self.named.unreserve(named.len());
        while let Some(mr) = self.named.pop(&mut named) {
            // A send's region may have been deregistered.
            if let Some(region) = regions.get_mut(mr.0) {
                region.users -= 1;
                region.writers -= u32::from(request.writes_locally());
            }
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
