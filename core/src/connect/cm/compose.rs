//! Between endpoints and the messages that carry them.
//!
//! Two fields that RC leaves free say what only a software device needs to know. Linux ignores both.

use super::RejectReason;
use super::table::Connection;
use crate::connect::{Agreement, Endpoint};
use crate::types::{GidSlot, Lid, Mtu, PKey, PortNumber, Psn, Qpn, ROCE_UDP_PORT, Transport};
use crate::wire::cm::{Body, IpHeader, Message, Reply, Request, Subject};

/// A transaction id that starts with this asks for its answers at the UDP port that it came from.
const OWN_TRANSACTION: u64 = u32::from_be_bytes(*b"verb") as u64;
/// A Q_Key that starts with this has a flag, and then the sender's receive buffer in KiB.
const OWN_QKEY: u32 = b'v' as u32;
const FIXED_IPV4_ID: u32 = 1 << 23;
/// RoCE has no LIDs, and sends the one that matches any.
const ANY_LID: Lid = Lid(0xffff);
/// Linux repeats its REP as the REQ asks: every 1.07 s, 15 times.
const REPEAT_AFTER: u8 = 18;
const MAX_RETRIES: u8 = 15;

/// What a REQ and a REP say of the sender's device.
#[derive(Clone, Copy)]
pub(super) struct LocalDevice {
    pub node_guid: u64,
    pub fixed_ipv4_id: bool,
}

pub(super) fn own_transaction(number: u32) -> u64 {
    OWN_TRANSACTION << 32 | u64::from(number)
}

/// Where to answer a message whose sender began the transaction.
pub(super) fn answer_port(message: &Message, source_udp_port: Option<u16>) -> u16 {
    source_udp_port.filter(|_| message.transaction >> 32 == OWN_TRANSACTION).unwrap_or(ROCE_UDP_PORT)
}

/// Only a software device receives on the UDP port that it sends from.
pub(super) fn listener_port(reply: &Reply, source_udp_port: Option<u16>) -> u16 {
    source_udp_port.filter(|_| is_own_qkey(reply.qkey)).unwrap_or(ROCE_UDP_PORT)
}

fn is_own_qkey(qkey: u32) -> bool {
    qkey >> 24 == OWN_QKEY
}

fn qkey_of(local: &Endpoint, device: LocalDevice) -> u32 {
    let flag = if device.fixed_ipv4_id { FIXED_IPV4_ID } else { 0 };
    OWN_QKEY << 24 | flag | local.receive_buffer.map_or(0, |bytes| bytes.div_ceil(1024))
}

pub(super) fn receive_buffer(qkey: u32) -> Option<u32> {
    Some((qkey % FIXED_IPV4_ID).saturating_mul(1024)).filter(|bytes| is_own_qkey(qkey) && *bytes > 0)
}

pub(super) fn fixes_ipv4_id(qkey: u32) -> bool {
    is_own_qkey(qkey) && qkey & FIXED_IPV4_ID != 0
}

/// An endpoint of which only the way to it is known.
pub(super) fn endpoint_at(source: GidSlot, udp_port: u16, mtu: Mtu, psn: Psn) -> Endpoint {
    Endpoint {
        transport: Transport::Rc,
        qpn: Qpn::default(),
        psn,
        port: PortNumber::FIRST,
        source,
        lid: Lid(0),
        udp_port,
        mtu,
        max_rd_atomic: 0,
        max_dest_rd_atomic: 0,
        receive_buffer: None,
    }
}

pub(super) fn request(call: &Connection, own_port: u16, device: LocalDevice, shared_receives: bool) -> Request {
    let Connection { local, peer, options, .. } = call;
    let (source, destination) = (local.source.gid, peer.source.gid);
    Request {
        service: Request::service_of(call.peer_port),
        node_guid: device.node_guid,
        qkey: qkey_of(local, device),
        qpn: local.qpn,
        responder_resources: local.max_dest_rd_atomic,
        initiator_depth: local.max_rd_atomic,
        remote_timeout: REPEAT_AFTER,
        transport: 0,
        flow_control: false,
        starting_psn: peer.psn,
        local_timeout: REPEAT_AFTER,
        retry_count: options.retry_count.get(),
        pkey: PKey::DEFAULT,
        mtu: Some(local.mtu),
        rnr_retry: options.rnr_retry.get(),
        max_retries: MAX_RETRIES,
        shared_receives,
        source_lid: ANY_LID,
        destination_lid: ANY_LID,
        source,
        destination,
        flow_label: 0,
        rate: 0,
        traffic_class: options.traffic_class,
        hop_limit: call.path().hop_limit,
        service_level: 0,
        subnet_local: false,
        ack_timeout: options.timeout.get(),
        ip: Some(IpHeader { source_port: own_port, source, destination }),
    }
}

pub(super) fn reply(agreement: &Agreement, rnr_retry: u8, device: LocalDevice, shared_receives: bool) -> Reply {
    // 134 ms, as Soft-RoCE says: a polled device is no quicker.
    const ACK_DELAY: u8 = 15;
    Reply {
        qkey: qkey_of(&agreement.local, device),
        qpn: agreement.local.qpn,
        starting_psn: agreement.peer.psn,
        responder_resources: agreement.max_dest_rd_atomic,
        initiator_depth: agreement.max_rd_atomic,
        ack_delay: ACK_DELAY,
        flow_control: false,
        rnr_retry,
        shared_receives,
        node_guid: device.node_guid,
    }
}

pub(super) fn reject(subject: Subject, reason: RejectReason) -> Body {
    Body::Reject { subject, reason: reason.0, detail_length: 0, detail: 0 }
}

/// It names the largest MTU that would do.
pub(super) fn reject_mtu(largest: Mtu) -> Body {
    let reason = RejectReason::MTU.0;
    Body::Reject { subject: Subject::Request, reason, detail_length: 1, detail: (largest as u64) << 60 }
}

/// The MTU to call again with, after `refused` earned a REJ with this detail.
pub(super) fn smaller_mtu(refused: Mtu, detail: u64) -> Option<Mtu> {
    Mtu::from_bytes(128 << (detail >> 60)).filter(|named| *named < refused).or(Mtu::from_bytes(refused.bytes() / 2))
}

/// The peer may not have told its id yet, so Linux looks for the connection under this GUID.
pub(super) fn give_up(node_guid: u64) -> Body {
    Body::Reject { subject: Subject::Other, reason: RejectReason::TIMEOUT.0, detail_length: 8, detail: node_guid }
}
