//! A device's ports with their GID tables, for the policy and for the peer.

use verbcore_core::connect::{HandshakeError, emit_ports, parse_ports};
use verbcore_core::gid::{Filter, PortTable, rank, usable};
use verbcore_core::types::{GidEntry, PortNumber};
use verbcore_core::verbs::Device;

use crate::Result;

/// A port and the entries of its GID table.
pub type PortInfo = PortTable<Vec<GidEntry>>;

pub(crate) fn of_device(device: &dyn Device) -> Result<Vec<PortInfo>> {
    let info = device.info();
    let describe = |number| {
        let port = device.port(number)?;
        // A slot that cannot be read is a hole.
        let gids = (0..=u8::MAX).take(port.gid_slots.into()).filter_map(|index| device.gid(number, index).ok()?);
        let mut table = PortTable::new(info.name.clone(), number, port.link_layer, gids.collect());
        table.node_guid = Some(info.node_guid).filter(|guid| *guid != 0);
        (table.state, table.lid, table.mtu, table.udp_port) =
            (port.state, Some(port.lid), Some(port.mtu), port.udp_port);
        table.rate = port.rate;
        Ok(table)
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

pub(crate) fn to_bytes(ports: &[PortInfo]) -> Vec<u8> {
    let mut bytes = Vec::new();
    emit_ports(ports, |piece| bytes.extend_from_slice(piece));
    bytes
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<PortInfo>, HandshakeError> {
    let mut ports = Vec::new();
    parse_ports(bytes, Vec::push, |port| ports.push(port)).map(|()| ports)
}
