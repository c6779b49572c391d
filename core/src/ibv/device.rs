//! Joins a driver, a shim and the tables, behind the `Device` trait.

use core::ffi::c_int;
use core::fmt;
use core::mem::MaybeUninit;

use super::failure::{Call, Failure, failed, not_posted};
use super::poll::POLL_BATCH;
use super::raw::Code;
use super::tables::Tables;
use super::{Driver, IbvConfig, Provider, Shim, sys};
use crate::mem::InStorage;
use crate::qp::{Access, Path, QpAttrs};
use crate::types::{GidEntry, LinkLayer, Name, PKey, Port, PortNumber, RemoteAddress};
use crate::verbs::{
    Ah, BorrowedRegion, Cause, Completion, Cq, Device, DeviceInfo, Error, Event, Features, Find, Memory, Mr, Notify,
    Pd, PostError, Qp, QpInfo, QpSpec, RecvRequest, RegionFeatures, RegionInfo, RegionSpec, RegisterError, Result,
    ReturnError, SendRequest, Sge, Srq, SrqSpec, region_copy,
};

const OPEN: &str = "open the device";

/// A device that libibverbs drives, with its tables in lent or owned storage.
///
/// Dropping it destroys the objects that are left, and closes the driver.
pub struct IbvDevice<'s, S: Shim> {
    pub(super) tables: InStorage<'s, Tables<'s>>,
    pub(super) info: DeviceInfo,
    pub(super) provider: Provider,
    /// Whether the driver may fill a receive with the processor.
    pub(super) copies_receives: bool,
    /// Counts completion queues from a random start, so that processes do not all begin with one interrupt.
    pub(super) next_vector: u32,
    /// Kept between polls, so that an empty poll clears no memory.
    pub(super) polled: [sys::ibv_wc; POLL_BATCH],
    pub(super) shim: S,
    pub(super) driver: Driver,
}

impl<S: Shim> IbvDevice<'static, S> {
    /// Like [`IbvDevice::new`], but it owns its storage, and drops that when it is dropped.
    pub fn in_memory(storage: Memory, config: &IbvConfig, driver: Driver, shim: S) -> Result<Self> {
        check_storage(config, storage.len())?;
        let tables = InStorage::owned(storage, |arena| Tables::new(arena, &config.limits, config.seed));
        Self::join(tables, config, driver, shim).map_err(failed(OPEN))
    }
}

fn check_storage(config: &IbvConfig, lent: usize) -> Result<()> {
    Cause::at_most("the storage that the limits need", config.limits.storage_size() as u64, lent as u64)
        .map_err(Error::of(OPEN))
}

impl<'s, S: Shim> IbvDevice<'s, S> {
    /// `storage` needs [`Limits::storage_size`](super::Limits::storage_size) bytes.
    pub fn new(storage: &'s mut [MaybeUninit<u8>], config: &IbvConfig, driver: Driver, shim: S) -> Result<Self> {
        check_storage(config, storage.len())?;
        let tables = InStorage::lent(storage, |arena| Tables::new(arena, &config.limits, config.seed));
        Self::join(tables, config, driver, shim).map_err(failed(OPEN))
    }

