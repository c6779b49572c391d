//! rdma_cm's ids: the part of librdmacm that is in the kernel, over the core's connection manager. It is under the device's lock.

mod addresses;
mod calls;
mod incoming;
mod ports;
mod record;
mod watches;

use std::collections::VecDeque;
use std::time::Duration;

pub use calls::Offer;
use foldhash::HashMap;
use ports::Ports;
pub use record::{Membership, Record};
use verbcore::Device;
use verbcore::connect::cm::{Config, ConnectionId, Manager};
use verbcore::internal::{HostAddresses, Site};
use verbcore::types::{Instant, Mtu, PortNumber, ProcessSlot, earliest};
use watches::Watches;

use crate::abi::cm::Id;
use crate::boundary::{Failure, Ptr, Result};

/// Each queue pair can have one, beside one that has ended.
const CONNECTIONS: u32 = 2 * ProcessSlot::MOST_QPS;
/// Messages that can arrive at once.
const DEPTH: u32 = 256;

pub struct Ids {
    manager: Manager<'static>,
    site: &'static Site,
    host: &'static HostAddresses,
    mtu: Mtu,
    records: HashMap<Ptr<Id>, Record>,
    connections: HashMap<ConnectionId, Ptr<Id>>,
    ports: Ports,
    watches: Watches,
    /// When each id that was disconnected gets `TIMEWAIT_EXIT`. The id may have gone.
    time_wait: VecDeque<(Instant, Ptr<Id>)>,
}

impl Ids {
    pub fn new(
        device: &mut dyn Device,
        slot: ProcessSlot,
        (site, host): (&'static Site, &'static HostAddresses),
        timeout: Duration,
    ) -> verbcore::Result<Self> {
        let mut config = Config::new(CONNECTIONS, verbcore::internal::random()?);
        (config.depth, config.timeout, config.is_manual, config.process_slot) = (DEPTH, timeout, true, Some(slot));
        let (storage, buffers) = (
            verbcore::internal::allocate_private(config.storage_size())?,
            verbcore::internal::allocate_private(config.buffer_size())?,
        );
        let manager = Manager::in_memory(storage, buffers, device, &config)?;
        manager.arm(device)?;
        Ok(Self {
            manager,
            site,
            host,
            mtu: device.port(PortNumber::FIRST)?.mtu,
            records: HashMap::default(),
            connections: HashMap::default(),
            ports: Ports::new(site.address, slot),
            watches: Watches::default(),
            time_wait: VecDeque::new(),
        })
    }

    pub fn add(&mut self, id: Ptr<Id>) {
        self.records.insert(id, Record::default());
    }

    pub fn record(&mut self, id: Ptr<Id>) -> Result<&mut Record> {
        let gone = || Failure::invalid("the id's channel has been destroyed, or the id is a parent process's");
        self.records.get_mut(&id).ok_or_else(gone)
    }

    pub fn all(&self) -> impl Iterator<Item = Ptr<Id>> {
        self.records.keys().copied()
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest(
            earliest(self.manager.deadline(), self.watches.deadline()),
            self.time_wait.front().map(|(end, _)| *end),
        )
    }

    /// The program is ending, so its other threads get no more events.
    pub fn shut_down(&mut self, device: &mut dyn Device) {
        for id in self.all().collect::<Vec<_>>() {
            self.remove(device, id);
        }
    }

    pub fn has_shut_down(&self) -> bool {
        !self.manager.is_disconnecting()
    }
}
