//! A device's ports with their GID tables, for the policy and for the peer.

use verbcore_core::connect::{HandshakeError, emit_ports, parse_ports};
use verbcore_core::gid::{Filter, PortTable, rank, usable};
use verbcore_core::types::{GidEntry, Name, PortNumber};
use verbcore_core::verbs::Device;

use crate::{Error, Result};

/// A port and the entries of its GID table.
pub type PortInfo = PortTable<Vec<GidEntry>>;

/// The ports of this host.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Each port, whatever its state.
    pub ports: Vec<PortInfo>,
    /// Why there is no RDMA port, why some are missing, or that no Thunderbolt port has a cable.
    pub problems: Vec<Error>,
}

pub(crate) fn of_device(device: &dyn Device) -> Result<Vec<PortInfo>> {
    let info = device.info();
    let describe = |number| {
        let port = device.port(number)?;
        // A slot that cannot be read is a hole.
        let gids = (0..=u8::MAX).take(port.gid_slots.into()).filter_map(|index| device.gid(number, index).ok()?);
        Ok(PortTable::of(info.name.clone(), info.node_guid, number, &port, gids.collect()))
    };
    (1..=info.ports).map(PortNumber).map(describe).collect()
}

/// What to send to a peer: the entries that could be chosen, so that it need not know the filter.
pub(crate) fn offer(mut ports: Vec<PortInfo>, filter: &Filter) -> Result<Vec<PortInfo>> {
    rank(&ports, None, filter)?;
    for port in &mut ports {
        port.gids = usable(port, filter).cloned().collect();
    }
    ports.retain(|port| !port.gids.is_empty());
    Ok(ports)
}

/// Each device once, by its best entry. Those that have no usable one come last.
pub(crate) fn devices_best_first(ports: &[PortInfo], filter: &Filter) -> Vec<Name> {
    let (mut rest, mut names) = (ports.to_vec(), Vec::new());
    while !rest.is_empty() {
        let best = rank(&rest, None, filter).map_or(0, |ranking| ranking.best().local.port);
        let name = rest[best].device.clone();
        rest.retain(|port| port.device != name);
        names.push(name);
    }
    names
}

pub(crate) fn to_bytes(ports: &[PortInfo]) -> Vec<u8> {
    let mut bytes = Vec::new();
    emit_ports(ports, |piece| bytes.extend_from_slice(piece));
    bytes
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<PortInfo>, HandshakeError> {
    let mut ports = Vec::new();
    parse_ports(bytes, Vec::push, |port| ports.push(port)).map(|()| ports)
}
