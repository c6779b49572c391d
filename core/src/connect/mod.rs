//! Connecting two queue pairs.
//!
//! Each side describes its queue pair as an [`Endpoint`], and the two swap those in any way they
//! like. [`negotiate`] gives both the same [`Agreement`], and [`establish`] walks a queue pair to
//! RTS.
//!
//! A [`PeerTable`] runs the handshake that swaps them, with any number of peers and however its
//! messages travel. Each message is a [`Signal`] and a body. [`handshake`] carries them over a byte
//! stream. docs/handshake.md has the bytes.

pub mod cm;
mod endpoint;
mod establish;
pub mod handshake;
mod identity;
mod offer;
mod ports;
mod reason;
mod signal;
mod table;

pub use endpoint::{ConnectOptions, Endpoint};
pub use establish::{Agreement, establish, negotiate};
pub use identity::Identity;
pub use offer::{Answer, Offer, Source, choose_pair};
pub use reason::Reason;
pub use signal::{Signal, Step};
pub use table::{Action, Actions, PeerId, PeerTable, Stage, TableConfig};
