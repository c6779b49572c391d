//! What the core's node gets from a host.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;

use verbcore_core::channel::node::{BootstrapMessage, Content, Environment, Message};
use verbcore_core::channel::{Buffer, ChannelError};
use verbcore_core::connect::{Identity, PeerId};
use verbcore_core::verbs::Memory;

use super::carrier::Carrier;
use crate::words::printable;
use crate::{Context, Device, Error, allocate};

pub(super) type Admit = Box<dyn FnMut(Identity) -> bool + Send>;

pub(super) enum Parcel {
    Bytes(Vec<u8>),
    /// With its tag.
    Registered(Buffer, u64),
}

impl Parcel {
    /// The memory that it holds while it waits.
    pub fn weight(&self) -> usize {
        if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

impl Message for Parcel {
    fn content(&self, _device: usize) -> Content<'_> {
        match self {
            Self::Bytes(bytes) => Content::Bytes(bytes),
            Self::Registered(buffer, _) => Content::Registered(*buffer),
        }
    }

    fn tag(&self) -> u64 {
        if let Self::Registered(_, tag) = self { *tag } else { 0 }
    }
}

pub(super) struct Site {
    pub carrier: Box<dyn Carrier>,
    /// None has a progress thread, which would take the packets that the engine waits for.
    pub devices: Vec<Context>,
    pub admit: Admit,
    /// Where each peer listens, by [`PeerId::index`].
    pub addresses: Vec<Option<SocketAddr>>,
    /// The words behind each peer's latest failure.
    pub explanations: HashMap<PeerId, Explanation>,
    /// The node cannot be told of these from inside its own call.
    pub unsent: Vec<(PeerId, Error)>,
    /// The peers whose attempt or connection has just ended.
    pub hung_up: Vec<PeerId>,
    /// Whether the carrier may have other descriptors than a sleeper watches.
    pub has_changed: bool,
}

impl Site {
    pub fn new(devices: Vec<Context>, carrier: Box<dyn Carrier>) -> Self {
        let (addresses, explanations, unsent, hung_up) = Default::default();
        let admit = Box::new(|_| true);
        Self { carrier, devices, admit, addresses, explanations, unsent, hung_up, has_changed: false }
    }
}

impl Environment for Site {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        &mut self.devices[index]
    }

    fn allocate(&mut self, length: usize) -> Option<Memory> {
        allocate(length).ok()
    }

    fn send(&mut self, letter: BootstrapMessage<'_>) {
        self.has_changed = true;
        let peer = letter.to.map(|(peer, _)| peer);
        let address = peer.and_then(|peer| *self.addresses.get(peer.index())?);
        if let (Err(error), Some(peer)) = (self.carrier.send(letter, address), peer) {
            self.unsent.push((peer, error));
        }
    }

    fn admit(&mut self, caller: Identity) -> bool {
        (self.admit)(caller)
    }

    fn hang_up(&mut self, peer: PeerId) {
        self.has_changed = true;
        self.unsent.retain(|(other, _)| *other != peer);
        self.hung_up.push(peer);
        self.carrier.hang_up(peer);
    }

    fn explain(&mut self, peer: PeerId, words: &dyn Display) {
        self.explanations.insert(peer, Explanation::new(words, None));
    }

    fn channel_failed(&mut self, peer: PeerId, failure: &ChannelError) {
        self.explanations.insert(peer, Explanation::new(failure, failure.abort_code()));
    }
}

/// Why a peer's last attempt or channel ended.
#[derive(Default)]
pub(super) struct Explanation {
    pub words: String,
    pub abort_code: Option<u16>,
}

impl Explanation {
    fn new(words: &dyn Display, abort_code: Option<u16>) -> Self {
        Self { words: printable(words.to_string().as_bytes()), abort_code }
    }
}
