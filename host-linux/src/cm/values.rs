//! What goes into the kernel's connection manager, and what comes out.

use std::io;
use std::net::SocketAddr;

use verbcore_core::connect::cm::{ConnectionId, RejectReason};
use verbcore_core::types::{Gid, GidSlot, Lid, Mtu, Name, PortNumber, Psn, Qpn, RetryCount};

use super::sys;

/// How many READs and atomics may be outstanding, as this side sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    /// Of this side's.
    pub own: u8,
    /// Of the peer's.
    pub peer: u8,
}

/// What this side says when it calls or accepts.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    /// Its queue pair.
    pub qpn: Qpn,
    /// Whether that has a shared receive queue.
    pub shared_receives: bool,
    /// The depths that it can have.
    pub depths: Depths,
    /// For the peer's queue pair.
    pub retry_count: RetryCount,
    /// For the peer's queue pair.
    pub rnr_retry: RetryCount,
    /// Its private data.
    pub data: &'a [u8],
}

/// Where an id is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binding {
    /// Its device and port. A wildcard or a loopback address has none.
    pub device: Option<(Name, PortNumber)>,
    /// Its own address.
    pub local: Option<SocketAddr>,
    /// Its peer's.
    pub peer: Option<SocketAddr>,
}

/// What the kernel has settled for a queue pair on InfiniBand or RoCE.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Route {
    /// This side's address. Where packets carry no GIDs, its slot is a guess.
    pub source: GidSlot,
    /// The peer's.
    pub destination: Gid,
    /// The peer's address in an InfiniBand subnet.
    pub lid: Lid,
    /// The path's InfiniBand service level.
    pub service_level: u8,
    /// The path's traffic class. On RoCE it is the caller's `default_roce_tos`, unless that has set another.
    pub traffic_class: u8,
    /// The slot of the path's partition.
    pub pkey_index: u16,
    /// The path MTU.
    pub mtu: Mtu,
    /// The peer's queue pair.
    pub peer_qpn: Qpn,
    /// The first PSN that this side sends.
    pub psn: Psn,
    /// The first that the peer does.
    pub peer_psn: Psn,
}

/// An event of the kernel's.
#[derive(Debug)]
#[non_exhaustive]
pub struct Notice {
    /// What it is about. A request brings a new id.
    pub id: ConnectionId,
    /// What happened.
    pub kind: NoticeKind,
    /// The most that the peer allows.
    pub depths: Depths,
    /// The peer's private data.
    pub data: Vec<u8>,
}

/// What the kernel reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum NoticeKind {
    /// The peer's link address is known, so the route can be resolved.
    AddressResolved,
    /// The call can be made.
    RouteResolved,
    /// The peer's address or route was not found.
    Unresolved(io::Error),
    /// A caller waits.
    Request,
    /// The listener has accepted, and waits for `establish`. It does not happen on iWARP.
    Response,
    /// The connection is ready.
    Established,
    /// The peer refused.
    Rejected(RejectReason),
    /// The peer did not answer.
    Unreachable,
    /// The connection has ended.
    Disconnected,
    /// The connection or its device has failed.
    Failed(io::Error),
}

impl NoticeKind {
    /// `None` for an event that changes nothing.
    pub(super) fn new(event: u32, status: i32, has_data: bool) -> Option<Self> {
        let error = || io::Error::from_raw_os_error(status.saturating_abs());
        Some(match event {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => Self::AddressResolved,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Self::RouteResolved,
            sys::RDMA_CM_EVENT_ADDR_ERROR | sys::RDMA_CM_EVENT_ROUTE_ERROR => Self::Unresolved(error()),
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => Self::Request,
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => Self::Response,
            sys::RDMA_CM_EVENT_ESTABLISHED => Self::Established,
            // iWARP has an errno in place of a reason, and some drivers give the same for both refusals.
            sys::RDMA_CM_EVENT_REJECTED => Self::Rejected(match u16::try_from(status) {
                Ok(reason) => RejectReason(reason),
                Err(_) if status == -libc::ECONNREFUSED && !has_data => RejectReason::NO_LISTENER,
                Err(_) => RejectReason::APPLICATION,
            }),
            sys::RDMA_CM_EVENT_UNREACHABLE => Self::Unreachable,
            sys::RDMA_CM_EVENT_DISCONNECTED => Self::Disconnected,
            sys::RDMA_CM_EVENT_CONNECT_ERROR => Self::Failed(error()),
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => Self::Failed(io::Error::from_raw_os_error(libc::ENODEV)),
            _ => return None,
        })
    }
}
