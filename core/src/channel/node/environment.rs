//! What a node needs from its owner.

use core::fmt::Display;

use crate::channel::{Buffer, ChannelError};
use crate::connect::{Identity, PeerId, Step};
use crate::types::Mtu;
use crate::verbs::{Device, Memory, Qp};

/// The devices, the memory and the way that handshake messages travel. No method may block.
pub trait Environment {
    /// One of the node's devices. `index` is below [`NodeConfig::devices`](super::NodeConfig::devices).
    fn device(&mut self, index: usize) -> &mut dyn Device;

    /// Whether a device may carry a peer's next attempt. A node with several uses none that this has not allowed.
    #[doc(hidden)]
    fn reaches(&mut self, _device: usize, _peer: PeerId) -> bool {
        true
    }

    /// The largest MTU that the path to a peer is known to carry.
    fn path_mtu(&mut self, _peer: PeerId) -> Option<Mtu> {
        None
    }

    /// At least `length` bytes for one connection's frames, or `None` if there is no room.
    ///
    /// It is asked once for each connection, and again for one whose [window grows](super::NodeConfig::grows_windows).
    fn allocate(&mut self, length: usize) -> Option<Memory>;

    /// Takes such memory back.
    fn release(&mut self, memory: Memory) {
        drop(memory);
    }

    /// Sends a message of the handshake, for the other side's [`Node::handle`](super::Node::handle).
    /// It may be lost.
    fn send(&mut self, message: BootstrapMessage<'_>);

    /// Decides on a caller that has the job's key and is not known.
    fn admit(&mut self, _caller: Identity) -> bool {
        true
    }

    /// The attempt or the connection is over, and its queue pair is about to be destroyed.
    fn hang_up(&mut self, _peer: PeerId) {}

    /// The words behind the next failure of this peer, which a [`Reason`](crate::connect::Reason)
    /// has no room for. They may be the peer's own, so filter them before you print them.
    fn explain(&mut self, _peer: PeerId, _words: &dyn Display) {}

    /// The same, for a channel that has failed and is about to be destroyed.
    fn channel_failed(&mut self, peer: PeerId, failure: &ChannelError) {
        self.explain(peer, failure);
    }
}

/// A message of the handshake.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct BootstrapMessage<'a> {
    /// Whom it is for. `None` means the sender of the message that is being handled.
    pub to: Option<(PeerId, Identity)>,
    /// Which step it is.
    pub step: Step,
    /// The signal and its body.
    pub bytes: &'a [u8],
    /// The attempt's queue pair, for a connection manager to connect.
    pub qp: Option<Qp>,
}

/// What a node can send. It owns the value until an [`Event`](super::Event) gives it back.
pub trait Message {
    /// Its bytes, which must be the same at each call. `device` is the one that reaches the peer.
    fn content(&self, device: usize) -> Content<'_>;

    /// The receiver sees it in the message's [`Label`](crate::channel::Label).
    fn tag(&self) -> u64 {
        0
    }
}

/// Where a message's bytes are.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Content<'a> {
    /// They are copied into frames.
    Bytes(&'a [u8]),
    /// They go as [`Channel::send_from`](crate::channel::Channel::send_from) sends them. The region
    /// is in [`Node::domain`](super::Node::domain).
    Registered(Buffer),
    /// They end a message that the owner has begun on the channel itself.
    #[doc(hidden)]
    Rest(&'a [u8]),
}

impl<T: AsRef<[u8]>> Message for T {
    fn content(&self, _device: usize) -> Content<'_> {
        Content::Bytes(self.as_ref())
    }
}
