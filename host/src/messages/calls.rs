//! What connections and nodes both do with one peer.

use verbcore_core::channel::{Abort, Buffer, Channel, ChannelError, Liveness};
use verbcore_core::connect::{PeerId, Reason};
use verbcore_core::verbs::{Memory, MemoryKind, RegionSource, RegionSpec, RegisterError};

use super::driver::{Kind, NodeDriver};
use super::environment::Queued;
use super::inbox::healthy;
use super::peer::{Ending, PeerState};
use crate::bootstrap::path_check::Route;
use crate::reactor::{FAREWELL, Io};
use crate::transfer::engine::Owner;
use crate::{Access, Context, Device, Error, Mr, Reactor, Result, Statistics, time};

/// A send waits while this many bytes, or this many messages, are not yet delivered to its peer.
const MOST_BYTES: usize = 4 << 20;
pub(super) const MOST_MESSAGES: u32 = 1024;

impl NodeDriver {
    #[inline]
    pub fn has_room(&mut self, peer: PeerId) -> bool {
        let PeerState { messages, bytes, is_sending, .. } = *self.host.peers.entry(peer);
        // Connections whose peers do not read must not stop the others, so each has one place of its own.
        let has_place = self.messages < self.most_messages || (messages == 0 && self.kind != Kind::Node);
        messages < MOST_MESSAGES && bytes < MOST_BYTES && !is_sending && has_place
    }

    /// There must be room.
    pub fn queue(&mut self, io: &mut Io, peer: PeerId, message: Queued) {
        let state = self.host.peers.entry(peer);
        (state.messages, state.bytes) = (state.messages + 1, state.bytes + message.weight());
        self.messages += 1;
        let queued = self.call(io, |node, environment, now| node.send(environment, now, peer, message));
        debug_assert!(queued.is_ok());
    }

    /// Counts one of the peer's messages less, and sends the end mark if that waited for it.
    pub fn free_place(&mut self, io: &mut Io, peer: PeerId) {
        self.messages -= 1;
        if self.host.peers.entry(peer).wants_finish {
            // The next call on the connection reports a failure.
            _ = self.finish(io, peer);
        }
    }

    pub fn finish(&mut self, io: &mut Io, peer: PeerId) -> Result<()> {
        self.host.peers.entry(peer).wants_finish = true;
        self.with_channel(io, peer, |channel, device, state| {
            let is_due = state.messages == 0 && !state.is_sending && !state.has_lost_messages;
            if is_due { channel.finish(device).map(drop) } else { healthy(channel) }
        })
    }

