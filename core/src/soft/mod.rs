//! A RoCEv2 device in software.
//!
//! [`SoftDevice`] joins a protocol engine to a [`Link`], which only has to send and receive
//! packets. It lives in storage that the caller lends, sized by [`Limits::storage_size`], and it
//! works only inside [`progress`](crate::verbs::Device::progress).
//!
//! The engine stores no packet that it sends. A request gets its range of PSNs when it is posted, and each
//! packet is a function of the request and the PSN, so a retry only moves a cursor back.

// The steps of every packet are `inline(always)`, except on bare metal, where flash is dearer than time.

mod addresses;
mod common;
mod config;
mod device;
mod engine;
mod ethernet;
mod holes;
mod link;
mod multicast;
mod objects;
mod poll;
mod post;
mod predicted;
mod qp_verbs;
mod queue_pair;
mod reorder;
mod requester;
mod responder;
mod segments;
mod shm;
mod slot_mask;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod time_wait;
mod transmit;
mod unreachable;
mod wake;

pub use config::{Limits, SoftConfig};
pub(crate) use device::NAME;
pub use device::SoftDevice;
#[cfg(feature = "smoltcp")]
pub use ethernet::SharedPhy;
pub use ethernet::{EthernetConfig, EthernetCounters, EthernetDevice, EthernetLink, Frames};
pub use link::Link;
#[doc(hidden)]
pub use segments::{Delivery, Flow, MAX_SEGMENTED_BYTES, MAX_SEGMENTED_PACKETS};
#[doc(hidden)]
pub use shm::{Loan, MAX_SHM_PAYLOAD, ShmPacket};
pub use transmit::{Gap, Payloads, Transmit};
pub use unreachable::{Unreachable, UnreachableSink};
pub use wake::PollReceive;
