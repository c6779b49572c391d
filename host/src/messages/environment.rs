//! What the core's node gets from a host.

use std::fmt::Display;

use verbcore_core::channel::node::{BootstrapMessage, Content, Environment, Message};
use verbcore_core::channel::{Buffer, ChannelError};
use verbcore_core::connect::{Identity, PeerId, Reason};
use verbcore_core::types::Mtu;
use verbcore_core::verbs::Memory;

use super::peer::{Ending, Peers};
use crate::bootstrap::{Bootstrap, NodeDevices};
use crate::memory::allocate_private;
use crate::reactor::Io;
use crate::{Device, Error};

pub(crate) type Admit = Box<dyn FnMut(Identity) -> bool + Send>;

pub(crate) enum Queued {
    Bytes(Vec<u8>),
    /// The end of a message whose start went straight into the channel.
    Rest(Vec<u8>),
    /// With its tag.
    Registered(Buffer, u64),
    /// A region that was made for it: first the sender's slice, and a copy if that cannot wait.
    Lent(Buffer),
}

impl Queued {
    /// The memory that it holds while it waits.
    pub fn weight(&self) -> usize {
        match self {
            Self::Bytes(bytes) | Self::Rest(bytes) => bytes.capacity(),
            Self::Lent(buffer) => buffer.length,
            Self::Registered(..) => 0,
        }
    }
}

impl Message for Queued {
    fn content(&self, _device: usize) -> Content<'_> {
        match self {
            Self::Bytes(bytes) => Content::Bytes(bytes),
            Self::Rest(bytes) => Content::Rest(bytes),
            Self::Registered(buffer, _) | Self::Lent(buffer) => Content::Registered(*buffer),
        }
    }

    fn tag(&self) -> u64 {
        if let Self::Registered(_, tag) = self { *tag } else { 0 }
    }
}

pub(crate) struct Host {
    pub bootstrap: Box<dyn Bootstrap>,
    pub devices: NodeDevices,
    pub peers: Peers,
    pub admit: Admit,
    /// The node cannot be told of these from inside its own call.
    pub unsent: Vec<(PeerId, Error)>,
    /// The peers whose attempt or connection has just ended.
    pub hung_up: Vec<PeerId>,
}

pub(crate) struct HostEnvironment<'a> {
    pub host: &'a mut Host,
    pub io: &'a mut Io,
}

impl Environment for HostEnvironment<'_> {
    #[inline]
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.io.device(self.host.devices.list[index])
    }

    fn reaches(&mut self, device: usize, peer: PeerId) -> bool {
        self.host.bootstrap.reaches(device, peer)
    }

    fn path_mtu(&mut self, peer: PeerId) -> Option<Mtu> {
        let route = self.host.bootstrap.route_to(peer);
        // The stream may be gone when the outcome is told.
        self.host.peers.entry(peer).route = route;
        route?.mtu()
    }

    fn allocate(&mut self, length: usize) -> Option<Memory> {
        allocate_private(length).ok()
    }

    fn send(&mut self, message: BootstrapMessage<'_>) {
        let (peer, peers) = (message.to.map(|(peer, _)| peer), &mut self.host.peers);
        let address = peer.and_then(|peer| peers.entry(peer).addresses.front().copied().or(*peers.address(peer)));
        if let (Err(error), Some(peer)) = (self.host.bootstrap.send(self.io, message, address), peer) {
            self.host.unsent.push((peer, error));
        }
    }

    fn admit(&mut self, caller: Identity) -> bool {
        (self.host.admit)(caller)
    }

    fn hang_up(&mut self, peer: PeerId) {
        self.host.unsent.retain(|(other, _)| *other != peer);
        self.host.hung_up.push(peer);
        self.host.bootstrap.hang_up(self.io, peer);
        let addresses = &mut self.host.peers.entry(peer).addresses;
        addresses.rotate_left(addresses.len().min(1));
    }

    fn explain(&mut self, peer: PeerId, words: &dyn Display) {
        self.host.peers.entry(peer).cause = Some(Ending::new(Reason::SetupFailed, words, None));
    }

    fn channel_failed(&mut self, peer: PeerId, failure: &ChannelError) {
        self.host.peers.entry(peer).cause = Some(Ending::new(Reason::Broken, failure, failure.abort_code()));
    }
}
