//! Connects the callers of a TCP port side by side, so that one who never finishes delays nobody.

use std::mem;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use rustix::event::PollFd;
use socket2::SockRef;
use verbcore_core::connect::Reason;

use super::{Connecting, Connection};
use crate::os::{self, Lineage};
use crate::{Error, Listener, Result};

/// Each opens a device. Further callers wait their turn.
const MOST_ENTRANTS: usize = 16;

/// A caller that has proved the key.
struct Entrant {
    connecting: Connecting,
    line: Weak<dyn AsFd + Send + Sync>,
}

pub(super) struct Doorway {
    listener: Listener,
    entrants: Vec<Entrant>,
    lineage: Lineage,
}

impl Doorway {
    pub fn new(listener: Listener) -> Self {
        Self { listener, entrants: Vec::new(), lineage: Lineage::current() }
    }

    /// Takes an outcome if there is one, and else lets a caller in, without waiting.
    pub fn poll(&mut self, last_refusal: &mut Option<Error>) -> Result<Option<Connection>> {
        self.disown_after_fork();
        while let Some(place) = self.entrants.iter().position(|entrant| entrant.connecting.has_outcome()) {
            match self.entrants.remove(place).connecting.outcome() {
                Err(error) if is_no_peer(&error) => Listener::refuse(error, last_refusal),
                outcome => return outcome.map(Some),
            }
        }
        if self.entrants.len() < MOST_ENTRANTS
            && let Some(peer) = self.listener.poll(last_refusal)?
        {
            let line = Arc::downgrade(&peer.stream.descriptor);
            self.entrants.push(Entrant { connecting: Connecting::start(move || Connection::over(peer))?, line });
        }
        Ok(None)
    }

    /// One of them is readable when `poll` has work.
    pub fn descriptors(&self) -> Vec<PollFd<'_>> {
        let callers = self.listener.descriptors().filter(|_| self.entrants.len() < MOST_ENTRANTS);
        self.entrants.iter().map(|entrant| os::readable(entrant.connecting.descriptor())).chain(callers).collect()
    }

    /// The threads do not exist in the child, and their callers are the parent's.
    fn disown_after_fork(&mut self) {
        if mem::replace(&mut self.lineage, Lineage::current()).has_forked() {
            mem::forget(mem::take(&mut self.entrants));
        }
    }
}

/// Whether the caller left, fell silent or is another kind of program, so that there is nothing to repair here.
fn is_no_peer(error: &Error) -> bool {
    matches!(
        error,
        Error::Closed { .. }
            | Error::Handshake { .. }
            | Error::Timeout { .. }
            | Error::Disconnected { reason: Reason::TimedOut, .. }
    )
}

impl Drop for Doorway {
    fn drop(&mut self) {
        self.disown_after_fork();
        for line in self.entrants.iter().filter_map(|entrant| entrant.line.upgrade()) {
            _ = SockRef::from(&line.as_fd()).shutdown(Shutdown::Both);
        }
        self.entrants.drain(..).for_each(|mut entrant| drop(entrant.connecting.outcome()));
    }
}
