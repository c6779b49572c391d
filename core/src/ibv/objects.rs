//! Creates and destroys the objects that queue pairs use.

use super::failure::{Call, Failure};
use super::pending::Pending;
use super::requests::Outstanding;
use super::sys::ibv_srq_attr;
use super::tables::{AddressHandle, CompletionQueue, Domain, SharedQueue};
use super::{IbvDevice, Shim};
use crate::qp::Path;
use crate::verbs::{Ah, Cause, Cq, Features, Find, ObjectKind, Pd, Srq, SrqSpec, check, vacancy};

/// A generous guess at what a driver pins for a queue, which it rounds up in ways of its own.
pub(super) fn queue_of(depth: u32, entry_bytes: u32) -> Call {
    Call::CreateQueue(2 * u64::from(depth) * u64::from(entry_bytes) + (128 << 10))
}

fn check_unused(users: u32, kind: ObjectKind) -> Result<(), Cause> {
    if users == 0 { Ok(()) } else { Err(Cause::InUse(kind)) }
}

impl<S: Shim> IbvDevice<'_, S> {
    pub(super) fn add_pd(&mut self) -> Result<Pd, Failure> {
        let key = vacancy(&self.tables.pds, "protection domains")?;
        let handle = self.driver.create_pd().map_err(self.explain(Call::Other))?;
        self.tables.pds.insert(key, Domain { handle, users: 0 });
        Ok(Pd(key))
    }

    pub(super) fn remove_pd(&mut self, pd: Pd) -> Result<(), Failure> {
        let domain = self.tables.pds.find_mut(pd)?;
        check_unused(domain.users, ObjectKind::Pd)?;
        self.driver.destroy_pd(&mut domain.handle).map_err(self.explain(Call::Other))?;
        self.tables.pds.remove(pd.0);
        Ok(())
    }

    pub(super) fn add_cq(&mut self, depth: u32) -> Result<Cq, Failure> {
        check::cq_depth(depth, &self.info.capabilities)?;
        let key = vacancy(&self.tables.cqs, "completion queues")?;
        let vectors = if self.shim.spreads_interrupts() { self.driver.completion_vectors() } else { 1 };
        let vector = self.next_vector.checked_rem(vectors).unwrap_or(0);
        let handle = self.driver.create_cq(key.slot, depth, vector).map_err(self.explain(queue_of(depth, 128)))?;
        self.next_vector = vector + 1;
        let queue =
            CompletionQueue { handle, users: 0, armed: None, reports: false, overran: false, pending: Pending::NONE };
        self.tables.cqs.insert(key, queue);
        Ok(Cq(key))
    }

    pub(super) fn remove_cq(&mut self, cq: Cq) -> Result<(), Failure> {
        let queue = self.tables.cqs.find_mut(cq)?;
        check_unused(queue.users, ObjectKind::Cq)?;
        self.driver.destroy_cq(&mut queue.handle).map_err(self.explain(Call::Other))?;
        self.tables.cqs.remove(cq.0);
        self.tables.events.cqs.remove(cq.0.slot);
        Ok(())
    }

    pub(super) fn add_srq(&mut self, spec: &SrqSpec) -> Result<Srq, Failure> {
        check::srq_spec(spec, &self.info.capabilities)?;
        let domain = self.tables.pds.find(spec.pd)?;
        let key = vacancy(&self.tables.srqs, "shared receive queues")?;
        let attr = ibv_srq_attr { max_wr: spec.depth.max(1), max_sge: spec.max_sges.max(1), srq_limit: 0 };
        let call = queue_of(spec.depth, 16 * (attr.max_sge + 1));
        let handle = self.driver.create_srq(key.slot, &domain.handle, attr).map_err(self.explain(call))?;
        let (receives, pending) = (Outstanding::default(), Pending::NONE);
        let queue =
            SharedQueue { handle, spec: *spec, users: 0, datagram_users: 0, receives, overcounts: false, pending };
        self.tables.srqs.insert(key, queue);
        self.tables.pds[spec.pd.0].users += 1;
        Ok(Srq(key))
    }

    pub(super) fn remove_srq(&mut self, srq: Srq) -> Result<(), Failure> {
        let tables = &mut *self.tables;
        let queue = tables.srqs.find_mut(srq)?;
        check_unused(queue.users, ObjectKind::Srq)?;
        self.driver.destroy_srq(&mut queue.handle).map_err(|code| Failure::of(code, Call::Other, &self.shim))?;
        tables.requests.clear(&mut queue.receives, &mut tables.regions);
        tables.pds[queue.spec.pd.0].users -= 1;
        tables.srqs.remove(srq.0);
        tables.events.srqs.remove(srq.0.slot);
        Ok(())
    }

    pub(super) fn set_srq_limit(&mut self, srq: Srq, limit: u32) -> Result<(), Failure> {
        let queue = self.tables.srqs.find(srq)?;
        Cause::at_most("the limit", limit, queue.spec.depth)?;
        self.driver.arm_srq(&queue.handle, limit).map_err(self.explain(Call::Other))
    }

    pub(super) fn add_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah, Failure> {
        if !self.info.capabilities.features.contains(Features::UD) {
            return Err(Cause::Unsupported("UD").into());
        }
        let (_, attr) = self.locate(path)?;
        let domain = self.tables.pds.find(pd)?;
        let key = vacancy(&self.tables.ahs, "address handles")?;
        let call = Call::Resolve(path.destination);
        let handle = self.driver.create_ah(&domain.handle, attr).map_err(self.explain(call))?;
        self.tables.ahs.insert(key, AddressHandle { handle, pd });
        self.tables.pds[pd.0].users += 1;
        Ok(Ah(key))
    }

    pub(super) fn remove_ah(&mut self, ah: Ah) -> Result<(), Failure> {
        let AddressHandle { handle, pd } = self.tables.ahs.find_mut(ah)?;
        let pd = *pd;
        self.driver.destroy_ah(handle).map_err(self.explain(Call::Other))?;
        self.tables.ahs.remove(ah.0);
        self.tables.pds[pd.0].users -= 1;
        Ok(())
    }
}
