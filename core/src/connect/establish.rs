//! From two endpoints to a queue pair in RTS.

use super::{ConnectOptions, Endpoint};
use crate::qp::{Path, QpAttrs, QpState};
use crate::types::{LinkLayer, Mtu, PKey, PortNumber, ROCE_UDP_PORT, Transport};
use crate::verbs::{Cause, Device, Error, Features, Qp, Result};

const ACTION: &str = "connect a queue pair";

/// What two endpoints have in common, as one of them sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Agreement {
    /// This side.
    pub local: Endpoint,
    /// The other side.
    pub peer: Endpoint,
    /// The smaller of the two MTUs.
    pub mtu: Mtu,
    /// How many READs and atomics this side may have outstanding.
    pub max_rd_atomic: u8,
    /// How many the other side may.
    pub max_dest_rd_atomic: u8,
    /// The InfiniBand service level: 0, unless a connection manager has found another. With 0 that of the options is used.
    pub service_level: u8,
    /// The slot of the partition, if a connection manager has chosen one. Otherwise that of the options is used.
    pub pkey_index: Option<u16>,
    /// Whether the two sides have told each other if they can [fix the IPv4 ID](Path::fixed_ipv4_id),
    /// and the peer can. It is then fixed if this device can too.
    pub peer_fixes_ipv4_id: bool,
}

/// Settles what both sides must agree on. They reach the same answer, or the same error.
pub fn negotiate(local: &Endpoint, peer: &Endpoint) -> Result<Agreement> {
    let mistake = if local.transport != peer.transport {
        "the two queue pairs have different transports; create both as RC, or both as UC"
    } else if local.transport == Transport::Ud {
        "UD has no connections; create an address handle instead"
    } else if local.source.gid.is_ipv4() != peer.source.gid.is_ipv4() {
        "one side has an IPv4 address and the other IPv6; give both the same family"
    } else {
        return Ok(Agreement {
            local: *local,
            peer: *peer,
            mtu: local.mtu.min(peer.mtu),
            max_rd_atomic: local.max_rd_atomic.min(peer.max_dest_rd_atomic),
            max_dest_rd_atomic: local.max_dest_rd_atomic.min(peer.max_rd_atomic),
            service_level: 0,
            pkey_index: None,
            peer_fixes_ipv4_id: false,
        });
    };
    Err(Error::new(ACTION, Cause::Invalid(mistake)))
}

/// Walks a queue pair from RESET, or from INIT with its receives posted, to RTS.
///
/// Send only when the peer has done the same. If a step fails, the queue pair stays where it got to.
pub fn establish(
    device: &mut (impl Device + ?Sized),
    qp: Qp,
    agreement: &Agreement,
    options: &ConnectOptions,
) -> Result<()> {
    let Agreement { ref local, ref peer, mtu, max_rd_atomic, max_dest_rd_atomic, service_level, pkey_index, .. } =
        *agreement;
    let capabilities = device.info().capabilities;
    if peer.udp_port != ROCE_UDP_PORT && !capabilities.features.contains(Features::ANY_UDP_PORT) {
        let cure = "this device only reaches UDP port 4791; free that port for the peer's software device";
        return Err(Error::new(ACTION, Cause::Invalid(cure)));
    }
    let is_one_cable = device.port(local.port)?.link_layer == LinkLayer::Thunderbolt;
    let mut path = path_between(local, peer, options);
    path.fixed_ipv4_id = agreement.peer_fixes_ipv4_id && capabilities.fixed_ipv4_id;
    if is_one_cable {
        path.hop_limit = 1;
    }
    if service_level != 0 {
        path.service_level = service_level;
    }
    Cause::at_most("the service level", path.service_level, 15u8).map_err(Error::of(ACTION))?;
    let state = device.query_qp(qp)?.state;
    if !matches!(state, QpState::Reset | QpState::Init) {
        return Err(Error::new(ACTION, Cause::Invalid("it has been connected before; move it to RESET first")));
    }
    let pkey_index = pkey_index.map_or_else(|| partition_slot(device, local.port, options.pkey), Ok)?;
    device.modify_qp(qp, &QpAttrs::init(local.port, pkey_index, options.access))?;
    if local.transport != Transport::Rc {
        device.modify_qp(qp, &QpAttrs::rtr_uc(path, mtu, peer.qpn, peer.psn))?;
        return device.modify_qp(qp, &QpAttrs::rts(local.psn));
    }
    device.modify_qp(qp, &QpAttrs::rtr_rc(path, mtu, peer.qpn, peer.psn, max_dest_rd_atomic, options.min_rnr_timer))?;
    device.modify_qp(
        qp,
        &QpAttrs::rts_rc(local.psn, options.timeout, options.retry_count, options.rnr_retry, max_rd_atomic),
    )
}

pub(super) fn path_between(local: &Endpoint, peer: &Endpoint, options: &ConnectOptions) -> Path {
    Path {
        port: local.port,
        lid: peer.lid,
        udp_port: peer.udp_port,
        traffic_class: options.traffic_class,
        service_level: options.service_level,
        receive_buffer: peer.receive_buffer,
        ..Path::new(local.source, peer.source.gid)
    }
}

/// A subnet manager may put a partition in any slot, and may leave the default one out.
pub(super) fn partition_slot(device: &(impl Device + ?Sized), port: PortNumber, partition: PKey) -> Result<u16> {
    const FULL_MEMBER: u16 = 0x8000;
    let (slots, full) = (device.port(port)?.pkey_slots, PKey(partition.0 | FULL_MEMBER));
    let find = |key| (0..slots).find(|index| device.pkey(port, *index) == Ok(Some(key)));
    let slot = find(full).or_else(|| if full == PKey::DEFAULT { Some(0) } else { find(PKey(full.0 ^ FULL_MEMBER)) });
    slot.ok_or(Error::new(ACTION, Cause::Invalid("the port is not in that partition; check `pkey` or VERBCORE_PKEY")))
}
