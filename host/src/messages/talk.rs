//! What a program does with one peer of an engine.

use std::mem;
use std::net::SocketAddr;

use verbcore_core::channel::{Buffer, Channel, ChannelError, Liveness, Next};
use verbcore_core::connect::{Identity, PeerId, Reason};
use verbcore_core::verbs::{Memory, RegisterError};

use super::engine::Engine;
use super::inbox::Inbox;
use super::site::Parcel;
use crate::{Access, Device, Error, Mr, Pd, Result};

/// A send waits while this many bytes, or this many messages, are not yet delivered to its peer.
const MOST_BYTES: usize = 4 << 20;
const MOST_MESSAGES: u32 = 1024;

/// Why there is no connection.
#[derive(Clone)]
pub(super) struct Ending {
    pub reason: Reason,
    pub explanation: String,
    pub abort_code: Option<u16>,
}

impl From<Reason> for Ending {
    fn from(reason: Reason) -> Self {
        Self { reason, explanation: reason.to_string(), abort_code: None }
    }
}

impl From<Ending> for Error {
    fn from(Ending { reason, explanation, abort_code }: Ending) -> Self {
        Self::Disconnected { reason, explanation, abort_code }
    }
}

/// What is kept for a peer that is connected, or has messages waiting.
#[derive(Default)]
pub(super) struct Talk {
    pub is_open: bool,
    pub is_listed: bool,
    /// Which of the engine's devices carries the connection.
    pub device: usize,
    /// Those that have no outcome yet, and the memory that they hold.
    pub messages: u32,
    pub bytes: usize,
    pub delivered: u64,
    pub has_lost_messages: bool,
    /// Whether bytes went straight into the channel, and so are not among the messages.
    pub has_written: bool,
    pub wants_finish: bool,
    pub inbox: Inbox,
    /// What a connection has registered. The program may have deregistered some.
    pub regions: Vec<Mr>,
    /// Their protection domain, if it is this connection's alone.
    pub own_pd: Option<Pd>,
    pub ending: Option<Ending>,
}

/// What the calls on a node that need a peer's connection must hear of. Any number may wait at once.
#[derive(Default)]
pub(super) struct Vigil {
    /// How often the connection or its attempts have ended, and how they last did.
    pub losses: u32,
    pub ending: Option<Ending>,
    pub is_connecting: bool,
    /// The loss spoilt work that a call had left going on, so the next call reports it.
    pub is_owed: bool,
}

impl Engine {
    /// Queues a message, unless too much waits.
    pub fn send(&mut self, peer: PeerId, parcel: impl FnOnce() -> Parcel) -> Option<()> {
        let (now, talk) = (self.now(), self.talks.entry(peer).or_default());
        if talk.messages >= MOST_MESSAGES || talk.bytes >= MOST_BYTES {
            return None;
        }
        let parcel = parcel();
        let weight = parcel.weight();
        self.core.with(|node| node.send(&mut self.site, now, peer, parcel)).ok()?;
        (talk.messages, talk.bytes, self.messages) = (talk.messages + 1, talk.bytes + weight, self.messages + 1);
        Some(())
    }

    pub fn add_peer(&mut self, identity: Identity, address: Option<SocketAddr>) -> Result<PeerId> {
        let (peer, addresses) = (self.core.with(|node| node.add(identity))?, &mut self.site.addresses);
        addresses.resize(addresses.len().max(peer.index() + 1), None);
        addresses[peer.index()] = address;
        Ok(peer)
    }

    /// Returns false if the peer has a connection, or wants one.
    pub fn forget(&mut self, peer: PeerId) -> bool {
        let is_forgotten = self.core.with(|node| node.forget(peer));
        if is_forgotten {
            self.site.addresses.get_mut(peer.index()).map(Option::take);
            self.site.explanations.remove(&peer);
            self.talks.remove(&peer);
            self.vigils.remove(&peer);
        }
        is_forgotten
    }

