//! Connects the callers of a TCP port side by side, so that one who never finishes delays nobody.

use std::io::Read;
use std::mem;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::SockRef;
use verbcore_core::connect::Reason;

use super::{Canceller, Connection};
use crate::os::{self, Lineage};
use crate::tcp::Deadline;
use crate::{Error, Listener, Peer, Result};

/// Each opens a device. Further callers wait their turn.
const MOST_ENTRANTS: usize = 16;
/// How soon a wait notices that it was cancelled.
const SLICE: Duration = Duration::from_millis(50);

/// A caller that has proved the key. It has a thread, because opening a device blocks.
struct Entrant {
    thread: JoinHandle<Result<Connection>>,
    /// It reaches its end when the thread has an outcome.
    signal: UnixStream,
    line: Weak<dyn AsFd + Send + Sync>,
}

impl Entrant {
    fn start(peer: Peer) -> Result<Self> {
        let line = Arc::downgrade(&peer.stream.descriptor);
        let started = UnixStream::pair().and_then(|(signal, other_end)| {
            signal.set_nonblocking(true)?;
            let connect = move || {
                let outcome = Connection::over(peer);
                // Closing would not do, if a forked child has a copy.
                _ = other_end.shutdown(Shutdown::Both);
                outcome
            };
            let thread = os::with_signals_blocked(|| thread::Builder::new().name("verbcore".into()).spawn(connect))?;
            Ok(Self { thread, signal, line })
        });
        started.map_err(Error::io("start a thread for a caller"))
    }

    fn has_outcome(&self) -> bool {
        (&self.signal).read(&mut [0]).is_ok()
    }

    fn outcome(self) -> Result<Connection> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub(super) struct Doorway {
    listener: Listener,
    entrants: Vec<Entrant>,
    pub canceller: Canceller,
    lineage: Lineage,
}

impl Doorway {
    pub fn new(listener: Listener) -> Self {
        Self { listener, entrants: Vec::new(), canceller: Canceller::unattached(), lineage: Lineage::current() }
    }

    pub fn accept(&mut self, deadline: Deadline) -> Result<Connection> {
        self.disown_after_fork();
        let mut last_refusal = None;
        loop {
            while let Some(place) = self.entrants.iter().position(Entrant::has_outcome) {
                match self.entrants.remove(place).outcome() {
                    Err(error) if is_no_peer(&error) => Listener::refuse(error, &mut last_refusal),
                    outcome => return outcome,
                }
            }
            let mut watched = Vec::new();
            if self.entrants.len() < MOST_ENTRANTS {
                if let Some(peer) = self.listener.poll(&mut last_refusal)? {
                    self.entrants.push(Entrant::start(peer)?);
                }
                watched.extend(self.listener.descriptors());
            }
            let left = deadline.left().ok_or_else(|| self.listener.missed(deadline, last_refusal.take()))?;
            if self.canceller.take() {
                return Err(Error::Cancelled);
            }
            watched.extend(self.entrants.iter().map(|entrant| os::readable(entrant.signal.as_fd())));
            os::sleep_on(&mut watched, left.min(SLICE));
        }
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
        self.entrants.drain(..).for_each(|entrant| drop(entrant.thread.join()));
    }
}
