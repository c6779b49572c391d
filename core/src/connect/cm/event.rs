//! What a connection manager reports.

use core::fmt;
use core::net::SocketAddr;

use crate::connect::{Agreement, Endpoint};
use crate::mem::Key;
use crate::verbs::Error;

/// Names a connection from its request to its end. After that it is stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ConnectionId(pub(super) Key);

impl ConnectionId {
    /// For other connection managers, and for passing an id through C.
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(Key::from_bits(bits))
    }

    /// The inverse of `from_bits`.
    #[doc(hidden)]
    pub const fn to_bits(self) -> u64 {
        self.0.to_bits()
    }
}

/// A step in the life of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Event<'a> {
    /// The connection.
    pub id: ConnectionId,
    /// The other side, with its port in rdma_cm's port space.
    pub peer: SocketAddr,
    /// What happened.
    pub kind: EventKind,
    /// The private data of a request, an acceptance or a rejection, padded with zeros.
    pub data: &'a [u8],
}

/// What happened to a connection. Each happens at most once, and in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum EventKind {
    /// A caller waits to be accepted or rejected. Its `psn` is one that this side chose for it.
    Request(Endpoint),
    /// The listener has answered a manual manager's call.
    #[doc(hidden)]
    Replied,
    /// Both queue pairs are in RTS.
    Connected(Agreement),
    /// It is over, or it never came about.
    Ended(Ending),
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Ending {
    /// The peer disconnected.
    #[error("the peer disconnected")]
    Disconnected,
    /// The peer refused. For a refusal that may pass, it did so until the deadline.
    #[error("{0}")]
    Rejected(RejectReason),
    /// The deadline passed.
    #[error("the peer does not answer; start the other side, or check the address and the firewall")]
    TimedOut,
    /// A newer request needed the place of this unfinished one.
    #[error("a newer request displaced it; accept sooner, or raise the backlog")]
    Displaced,
    /// The device refused to connect the queue pair. The peer has been told.
    #[error("{0}")]
    Failed(Error),
    /// The device no longer has the connection's address. The peer has not been told.
    #[error("this side's address has changed; connect again")]
    AddressLost,
}

/// The reason in a REJ. It prints with its cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// The peer has no room for another connection.
    pub const NO_RESOURCES: Self = Self(3);
    /// The peer stopped waiting.
    pub const TIMEOUT: Self = Self(4);
    /// Nobody listens on the port.
    pub const NO_LISTENER: Self = Self(8);
    /// The queue pair is not RC.
    pub const TRANSPORT: Self = Self(9);
    /// The peer knows the connection as one that has ended.
    pub const STALE: Self = Self(10);
    /// The request names other addresses than those that it travelled between.
    pub const ADDRESS: Self = Self(12);
    /// The path MTU is too large for the peer.
    pub const MTU: Self = Self(26);
    /// The peer's program refused.
    pub const APPLICATION: Self = Self(28);

    /// Whether the same call may succeed a little later.
    pub const fn may_pass(self) -> bool {
        matches!(self, Self::NO_LISTENER | Self::NO_RESOURCES)
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match *self {
            Self::NO_RESOURCES => "it has no room for another connection",
            Self::TIMEOUT => "it stopped waiting; answer sooner",
            Self::NO_LISTENER => "nobody listens on that port; start the other side, or check the port",
            Self::TRANSPORT => "it takes only RC queue pairs",
            Self::STALE => "it takes the connection for an old one; connect again with a new queue pair",
            Self::ADDRESS => "the request's addresses are not those of its packet; RoCE cannot cross a NAT",
            Self::MTU => "the path MTU is too large for it; give both interfaces the same MTU",
            Self::APPLICATION => "its program refused the connection",
            _ => "its connection manager refused",
        };
        write!(f, "{text} (reject reason {})", self.0)
    }
}