    fn join(
        tables: InStorage<'s, Tables<'s>>,
        config: &IbvConfig,
        mut driver: Driver,
        shim: S,
    ) -> Result<Self, Failure> {
        let explain = |code| Failure::of(code, Call::Other, &shim);
        driver.open_channel().map_err(explain)?;
        let attr = driver.query_device().map_err(explain)?;
        let first_port = driver.query_port(PortNumber::FIRST).map_err(explain)?;

        let mut capabilities = config.limits.capabilities(&attr, first_port.max_msg_sz);
        let vendor = Some(attr.vendor_id).filter(|id| *id != 0).or_else(|| shim.pci_vendor());
        let provider = vendor.map_or(Provider::Other, Provider::of_vendor);
        capabilities.region_features.set(RegionFeatures::PEER_MEMORY, provider != Provider::Kernel);
        if !driver.has_srqs() {
            capabilities.features -= Features::SRQ;
        }
        if !driver.has_ahs() {
            capabilities.features -= Features::UD;
        }
        capabilities.region_features.set(RegionFeatures::IOVA, driver.has_iovas());
        match super::address::link_layer(driver.device(), &first_port) {
            LinkLayer::Iwarp => {
                capabilities.features -= Features::UC | Features::UD | Features::IMMEDIATE;
                capabilities.read_needs_remote_write = true;
            }
            LinkLayer::Efa => capabilities.features -= Features::RC | Features::UC,
            _ => {}
        }
        shim.restrict(&mut capabilities);

        let (name, node_guid) = (driver.device().name(), u64::from_be(attr.node_guid));
        let info = DeviceInfo { name, node_guid, ports: attr.phys_port_cnt, capabilities };
        let copies_receives = provider.copies_receives(shim.is_scatter_to_cqe_off());
        let polled = [sys::ibv_wc::default(); POLL_BATCH];
        Ok(Self { tables, info, provider, copies_receives, next_vector: config.seed, polled, shim, driver })
    }

    /// Whose driver it has.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// As [`Device::places_in_order`], for the peer's WRITEs. It does not hold for a region with relaxed ordering.
    pub fn places_writes_in_order(&self, qp: Qp) -> bool {
        self.tables.qps.find(qp).is_ok_and(|qp| self.driver.places_in_order(&qp.handle, sys::IBV_WR_RDMA_WRITE))
    }

    /// The descriptors that are readable while an event waits. The shim must make them non-blocking.
    pub fn descriptors(&self) -> impl Iterator<Item = c_int> + use<S> {
        self.driver.descriptors()
    }

    /// Makes a descriptor readable at the queue's next completion. Poll the queue once more before sleeping.
    ///
    /// It raises no [`Event::Completion`] by itself. A queue that is also armed for solicited
    /// completions raises its event at that next completion, solicited or not.
    pub fn wake_on(&mut self, cq: Cq) -> Result<()> {
        self.arm(cq, Notify::Any).map_err(failed("wait for a completion queue"))
    }

    /// Empties the descriptors without blocking, and keeps their events for [`Device::poll_event`].
    ///
    /// That call and [`Device::arm_cq`] may empty them too.
    pub fn collect_events(&mut self) -> Result<()> {
        self.collect().map_err(failed("read events"))
    }

    /// How many events have been taken from the descriptors. When it rises, wake any sleeper.
    pub fn events_collected(&self) -> u64 {
        self.tables.events.collected
    }

    /// The depths of the send and the receive queue, as the driver reports them when it is asked.
    pub fn granted_depths(&self, qp: Qp) -> Result<[u32; 2]> {
        self.read_depths(qp).map_err(failed("query a queue pair"))
    }

    pub(super) fn explain(&self, call: Call) -> impl Fn(Code) -> Failure {
        move |code| Failure::of(code, call, &self.shim)
    }
}

impl sys::ibv_device {
    /// Its name, such as `mlx5_0`.
    pub fn name(&self) -> Name {
        let bytes = self.name.map(|character| character.to_ne_bytes()[0]);
        let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        Name::new(name.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
    }
}

impl<S: Shim> Device for IbvDevice<'_, S> {
    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn port(&self, port: PortNumber) -> Result<Port> {
        self.read_port(port).map_err(failed("query a port"))
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        self.check_port(port).map(|()| self.shim.gid(port, index)).map_err(|cause| Error::new("read a GID", cause))
    }

    fn pkey(&self, port: PortNumber, index: u16) -> Result<Option<PKey>> {
        self.read_pkey(port, index).map_err(failed("read a partition key"))
    }

    fn create_pd(&mut self) -> Result<Pd> {
        self.add_pd().map_err(failed("create a protection domain"))
    }

    fn destroy_pd(&mut self, pd: Pd) -> Result<()> {
        self.remove_pd(pd).map_err(failed("destroy a protection domain"))
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        self.register_with(pd, RegionSpec::new(memory, access))
    }

    fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        self.try_register(pd, spec).map_err(|(source, error)| RegisterError { memory: source.into_memory(), error })
    }

    fn deregister(&mut self, mr: Mr) -> Result<Memory> {
        self.remove_region(mr).map_err(failed("deregister memory"))
    }

    fn region(&self, mr: Mr) -> Result<RegionInfo> {
        let region = self.tables.regions.find(mr).map_err(|cause| Error::new("query a region", cause))?;
        let (source, remote) = (region.registration.source(), region.registration.remote());
        Ok(RegionInfo { length: source.len(), remote, access: region.access, kind: source.kind() })
    }

    fn expose(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress> {
        self.expose_region(mr, qp).map_err(failed("expose a region"))
    }

    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()> {
        let memory = self.tables.regions.find(mr).and_then(|region| region.registration.source().readable());
        let copied = memory.and_then(|memory| memory.read_volatile(offset, into).map_err(Cause::OutOfBounds));
        copied.map_err(Error::of("read a region"))
    }

    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()> {
        let region = self.tables.regions.find_mut(mr);
        let copied = region.and_then(|region| region.registration.source_mut().write(offset, from));
        copied.map_err(Error::of("write to a region"))
    }

    fn copy_region(&mut self, from: Sge, to: Mr, offset: usize) -> Result<()> {
        region_copy::directly(&mut self.tables.regions, |region| region.registration.source_mut(), from, to, offset)
            .map_err(Error::of(region_copy::COPY))
    }

    fn borrow_region(&mut self, mr: Mr) -> Result<BorrowedRegion> {
        self.lend_region(mr).map_err(Error::of("borrow a region"))
    }

    fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        let region = self.tables.regions.find_mut(borrowed.mr());
        borrowed.return_to(region.map(|region| region.registration.source_mut()))
    }

    fn create_cq(&mut self, depth: u32) -> Result<Cq> {
        self.add_cq(depth).map_err(failed("create a completion queue"))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.remove_cq(cq).map_err(failed("destroy a completion queue"))
    }

    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        self.take_completions(cq, completions).map_err(failed("poll a completion queue"))
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        self.arm_and_report(cq, notify).map_err(failed("arm a completion queue"))
    }

    fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq> {
        self.add_srq(spec).map_err(failed("create a shared receive queue"))
    }

    fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        self.remove_srq(srq).map_err(failed("destroy a shared receive queue"))
    }

    fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.post_shared_receives(srq, requests).map_err(not_posted("post a shared receive"))
    }

    fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()> {
        self.set_srq_limit(srq, limit).map_err(failed("arm a shared receive queue"))
    }

    fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah> {
        self.add_ah(pd, path).map_err(failed("create an address handle"))
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.remove_ah(ah).map_err(failed("destroy an address handle"))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        self.add_qp(spec).map_err(failed("create a queue pair"))
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.remove_qp(qp).map_err(failed("destroy a queue pair"))
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        self.step_qp(qp, attrs).map_err(failed("modify a queue pair"))
    }

    fn query_qp(&self, qp: Qp) -> Result<QpInfo> {
        self.read_qp(qp).map_err(failed("query a queue pair"))
    }

    fn places_in_order(&self, qp: Qp) -> bool {
        self.tables.qps.find(qp).is_ok_and(|qp| self.driver.places_in_order(&qp.handle, sys::IBV_WR_RDMA_READ))
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        self.post_sends(qp, requests).map_err(not_posted("post a send"))
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.post_receives(qp, requests).map_err(not_posted("post a receive"))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        self.next_event().map_err(failed("read events"))
    }
}

impl<S: Shim> Drop for IbvDevice<'_, S> {
    fn drop(&mut self) {
        if self.shim.is_inherited() {
            self.driver.abandon();
        } else {
            self.tables.destroy_all(&self.driver);
        }
    }
}

impl<S: Shim> fmt::Debug for IbvDevice<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IbvDevice").field("name", &self.info.name).finish_non_exhaustive()
    }
}
