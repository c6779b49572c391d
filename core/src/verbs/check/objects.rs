//! Objects and attributes, against a device's capabilities.

use crate::qp::{MigrationState, QpAttrs};
use crate::types::{Port, Transport};
use crate::verbs::{Capabilities, Cause, Features, QpSpec, SrqSpec};

pub fn cq_depth(depth: u32, capabilities: &Capabilities) -> Result<(), Cause> {
    if depth == 0 {
        return Err(Cause::Invalid("its depth must be at least 1"));
    }
    Cause::at_most("the depth", depth, capabilities.max_cq_depth)
}

pub(crate) fn srq_spec(spec: &SrqSpec, capabilities: &Capabilities) -> Result<(), Cause> {
    if !capabilities.features.contains(Features::SRQ) {
        return Err(Cause::Unsupported("them"));
    }
    Cause::at_most("the number of scatter entries", spec.max_sges, capabilities.max_sges)?;
    Cause::at_most("the depth", spec.depth, capabilities.max_queue_depth)
}

pub(crate) fn qp_spec(spec: &QpSpec, capabilities: &Capabilities) -> Result<(), Cause> {
    if !capabilities.supports(spec.transport) {
        return Err(Cause::Unsupported("this transport; choose one that its capabilities list"));
    }
    if spec.management && !(spec.transport == Transport::Ud && capabilities.features.contains(Features::MANAGEMENT_QP))
    {
        return Err(Cause::Unsupported("such a management queue pair"));
    }
    let sges = spec.max_send_sges.max(spec.max_recv_sges);
    Cause::at_most("the number of scatter entries", sges, capabilities.max_sges)?;
    Cause::at_most("the number of inline bytes", spec.max_inline, capabilities.max_inline)?;
    Cause::at_most("the depth", spec.send_depth.max(spec.recv_depth), capabilities.max_queue_depth)
}

pub(crate) fn qp_values(attrs: &QpAttrs, port: &Port, capabilities: &Capabilities) -> Result<(), Cause> {
    let migrates = attrs.migration_state.is_some_and(|state| state != MigrationState::Migrated);
    if attrs.alternate_path.is_some() || migrates {
        return Err(Cause::Unsupported("alternate paths"));
    }
    Cause::at_most("pkey_index", attrs.pkey_index.unwrap_or(0), port.pkey_slots.saturating_sub(1))?;
    Cause::at_most("the path MTU", attrs.path_mtu.map_or(0, |mtu| mtu.bytes()), port.mtu.bytes())?;
    Cause::at_most("max_rd_atomic", attrs.max_rd_atomic.unwrap_or(0), capabilities.max_rd_atomic)?;
    Cause::at_most("max_dest_rd_atomic", attrs.max_dest_rd_atomic.unwrap_or(0), capabilities.max_dest_rd_atomic)
}
