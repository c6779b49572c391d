//! What can go wrong on a host.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, Liveness};
use verbcore_core::connect::{HandshakeError, Identity, Reason};
use verbcore_core::gid::GidError;
use verbcore_core::verbs::{self, Memory, PostError, RegisterError, ReturnError};

/// The result of a hosted call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no RDMA device to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// The system's RDMA library is not installed.
    Library,
    /// There is no device at all, none of that name, or none that works.
    Device,
    /// This user may not open it.
    Permission,
    /// RDMA has not been turned on.
    Switch,
    /// RDMA is on, but this machine has no port that can do it.
    Hardware,
}

/// A failure. It prints as one line, with its cause and, where there is one, its cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device refused a call.
    #[error(transparent)]
    Verbs(#[from] verbs::Error),
    /// An RDMA device cannot be opened.
    #[error("{explanation}")]
    #[non_exhaustive]
    Unavailable {
        /// What is lacking.
        missing: Missing,
        /// The cause and the cure.
        explanation: String,
    },
    /// No pair of GIDs can connect the two ends.
    #[error("cannot choose a GID: {0}")]
    Gid(GidError),
    /// A setting or an address cannot be used.
    #[error("{name} is {value:?}, but must be {expected}")]
    #[non_exhaustive]
    Setting {
        /// Which setting.
        name: &'static str,
        /// What it is.
        value: String,
        /// What it can be.
        expected: &'static str,
    },
    /// The operating system refused.
    #[error("cannot {action}: {error}{}", cure(.error))]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// What the operating system said.
        error: io::Error,
    },
    /// A wait reached its deadline.
    #[error("gave up after {after:?}: {reason}")]
    #[non_exhaustive]
    Timeout {
        /// How long it waited.
        after: Duration,
        /// What did not happen.
        reason: String,
    },
    /// The other side's handshake was refused.
    #[error("cannot talk to {peer}: {error}")]
    #[non_exhaustive]
    Handshake {
        /// The other side.
        peer: SocketAddr,
        /// What was wrong.
        error: HandshakeError,
    },
    /// The other side could not connect its queue pair.
    #[error("the peer at {peer} gave up: {reason}")]
    #[non_exhaustive]
    Rejected {
        /// The other side.
        peer: SocketAddr,
        /// Its own words.
        reason: String,
    },
    /// The other side closed the stream, or died.
    #[error("the peer at {peer} has exited or closed the connection")]
    #[non_exhaustive]
    Closed {
        /// The other side.
        peer: SocketAddr,
    },
    /// A wait for a peer reached its deadline, but the peer is not known to be dead. Nothing is lost,
    /// so the call can be made again.
    #[error("{}: {}", describe_wait(*.after), describe(*.liveness))]
    #[non_exhaustive]
    Stalled {
        /// How long it waited.
        after: Duration,
        /// What is known of the peer, if the wait was for one that is connected.
        liveness: Option<Liveness>,
        /// What `register` was given. See [`Error::into_memory`].
        memory: Option<Memory>,
    },
    /// A [`Canceller`](crate::Canceller) ended the wait. Nothing is lost.
    #[error("the wait was cancelled")]
    Cancelled,
    /// The connection could not be made, or is over.
    #[error("{explanation}")]
    #[non_exhaustive]
    Disconnected {
        /// Why. It is [`Reason::Broken`] if the peer is dead.
        reason: Reason,
        /// The cause and the cure, in the other side's words if it gave any.
        explanation: String,
        /// If the peer's program aborted the connection, the [number](crate::Connection::abort_with_code) that it gave.
        abort_code: Option<u16>,
    },
    /// A message that a [`Node`](crate::Node) took earlier may not have been received.
    #[error("a message to {peer} {}: {explanation}", if *.may_have_arrived { "may not have arrived" } else { "was not sent" })]
    #[non_exhaustive]
    Undelivered {
        /// Whom it was for.
        peer: Identity,
        /// The message.
        message: Vec<u8>,
        /// If not, none of it has left, so it is safe to send again.
        may_have_arrived: bool,
        /// Why there is no connection.
        reason: Reason,
        /// The cause and the cure.
        explanation: String,
    },
    /// A node's next message exceeds the limit. It is still next, and its sender has not heard that it arrived.
    #[error("a message of {length} bytes does not fit a buffer of {limit}; receive it into a larger one")]
    #[non_exhaustive]
    TooLong {
        /// Who sent it or, if it is coming back as undelivered, whom it was for.
        peer: Identity,
        /// Its bytes.
        length: u64,
        /// The most that the call allowed.
        limit: u64,
    },
    /// The `register` or `expose` of a connection or a node failed, for any cause but [`Error::Stalled`].
    #[error("{cause}")]
    #[non_exhaustive]
    Unregistered {
        /// The memory, unchanged.
        memory: Memory,
        /// Why.
        cause: Box<Error>,
    },
    /// A launcher's variables or the device file cannot be used.
    #[error("{explanation}")]
    #[non_exhaustive]
    Launch {
        /// The cause and the cure.
        explanation: String,
    },
    /// A [`Group`](crate::Group) cannot start, or has ended on every rank.
    #[error("{explanation}")]
    #[non_exhaustive]
    Group {
        /// What ended it, if it had started.
        fault: Option<verbcore_core::group::Fault>,
        /// The cause and the cure, with the ranks and the link.
        explanation: String,
    },
    /// A channel refused a call, and goes on.
    #[error(transparent)]
    Channel(#[from] ChannelError),
    /// A region or a one-sided transfer was refused, and the connection goes on.
    #[error(transparent)]
    Transfer(#[from] crate::transfer::TransferError),
}

fn describe_wait(length: Duration) -> String {
    if length.is_zero() { "the call would have to wait".into() } else { format!("gave up after {length:?}") }
}

fn describe(liveness: Option<Liveness>) -> &'static str {
    match liveness {
        None => "no peer sent or took a message, and no transfer ended",
        Some(Liveness::Active) => "the peer is alive, and has lately sent or read",
        Some(Liveness::Stalled) => "the peer is alive, but neither sends nor reads",
        Some(_) => "the peer does not answer, and is paused or dead",
    }
}

