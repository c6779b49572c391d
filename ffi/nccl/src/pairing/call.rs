//! The side that connects.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Duration;

use verbcore::internal::Deadline;
use verbcore::{ConnectOptions, Error, Peer};

use super::workers::Workers;
use crate::failure::{Failure, Result};
use crate::link::{Direction, Link};
use crate::nic::Nic;
use crate::rendezvous::Rendezvous;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

static CALLERS: Workers = Workers::new();

/// Dropping it stops a handshake that still waits for a thread. One that has begun goes on to its end.
pub enum Call {
    Going { outcome: Receiver<Result<Link>>, _wanted: Arc<()> },
    Over(Box<Result<Link>>),
}

impl Call {
    pub fn start(nic: Arc<Nic>, to: Rendezvous, connect: ConnectOptions) -> Result<Self> {
        let ((sender, outcome), wanted) = (sync_channel(1), Arc::new(()));
        let is_wanted = Arc::downgrade(&wanted);
        CALLERS.run(move || {
            if is_wanted.strong_count() > 0 {
                _ = sender.send(dial(nic, to, connect));
            }
        })?;
        Ok(Self::Going { outcome, _wanted: wanted })
    }

    /// Returns whether it is over.
    pub fn advance(&mut self) -> bool {
        if let Self::Going { outcome, .. } = self {
            *self = Self::Over(Box::new(match outcome.try_recv() {
                Ok(outcome) => outcome,
                Err(TryRecvError::Empty) => return false,
                Err(TryRecvError::Disconnected) => Err(Failure::bug()),
            }));
        }
        true
    }

    /// Frees the queue pair and the stream of a connection that its listener has dropped.
    pub fn tidy(&mut self) {
        self.advance();
        if let Self::Over(outcome) = self
            && let Some(failure) = (**outcome).as_mut().ok().and_then(Link::ending)
        {
            **outcome = Err(failure);
        }
    }

    /// The connection, if the call is over. Its listener is told that it was chosen.
    pub fn choose(self) -> Result<Option<Link>> {
        let Self::Over(outcome) = self else { return Ok(None) };
        let mut link = (*outcome)?;
        link.choose();
        Ok(Some(link))
    }
}

fn dial(nic: Arc<Nic>, to: Rendezvous, connect: ConnectOptions) -> Result<Link> {
    let mut options = nic.settings.options.clone();
    options.key.extend(to.secret);
    let deadline = Deadline::after(options.timeout);
    let mut stream = loop {
        match Peer::connect(&to.address.to_string(), &options) {
            // A port with too many callers at once hangs up on some.
            Err(Error::Closed { .. }) if deadline.left().is_some() => std::thread::sleep(RETRY_PAUSE),
            outcome => break outcome?,
        }
    };
    stream.send(&to.listener.to_be_bytes())?;
    Link::connect(nic, stream, Direction::Send, connect)
}
