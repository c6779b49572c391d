//! Creates and destroys objects.

use std::sync::atomic::{AtomicU64, Ordering};

use verbcore_core::qp::QpState;
use verbcore_core::types::Transport;
use verbcore_core::verbs::check::Grant;
use verbcore_core::verbs::{
    BorrowedRegion, Cause, Cq, Device, Error, Memory, Mr, ObjectKind, Pd, Qp, QpSpec, RegionFeatures, RegionSpec,
    RegisterError, Result, ReturnError, check,
};

use super::queue::{CompletionQueue, QueuePair};
use super::{Region, ThunderboltDevice, find, find_mut};
use crate::{REGION_ALIGNMENT, crosses_boundary};

/// No two objects of a process ever have the same.
fn new_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl ThunderboltDevice {
    pub(super) fn add_pd(&mut self) -> Pd {
        let handle = new_handle();
        self.pds.insert(handle);
        Pd::from_bits(handle)
    }

    fn check_pd(&self, pd: Pd) -> Result<(), Cause> {
        if self.pds.contains(&pd.to_bits()) { Ok(()) } else { Err(Cause::StaleHandle(ObjectKind::Pd)) }
    }

    pub(super) fn remove_pd(&mut self, pd: Pd) -> Result<(), Cause> {
        self.check_pd(pd)?;
        if self.regions.values().any(|region| region.grant.pd == pd) || self.qps.values().any(|qp| qp.spec.pd == pd) {
            return Err(Cause::InUse(ObjectKind::Pd));
        }
        self.pds.remove(&pd.to_bits());
        Ok(())
    }

    pub(super) fn add_region(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        if let Err(cause) = self.check_pd(pd).and_then(|()| check_region(&spec, self.info.capabilities.region_features))
        {
            return Err(RegisterError::new(spec.source, cause));
        }
        let grant = Grant { pd, access: spec.access, length: spec.source.len() };
        let mr = self.lease.lock().register("register memory", spec.source)?;
        let region = Region { grant, is_borrowed: false };
        self.regions.insert(mr.to_bits(), region);
        Ok(mr)
    }

    /// The driver's device also knows the regions of this port's other users.
    pub(super) fn own_region(&self, action: &'static str, mr: Mr) -> Result<&Region> {
        find(&self.regions, mr.to_bits(), ObjectKind::Mr).map_err(Error::of(action))
    }

    pub(super) fn remove_region(&mut self, mr: Mr) -> Result<Memory> {
        const ACTION: &str = "deregister memory";
        self.own_region(ACTION, mr)?;
        if self.qps.values().any(|qp| qp.names(mr)) {
            return Err(Error::new(ACTION, Cause::RegionBusy));
        }
        let memory = self.lease.lock().verbs.deregister(mr)?;
        self.regions.remove(&mr.to_bits());
        Ok(memory)
    }

    /// The driver's device does not know the requests that wait here for RTS, or the rights that were asked for.
    pub(super) fn lend_region(&mut self, mr: Mr) -> Result<BorrowedRegion> {
        let refuse = Error::of("borrow a region");
        let region = find_mut(&mut self.regions, mr.to_bits(), ObjectKind::Mr).map_err(&refuse)?;
        check::no_remote_rights(region.grant.access).map_err(&refuse)?;
        if self.qps.values().any(|qp| qp.names(mr)) {
            return Err(refuse(Cause::RegionBusy));
        }
        self.lease.lock().verbs.borrow_region(mr).inspect(|_| region.is_borrowed = true)
    }

    pub(super) fn take_region_back(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        match find_mut(&mut self.regions, borrowed.mr().to_bits(), ObjectKind::Mr) {
            Ok(region) => self.lease.lock().verbs.return_region(borrowed).inspect(|()| region.is_borrowed = false),
            Err(cause) => Err(ReturnError::new(borrowed, cause)),
        }
    }

    pub(super) fn add_cq(&mut self, depth: u32) -> Result<Cq, Cause> {
        check::cq_depth(depth, &self.info.capabilities)?;
        let handle = new_handle();
        self.cqs.insert(handle, CompletionQueue::default());
        Ok(Cq::from_bits(handle))
    }

    pub(super) fn remove_cq(&mut self, cq: Cq) -> Result<(), Cause> {
        if self.qps.values().any(|qp| [qp.spec.send_cq, qp.spec.recv_cq].contains(&cq)) {
            return Err(Cause::InUse(ObjectKind::Cq));
        }
        self.cqs.remove(&cq.to_bits()).map(drop).ok_or(Cause::StaleHandle(ObjectKind::Cq))
    }

    pub(super) fn add_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        const ACTION: &str = "create a queue pair";
        self.check_spec(spec).map_err(Error::of(ACTION))?;
        let (wire, qpn) = self.lease.lock().create_wire(ACTION, spec.send_depth, spec.recv_depth)?;
        let (handle, state, (settings, queues)) = (new_handle(), QpState::Reset, Default::default());
        let qp = QueuePair { handle, qpn, spec: *spec, state, settings, wire: Some(wire), is_spent: false, queues };
        self.qps.insert(handle, qp);
        Ok(Qp::from_bits(handle))
    }

    fn check_spec(&self, spec: &QpSpec) -> Result<(), Cause> {
        self.check_pd(spec.pd)?;
        for cq in [spec.send_cq, spec.recv_cq] {
            find(&self.cqs, cq.to_bits(), ObjectKind::Cq)?;
        }
        if spec.transport != Transport::Uc || spec.management {
            return Err(Cause::Unsupported("RC or UD, as it is Thunderbolt; use UC, or a channel"));
        }
        if spec.srq.is_some() {
            return Err(Cause::Unsupported("shared receive queues"));
        }
        Cause::at_most("the number of scatter entries", spec.max_send_sges.max(spec.max_recv_sges), 1u32)?;
        Cause::at_most("the number of inline bytes", spec.max_inline, 0u32)?;
        Cause::at_most("the depth", spec.send_depth.max(spec.recv_depth), self.info.capabilities.max_queue_depth)
    }

    pub(super) fn remove_qp(&mut self, handle: Qp) -> Result<()> {
        let qp = find_mut(&mut self.qps, handle.to_bits(), ObjectKind::Qp);
        let qp = qp.map_err(Error::of("destroy a queue pair"))?;
        qp.wire.iter().try_for_each(|wire| self.lease.lock().destroy_wire(wire))?;
        qp.discard(&mut self.cqs);
        self.qps.remove(&handle.to_bits());
        Ok(())
    }
}

fn check_region(spec: &RegionSpec, features: RegionFeatures) -> Result<(), Cause> {
    check::region_spec(spec, features)?;
    let (start, length) = (spec.source.start().map_or(0, |start| start.addr().get()), spec.source.len());
    Err(if length > 0 && !start.is_multiple_of(REGION_ALIGNMENT) {
        Cause::Invalid("on Thunderbolt a region must start at a multiple of 16 KiB; get it from `allocate`")
    } else if crosses_boundary(start, length) {
        Cause::Invalid(
            "on Thunderbolt a region must not cross an address that is a multiple of 4 GiB; \
             get at most 4 GiB from `allocate`, or register the two parts apart",
        )
    } else {
        return Ok(());
    })
}
