//! What a connection manager reports.

use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::connect::Agreement;
use verbcore_core::connect::cm::{ConnectionId, Ending, RejectReason};

use crate::Error;
use crate::words::as_text;

/// A step in the life of a connection. Each happens at most once, and in this order.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A caller waits to be accepted or rejected.
    Request(Request),
    /// Both queue pairs are in RTS.
    Connected(Connected),
    /// It is over, or it never came about. Its id is stale, and its queue pair is yours to destroy.
    Ended(Ended),
}

impl Event {
    /// The connection that it is about.
    pub fn id(&self) -> ConnectionId {
        match self {
            Self::Request(Request { id, .. })
            | Self::Connected(Connected { id, .. })
            | Self::Ended(Ended { id, .. }) => *id,
        }
    }
}

/// A caller that waits for an answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Pass it to `accept` or `reject`.
    pub id: ConnectionId,
    /// The caller's address.
    pub peer: SocketAddr,
    /// Its private data, padded with zeros to at least [`REQUEST_DATA`](super::REQUEST_DATA) bytes.
    pub data: Vec<u8>,
}

/// Two queue pairs that are ready for data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Connected {
    /// Pass it to `disconnect`.
    pub id: ConnectionId,
    /// The other side's address.
    pub peer: SocketAddr,
    /// For the caller, the listener's private data, padded with zeros to at least
    /// [`ACCEPT_DATA`](super::ACCEPT_DATA) bytes. For the listener, nothing.
    pub data: Vec<u8>,
    /// The MTU and the depths that the two settled on.
    pub agreement: Agreement,
    /// Who has to send the first message.
    pub first_sender: FirstSender,
}

/// iWARP lets a listener send only after it has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstSender {
    /// It does not matter.
    Either,
    /// This side, or the peer can never send.
    ThisSide,
    /// The peer. Send nothing until a message has come.
    Peer,
}

/// The end of a connection, or of an attempt at one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ended {
    /// The connection.
    pub id: ConnectionId,
    /// [`Error::Closed`] after the peer's disconnect, [`Error::Rejected`], [`Error::Timeout`], or a local failure.
    pub error: Error,
    /// If the peer's program rejected it, the reason, padded with zeros to at least
    /// [`REJECT_DATA`](super::REJECT_DATA) bytes. Otherwise nothing.
    pub data: Vec<u8>,
}

impl Ended {
    /// `after` is the deadline that applied.
    pub(super) fn new(id: ConnectionId, peer: SocketAddr, ending: Ending, data: &[u8], after: Duration) -> Self {
        let data = if ending == Ending::Rejected(RejectReason::APPLICATION) { data } else { &[] };
        let error = match ending {
            Ending::Disconnected => Error::Closed { peer },
            Ending::Failed(error) => error.into(),
            Ending::Rejected(reason) if reason != RejectReason::NO_LISTENER => {
                Error::Rejected { peer, reason: as_text(data).unwrap_or_else(|| reason.to_string()) }
            }
            _ => Error::Timeout { after, reason: format!("no connection with {peer}: {ending}") },
        };
        Self { id, error, data: data.to_vec() }
    }
}
