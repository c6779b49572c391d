//! Creates and destroys the objects that queue pairs use.

use super::config::{NEEDS_SRQ, NEEDS_UD, REGION_FEATURES};
use super::engine::{AddressHandle, Engine};
use super::store::Route;
use crate::features::{READ_RESPONDER, SRQ, UD, require};
use crate::qp::Path;
use crate::types::{RemoteAddress, RemoteKey};
use crate::verbs::{
    Ah, Cause, Memory, Mr, Mw, ObjectKind, Pd, Qp, RegionSpec, RegisterError, Srq, SrqSpec, WindowKind, check, vacancy,
};

impl Engine<'_> {
    pub fn create_pd(&mut self) -> Result<Pd, Cause> {
        let key = vacancy(&self.pds, "protection domains")?;
        self.pds.insert(key, 0);
        Ok(Pd(key))
    }

    pub fn destroy_pd(&mut self, pd: Pd) -> Result<(), Cause> {
        if self.pd_users(pd)? > 0 {
            return Err(Cause::InUse(ObjectKind::Pd));
        }
        self.pds.remove(pd.0);
        Ok(())
    }

    pub fn pd_users(&self, pd: Pd) -> Result<u32, Cause> {
        self.pds.get(pd.0).copied().ok_or(Cause::StaleHandle(ObjectKind::Pd))
    }

    pub fn register(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        let checked = check::region_spec(&spec, REGION_FEATURES).and_then(|()| self.pd_users(pd));
        let mr = match checked.and_then(|_| self.store.regions.vacancy()) {
            Ok(mr) => mr,
            Err(cause) => return Err(RegisterError::new(spec.source, cause)),
        };
        self.store.regions.insert(mr, pd, spec, &mut self.entropy);
        self.pds[pd.0] += 1;
        Ok(mr)
    }

    pub fn deregister(&mut self, mr: Mr) -> Result<Memory, Cause> {
        let region = self.store.regions.remove(mr)?;
        self.pds[region.pd.0] -= 1;
        Ok(region.source.into_memory())
    }

    pub fn expose(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress, Cause> {
        require(READ_RESPONDER, Cause::Unsupported("READ without the cargo feature `read-responder`"))?;
        let qp = &self.qps.get(qp.0).ok_or(Cause::StaleHandle(ObjectKind::Qp))?.common;
        self.store.regions.expose(mr, qp.spec.pd, qp.qpn, &mut self.entropy)
    }

    pub fn create_window(&mut self, pd: Pd, kind: WindowKind) -> Result<(Mw, RemoteKey), Cause> {
        self.pd_users(pd)?;
        self.store.regions.create_window(pd, kind, &mut self.entropy).inspect(|_| self.pds[pd.0] += 1)
    }

    pub fn destroy_window(&mut self, mw: Mw) -> Result<(), Cause> {
        self.store.regions.destroy_window(mw).map(|pd| self.pds[pd.0] -= 1)
    }

    pub fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq, Cause> {
        require(SRQ, NEEDS_SRQ)?;
        self.pd_users(spec.pd)?;
        Cause::at_most("the number of scatter entries", spec.max_sges, self.limits.sges())?;
        let srq = self.store.receives.create_shared(spec)?;
        self.pds[spec.pd.0] += 1;
        Ok(srq)
    }

    pub fn destroy_srq(&mut self, srq: Srq) -> Result<(), Cause> {
        require(SRQ, NEEDS_SRQ)?;
        let pd = self.store.receives.destroy_shared(srq, &mut self.store.regions)?;
        self.pds[pd.0] -= 1;
        Ok(())
    }

    pub fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<(), Cause> {
        require(SRQ, NEEDS_SRQ)?;
        let shared = self.store.receives.shared_mut(srq)?;
        Cause::at_most("the limit", limit, shared.spec.depth)?;
        shared.limit = limit;
        Ok(())
    }

    pub fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah, Cause> {
        self.pd_users(pd)?;
        let key = vacancy(&self.ahs, "address handles")?;
        self.ahs.insert(key, AddressHandle { pd, route: Route::of(path), is_orphaned: false });
        self.pds[pd.0] += 1;
        Ok(Ah(key))
    }

    pub fn destroy_ah(&mut self, ah: Ah) -> Result<(), Cause> {
        require(UD, NEEDS_UD)?;
        let handle = self.ahs.remove(ah.0).ok_or(Cause::StaleHandle(ObjectKind::Ah))?;
        self.pds[handle.pd.0] -= 1;
        Ok(())
    }
}
