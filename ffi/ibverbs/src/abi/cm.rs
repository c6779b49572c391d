//! librdmacm's structs and constants.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::net::SocketAddr;

use libc::{sockaddr_storage, socklen_t};
use verbcore::types::{Gid, Mtu, PKey, QKey};

use super::objects::{CompletionChannel, CompletionQueue, Context, Domain, QueuePair, SharedQueue};
use super::requests::QpInit;
use super::sys::{self, ibv_ah_attr, ibv_gid};
use crate::boundary::{Failure, Ptr, Result, system};
use crate::event_queue::{EventQueue, Unacknowledged};

pub const RDMA_PS_IPOIB: c_uint = 0x2;
pub const RDMA_PS_TCP: c_uint = 0x106;
pub const RDMA_PS_UDP: c_uint = 0x111;
pub const RDMA_PS_IB: c_uint = 0x13f;
pub const RDMA_UDP_QKEY: QKey = QKey(0x0123_4567);
pub const RAI_PASSIVE: c_int = 1;
pub const RAI_NUMERICHOST: c_int = 2;

/// The most private data that any message has.
const MOST_DATA: usize = 256;

pub fn qp_type_of(port_space: c_uint) -> Result<c_uint> {
    match port_space {
        RDMA_PS_TCP | RDMA_PS_IB => Ok(sys::IBV_QPT_RC),
        RDMA_PS_UDP | RDMA_PS_IPOIB => Ok(sys::IBV_QPT_UD),
        _ => Err(Failure::invalid(format!("{port_space:#x} is no RDMA_PS_*"))),
    }
}

/// `rdma_cm_event_type`, as far as it happens here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum EventKind {
    AddrResolved = 0,
    AddrError = 1,
    RouteResolved = 2,
    ConnectRequest = 4,
    ConnectResponse = 5,
    ConnectError = 6,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    MulticastJoin = 12,
    MulticastError = 13,
    TimewaitExit = 15,
}

/// `rdma_event_channel`
#[repr(C)]
pub struct EventChannel {
    pub fd: c_int,

    pub events: EventQueue<Ptr<Event>>,
}

impl EventChannel {
    pub fn create() -> Result<Ptr<Self>> {
        EventQueue::new().map(|events| Ptr::new(Self { fd: events.descriptor(), events }))
    }
}

/// `ibv_sa_path_rec`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PathRecord {
    pub dgid: ibv_gid,
    pub sgid: ibv_gid,
    pub lids: [u16; 2],
    pub raw_traffic: c_int,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub reversible: c_int,
    pub numb_path: u8,
    pub pkey: u16,
    pub sl: u8,
    pub mtu_selector: u8,
    pub mtu: u8,
    pub rate_and_life_time: [u8; 5],
}

/// `rdma_cm_id`
#[repr(C)]
pub struct Id {
    pub verbs: Cell<Ptr<Context>>,
    pub channel: Cell<Ptr<EventChannel>>,
    pub context: Cell<Ptr<c_void>>,
    pub qp: Cell<Ptr<QueuePair>>,
    pub src_addr: Cell<sockaddr_storage>,
    pub dst_addr: Cell<sockaddr_storage>,
    pub sgid: Cell<ibv_gid>,
    pub dgid: Cell<ibv_gid>,
    pub pkey: Cell<u16>,
    pub path_rec: Cell<Ptr<Cell<PathRecord>>>,
    pub num_paths: Cell<c_int>,
    /// The padding that ends `rdma_route`.
    pub _route_end: u32,
    pub ps: c_uint,
    pub port_num: Cell<u8>,
    pub event: Cell<Ptr<Event>>,
    pub send_cq_channel: Cell<Ptr<CompletionChannel>>,
    pub send_cq: Cell<Ptr<CompletionQueue>>,
    pub recv_cq_channel: Cell<Ptr<CompletionChannel>>,
    pub recv_cq: Cell<Ptr<CompletionQueue>>,
    pub srq: Cell<Ptr<SharedQueue>>,
    pub pd: Cell<Ptr<Domain>>,
    pub qp_type: Cell<c_uint>,

    pub path: Cell<PathRecord>,
    /// Whether its channel is its own, and its calls wait for their events.
    pub is_synchronous: Cell<bool>,
    /// What a listener from `rdma_create_ep` gives each caller's queue pair.
    pub qp_init: Cell<Option<QpInit>>,
    pub unacknowledged: Unacknowledged,
}

impl Id {
    pub fn create(channel: Ptr<EventChannel>, context: Ptr<c_void>, ps: c_uint, qp_type: c_uint) -> Ptr<Self> {
        let nowhere = || Cell::new(system::to_storage(None).0);
        Ptr::new(Self {
            verbs: Cell::default(),
            channel: channel.into(),
            context: context.into(),
            qp: Cell::default(),
            src_addr: nowhere(),
            dst_addr: nowhere(),
            sgid: Cell::default(),
            dgid: Cell::default(),
            pkey: Cell::default(),
            path_rec: Cell::default(),
            num_paths: Cell::default(),
            _route_end: 0,
            ps,
            port_num: Cell::default(),
            event: Cell::default(),
            send_cq_channel: Cell::default(),
            send_cq: Cell::default(),
            recv_cq_channel: Cell::default(),
            recv_cq: Cell::default(),
            srq: Cell::default(),
            pd: Cell::default(),
            qp_type: qp_type.into(),
            path: Cell::default(),
            is_synchronous: Cell::default(),
            qp_init: Cell::default(),
            unacknowledged: Unacknowledged::default(),
        })
    }

