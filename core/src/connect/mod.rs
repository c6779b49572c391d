//! Connecting two queue pairs.
//!
//! Each side describes its queue pair as an [`Endpoint`], and the two swap those in any way they
//! like. [`negotiate`] gives both the same [`Agreement`], and [`establish`] walks a queue pair to
//! RTS. [`handshake`] has the messages for swapping endpoints over a byte stream.

mod endpoint;
mod establish;
pub mod handshake;
mod ports;

pub use endpoint::{ConnectOptions, Endpoint};
pub use establish::{Agreement, establish, negotiate};
