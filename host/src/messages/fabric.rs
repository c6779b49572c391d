//! A driver as its transfer engine sees it, and what the driver tells the engine.

use verbcore_core::channel::{Channel, ChannelError};
use verbcore_core::connect::{Identity, PeerId, Reason};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{self, Cause};

use super::driver::{Kind, NodeDriver};
use super::environment::{Host, HostEnvironment};
use super::peer::Ending;
use super::storage::StoredNode;
use crate::memory::exposed::Devices;
use crate::reactor::{Io, TopicId};
use crate::transfer::Failure;
use crate::transfer::engine::{Engine, Fabric, Owner};
use crate::{Device, Options, Pd, PortInfo, time};

pub(super) struct DriverFabric<'a> {
    core: &'a mut StoredNode,
    host: &'a mut Host,
    io: &'a mut Io,
    options: &'a Options,
    kind: Kind,
    topic: Option<TopicId>,
    is_stale: &'a mut bool,
}

impl Devices for DriverFabric<'_> {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.io.device(self.host.devices.list[index])
    }
}

impl Fabric for DriverFabric<'_> {
    fn options(&self) -> &Options {
        self.options
    }

    fn owner_of(&self, peer: PeerId) -> Owner {
        if self.kind == Kind::Node { Owner::Node } else { Owner::Connection(peer) }
    }

    fn identity(&self, peer: PeerId) -> Identity {
        self.core.node().identity(peer).unwrap_or_default()
    }

    fn channel(&mut self, peer: PeerId) -> Option<(&mut Channel, &mut dyn Device, usize)> {
        let (channel, device) = self.core.channel(peer)?;
        Some((channel, self.io.device(self.host.devices.list[device]), device))
    }

    fn domain(&mut self, owner: Owner, device: usize) -> verbs::Result<Option<Pd>> {
        let Owner::Connection(peer) = owner else {
            let environment = &mut HostEnvironment { host: self.host, io: self.io };
            return self.core.with(|node| node.open_domain(environment, device)).map(Some).map_err(
                |error| match error {
                    ChannelError::Device(error) => error,
                    _ => verbs::Error::new("use a device", Cause::Invalid("the channel's options do not fit it")),
                },
            );
        };
        Ok(self.host.peers.get(peer).filter(|state| state.device == device).and_then(|state| state.own_pd))
    }

    fn nic_count(&self) -> usize {
        self.host.devices.rdma
    }

    fn nic_ports(&mut self) -> Vec<(usize, PortInfo)> {
        self.host.devices.nic_ports(self.io)
    }

    fn note_closed_channel(&mut self) {
        *self.is_stale = true;
    }

    fn wake(&mut self, topic: TopicId) {
        self.io.waiters.wake(topic);
    }

    fn wake_owner(&mut self, owner: Owner) {
        let topic = match owner {
            Owner::Node => self.topic,
            Owner::Connection(peer) => self.host.peers.get(peer).and_then(|state| state.topic),
        };
        topic.into_iter().for_each(|topic| self.io.waiters.wake(topic));
    }
}

impl NodeDriver {
    pub(super) fn with_transfers<T>(
        &mut self,
        io: &mut Io,
        work: impl FnOnce(&mut Engine, &mut DriverFabric<'_>) -> T,
    ) -> T {
        let Self { core, host, options, kind, topic, is_stale, transfers, .. } = self;
        work(transfers, &mut DriverFabric { core, host, io, options, kind: *kind, topic: *topic, is_stale })
    }

    #[inline]
    pub(super) fn run_transfers(&mut self, io: &mut Io, now: Instant) -> Option<Instant> {
        if self.transfers.is_idle() {
            return None;
        }
        self.with_transfers(io, |engine, fabric| engine.run(fabric, now))
    }

    /// A node keeps comings and goings only once its program shows that it may ask for them. Those who are there come then.
    pub(super) fn watch_peers(&mut self) {
        if !std::mem::replace(&mut self.transfers.watches_peers, true) {
            for peer in self.host.peers.ids() {
                if self.core.channel(peer).is_some_and(|(channel, _)| !channel.is_closed()) {
                    self.transfers.note_coming(peer, self.identity(peer));
                }
            }
        }
    }

    /// A peer's channel is over, or its attempts are.
    pub(super) fn end_transfers(&mut self, io: &mut Io, peer: PeerId, ending: &Ending) {
        if self.transfers.has_session(peer) || self.transfers.watches_peers {
            let Ending { reason, ref explanation, abort_code } = *ending;
            let failure = Failure::Disconnected { reason, explanation: explanation.as_str().into(), abort_code };
            self.with_transfers(io, |engine, fabric| engine.end(fabric, peer, (reason, &failure), time::now()));
        }
    }

    /// The program wants no more of a peer, so no transfer may outlive its connection.
    pub(super) fn end_orphan(&mut self, io: &mut Io, peer: PeerId) {
        self.with_transfers(io, |engine, fabric| engine.end_orphan(fabric, peer, time::now()));
    }

    /// The owner is being dropped, and the queue pairs of its peers are gone if it has regions.
    pub(super) fn release_transfers(&mut self, io: &mut Io, owner: Owner, peers: &[PeerId]) {
        self.transfers.watches_peers = false;
        for peer in peers.iter().copied() {
            if self.transfers.has_session(peer) {
                let words = "the transfer's node or connection has been dropped";
                self.end_transfers(io, peer, &Ending::new(Reason::Closed, &words, None));
                self.end_orphan(io, peer);
            }
        }
        if self.transfers.is_used(owner) {
            let memory = self.with_transfers(io, |engine, fabric| engine.release(fabric, owner));
            io.waiters.discarded.push(Box::new(memory));
        }
    }
}
