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
    /// The InfiniBand service level: 0, unless a connection manager has found another.
    pub service_level: u8,
    /// The slot of the partition, if a connection manager has chosen one. Otherwise the default one is used.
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
pub fn establish(device: &mut dyn Device, qp: Qp, agreement: &Agreement, options: &ConnectOptions) -> Result<()> {
    let Agreement { local, peer, mtu, max_rd_atomic, max_dest_rd_atomic, service_level, pkey_index, .. } = *agreement;
    let capabilities = device.info().capabilities;
    if peer.udp_port != ROCE_UDP_PORT && !capabilities.features.contains(Features::ANY_UDP_PORT) {
        let cure = "this device only reaches UDP port 4791; free that port for the peer's software device";
        return Err(Error::new(ACTION, Cause::Invalid(cure)));
    }
    let is_one_cable = device.port(local.port)?.link_layer == LinkLayer::Thunderbolt;
    let path = Path {
        hop_limit: if is_one_cable { 1 } else { 64 },
        port: local.port,
        lid: peer.lid,
        udp_port: peer.udp_port,
        traffic_class: options.traffic_class,
        service_level,
        receive_buffer: peer.receive_buffer,
        fixed_ipv4_id: agreement.peer_fixes_ipv4_id && capabilities.fixed_ipv4_id,
        ..Path::new(local.source, peer.source.gid)
    };
    let (rtr, rts) = if local.transport == Transport::Rc {
        (
            QpAttrs::rtr_rc(path, mtu, peer.qpn, peer.psn, max_dest_rd_atomic, options.min_rnr_timer),
            QpAttrs::rts_rc(local.psn, options.timeout, options.retry_count, options.rnr_retry, max_rd_atomic),
        )
    } else {
        (QpAttrs::rtr_uc(path, mtu, peer.qpn, peer.psn), QpAttrs::rts(local.psn))
    };
    let state = device.query_qp(qp)?.state;
    if !matches!(state, QpState::Reset | QpState::Init) {
        return Err(Error::new(ACTION, Cause::Invalid("it has been connected before; move it to RESET first")));
    }
    let pkey_index = pkey_index.map_or_else(|| default_partition(device, local.port), Ok)?;
    let init = QpAttrs::init(local.port, pkey_index, options.access);
    [init, rtr, rts].iter().try_for_each(|step| device.modify_qp(qp, step))
}

/// A subnet manager may put the default partition in any slot, or leave it out.
fn default_partition(device: &dyn Device, port: PortNumber) -> Result<u16> {
    let mut slots = 0..device.port(port)?.pkey_slots;
    Ok(slots.find(|index| device.pkey(port, *index) == Ok(Some(PKey::DEFAULT))).unwrap_or(0))
}
