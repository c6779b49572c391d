//! Ports, and the way from one to a peer.

use super::failure::{Call, Failure};
use super::{IbvDevice, Shim, sys};
use crate::qp::Path;
use crate::types::{Gid, Lid, LinkLayer, LinkRate, Mtu, PKey, Port, PortNumber, PortState};
use crate::verbs::{Cause, check};

/// `active_speed` has eight bits, so Linux reports XDR and anything faster as NDR.
const SPEED_NDR_OR_MORE: u8 = 128;

pub(super) fn link_layer(device: &sys::ibv_device, port: &sys::ibv_port_attr) -> LinkLayer {
    match (device.transport_type, port.link_layer) {
        (sys::IBV_TRANSPORT_IWARP, _) => LinkLayer::Iwarp,
        (_, sys::IBV_LINK_LAYER_ETHERNET) => LinkLayer::Ethernet,
        (_, sys::IBV_LINK_LAYER_THUNDERBOLT) => LinkLayer::Thunderbolt,
        (sys::IBV_TRANSPORT_UNSPECIFIED, sys::IBV_LINK_LAYER_UNSPECIFIED) => LinkLayer::Efa,
        // Drivers from before RoCE leave the link layer unspecified.
        _ => LinkLayer::InfiniBand,
    }
}

impl<S: Shim> IbvDevice<'_, S> {
    pub(super) fn check_port(&self, port: PortNumber) -> Result<(), Cause> {
        if (1..=self.info.ports).contains(&port.0) { Ok(()) } else { Err(Cause::NoSuchPort(port)) }
    }

    fn port_attr(&self, port: PortNumber) -> Result<sys::ibv_port_attr, Failure> {
        self.check_port(port)?;
        self.driver.query_port(port).map_err(self.explain(Call::Other))
    }

    pub(super) fn read_port(&self, number: PortNumber) -> Result<Port, Failure> {
        let attr = self.port_attr(number)?;
        let port = self.describe(&attr);
        let extended = if attr.active_speed == SPEED_NDR_OR_MORE { self.shim.rate(number) } else { None };
        Ok(Port { rate: extended.or(port.rate), ..port })
    }

    fn describe(&self, attr: &sys::ibv_port_attr) -> Port {
        let link_layer = link_layer(self.driver.device(), attr);
        let state = match attr.state {
            sys::IBV_PORT_INIT => PortState::Init,
            sys::IBV_PORT_ARMED => PortState::Armed,
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
            _ => PortState::Down,
        };
        let mtu = Mtu::from_bytes(128 << attr.active_mtu.clamp(1, 5)).unwrap_or_default();
        // An address vector has eight bits for the slot, so later ones cannot be used.
        let gid_slots = attr.gid_tbl_len.clamp(0, 256) as u16;
        let rate = LinkRate::from_width_and_speed(attr.active_width, attr.active_speed.into());
        // A port with no link reports its driver's default.
        let rate = rate.filter(|_| state != PortState::Down);
        Port { state, rate, lid: Lid(attr.lid), gid_slots, pkey_slots: attr.pkey_tbl_len, ..Port::new(link_layer, mtu) }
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
        let source = check::source(path, port.gid_slots, |index| self.shim.bare_gid(path.port, index))?;
        check::destination(path, port.link_layer, &self.info.capabilities)?;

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
}

pub(super) fn check_active(port: &Port, number: PortNumber) -> Result<(), Cause> {
    if port.state == PortState::Active { Ok(()) } else { Err(Cause::PortDown(number)) }
}
