//! The calls for one-sided transfers, on nodes and on connections.

use std::ops::Range;

use verbcore_core::channel::{ChannelError, Liveness};
use verbcore_core::connect::{Identity, Stage};
use verbcore_core::verbs::{self, Memory, RegionSource};

use super::connection::Connection;
use super::driver::NodeDriver;
use super::fabric::DriverFabric;
use super::handle::{Attempt, NodeHandle};
use super::inbox::healthy;
use super::node::{Node, find};
use super::peer::Ending;
use crate::memory::exposed::ExposedMemory;
use crate::reactor::Io;
use crate::transfer::engine::Owner;
use crate::transfer::{Audience, Batch, Event, Pending, Plan, Region};
use crate::{Access, Result, time};

/// The most bytes that are copied under the lock.
const PIECE: usize = 1 << 20;

/// One-sided [transfers](crate::transfer).
impl Node {
    /// Makes memory a region for transfers, until [`Node::withdraw`] or until the node is dropped. It connects to nobody.
    ///
    /// `access` has what the `audience` may do to it: `REMOTE_READ`, `REMOTE_WRITE` or both. With neither, it serves
    /// only this side's own transfers. After a failure, [`Error::into_memory`](crate::Error::into_memory) gives the memory back.
    ///
    /// A further device may register the region at any time, so keep a dmabuf's descriptor open until it is withdrawn.
    pub fn expose(&self, source: impl Into<RegionSource>, access: Access, audience: Audience) -> Result<Region> {
        self.node.expose(Owner::Node, source.into(), access, audience, |node, io| {
            node.watch_peers();
            let nics = node.with_transfers(io, |engine, fabric| engine.best_nics(fabric, time::now()));
            let devices = &node.host.devices;
            Ok(if nics.is_empty() { (devices.rdma..devices.list.len()).collect() } else { nics })
        })
    }

    /// Ends a region, and gives back the memory that it owns. Transfers of either side that have pieces of it left
    /// fail, and all else goes on. Once this has returned, no peer and no device touches the bytes.
    ///
    /// It waits for each peer that has used the region to say that it has stopped, but for no longer than
    /// [`Options::peer_timeout`](crate::Options::peer_timeout). After a timeout or a cancellation, call again.
    pub fn withdraw(&self, region: Region) -> Result<Memory> {
        self.node.wait(None, try_withdraw(Owner::Node, region))
    }

    /// Copies bytes out of one of its regions.
    pub fn read_region(&self, region: Region, offset: u64, into: &mut [u8]) -> Result<()> {
        self.node.read_region(Owner::Node, region, offset, into)
    }

    /// Copies bytes into one of its regions.
    pub fn write_region(&self, region: Region, offset: u64, from: &[u8]) -> Result<()> {
        self.node.write_region(Owner::Node, region, offset, from)
    }

    /// Starts a transfer between one of its regions and one of a peer's, and connects if that is needed. It does not wait.
    pub fn start_transfer(&self, peer: Identity, batch: &Batch<'_>) -> Result<Pending> {
        let (plan, (pending, promise)) = (batch.plan()?, Pending::new(&self.node.handle)?);
        self.node.call(|node, io| {
            let peer = find(node, peer)?;
            node.check_plan(Owner::Node, &plan)?;
            if node.core.channel(peer).is_none_or(|(it, _)| it.is_closed() || it.liveness() == Liveness::Dead) {
                node.call(io, |node, environment, now| node.connect(environment, now, peer));
                // The end of the last connection must not pass for the outcome of these attempts.
                node.settle(io, time::now());
            }
            if node.core.node().table().stage(peer).is_none_or(|stage| stage == Stage::Idle) {
                let ending = node.host.peers.entry(peer).ending.clone();
                return Err(ending.unwrap_or_else(Ending::closed).into());
            }
            node.with_transfers(io, |engine, fabric| engine.start(fabric, peer, plan, promise));
            Ok(())
        })?;
        Ok(pending)
    }

    /// Waits until a peer has come or gone, or one of its transfers has brought a notice.
    ///
    /// Comings and goings are kept from the first call of this or of [`Node::expose`] on. The peers that are connected
    /// then count as having come.
    pub fn next_event(&self) -> Result<Event> {
        self.node.wait(None, try_next_event)
    }
}

/// One-sided [transfers](crate::transfer). A region belongs to the connection that has exposed it.
impl Connection {
    /// As [`Node::expose`], for this connection's peer. Dropping the connection withdraws the region.
    pub fn expose(&self, source: impl Into<RegionSource>, access: Access) -> Result<Region> {
        self.node.expose(self.owner(), source.into(), access, Audience::All, |node, io| {
            self.check_open(node, io).map(|()| vec![node.host.peers.entry(self.peer).device])
        })
    }

    /// As [`Node::withdraw`]. It also works after the connection has ended.
    pub fn withdraw(&self, region: Region) -> Result<Memory> {
        self.wait(try_withdraw(self.owner(), region))
    }

    /// Copies bytes out of one of its regions.
    pub fn read_region(&self, region: Region, offset: u64, into: &mut [u8]) -> Result<()> {
        self.node.read_region(self.owner(), region, offset, into)
    }

