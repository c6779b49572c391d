//! The ways that handshake messages travel.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::event::PollFlags;
use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::PeerId;

use crate::tcp::Watched;
use crate::{Error, Result};

pub(super) enum Arrival {
    /// A handshake message, and the peer that was called if it comes in answer to a call.
    Message(Vec<u8>, Option<PeerId>),
    /// A connection manager has connected the peer's queue pair.
    Ready(PeerId),
    /// The peer's messages cannot travel.
    Lost(PeerId, Error),
}

/// No method blocks.
pub(super) trait Carrier: Send {
    /// `address` is where its peer listens, if that is known.
    fn send(&mut self, letter: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()>;

    /// Until the next call, a letter with no other way to go is an answer to this one.
    fn receive(&mut self) -> Result<Option<Arrival>>;

    /// The peer's queue pair carries traffic.
    fn settle(&mut self, peer: PeerId);

    fn hang_up(&mut self, peer: PeerId);

    /// Whether no message can ever travel again.
    fn is_spent(&self) -> bool {
        false
    }

    /// Adds the descriptors to sleep on, and returns how long that may last.
    fn watch(&self, descriptors: &mut Vec<(Watched, PollFlags)>) -> Option<Duration>;
}

pub(super) fn no_address() -> Error {
    Error::Setting { name: "the peer's address", value: String::new(), expected: "given to add_peer" }
}
