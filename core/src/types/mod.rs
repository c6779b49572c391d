//! The values that every layer shares.

mod cidr;
mod gid;
mod keys;
mod mtu;
mod name;
mod port;
mod process_slot;
mod rate;
mod sequence;
mod time;
mod transport;

pub use cidr::{Cidr, ParseCidrError};
pub use gid::{Gid, GidSlot};
pub use keys::{PKey, QKey, RemoteAddress, RemoteKey};
pub use mtu::Mtu;
pub use name::Name;
pub use port::{GidEntry, Lid, LinkLayer, Port, PortNumber, PortState, RoceVersion};
pub use rate::LinkRate;
pub use sequence::{Msn, Psn, Qpn};
pub use time::{AckTimeout, Instant, RetryCount, RnrTimer};
pub use transport::Transport;

#[doc(hidden)]
pub use {process_slot::ProcessSlot, time::earliest};

/// The UDP port of RoCEv2. Only verbcore's software device can be reached on any other.
pub const ROCE_UDP_PORT: u16 = 4791;

/// The longest message that the protocol allows, in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// What a packet takes of a [`Port::receive_buffer`] beyond its payload: headers, and a kernel's bookkeeping.
pub(crate) const PACKET_OVERHEAD: u32 = 512;