    /// Copies bytes into one of its regions.
    pub fn write_region(&self, region: Region, offset: u64, from: &[u8]) -> Result<()> {
        self.node.write_region(self.owner(), region, offset, from)
    }

    /// Starts a transfer between one of its regions and one of the peer's. It does not wait.
    ///
    /// [`Connection::close`] does not wait for transfers, and fails those that are left.
    pub fn start_transfer(&self, batch: &Batch<'_>) -> Result<Pending> {
        let (plan, (pending, promise)) = (batch.plan()?, Pending::new(&self.node.handle)?);
        self.node.call(|node, io| {
            self.check_open(node, io)?;
            node.check_plan(self.owner(), &plan)?;
            node.with_transfers(io, |engine, fabric| engine.start(fabric, self.peer, plan, promise));
            Ok(())
        })?;
        Ok(pending)
    }

    /// Waits for the notice of one of the peer's transfers. Once the connection has ended and none is left, it fails.
    pub fn next_notice(&self) -> Result<Vec<u8>> {
        self.wait(self.try_next_notice())
    }

    pub(crate) fn try_next_notice(&self) -> impl Attempt<Vec<u8>> {
        |node: &mut NodeDriver, io: &mut Io| match take_event(node, io, self.owner()) {
            Some(Event::Notice(_, notice)) => Ok(Some(notice)),
            _ if node.transfers.has_session(self.peer) => Ok(None),
            _ => self.check_open(node, io).map(|()| None),
        }
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner::Connection(self.peer)
    }

    fn check_open(&self, node: &mut NodeDriver, io: &mut Io) -> Result<()> {
        let is_closed =
            node.with_channel(io, self.peer, |channel, _, _| healthy(channel).map(|()| channel.is_closed()))?;
        if is_closed { Err(Ending::closed().into()) } else { Ok(()) }
    }
}

pub(crate) fn try_withdraw(owner: Owner, region: Region) -> impl Attempt<Memory> {
    move |node: &mut NodeDriver, io: &mut Io| {
        node.with_transfers(io, |engine, fabric| engine.withdraw(fabric, owner, region, time::now()))
    }
}

pub(crate) fn try_next_event(node: &mut NodeDriver, io: &mut Io) -> Result<Option<Event>> {
    node.watch_peers();
    Ok(take_event(node, io, Owner::Node))
}

fn take_event(node: &mut NodeDriver, io: &mut Io, owner: Owner) -> Option<Event> {
    let event = node.transfers.events(owner).pop()?;
    node.with_transfers(io, |engine, fabric| engine.refill_events(fabric, owner, time::now()));
    Some(event)
}

impl NodeDriver {
    fn check_plan(&mut self, owner: Owner, plan: &Plan) -> Result<()> {
        self.device_error.map_or_else(|| self.transfers.check(owner, plan), |error| Err(error.into()))
    }
}

impl NodeHandle {
    /// `first_devices` gives those on which to register it at once.
    fn expose(
        &self,
        owner: Owner,
        source: RegionSource,
        access: Access,
        audience: Audience,
        first_devices: impl FnOnce(&mut NodeDriver, &mut Io) -> Result<Vec<usize>>,
    ) -> Result<Region> {
        let mut place = Some(source);
        let outcome = self.call(|node, io| {
            let first = first_devices(node, io)?;
            let source = place.take().ok_or(ChannelError::Misuse("the memory has been exposed already"))?;
            node.with_transfers(io, |engine, fabric| engine.expose(fabric, (owner, &first), source, access, audience))
        });
        outcome.map_err(|error| error.with_memory(place.map(RegionSource::into_memory)))
    }

    fn read_region(&self, owner: Owner, region: Region, offset: u64, into: &mut [u8]) -> Result<()> {
        self.copy(owner, region, (offset, into.len()), false, |memory, fabric, at, piece| {
            memory.read(fabric, at, &mut into[piece])
        })
    }

    fn write_region(&self, owner: Owner, region: Region, offset: u64, from: &[u8]) -> Result<()> {
        self.copy(owner, region, (offset, from.len()), true, |memory, fabric, at, piece| {
            memory.write(fabric, at, &from[piece])
        })
    }

    /// Lets other threads have the lock between the pieces of a long copy.
    fn copy(
        &self,
        owner: Owner,
        region: Region,
        (offset, length): (u64, usize),
        writes: bool,
        mut copy: impl FnMut(&mut ExposedMemory, &mut DriverFabric<'_>, usize, Range<usize>) -> verbs::Result<()>,
    ) -> Result<()> {
        let (mut state, end) = (self.handle.reactor.lock()?, offset.saturating_add(length as u64));
        (0..length.max(1)).step_by(PIECE).try_for_each(|start| {
            if start > 0 {
                state.unlocked(|| ());
            }
            state.with_driver(self.driver, |node: &mut NodeDriver, io| {
                node.with_transfers(io, |engine, fabric| {
                    let memory = engine.memory(owner, region, end, writes)?;
                    Ok(copy(memory, fabric, offset as usize + start, start..length.min(start + PIECE))?)
                })
            })
        })
    }
}
