//! One end of NCCL's one-way connection: its regions, its requests and how it ends.

mod requests;

use std::sync::Arc;

use requests::{Part, Requests};
use verbcore::verbs::RegionSource;

use crate::failure::{Failure, Result, Status};
use crate::link::{Direction, Link, MOST_RECEIVES, MOST_SENDS, Target};
use crate::nic::{Abilities, Nic, Range, Region};
use crate::table::{Key, Table};

/// `test` reports a size as an `int`.
const LONGEST_SEND: usize = i32::MAX as usize;

/// A buffer as NCCL names it.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: usize,
    pub length: usize,
    pub tag: i32,
    pub region: Option<Key>,
}

pub struct Comm {
    pub direction: Direction,
    /// A failure replaces it, which destroys the queue pair, so that nothing touches a buffer after that. It is
    /// dropped before the regions.
    link: Result<Link>,
    /// One of no bytes has no registration.
    regions: Table<Option<Region>>,
    requests: Requests,
    nic: Arc<Nic>,
}

impl Comm {
    pub fn new(link: Link) -> Self {
        log::info!("made {}", link.name);
        let (direction, nic) = (link.direction, link.nic.clone());
        Self { direction, link: Ok(link), regions: Table::new(), requests: Requests::default(), nic }
    }

    pub fn abilities(&self) -> Abilities {
        self.nic.settings.abilities
    }

    /// A peer may close a connection that it never needed, so only a request reports that.
    pub fn register(&mut self, memory: Option<(Range, RegionSource)>) -> Result<Key> {
        let (receives, flushes) = (self.direction == Direction::Receive, self.abilities().flushes);
        let region = memory.map(|(range, source)| Region::new(&self.nic, range, source, receives)).transpose()?;
        if let Ok(link) = &mut self.link
            && receives
            && flushes
            && region.as_ref().is_some_and(Region::is_gpu)
        {
            link.prepare_flushes()?;
        }
        Ok(self.regions.insert(region))
    }

    /// NCCL frees the memory next. When it aborts, it does so with requests in flight, and closes later.
    pub fn deregister(&mut self, key: Key) -> Result<()> {
        if self.requests.is_using(key) {
            self.end(Failure::new(Status::InvalidUsage, "a buffer was deregistered while a request used it"));
        }
        self.regions.remove(key).map(drop).ok_or_else(no_region)
    }

    /// `may_be_cut` lets a GPU's bytes exceed their receive. `None` means that NCCL must call again.
    pub fn send(&mut self, span: Span, may_be_cut: bool) -> Result<Option<Key>> {
        if span.length > LONGEST_SEND {
            return Err(Failure::argument(format_args!("{} bytes exceed the limit of {LONGEST_SEND}", span.length)));
        }
        self.link()?;
        let part = self.part(span)?;
        let key = self.requests.add(vec![Part { may_be_cut: may_be_cut && self.is_in_gpu(&part), ..part }]);
        self.drive(|link, requests| requests.start_sends(link))?;
        if self.requests.waiting.back() == Some(&key) {
            self.advance()?;
        }
        // One that has found its target stays, or the sends of other tags could keep it out for ever.
        if self.requests.count() > MOST_SENDS && self.requests.waiting.back() == Some(&key) {
            self.requests.waiting.pop_back();
            self.requests.remove(key);
            return Ok(None);
        }
        Ok(Some(key))
    }

    /// It takes 1 to [`MOST_PARTS`](crate::link::MOST_PARTS) spans. `None` means that NCCL must call again.
    pub fn receive(&mut self, spans: &[Span]) -> Result<Option<Key>> {
        let has_room = self.link()?.has_room();
        let parts = spans.iter().map(|span| self.part(*span)).collect::<Result<Vec<_>>>()?;
        if !has_room || self.requests.count() >= MOST_RECEIVES {
            return self.advance().map(|()| None);
        }
        let nowhere = self.nic.scratch_address;
        let target = |(index, part): (usize, &Part)| Target {
            index: index as u32,
            remote: part.place.map_or(nowhere, |(_, place)| place.remote),
            capacity: part.length,
            tag: part.tag,
        };
        self.drive(|link, _| link.clear_to_send(parts.iter().enumerate().map(target)))?;
        Ok(Some(self.requests.add(parts)))
    }

    /// Makes a GPU see the messages of a receive that is complete. `None` means that there is nothing to wait for.
    pub fn flush(&mut self, spans: &[Span]) -> Result<Option<Key>> {
        // With version 8, NCCL names what is left of a user's buffer, with the size of the message before it.
        let first_byte = |span: &Span| self.part(Span { length: span.length.min(1), ..*span });
        let parts = spans.iter().map(first_byte).collect::<Result<Vec<_>>>()?;
        // One READ serves all the buffers, as in NCCL's own transport.
        let last = parts.into_iter().rfind(|part| self.is_in_gpu(part));
        let Some(part @ Part { place: Some((_, place)), .. }) = last.filter(|_| self.abilities().flushes) else {
            return Ok(None);
        };
        self.drive(|link, _| link.flush(place.remote))?;
        Ok(Some(self.requests.add_flush(part)))
    }

    /// The sizes of a request that is complete, which is then forgotten. A flush has none.
    pub fn test(&mut self, key: Key) -> Result<Option<impl Iterator<Item = u32> + use<>>> {
        let is_complete = |comm: &Self| comm.requests.all.get(key).map(|request| request.incomplete == 0);
        if !is_complete(self).ok_or_else(no_request)? {
            let outcome = self.advance();
            // What completed before a failure still counts.
            if is_complete(self) != Some(true) {
                return outcome.map(|()| None);
            }
        }
        Ok(self.requests.remove(key).map(|request| request.parts.into_iter().filter_map(|part| part.moved)))
    }

    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().map_err(|failure| failure.clone())
    }

    fn part(&self, Span { address, length, tag, region }: Span) -> Result<Part> {
        let mut part =
            Part { place: None, length: length.min(LONGEST_SEND) as u32, tag, moved: None, may_be_cut: false };
        if length > 0 {
            let (key, region) = region.and_then(|key| Some((key, self.regions.get(key)?))).ok_or_else(no_region)?;
            let empty = || Failure::argument(format_args!("{length} bytes lie outside their region of 0 bytes"));
            part.place = Some((key, region.as_ref().ok_or_else(empty)?.locate(address, length)?));
        }
        Ok(part)
    }

    fn is_in_gpu(&self, part: &Part) -> bool {
        part.place.and_then(|(key, _)| self.regions.get(key)?.as_ref()).is_some_and(Region::is_gpu)
    }

    fn advance(&mut self) -> Result<()> {
        self.drive(|link, requests| {
            link.poll(|link, event| requests.handle(link, event))?;
            requests.start_sends(link)
        })
    }

    /// A failure of `work` ends the connection.
    fn drive(&mut self, work: impl FnOnce(&mut Link, &mut Requests) -> Result<()>) -> Result<()> {
        if let Ok(link) = &mut self.link
            && let Err(failure) = work(link, &mut self.requests)
        {
            self.end(failure);
        }
        self.link().map(drop)
    }

    fn end(&mut self, failure: Failure) {
        let Ok(link) = &self.link else { return };
        let own = Err(failure.clone().with_cure().of(&link.name));
        std::mem::replace(&mut self.link, own).into_iter().for_each(|link| link.abort(&failure));
    }
}

pub fn no_region() -> Failure {
    Failure::argument("the memory handle is not registered with this connection")
}

pub fn no_request() -> Failure {
    Failure::argument("the request is not in flight; it is complete, or its connection was closed")
}
