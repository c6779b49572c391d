//! The regions of one node or connection, and who is using them.

use std::collections::{HashMap, HashSet};

use verbcore_core::channel::Direction;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{self, Features, Memory, MemoryKind};

use super::fabric::{Fabric, Owner, SessionId};
use crate::memory::exposed::ExposedMemory;
use crate::transfer::batch::{Plan, check_local_range};
use crate::transfer::region::RegionId;
use crate::transfer::{Audience, Region, TransferError};
use crate::{Access, Identity, Mr, Pd};

pub(super) struct Exposed {
    pub region: Region,
    pub memory: ExposedMemory,
    audience: Audience,
    /// The sessions whose peer has a key.
    pub holders: HashSet<SessionId>,
    /// How many of this side's transfers have posted requests that name it.
    pub users: u32,
    /// Once it is being withdrawn: when its holders and users have had their time.
    withdrawal: Option<Instant>,
}

impl Exposed {
    pub fn is_open_to(&self, peer: Identity) -> bool {
        !self.region.access.is_empty() && [Audience::All, Audience::Only(peer)].contains(&self.audience)
    }

    /// Takes it from the devices if nobody uses it any more, or at the deadline. Returns whether that is done.
    fn try_release(&mut self, fabric: &mut dyn Fabric, now: Instant) -> bool {
        let is_overdue = self.withdrawal.is_some_and(|deadline| deadline <= now);
        if is_overdue && !self.holders.is_empty() {
            note!(
                Warn,
                "{} peers have not given up a withdrawn region, whose keys now stop working",
                self.holders.len()
            );
            self.holders.clear();
        }
        // This side's own transfers can wait for a silent peer too. A device that could still write refuses.
        self.holders.is_empty() && (self.users == 0 || is_overdue) && self.memory.deregister(fabric)
    }
}

pub(super) struct Regions {
    owner: Owner,
    all: HashMap<RegionId, Exposed>,
    /// The protection domains on those devices where the driver keeps none for the owner.
    domains: Vec<(usize, Pd)>,
}

impl Regions {
    pub fn new(owner: Owner) -> Self {
        Self { owner, all: HashMap::new(), domains: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn insert(&mut self, region: Region, memory: ExposedMemory, audience: Audience) {
        let exposed = Exposed { region, memory, audience, holders: HashSet::new(), users: 0, withdrawal: None };
        self.all.insert(region.id, exposed);
    }

    /// Even one that is being withdrawn.
    pub fn get(&mut self, id: RegionId) -> Option<&mut Exposed> {
        self.all.get_mut(&id)
    }

    /// One that new work may use.
    pub fn live(&mut self, id: RegionId) -> Result<&mut Exposed, TransferError> {
        self.get(id).filter(|exposed| exposed.withdrawal.is_none()).ok_or(TransferError::NoLocalRegion)
    }

    /// The same, for the processor to copy the bytes before `end`.
    pub fn for_copy(&mut self, id: RegionId, end: u64, writes: bool) -> Result<&mut ExposedMemory, TransferError> {
        let exposed = self.live(id)?;
        check_local_range(end, exposed.region.length)?;
        match exposed.memory.kind() {
            kind if !kind.is_cpu_accessible() => Err(TransferError::DeviceMemory),
            MemoryKind::ReadOnly if writes => Err(TransferError::ReadOnly),
            _ => Ok(&mut exposed.memory),
        }
    }

    /// A description can claim any length, so a plan is checked against the region itself.
    pub fn check_local(&mut self, plan: &Plan) -> Result<(), TransferError> {
        let exposed = self.live(plan.local.id)?;
        if plan.direction == Direction::Read && exposed.memory.kind() == MemoryKind::ReadOnly {
            return Err(TransferError::ReadOnly);
        }
        check_local_range(plan.local_end, exposed.region.length)
    }

    pub fn domain(&mut self, fabric: &mut dyn Fabric, device: usize) -> verbs::Result<Pd> {
        let own = self.domains.iter().find(|(its, _)| *its == device).map(|(_, pd)| *pd);
        match own.map_or_else(|| fabric.domain(self.owner, device), |pd| Ok(Some(pd)))? {
            Some(pd) => Ok(pd),
            None => fabric.device(device).create_pd().inspect(|pd| self.domains.push((device, *pd))),
        }
    }

    /// Registers a live region on a device, unless it is there. `is_copied` says that the processor will move its bytes.
    pub fn region_on(
        &mut self,
        fabric: &mut dyn Fabric,
        id: RegionId,
        device: usize,
        is_copied: bool,
    ) -> Result<Mr, TransferError> {
        let exposed = self.live(id)?;
        let (kind, remote_rights) = (exposed.memory.kind(), exposed.region.access);
        if is_copied && !kind.is_cpu_accessible() {
            return Err(TransferError::DeviceMemory);
        }
        if let Some(mr) = exposed.memory.region_on(device) {
            return Ok(mr);
        }
        let (pd, capabilities) = (self.domain(fabric, device)?, fabric.device(device).info().capabilities);
        let has_rdma =
            fabric.options().channel.direct && capabilities.features.contains(Features::READ | Features::WRITE);
        let mut access = if has_rdma { remote_rights } else { Access::empty() };
        if kind != MemoryKind::ReadOnly {
            access |= Access::LOCAL_WRITE;
            if has_rdma && capabilities.read_needs_remote_write {
                access |= Access::REMOTE_WRITE;
            }
        }
        Ok(self.live(id)?.memory.register(fabric, device, pd, access)?)
    }

    /// Returns the sessions that must be told, or `None` if that has been done.
    pub fn start_withdrawal(&mut self, id: RegionId, deadline: Instant) -> Option<Vec<SessionId>> {
        let exposed = self.live(id).ok()?;
        exposed.withdrawal = Some(deadline);
        Some(exposed.holders.iter().copied().collect())
    }

    /// Whether a region that is being withdrawn has left all devices.
    pub fn try_release(&mut self, fabric: &mut dyn Fabric, id: RegionId, now: Instant) -> bool {
        self.get(id).is_none_or(|exposed| exposed.try_release(fabric, now))
    }

    /// The memory of a region that no device has.
    pub fn remove(&mut self, id: RegionId) -> Option<Memory> {
        self.all.remove(&id)?.memory.into_memory()
    }

    /// The queue pairs must be gone. Memory that a device will not give up is leaked.
    pub fn close(self, fabric: &mut dyn Fabric) -> Vec<Memory> {
        let release = |Exposed { mut memory, .. }| {
            memory.deregister(fabric);
            memory.into_memory()
        };
        let memory = self.all.into_values().filter_map(release).collect();
        self.domains.into_iter().for_each(|(device, pd)| _ = fabric.device(device).destroy_pd(pd));
        memory
    }
}
