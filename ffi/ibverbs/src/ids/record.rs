//! What is known of one id, and the attributes that follow from it for its queue pair.

use std::ffi::c_uint;
use std::net::SocketAddr;

use verbcore::connect::Endpoint;
use verbcore::connect::cm::ConnectionId;
use verbcore::qp::{Access, AttrMask, QpState};
use verbcore::types::{Gid, Instant, RetryCount};

use super::ports::{Port, Sharing};
use crate::abi::cm::{RDMA_UDP_QKEY, address_vector};
use crate::abi::sys::ibv_qp_attr;
use crate::boundary::{Failure, Result};

/// 2.1 s, as Linux gives RoCE.
const ACK_TIMEOUT: u8 = 19;
/// 655 ms, as Linux gives it. A peer with few retries lives on that.
const LONG_RNR_TIMER: u8 = 0;
/// 0.64 ms.
const SHORT_RNR_TIMER: u8 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    New,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    Calling,
    /// The listener has accepted, and the program has yet to establish.
    Replied,
    Requested,
    Accepted,
    Connected,
    Disconnecting,
    Ended,
}

/// What the two sides' messages have said, as it bears on this side's queue pair.
#[derive(Clone, Copy)]
pub struct Negotiated {
    pub local: Endpoint,
    pub peer: Endpoint,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub rnr_retry: u8,
}

#[derive(Clone, Copy)]
pub struct Membership {
    pub group: Gid,
    pub is_send_only: bool,
}

#[derive(Default)]
pub struct Record {
    pub(super) state: State,
    pub(super) port: Option<Port>,
    pub(super) source: Option<SocketAddr>,
    pub(super) destination: Option<SocketAddr>,
    pub(super) connection: Option<ConnectionId>,
    /// The peer's process, if it can be watched.
    pub(super) process: Option<SocketAddr>,
    pub(super) time_wait_until: Option<Instant>,
    pub(super) retry_count: u8,
    /// Whether the peer has been told to retry after an RNR NAK for ever.
    pub(super) peer_waits_for_receives: bool,
    pub negotiated: Option<Negotiated>,
    pub sharing: Sharing,
    pub traffic_class: u8,
    pub ack_timeout: Option<u8>,
    pub groups: Vec<Membership>,
}

impl Record {
    pub(super) fn expect(&self, states: &[State], cure: &str) -> Result<()> {
        let refusal = || Failure::invalid(format!("the id's state is {:?}; {cure}", self.state));
        states.contains(&self.state).then_some(()).ok_or_else(refusal)
    }

    pub(super) fn ack_timeout(&self) -> u8 {
        self.ack_timeout.unwrap_or(ACK_TIMEOUT)
    }

    /// A peer's RNR NAKs are brief only if that cannot use up its retries.
    pub fn tell_rnr_retry(&mut self, count: u8) {
        self.peer_waits_for_receives = count >= RetryCount::MAX.get();
    }

    /// What takes the id's queue pair to `state`.
    pub fn qp_attr(&self, state: QpState, is_datagram: bool) -> Result<(ibv_qp_attr, AttrMask)> {
        let mut attr = ibv_qp_attr { qp_state: state as c_uint, port_num: 1, ..Default::default() };
        let mask = match (state, self.negotiated) {
            (QpState::Init, _) if is_datagram => {
                attr.qkey = RDMA_UDP_QKEY.0;
                AttrMask::PKEY_INDEX | AttrMask::PORT | AttrMask::QKEY
            }
            (QpState::Rtr, _) if is_datagram => AttrMask::empty(),
            (QpState::Rts, _) if is_datagram => AttrMask::SQ_PSN,
            (QpState::Init, negotiated) => {
                attr.qp_access_flags = match negotiated {
                    None => Access::empty(),
                    Some(Negotiated { responder_resources: 0, .. }) => Access::REMOTE_WRITE,
                    Some(_) => Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC,
                }
                .bits();
                AttrMask::PKEY_INDEX | AttrMask::PORT | AttrMask::ACCESS_FLAGS
            }
            (QpState::Rtr, Some(Negotiated { local, peer, responder_resources, .. })) => {
                attr.ah_attr = address_vector(peer.source.gid, self.traffic_class);
                (attr.path_mtu, attr.dest_qp_num, attr.rq_psn) = (local.mtu as c_uint, peer.qpn.get(), peer.psn.get());
                attr.max_dest_rd_atomic = responder_resources;
                attr.min_rnr_timer = if self.peer_waits_for_receives { SHORT_RNR_TIMER } else { LONG_RNR_TIMER };
                let path = AttrMask::AV | AttrMask::PATH_MTU | AttrMask::DEST_QPN;
                path | AttrMask::RQ_PSN | AttrMask::MAX_DEST_RD_ATOMIC | AttrMask::MIN_RNR_TIMER
            }
            (QpState::Rts, Some(Negotiated { local, initiator_depth, rnr_retry, .. })) => {
                (attr.sq_psn, attr.max_rd_atomic) = (local.psn.get(), initiator_depth);
                (attr.timeout, attr.retry_cnt, attr.rnr_retry) = (self.ack_timeout(), self.retry_count, rnr_retry);
                let retries = AttrMask::TIMEOUT | AttrMask::RETRY_CNT | AttrMask::RNR_RETRY;
                retries | AttrMask::SQ_PSN | AttrMask::MAX_QP_RD_ATOMIC
            }
            _ => return Err(Failure::invalid("qp_state must be INIT, or after a request or a response RTR or RTS")),
        };
        Ok((attr, mask | AttrMask::STATE))
    }
}
