//! An open device, with one descriptor to sleep on.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use verbcore_core::ibv::{Driver, IbvConfig, IbvDevice, Limits, Provider};
use verbcore_core::qp::{Access, Path, QpAttrs};
use verbcore_core::types::{GidEntry, PKey, Port, PortNumber, RemoteAddress};
use verbcore_core::verbs::{
    Ah, BorrowedRegion, Completion, Cq, Device, DeviceInfo, Event, Memory, Mr, Notify, Pd, PostError, Qp, QpInfo,
    QpSpec, RecvRequest, RegionInfo, RegionSpec, RegisterError, Result, ReturnError, SendRequest, Sge, Srq, SrqSpec,
};

use super::gids::GidTables;
use super::shim::Linux;
use super::{OpenError, sys};

/// The tables are address space, which is touched only as far as it is used.
const LIMITS: Limits = Limits::new(1 << 16, 1 << 20);

/// An RDMA NIC or Soft-RoCE, which [`Library::open`](super::Library::open) returns.
///
/// Polling makes no system call, and [`Device::progress`] does nothing. To block, call
/// [`wake_on`](Self::wake_on), poll once more, sleep on [`descriptor`](Self::descriptor), and then
/// call [`collect_events`](Self::collect_events).
///
/// A `fork` does not disturb the parent's transfers. The child must not use the device or its
/// registered memory. It may drop the device, which leaves the parent's objects alone.
#[derive(Debug)]
pub struct VerbsDevice {
    device: IbvDevice<'static, Linux>,
    descriptor: OwnedFd,
}

impl VerbsDevice {
    pub(super) fn new(driver: Driver, gids: GidTables) -> Result<Self, OpenError> {
        let storage = sys::reserve(LIMITS.storage_size()).map_err(OpenError::os("reserve the device's tables"))?;
        let config = IbvConfig::new(LIMITS, RandomState::new().hash_one(()) as u32);
        let device = IbvDevice::in_memory(storage, &config, driver, Linux::new(gids)).map_err(OpenError::Device)?;
        let descriptor = sys::watch(device.descriptors()).map_err(OpenError::os("watch the device's events"))?;
        Ok(Self { device, descriptor })
    }

    pub(super) fn probe(&mut self) {
        // A device that has no room for a queue can still show its ports. The first real queue says why.
        _ = self.device.probe();
    }

    /// Whose driver it has.
    pub fn provider(&self) -> Provider {
        self.device.provider()
    }

    /// See [`IbvDevice::places_writes_in_order`].
    pub fn places_writes_in_order(&self, qp: Qp) -> bool {
        self.device.places_writes_in_order(qp)
    }

    /// Is readable while a completion event or an asynchronous event waits. It closes on exec.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// Makes the descriptor readable at the queue's next completion. See [`IbvDevice::wake_on`].
    pub fn wake_on(&mut self, cq: Cq) -> Result<()> {
        self.device.wake_on(cq)
    }

    /// Empties the descriptor without blocking. See [`IbvDevice::collect_events`].
    pub fn collect_events(&mut self) -> Result<()> {
        self.device.collect_events()
    }

    /// See [`IbvDevice::events_collected`].
    pub fn events_collected(&self) -> u64 {
        self.device.events_collected()
    }
}

macro_rules! forward {
    (
        shared { $($query:ident($($input:ident: $input_type:ty),*) -> $answer:ty;)* }
        exclusive { $($verb:ident($($argument:ident: $type:ty),*) -> $result:ty;)* }
    ) => {
        $(#[inline] fn $query(&self, $($input: $input_type),*) -> $answer { self.device.$query($($input),*) })*
        $(#[inline] fn $verb(&mut self, $($argument: $type),*) -> $result { self.device.$verb($($argument),*) })*
    };
}

impl Device for VerbsDevice {
    forward! {
        shared {
            info() -> DeviceInfo;
            port(port: PortNumber) -> Result<Port>;
            gid(port: PortNumber, index: u8) -> Result<Option<GidEntry>>;
            pkey(port: PortNumber, index: u16) -> Result<Option<PKey>>;
            region(mr: Mr) -> Result<RegionInfo>;
            read_region(mr: Mr, offset: usize, into: &mut [u8]) -> Result<()>;
            query_qp(qp: Qp) -> Result<QpInfo>;
            places_in_order(qp: Qp) -> bool;
        }
        exclusive {
            create_pd() -> Result<Pd>;
            destroy_pd(pd: Pd) -> Result<()>;
            register(pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError>;
            register_with(pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError>;
            deregister(mr: Mr) -> Result<Memory>;
            expose(mr: Mr, qp: Qp) -> Result<RemoteAddress>;
            write_region(mr: Mr, offset: usize, from: &[u8]) -> Result<()>;
            copy_region(from: Sge, to: Mr, offset: usize) -> Result<()>;
            borrow_region(mr: Mr) -> Result<BorrowedRegion>;
            return_region(borrowed: BorrowedRegion) -> Result<(), ReturnError>;
            create_cq(depth: u32) -> Result<Cq>;
            destroy_cq(cq: Cq) -> Result<()>;
            poll_cq(cq: Cq, completions: &mut [Completion]) -> Result<usize>;
            arm_cq(cq: Cq, notify: Notify) -> Result<()>;
            create_srq(spec: &SrqSpec) -> Result<Srq>;
            destroy_srq(srq: Srq) -> Result<()>;
            post_srq_recv(srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
            arm_srq(srq: Srq, limit: u32) -> Result<()>;
            create_ah(pd: Pd, path: &Path) -> Result<Ah>;
            destroy_ah(ah: Ah) -> Result<()>;
            create_qp(spec: &QpSpec) -> Result<Qp>;
            destroy_qp(qp: Qp) -> Result<()>;
            modify_qp(qp: Qp, attrs: &QpAttrs) -> Result<()>;
            post_send(qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError>;
            post_recv(qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;
            poll_event() -> Result<Option<Event>>;
        }
    }
}