impl Error {
    /// The memory of a failed [`Connection::register`](crate::Connection::register) or
    /// [`Node::register`](crate::Node::register), unchanged. Dropping the error frees it.
    pub fn into_memory(self) -> Option<Memory> {
        match self {
            Self::Stalled { memory, .. } => memory,
            Self::Unregistered { memory, .. } => Some(memory),
            _ => None,
        }
    }

    /// A timeout stays `Stalled`, because event loops repeat a call on that.
    pub(crate) fn with_memory(self, memory: Option<Memory>) -> Self {
        match (self, memory) {
            (Self::Stalled { after, liveness, .. }, memory) => Self::Stalled { after, liveness, memory },
            (cause, Some(memory)) => Self::Unregistered { memory, cause: Box::new(cause) },
            (error, None) => error,
        }
    }

    /// For `map_err`. `action` completes the sentence "cannot ...".
    pub(crate) fn io(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action: action.to_string(), error }
    }
}

fn cure(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "; choose another port, or end the program that holds it",
        io::ErrorKind::AddrNotAvailable => "; use an address that this machine has",
        io::ErrorKind::NetworkUnreachable | io::ErrorKind::HostUnreachable => "; check the address and the routes",
        _ => "",
    }
}

impl From<GidError> for Error {
    fn from(error: GidError) -> Self {
        Self::Gid(error)
    }
}

impl From<PostError> for Error {
    fn from(refused: PostError) -> Self {
        Self::Verbs(refused.into())
    }
}

impl From<RegisterError> for Error {
    fn from(refused: RegisterError) -> Self {
        Self::Verbs(refused.into())
    }
}

impl From<ReturnError> for Error {
    fn from(refused: ReturnError) -> Self {
        Self::Verbs(refused.error)
    }
}

/// For the `Read` and `Write` adapters. The original is the result's inner error.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Stalled { after: Duration::ZERO, .. } => io::ErrorKind::WouldBlock,
            Error::Stalled { .. } | Error::Timeout { .. } => io::ErrorKind::TimedOut,
            Error::Disconnected { .. } | Error::Closed { .. } => io::ErrorKind::ConnectionAborted,
            Error::Io { error, .. } => error.kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
