//! One end of NCCL's one-way connection: its regions, its requests and how it ends.

mod matching;
mod requests;

use std::time::Duration;

use matching::Seat;
pub use requests::MOST_PARTS;
use requests::{MOST_RECEIVES, MOST_SENDS, Part, Requests, at_once};
use verbcore::channel::Buffer;
use verbcore::verbs::Memory;
use verbcore::{Connection, Device, Error, Mr, allocate};

use crate::failure::{Failure, Result, Status};
use crate::table::{Key, Table};

/// `test` reports a size as an `int`.
const LONGEST_SEND: usize = i32::MAX as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Send,
    Receive,
}

/// A buffer as NCCL names it.
#[derive(Clone, Copy)]
pub struct Span {
    pub address: usize,
    pub length: usize,
    pub tag: i32,
    pub region: Option<Key>,
}

struct Region {
    address: usize,
    length: usize,
    /// There is none if it is empty, or if the connection was over.
    mr: Option<Mr>,
}

pub struct Comm {
    pub direction: Direction,
    name: String,
    /// A failure replaces it, which destroys the queue pair, so that nothing touches a buffer after that.
    connection: Result<Connection>,
    regions: Table<Region>,
    /// It stands in for the buffer of an empty message, which needs no region.
    nothing: Buffer,
    requests: Requests,
    seats: Vec<Seat>,
}

impl Comm {
    pub fn new(mut connection: Connection, direction: Direction) -> Result<Self> {
        connection.set_timeout(Duration::ZERO);
        let way = if direction == Direction::Send { "to" } else { "from" };
        let peer = connection.peer_address().map(|address| address.to_string()).unwrap_or_default();
        let mut comm = Self {
            direction,
            name: format!("the connection {way} {peer} on {}", connection.context().info().name),
            connection: Ok(connection),
            regions: Table::new(),
            nothing: Buffer::default(),
            requests: Requests::new(),
            seats: Vec::new(),
        };
        comm.nothing.mr = comm.pin(allocate(1)?)?.unwrap_or_default();
        log::info!("made {}", comm.name);
        Ok(comm)
    }

    pub fn register(&mut self, memory: Option<Memory>) -> Result<Key> {
        let (address, length) = memory.as_ref().map_or((0, 0), |memory| (memory.as_ptr().addr().get(), memory.len()));
        let mr = memory.map_or(Ok(None), |memory| self.pin(memory))?;
        Ok(self.regions.insert(Region { address, length, mr }))
    }

