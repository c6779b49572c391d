//! Sends, receives and flushes, from their call until `test` has reported them.

use std::collections::VecDeque;

use crate::failure::{Failure, Result};
use crate::link::{Event, Link, MOST_RECEIVES, Target};
use crate::nic::Place;
use crate::table::{Key, Table};

/// One buffer of a request.
#[derive(Clone, Copy)]
pub struct Part {
    /// An empty buffer needs no region.
    pub place: Option<(Key, Place)>,
    pub length: u32,
    pub tag: i32,
    /// The length of its message, once that is known.
    pub moved: Option<u32>,
    /// Whether a send that exceeds its receive moves what fits.
    pub may_be_cut: bool,
}

pub struct Request {
    pub parts: Vec<Part>,
    pub incomplete: usize,
    pub is_flush: bool,
}

#[derive(Default)]
pub struct Requests {
    pub all: Table<Request>,
    /// How many of those are flushes.
    flushes: usize,
    /// The sends that have no target yet, or the receives that are not full, oldest first.
    pub waiting: VecDeque<Key>,
    /// The sends or the flushes that are posted, in the order in which they complete.
    posted: VecDeque<Key>,
    /// For each of the peer's receives, the buffers that no send has taken yet.
    targets: VecDeque<Vec<Target>>,
}

impl Requests {
    pub fn add(&mut self, parts: Vec<Part>) -> Key {
        let key = self.all.insert(Request { incomplete: parts.len(), parts, is_flush: false });
        self.waiting.push_back(key);
        key
    }

    pub fn add_flush(&mut self, part: Part) -> Key {
        let key = self.all.insert(Request { incomplete: 1, parts: vec![part], is_flush: true });
        self.posted.push_back(key);
        self.flushes += 1;
        key
    }

    pub fn remove(&mut self, key: Key) -> Option<Request> {
        self.all.remove(key).inspect(|request| self.flushes -= usize::from(request.is_flush))
    }

    /// The sends or the receives.
    pub fn count(&self) -> usize {
        self.all.values().len() - self.flushes
    }

    pub fn is_using(&self, region: Key) -> bool {
        let names_it = |part: &Part| part.place.is_some_and(|(its, _)| its == region);
        self.all.values().any(|request| request.incomplete > 0 && request.parts.iter().any(names_it))
    }

    pub fn handle(&mut self, link: &mut Link, event: Event) -> Result<()> {
        match event {
            Event::Cleared(_) if self.targets.len() == MOST_RECEIVES => return Err(Failure::out_of_step()),
            Event::Cleared(targets) => self.targets.push_back(targets),
            Event::Sent | Event::Flushed => {
                let request = self.posted.pop_front().and_then(|key| self.all.get_mut(key));
                request.into_iter().for_each(|request| request.incomplete = 0);
            }
            Event::Arrived { index, length } => {
                let receive = self.waiting.front().and_then(|key| self.all.get_mut(*key));
                let receive = receive.ok_or_else(Failure::out_of_step)?;
                let part = receive.parts.get_mut(index as usize);
                let part = part.filter(|part| part.moved.is_none() && length <= part.length);
                let part = part.ok_or_else(Failure::out_of_step)?;
                part.place.map_or(Ok(()), |(_, place)| link.deliver(&place, length as usize))?;
                (part.moved, receive.incomplete) = (Some(length), receive.incomplete - 1);
                if receive.incomplete == 0 {
                    self.waiting.pop_front();
                }
            }
        }
        Ok(())
    }

    /// Starts each waiting send whose tag the peer's oldest receive still has free. Those of one tag keep their order.
    ///
    /// Several ranks may share a connection, each with its own tag, and one may run ahead. Its sends must not block the
    /// one that the oldest receive still needs.
    pub fn start_sends(&mut self, link: &mut Link) -> Result<()> {
        let mut passed = 0;
        while let Some(targets) = self.targets.front_mut()
            && let Some(&key) = self.waiting.get(passed)
            && let Some(part) = self.all.get_mut(key).and_then(|send| send.parts.first_mut())
            && link.has_room()
        {
            let Some(index) = targets.iter().position(|target| target.tag == part.tag) else {
                passed += 1;
                continue;
            };
            let target @ Target { capacity, .. } = targets.remove(index);
            let length = if part.may_be_cut && capacity > 0 { part.length.min(capacity) } else { part.length };
            if length > capacity {
                return Err(Failure::too_large(format_args!(
                    "a send exceeds its receive: {length} > {capacity} bytes"
                )));
            }
            link.write(part.place.map(|(_, place)| place.mr.slice(place.offset, length)), &target)?;
            part.moved = Some(length);
            self.posted.push_back(key);
            self.waiting.remove(passed);
            if targets.is_empty() {
                self.targets.pop_front();
                passed = 0;
            }
        }
        Ok(())
    }
}
