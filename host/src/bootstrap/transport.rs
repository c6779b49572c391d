//! The ways that a node's handshake messages travel.

use std::net::SocketAddr;

use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::PeerId;
use verbcore_core::types::Instant;

use super::node_devices::NodeDevices;
use super::path_check::Route;
use super::peer::Peer;
use crate::reactor::Io;
use crate::{Error, Result};

pub(crate) enum Arrival {
    /// A handshake message, and its peer if the way that it came belongs to one.
    Message(Vec<u8>, Option<PeerId>),
    /// The stream to the peer can now carry a call.
    Opened(PeerId),
    /// A connection manager has connected the peer's queue pair.
    Ready(PeerId),
    /// The peer's messages cannot travel any more.
    Lost(PeerId, Error),
    /// A caller has failed for a reason of its own.
    Refused(Error),
    /// This side cannot serve a caller.
    Failed(Error),
}

/// No method blocks.
pub(crate) trait Bootstrap: Send {
    /// `address` is where its peer listens, if that is known.
    fn send(&mut self, io: &mut Io, message: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()>;

    /// Makes a stream that the program has met its peer on the way to that peer.
    fn adopt(&mut self, _io: &mut Io, _peer: PeerId, _met: Peer) -> Result<()> {
        Err(no_address())
    }

    fn note_ready(&mut self, key: u64);

    /// Until `handled`, a message is the *current* one, and answers go back the way that it came.
    fn receive(&mut self, io: &mut Io, devices: &mut NodeDevices, now: Instant, takes_calls: bool) -> Option<Arrival>;

    /// The way that the current message came belongs to this peer from now on.
    fn bind(&mut self, peer: PeerId);

    fn handled(&mut self, io: &mut Io);

    /// Whether one of the node's devices may carry the peer's next attempt.
    fn reaches(&self, device: usize, peer: PeerId) -> bool;

    /// What the check of the path to the peer has found, if there was one.
    fn route_to(&self, _peer: PeerId) -> Option<Route> {
        None
    }

    /// Whether the peer has a way for its messages.
    fn knows(&self, peer: PeerId) -> bool;

    /// The peer's queue pair carries traffic. Returns the peer's TCP address.
    fn settle(&mut self, _peer: PeerId) -> Option<SocketAddr> {
        None
    }

    /// An attempt or a connection is over.
    fn hang_up(&mut self, io: &mut Io, peer: PeerId);

    /// No more attempts follow, for this reason.
    fn give_up(&mut self, _peer: PeerId, _reason: &str) {}

    fn stop_listening(&mut self) {}

    /// Whether it is still telling a peer that a connection has ended.
    fn is_disconnecting(&self) -> bool {
        false
    }

    /// When `receive` next has work, whatever the descriptors say.
    fn deadline(&self, now: Instant) -> Option<Instant>;

    /// Destroys what it has made on the devices.
    fn release(&mut self, _io: &mut Io) {}
}

pub(super) fn no_address() -> Error {
    Error::Setting { name: "the peer's address", value: String::new(), expected: "given to add_peer" }
}
