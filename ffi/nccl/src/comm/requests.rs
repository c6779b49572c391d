//! Sends and receives, from their call until `test` has reported them.

use std::collections::VecDeque;

use verbcore::channel::Buffer;
use verbcore::{Connection, Error, Mr, Transfer};

use crate::failure::Result;
use crate::table::{Key, Table};

/// `NCCL_NET_MAX_REQUESTS`.
pub const MOST_RECEIVES: usize = 32;
/// The buffers of one grouped receive.
pub const MOST_PARTS: usize = 8;
pub const MOST_SENDS: usize = MOST_RECEIVES * MOST_PARTS;

/// One buffer of a request.
#[derive(Clone, Copy)]
pub struct Part {
    pub buffer: Buffer,
    pub tag: i32,
    /// The length of its message, once that is on its way.
    pub moved: Option<usize>,
}

pub struct Request {
    pub parts: Vec<Part>,
    pub incomplete: usize,
}

pub struct Requests {
    pub all: Table<Request>,
    /// Those with a part that is not yet on its way, oldest first.
    pub waiting: VecDeque<Key>,
    /// A connection completes them in this order.
    pub moving: VecDeque<(Key, Transfer)>,
}

impl Requests {
    pub fn new() -> Self {
        Self { all: Table::new(), waiting: VecDeque::new(), moving: VecDeque::new() }
    }

    pub fn add(&mut self, parts: Vec<Part>) -> Key {
        let key = self.all.insert(Request { incomplete: parts.len(), parts });
        self.waiting.push_back(key);
        key
    }

    pub fn count(&self) -> usize {
        self.all.values().len()
    }

    pub fn is_using(&self, mr: Mr) -> bool {
        self.all.values().any(|request| request.incomplete > 0 && request.parts.iter().any(|it| it.buffer.mr == mr))
    }

    /// Takes note of the transfers that have completed.
    pub fn collect(&mut self, connection: &Connection) -> Result<()> {
        while let Some(&(key, transfer)) = self.moving.front()
            && at_once(connection.complete(transfer))?.is_some()
        {
            self.moving.pop_front();
            self.all.get_mut(key).into_iter().for_each(|request| request.incomplete -= 1);
        }
        Ok(())
    }
}

/// The outcome of a call on a connection that never waits, or `None` if it would have.
pub fn at_once<T>(outcome: verbcore::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Stalled { .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
