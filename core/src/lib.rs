//! RDMA verbs and a software RoCEv2 device, with no `std`, allocator, lock, clock or I/O.
//!
//! The caller lends the storage, passes the time in, and supplies the entropy. A hosted program
//! uses the `verbcore` crate instead, which does all three and adds sockets and blocking calls.
//!
//! # Layers
//!
//! Each module uses only those listed before it.
//!
//! | Module | Job |
//! |---|---|
//! | [`types`] | sequence numbers, addresses, keys, time, ports |
//! | [`wire`] | parses and emits RoCEv2 packets |
//! | [`qp`] | queue-pair states, attributes and the transition table |
//! | [`gid`] | chooses the ports and GIDs that connect two hosts |
//! | [`verbs`] | the [`Device`](verbs::Device) trait that every kind of device implements |
//! | [`soft`] | the software device, over any [`Link`](soft::Link) that carries packets |
//! | [`vendor`] | RDMA hardware, over a driver of your own |
//! | [`connect`] | what two queue pairs must agree on, the walk from RESET to RTS, and IB CM |
//! | [`channel`] | ordered messages of any length, with credits and keep-alives |
//! | [`group`] | collective operations over a mesh or a ring of channels |
//!
//! What these pages do not show serves verbcore's other crates, and any release may change it. That
//! includes `ibv`, the device over libibverbs.
//!
//! # Failures
//!
//! A refused call returns an [`Error`](verbs::Error) and changes nothing. A request that fails
//! later completes with a [`Status`](verbs::Status). A packet that is dropped is counted under a
//! [`DropReason`](verbs::DropReason).
//!
//! RoCE is neither encrypted nor authenticated. Use it only on a network that you trust.

#![no_std]

#[cfg(test)]
extern crate std;

#[macro_use]
mod macros;

pub mod channel;
pub mod connect;
mod entropy;
mod features;
pub mod gid;
pub mod group;
#[cfg(feature = "error-text")]
#[doc(hidden)]
pub mod ibv;
mod mem;
pub mod qp;
pub mod soft;
pub mod types;
pub mod vendor;
pub mod verbs;
pub mod wire;

/// Whether the code is there that only `verbcore run` needs.
const DROP_IN: bool = cfg!(feature = "drop-in");