    pub fn is_datagram(&self) -> bool {
        self.qp_type.get() == sys::IBV_QPT_UD
    }

    pub fn show_addresses(&self, source: Option<SocketAddr>, destination: Option<SocketAddr>) {
        self.src_addr.set(system::to_storage(source).0);
        self.dst_addr.set(system::to_storage(destination).0);
    }

    pub fn show_gids(&self, source: Gid, destination: Gid) {
        self.sgid.set(to_c(source));
        self.dgid.set(to_c(destination));
    }

    pub fn report(id: Ptr<Self>, kind: EventKind, status: c_int) -> Result<()> {
        Self::report_with(id, (kind, status), UdParam::default(), &[])
    }

    pub fn report_with(id: Ptr<Self>, outcome: (EventKind, c_int), param: UdParam, data: &[u8]) -> Result<()> {
        id.get()?.channel.get().get()?.events.push(Event::create(id, Ptr::NULL, outcome, param, data));
        Ok(())
    }

    pub fn show_route(&self, mtu: Mtu) {
        const EXACTLY: u8 = 2;
        let (dgid, sgid, pkey) = (self.dgid.get(), self.sgid.get(), PKey::DEFAULT.0);
        let path = PathRecord { dgid, sgid, pkey, hop_limit: 64, reversible: 1, numb_path: 1, ..Default::default() };
        self.path.set(PathRecord { mtu_selector: EXACTLY, mtu: mtu as u8, ..path });
        self.path_rec.set(Ptr::to(&self.path));
        self.num_paths.set(1);
    }
}

pub fn to_c(gid: Gid) -> ibv_gid {
    ibv_gid { _alignment: [], raw: gid.octets() }
}

pub fn address_vector(destination: Gid, traffic_class: u8) -> ibv_ah_attr {
    let grh = sys::ibv_global_route { dgid: to_c(destination), hop_limit: 64, traffic_class, ..Default::default() };
    ibv_ah_attr { grh, is_global: 1, port_num: 1, ..Default::default() }
}

/// `rdma_conn_param`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ConnParam {
    pub private_data: Ptr<u8>,
    pub private_data_len: u8,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub srq: u8,
    pub qp_num: u32,
}

/// `rdma_ud_param`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct UdParam {
    pub private_data: Ptr<u8>,
    pub private_data_len: u8,
    /// In an event about a connection, a [`ConnParam`] goes on here.
    pub _of_connection: [u8; 7],
    pub ah_attr: ibv_ah_attr,
    pub qp_num: u32,
    pub qkey: u32,
}

impl From<ConnParam> for UdParam {
    fn from(param: ConnParam) -> Self {
        let ConnParam { responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq, .. } =
            param;
        let _of_connection = [responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq, 0];
        let mut union = Self { _of_connection, ..Self::default() };
        union.ah_attr.grh.dgid.raw[..4].copy_from_slice(&param.qp_num.to_ne_bytes());
        union
    }
}

/// `rdma_cm_event`
#[repr(C)]
pub struct Event {
    pub id: Ptr<Id>,
    pub listen_id: Ptr<Id>,
    pub event: Cell<EventKind>,
    pub status: Cell<c_int>,
    pub param: Cell<UdParam>,

    pub data: [u8; MOST_DATA],
}

impl Event {
    pub fn create(
        id: Ptr<Id>,
        listen_id: Ptr<Id>,
        (kind, status): (EventKind, c_int),
        param: UdParam,
        data: &[u8],
    ) -> Ptr<Self> {
        let padded = std::array::from_fn(|index| data.get(index).copied().unwrap_or(0));
        let event = Ptr::new(Self {
            id,
            listen_id,
            event: kind.into(),
            status: status.into(),
            param: param.into(),
            data: padded,
        });
        if let Some(event) = event.optional().filter(|_| !data.is_empty()) {
            event.param.set(UdParam {
                private_data: Ptr::to(&event.data).cast(),
                private_data_len: data.len() as u8,
                ..param
            });
        }
        event
    }

    /// The id that cannot be destroyed until it is acknowledged.
    pub fn owner(&self) -> Ptr<Id> {
        self.listen_id.given().unwrap_or(self.id)
    }
}

/// `rdma_cm_join_mc_attr_ex`
#[repr(C)]
pub struct JoinAttr {
    pub comp_mask: u32,
    pub join_flags: u32,
    pub addr: Ptr<libc::sockaddr>,
}

/// `rdma_addrinfo`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AddrInfo {
    pub ai_flags: c_int,
    pub ai_family: c_int,
    pub ai_qp_type: c_uint,
    pub ai_port_space: c_uint,
    pub ai_src_len: socklen_t,
    pub ai_dst_len: socklen_t,
    pub ai_src_addr: Ptr<libc::sockaddr>,
    pub ai_dst_addr: Ptr<libc::sockaddr>,
    pub canonical_names: [Ptr<c_char>; 2],
    pub route_and_connect: [usize; 4],
    pub ai_next: Ptr<AddrInfo>,
}
