//! Connecting two queue pairs.
//!
//! Each side describes its queue pair as an [`Endpoint`], and the two swap those in any way they
//! like. [`negotiate`] gives both the same [`Agreement`], and [`establish`] walks a queue pair to
//! RTS.
//!
//! A [`Node`](crate::channel::node::Node) does that by itself with any number of peers, and [`cm`]
//! does it with rdma_cm programs. docs/protocols/handshake.md has the bytes of a node's handshake.

pub mod cm;
mod endpoint;
mod establish;
mod handshake;
mod identity;
mod offer;
mod ports;
mod probe;
mod reason;
mod signal;
mod spread;
mod table;

pub use endpoint::{ConnectOptions, Endpoint};
pub use establish::{Agreement, establish, negotiate};
pub use handshake::{HandshakeError, Role};
pub use identity::Identity;
pub(crate) use ports::parse_ports_and_rest;
pub use reason::Reason;
pub use signal::Step;
pub use table::{PeerId, TableConfig};

// The parts of the handshake, for verbcore's other crates and its tests.
#[doc(hidden)]
pub use {
    handshake::{FrameHeader, FrameKind, Hello, Proof},
    offer::{Answer, Offer, Source, choose_pair},
    ports::{emit_ports, parse_ports},
    probe::{PathProbe, ProbeStep},
    signal::Signal,
    spread::{LocalRanks, choose_spread_pair},
    table::{Action, Actions, PeerTable, Stage},
};
