//! Registers, exposes, lends and deregisters memory.

use super::failure::{Call, Failure, failed};
use super::raw::{Registration, natural_address};
use super::requests::Region;
use super::{IbvDevice, Shim};
use crate::qp::Access;
use crate::types::RemoteAddress;
use crate::verbs::{
    BorrowedRegion, Cause, Error, Features, Find, Memory, MemoryKind, Mr, ObjectKind, Pd, Qp, RegionFeatures,
    RegionSource, RegionSpec, check, vacancy,
};

/// No system has smaller pages. Where they are larger, the driver refuses the rest.
const PAGE: u64 = 4096;

impl<S: Shim> IbvDevice<'_, S> {
    /// Like [`Device::register_with`](crate::verbs::Device::register_with), but a refusal gives the whole source
    /// back, for another try.
    #[allow(clippy::result_large_err)] // There is no allocator to box it with.
    pub fn try_register(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, (RegionSource, Error)> {
        let refuse = failed("register memory");
        // libibverbs has more bits, which change what addresses mean and how memory is pinned.
        let access = spec.access & Access::all();
        let mr = match self.check_region(pd, &spec) {
            Ok(mr) => mr,
            Err(cause) => return Err((spec.source, refuse(cause.into()))),
        };
        let mut own_rights = Access::LOCAL_WRITE;
        own_rights.set(Access::REMOTE_WRITE, self.info.capabilities.read_needs_remote_write);
        let (call, domain) = (Call::to_register(&spec.source), &self.tables.pds[pd.0].handle);
        // Only a call that takes an iova takes this flag. Apple's library may export one that its device lacks.
        let has_iovas = self.info.capabilities.region_features.contains(RegionFeatures::IOVA);
        let spec = RegionSpec { access, relaxed_ordering: spec.relaxed_ordering && has_iovas, ..spec };
        let registration = Registration::new(&self.driver, domain, spec, own_rights)
            .map_err(|(source, code)| (source, refuse(self.explain(call)(code))))?;
        self.tables.regions.insert(mr.0, Region { registration, pd, access, users: 0, writers: 0 });
        self.tables.pds[pd.0].users += 1;
        Ok(mr)
    }

    /// Returns the handle that the region will get.
    fn check_region(&self, pd: Pd, spec: &RegionSpec) -> Result<Mr, Cause> {
        check::region_spec(spec, self.info.capabilities.region_features)?;
        let address = natural_address(&spec.source);
        let (what, end) = match spec.source.kind() {
            MemoryKind::Peer(_) => ("the address", usize::MAX as u64),
            _ => ("the offset", u64::MAX),
        };
        Cause::at_most(what, address, end - spec.source.len() as u64)?;
        if spec.iova.is_some_and(|iova| iova % PAGE != address % PAGE) {
            return Err(Cause::Invalid("the iova must have the same offset in its page as the region's first byte"));
        }
        self.tables.pds.find(pd)?;
        vacancy(&self.tables.regions, "memory regions").map(Mr)
    }

    pub(super) fn remove_region(&mut self, mr: Mr) -> Result<Memory, Failure> {
        let region = self.tables.regions.find_mut(mr)?;
        region.registration.source().check_not_borrowed()?;
        if region.writers > 0 {
            return Err(Cause::RegionBusy.into());
        }
        let pd = region.pd;
        let source = region.registration.deregister(&self.driver).map_err(self.explain(Call::Other))?;
        self.tables.regions.remove(mr.0);
        self.tables.pds[pd.0].users -= 1;
        Ok(source.into_memory())
    }

    pub(super) fn expose_region(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress, Failure> {
        let tables = &mut *self.tables;
        let (region, pd) = (tables.regions.find_mut(mr)?, tables.qps.find(qp)?.spec.pd);
        if region.pd != pd {
            return Err(Cause::WrongDomain(ObjectKind::Mr).into());
        }
        region.registration.source().check_not_borrowed()?;
        let call = Call::to_register(region.registration.source());
        let exposed = region.registration.expose(&self.driver, &tables.pds[pd.0].handle, region.access);
        exposed.map_err(self.explain(call))
    }

    pub(super) fn lend_region(&mut self, mr: Mr) -> Result<BorrowedRegion, Cause> {
        // A driver that can only SEND may still demand remote rights, which no peer can use.
        let has_rdma = self.info.capabilities.features.intersects(Features::WRITE | Features::READ | Features::ATOMICS);
        let region = self.tables.regions.find_mut(mr)?;
        let access = if has_rdma { region.access } else { Access::empty() };
        region.registration.source_mut().lend(mr, access, region.users > 0)
    }
}