    /// Runs `work` on a connected peer's channel, and explains a failure.
    #[inline]
    pub fn with_channel<T>(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        work: impl FnOnce(&mut Channel, &mut dyn Device, &mut PeerState) -> Result<T, ChannelError>,
    ) -> Result<T> {
        let (channel, device, state) = match (self.core.channel(peer), self.host.peers.get(peer)) {
            (Some((channel, device)), Some(state)) => (channel, device, state),
            (_, state) => {
                let ending = state.filter(|_| self.kind != Kind::Node).and_then(|state| state.ending.clone());
                return Err(ending.unwrap_or_else(Ending::closed).into());
            }
        };
        work(channel, io.device(self.host.devices.list[device]), state).map_err(|error| {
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

    /// As [`Inbox::take_filled`](super::inbox::Inbox::take_filled), which needs no channel. If there still is one, the sender is told.
    pub fn take_filled(&mut self, io: &mut Io, peer: PeerId, buffer: Buffer) -> Option<usize> {
        let length = self.host.peers.get(peer)?.inbox.take_filled(buffer)?;
        if let Some((channel, device)) = self.core.channel(peer) {
            channel.confirm(io.device(self.host.devices.list[device]));
        }
        Some(length)
    }

    pub fn liveness(&mut self, peer: PeerId) -> Option<Liveness> {
        self.core.channel(peer).map(|(channel, _)| channel.liveness())
    }

    /// One of its devices. Do not drop it under the lock.
    pub fn context(&mut self, reactor: &Reactor, io: &mut Io, peer: PeerId) -> Context {
        let (state, devices) = (self.host.peers.entry(peer), &self.host.devices);
        // A node's peers share one context for each device.
        let remark = state.route.filter(|_| self.kind != Kind::Node).and_then(Route::remark).unwrap_or_default();
        Context::view(reactor, io, devices.list[state.device], devices.descriptions[state.device].clone() + &remark)
    }

    /// `None` unless the peer has a channel.
    pub fn statistics(&mut self, io: &mut Io, peer: PeerId) -> Result<Option<Statistics>> {
        let Some((channel, device)) = self.core.channel(peer) else { return Ok(None) };
        Ok(Some(channel.statistics(io.current_device(self.host.devices.list[device]), time::now())?))
    }

    /// Registers memory on the device that reaches a connected peer. After a failure it is still in `place`.
    ///
    /// No peer may read the region until the channel exposes it, for a send.
    pub fn register(&mut self, io: &mut Io, peer: PeerId, place: &mut Option<RegionSource>) -> Result<Mr> {
        let access = self.with_channel(io, peer, |channel, _, _| Ok(channel.access()))?;
        let (node, state) = (self.core.node(), self.host.peers.entry(peer));
        let pd = state.own_pd.or(node.domain(state.device).map(|(shared, _)| shared)).unwrap_or_default();
        let (device, regions) = match self.kind {
            Kind::Node => (state.device, &mut self.regions),
            _ => (state.device, &mut state.regions),
        };
        let (list, memory) = (&self.host.devices.list, place.take());
        let memory = memory.ok_or(ChannelError::Misuse("the memory has been registered already"))?;
        let access = if memory.kind() == MemoryKind::ReadOnly { Access::empty() } else { access };
        let registered = io.devices[list[device]].opened.device.register_counted(pd, RegionSpec::new(memory, access));
        let mr = registered.map_err(|RegisterError { memory, error }| {
            *place = Some(memory.into());
            Error::from(error)
        })?;
        if regions.len() == regions.capacity() {
            regions.retain(|(device, mr)| io.device(list[*device]).region(*mr).is_ok());
            regions.reserve(regions.len());
        }
        regions.push((device, mr));
        Ok(mr)
    }

    /// A wrong buffer that got into the queue would fail the connection, and the messages around it.
    pub fn check_source(&mut self, io: &mut Io, peer: PeerId, buffer: Buffer) -> Result<()> {
        self.with_channel(io, peer, |channel, device, _| channel.check_source(device, buffer))
    }

    /// Ends a connection that no handle stands for any more. The peer is forgotten once it has been told.
    pub fn abandon(&mut self, io: &mut Io, peer: PeerId) {
        if let Some((channel, device)) = self.core.channel(peer) {
            channel.abort_with(io.device(self.host.devices.list[device]), Abort::Dropped);
        }
        let state = self.host.peers.entry(peer);
        (state.topic, state.is_listed) = (None, false);
        let (mut regions, own_pd, device) = (std::mem::take(&mut state.regions), state.own_pd, state.device);
        regions.extend(state.inbox.region().map(|mr| (device, mr)));
        self.leaving.push_back((time::now() + FAREWELL, peer));
        self.call(io, |node, environment, now| node.disconnect(environment, now, peer));
        if !regions.is_empty() || self.transfers.has_regions(Owner::Connection(peer)) {
            self.deregister(io, &[peer], regions);
        }
        self.release_transfers(io, Owner::Connection(peer), &[peer]);
        // The node could not if a region outlasted the queue pair. While that lives, this fails and the node does it.
        own_pd.into_iter().for_each(|pd| _ = io.device(self.host.devices.list[device]).destroy_pd(pd));
    }

    /// A NIC keeps a region for as long as a READ names it, so the peers' queue pairs go first.
    pub fn deregister(&mut self, io: &mut Io, peers: &[PeerId], regions: Vec<(usize, Mr)>) {
        io.transmit(time::now());
        peers.iter().for_each(|peer| self.call(io, |node, environment, now| node.sever(environment, now, *peer)));
        let list = &self.host.devices.list;
        let memory =
            regions.into_iter().flat_map(|(device, mr)| io.devices[list[device]].opened.device.deregister_counted(mr));
        let memory: Vec<Memory> = memory.collect();
        io.waiters.discarded.push(Box::new(memory));
    }
}
