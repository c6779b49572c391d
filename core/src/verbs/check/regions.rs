//! Regions, against a device's capabilities.

use crate::qp::Access;
use crate::verbs::{Cause, MemoryKind, RegionFeatures, RegionSpec};

/// Checks all of a registration but its domain.
#[inline]
pub fn region_spec(spec: &RegionSpec, features: RegionFeatures) -> Result<(), Cause> {
    let (access, kind) = (spec.access, spec.source.kind());
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) && !access.contains(Access::LOCAL_WRITE) {
        return Err(Cause::MissingAccess(Access::LOCAL_WRITE));
    }
    if !features.contains(kind.needs()) {
        return Err(Cause::Unsupported("this kind of memory; choose one that its region features list"));
    }
    if matches!(kind, MemoryKind::ReadOnly) && access.contains(Access::LOCAL_WRITE) {
        return Err(Cause::Invalid("read-only memory can have no right but REMOTE_READ"));
    }
    let Some(iova) = spec.iova else { return Ok(()) };
    if !features.contains(RegionFeatures::IOVA) {
        return Err(Cause::Unsupported("a chosen iova"));
    }
    Cause::at_most("the iova", iova, u64::MAX - spec.source.len() as u64)
}

/// Checks that a region can be borrowed, as far as its rights go.
pub fn no_remote_rights(access: Access) -> Result<(), Cause> {
    if Access::LOCAL_WRITE.contains(access) {
        return Ok(());
    }
    Err(Cause::Invalid("a peer may use the region at any moment; register it with no remote rights, or copy"))
}
