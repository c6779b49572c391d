//! Ports, and the way from one to a peer.

use super::failure::{Call, Failure};
use super::{IbvDevice, Shim, sys};
use crate::qp::Path;
use crate::types::{Gid, GidSlot, Lid, LinkLayer, Mtu, PKey, Port, PortNumber, PortState, ROCE_UDP_PORT, RoceVersion};
use crate::verbs::Cause;

impl<S: Shim> IbvDevice<'_, S> {
    pub(super) fn check_port(&self, port: PortNumber) -> Result<(), Cause> {
        if (1..=self.info.ports).contains(&port.0) { Ok(()) } else { Err(Cause::NoSuchPort(port)) }
    }

    fn port_attr(&self, port: PortNumber) -> Result<sys::ibv_port_attr, Failure> {
        self.check_port(port)?;
        self.driver.query_port(port).map_err(self.explain(Call::Other))
    }

    pub(super) fn read_port(&self, port: PortNumber) -> Result<Port, Failure> {
        self.port_attr(port).map(|attr| self.describe(&attr))
    }

    fn describe(&self, attr: &sys::ibv_port_attr) -> Port {
        let link_layer = match attr.link_layer {
            _ if self.driver.device().transport_type == sys::IBV_TRANSPORT_IWARP => LinkLayer::Iwarp,
            sys::IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
            sys::IBV_LINK_LAYER_THUNDERBOLT => LinkLayer::Thunderbolt,
            // Drivers from before RoCE leave it unspecified.
            _ => LinkLayer::InfiniBand,
        };
        let state = match attr.state {
            sys::IBV_PORT_INIT => PortState::Init,
            sys::IBV_PORT_ARMED => PortState::Armed,
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
            _ => PortState::Down,
        };
        let mtu = Mtu::from_bytes(128 << attr.active_mtu.clamp(1, 5)).unwrap_or_default();
        // An address vector has eight bits for the slot, so later ones cannot be used.
        let gid_slots = attr.gid_tbl_len.clamp(0, 256) as u16;
        Port { state, lid: Lid(attr.lid), gid_slots, pkey_slots: attr.pkey_tbl_len, ..Port::new(link_layer, mtu) }
    }

    pub(super) fn read_pkey(&self, port: PortNumber, index: u16) -> Result<Option<PKey>, Failure> {
        if index >= self.port_attr(port)?.pkey_tbl_len {
            return Ok(None);
        }
        let key = PKey(self.driver.query_pkey(port, index).map_err(self.explain(Call::Other))?);
        Ok(key.matches(PKey(key.0 | 0x8000)).then_some(key))
    }

    /// Checks a path against its port. Returns it with the slot that its source has now, and in C's form.
    pub(super) fn locate(&self, path: &Path) -> Result<(Path, sys::ibv_ah_attr), Failure> {
        let attr = self.port_attr(path.port)?;
        let port = self.describe(&attr);
        check_active(&port, path.port)?;
        if port.link_layer == LinkLayer::Iwarp {
            return Err(Cause::Unsupported("paths, as it is iWARP; connect through rdma_cm").into());
        }
        let source = self.find_source(path, port.gid_slots).ok_or(Cause::GidNotFound(path.source.gid))?;
        check_destination(path, port.link_layer)?;

        // A peer that gives no GID expects to be reached by its LID.
        let same_subnet =
            path.destination == Gid::default() || source.gid.octets()[..8] == path.destination.octets()[..8];
        let lid_is_enough =
            port.link_layer == LinkLayer::InfiniBand && same_subnet && attr.flags & sys::IBV_QPF_GRH_REQUIRED == 0;
        let vector = sys::ibv_ah_attr {
            grh: sys::ibv_global_route {
                dgid: sys::ibv_gid { _alignment: [], raw: path.destination.octets() },
                flow_label: path.flow_label & 0xf_ffff,
                sgid_index: source.index,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
            },
            dlid: if port.link_layer == LinkLayer::Ethernet { 0 } else { path.lid.0 },
            sl: path.service_level & 0xf,
            is_global: (!lid_is_enough).into(),
            port_num: path.port.0,
            ..sys::ibv_ah_attr::default()
        };
        Ok((Path { source, ..*path }, vector))
    }

    /// RoCE v1 and v2 entries share a value, and the wrong one connects and then carries nothing.
    fn find_source(&self, path: &Path, slots: u16) -> Option<GidSlot> {
        let is_meant = |version| path.source.version.zip(version).is_none_or(|(meant, found)| meant == found);
        let holding = |index| {
            self.shim
                .gid(path.port, index)
                .filter(|entry| entry.slot.gid == path.source.gid && is_meant(entry.slot.version))
        };
        if let Some(hinted) = holding(path.source.index) {
            return Some(hinted.slot);
        }
        let mut v1 = None;
        for entry in (0..=u8::MAX).take(slots.into()).filter_map(holding) {
            if entry.slot.version != Some(RoceVersion::V1) {
                return Some(entry.slot);
            }
            v1.get_or_insert(entry.slot);
        }
        v1
    }
}

pub(super) fn check_active(port: &Port, number: PortNumber) -> Result<(), Cause> {
    if port.state == PortState::Active { Ok(()) } else { Err(Cause::PortDown(number)) }
}

fn check_destination(path: &Path, link_layer: LinkLayer) -> Result<(), Cause> {
    let address = path.destination.to_ip();
    let mistake = match link_layer {
        _ if path.udp_port != ROCE_UDP_PORT => {
            return Err(Cause::Unsupported("peers on a UDP port other than 4791; free that port on the peer's host"));
        }
        LinkLayer::InfiniBand if path.lid == Lid(0) => "a path on InfiniBand needs the peer's LID, which is never 0",
        LinkLayer::Ethernet if path.source.gid.is_ipv4() != path.destination.is_ipv4() => {
            "one GID is IPv4 and the other IPv6; choose a pair of one family"
        }
        LinkLayer::Ethernet if address.is_unspecified() || address.is_multicast() || path.hop_limit == 0 => {
            "a path needs a unicast destination and a hop limit above 0"
        }
        _ => return Ok(()),
    };
    Err(Cause::Invalid(mistake))
}