    /// A peer may close a connection that it never needed, so only a request reports that.
    fn pin(&mut self, memory: Memory) -> Result<Option<Mr>> {
        let Ok(connection) = &self.connection else { return Ok(None) };
        // The memory is NCCL's own, so only the cause matters.
        let cause = |error| if let Error::Unregistered { cause, .. } = error { *cause } else { error };
        match connection.register(memory).map_err(cause) {
            Err(error @ Error::Disconnected { .. }) => {
                self.end(error.into());
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    /// NCCL frees the memory next. When it aborts, it does so with requests in flight, and closes later.
    pub fn deregister(&mut self, key: Key) -> Result<()> {
        let Some(mr) = self.regions.remove(key).ok_or_else(no_region)?.mr else { return Ok(()) };
        if self.requests.is_using(mr) {
            self.end(Failure::new(Status::InvalidUsage, "a buffer was deregistered while a request used it"));
        }
        let Ok(connection) = &self.connection else { return Ok(()) };
        let outcome = connection.context().clone().deregister(mr);
        // Ending the connection frees the region too.
        outcome.map(drop).map_err(|error| Error::from(error).into()).inspect_err(|it: &Failure| self.end(it.clone()))
    }

    /// `None` means that NCCL must call again.
    pub fn send(&mut self, span: Span) -> Result<Option<Key>> {
        if span.length > LONGEST_SEND {
            return Err(Failure::argument(format_args!("{} bytes exceed the limit of {LONGEST_SEND}", span.length)));
        }
        self.connection()?;
        let key = self.requests.add(vec![self.part(span)?]);
        self.advance();
        self.connection()?;
        // One that has found its seat stays, or the sends of other tags could keep it out for ever.
        if self.requests.count() > MOST_SENDS && self.requests.waiting.back() == Some(&key) {
            self.requests.waiting.pop_back();
            self.requests.all.remove(key);
            return Ok(None);
        }
        Ok(Some(key))
    }

    /// It takes 1 to [`MOST_PARTS`] spans. `None` means that NCCL must call again.
    pub fn receive(&mut self, spans: &[Span]) -> Result<Option<Key>> {
        let connection = self.connection()?;
        let parts = spans.iter().map(|span| self.part(*span)).collect::<Result<Vec<_>>>()?;
        if self.requests.count() >= MOST_RECEIVES {
            return Ok(None);
        }
        match matching::invite(connection, &parts) {
            Ok(is_invited) => Ok(is_invited.then(|| self.requests.add(parts))),
            Err(failure) => {
                self.end(failure);
                self.connection().map(|_| None)
            }
        }
    }

    /// The sizes of a request that is complete, which is then forgotten.
    pub fn test(&mut self, key: Key) -> Result<Option<impl Iterator<Item = usize> + use<>>> {
        let is_complete = |comm: &Self| comm.requests.all.get(key).map(|request| request.incomplete == 0);
        if !is_complete(self).ok_or_else(no_request)? {
            self.advance();
        }
        if is_complete(self) != Some(true) {
            return self.connection().map(|_| None);
        }
        if self.keeps_sender_waiting() {
            return Ok(None);
        }
        Ok(self.requests.all.remove(key).map(|request| request.parts.into_iter().filter_map(|part| part.moved)))
    }

    /// A program may exit after its last receive, and never close. Without the receipt, the send would fail.
    fn keeps_sender_waiting(&self) -> bool {
        let is_last_receive = self.direction == Direction::Receive && self.requests.count() == 1;
        is_last_receive && self.connection.as_ref().is_ok_and(|its| matches!(at_once(its.flush_receipts()), Ok(None)))
    }

    fn connection(&self) -> Result<&Connection> {
        self.connection.as_ref().map_err(Failure::clone)
    }

    fn part(&self, Span { address, length, tag, region }: Span) -> Result<Part> {
        if length == 0 {
            return Ok(Part { buffer: self.nothing, tag, moved: None });
        }
        let region = region.and_then(|key| self.regions.get(key)).ok_or_else(no_region)?;
        let fits = |offset: &usize| offset.checked_add(length).is_some_and(|end| end <= region.length);
        let Some((mr, offset)) = region.mr.zip(address.checked_sub(region.address).filter(fits)) else {
            return Err(Failure::argument(format_args!(
                "{length} bytes at {address:#x} lie outside their region of {} bytes at {:#x}",
                region.length, region.address
            )));
        };
        Ok(Part { buffer: Buffer::new(mr, offset, length), tag, moved: None })
    }

    fn advance(&mut self) {
        let Ok(connection) = &self.connection else { return };
        let started = match self.direction {
            Direction::Send => matching::start_sends(connection, &mut self.requests, &mut self.seats),
            Direction::Receive => matching::start_receives(connection, &mut self.requests),
        };
        if let Err(failure) = started.and_then(|()| self.requests.collect(connection)) {
            self.end(failure);
        }
    }

    /// Tells the peer why. What completed before still counts.
    fn end(&mut self, failure: Failure) {
        let Ok(connection) = &self.connection else { return };
        _ = self.requests.collect(connection);
        connection.abort_with_code(failure.abort_code, &failure.cause);
        self.connection = Err(failure.with_cure().of(&self.name));
    }
}

pub fn no_region() -> Failure {
    Failure::argument("the memory handle is not registered with this connection")
}

pub fn no_request() -> Failure {
    Failure::argument("the request is not in flight; it is complete, or its connection was closed")
}
