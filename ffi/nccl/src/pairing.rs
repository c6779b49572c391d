//! Connections that are on their way, and how both ranks come to take the same one.
//!
//! Where ranks share a connection, older releases of NCCL call several listeners at once. Each side keeps the
//! first connection that it gets, and never asks for the others again. So only the sender may choose:
//! its first message, an empty one, says that `connect` has returned, and `accept` waits for that.

use std::time::Duration;

use verbcore::{Acceptor, Connecting, Connection, Error};

use crate::failure::Result;

pub enum Call {
    Going(Connecting),
    Over(Result<Connection>),
}

impl Call {
    /// Returns whether it is over.
    pub fn advance(&mut self) -> bool {
        if let Self::Going(connecting) = self
            && let Some(outcome) = connecting.poll().transpose()
        {
            *self = Self::Over(outcome.map_err(Into::into));
        }
        matches!(self, Self::Over(_))
    }

    /// Frees the queue pair and the stream of a connection that its listener has dropped.
    pub fn tidy(&mut self) {
        self.advance();
        if let Self::Over(Ok(connection)) = self
            && let Err(error) = connection.liveness()
        {
            *self = Self::Over(Err(error.into()));
        }
    }

    /// The connection, if the call is over. Its listener is told that it was chosen.
    pub fn choose(self) -> Result<Option<Connection>> {
        let Self::Over(outcome) = self else { return Ok(None) };
        // Nothing is queued, so it does not wait. The first request reports a failure.
        outcome.inspect(|connection| _ = connection.send(&[])).map(Some)
    }
}

pub struct Listener {
    acceptor: Acceptor,
    candidate: Option<Connection>,
}

impl Listener {
    pub fn new(mut acceptor: Acceptor) -> Self {
        acceptor.set_timeout(Duration::ZERO);
        Self { acceptor, candidate: None }
    }

    /// A connection that its sender has chosen, or that has ended, which its first request reports.
    pub fn accept(&mut self) -> Result<Option<Connection>> {
        let mut connection = match self.candidate.take().map_or_else(|| self.acceptor.accept(), Ok) {
            Err(Error::Timeout { .. }) => return Ok(None),
            outcome => outcome?,
        };
        connection.set_timeout(Duration::ZERO);
        match connection.peek() {
            Err(Error::Stalled { .. }) => {
                self.candidate = Some(connection);
                return Ok(None);
            }
            Ok(Some(label)) if label.length == 0 => _ = connection.receive(),
            // It does nothing to one that has failed.
            _ => connection.abort("the peer broke the plugin's protocol"),
        }
        Ok(Some(connection))
    }
}