    /// Whether a peer is connected. If not, it connects. `losses` is what the same call saw before.
    pub fn need(&mut self, peer: PeerId, losses: &mut Option<u32>) -> Result<bool> {
        let (is_connected, vigil) = (self.liveness(peer).is_some(), self.vigils.entry(peer).or_default());
        let is_lost = *losses.get_or_insert(vigil.losses) != vigil.losses;
        if (mem::take(&mut vigil.is_owed) || is_lost)
            && let Some(ending) = &vigil.ending
        {
            return Err(ending.clone().into());
        }
        if !is_connected {
            vigil.is_connecting = true;
            self.connect(peer);
        }
        Ok(is_connected)
    }

    /// Runs `work` on a connected peer's channel, and explains a failure.
    pub fn with_channel<T>(
        &mut self,
        peer: PeerId,
        work: impl FnOnce(&mut Channel, &mut dyn Device) -> Result<T, ChannelError>,
    ) -> Result<T> {
        if let Some(ending) = self.talks.get(&peer).and_then(|talk| talk.ending.clone()) {
            return Err(ending.into());
        }
        let (channel, device) = self.core.channel(peer).ok_or_else(closed)?;
        work(channel, &mut self.site.devices[device]).map_err(|error| {
            let reason = match error {
                // What came before a failure can still be read.
                ChannelError::TooLong { .. } => return Error::Channel(error),
                _ if channel.failure().is_none() => return Error::Channel(error),
                ChannelError::Aborted(_) | ChannelError::PeerAborted(_) => Reason::Closed,
                _ => Reason::Broken,
            };
            Error::Disconnected { reason, explanation: error.to_string(), abort_code: error.abort_code() }
        })
    }

    /// Runs one of the ways to receive.
    pub fn with_inbox<T>(
        &mut self,
        peer: PeerId,
        work: impl FnOnce(&mut Inbox, &mut Channel, &mut dyn Device) -> Result<Next<T>, ChannelError>,
    ) -> Result<Next<T>> {
        let mut inbox = self.talks.get_mut(&peer).map(|talk| mem::take(&mut talk.inbox)).unwrap_or_default();
        let next = self.with_channel(peer, |channel, device| work(&mut inbox, channel, device));
        self.talks.entry(peer).and_modify(|talk| talk.inbox = inbox);
        next
    }

    /// As [`Inbox::take_filled`], which needs no channel. If there still is one, the sender is told.
    pub fn take_filled(&mut self, peer: PeerId, buffer: Buffer) -> Option<usize> {
        let length = self.talks.get_mut(&peer)?.inbox.take_filled(buffer)?;
        if let Some((channel, device)) = self.core.channel(peer) {
            channel.confirm(&mut self.site.devices[device]);
        }
        Some(length)
    }

    pub fn liveness(&mut self, peer: PeerId) -> Option<Liveness> {
        self.core.channel(peer).map(|(channel, _)| channel.liveness())
    }

    /// Registers memory on the device that reaches a connected peer. After a failure it is still in `place`.
    ///
    /// No peer may read the region until the channel exposes it, for a send.
    pub fn register(&mut self, peer: PeerId, place: &mut Option<Memory>) -> Result<Mr> {
        let access = self.with_channel(peer, |channel, _| Ok(channel.access()))?;
        let (_, index) = self.core.channel(peer).ok_or_else(closed)?;
        let (node, device) = (self.core.node(), &mut self.site.devices[index]);
        let pd = node.own_domain(peer).or(node.domain(index).map(|(shared, _)| shared)).ok_or_else(closed)?;
        let memory = place.take().ok_or(ChannelError::Misuse("the memory has been registered already"))?;
        device.register(pd, memory, access).map_err(|RegisterError { memory, error }| {
            *place = Some(memory);
            error.into()
        })
    }

    /// A wrong buffer that got into the queue would fail the connection, and the messages around it.
    pub fn check_source(&mut self, peer: PeerId, buffer: Buffer) -> Result<()> {
        self.with_channel(peer, |_, device| Ok(buffer.check(device, Access::empty()).map(drop)?))
    }
}

pub(super) fn healthy(channel: &Channel) -> Result<(), ChannelError> {
    channel.failure().cloned().map_or(Ok(()), Err)
}

fn closed() -> Error {
    Ending::from(Reason::Closed).into()
}
