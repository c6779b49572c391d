//! An event channel, and the ids on it.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::time::Duration;

use socket2::{SockAddr, SockAddrStorage};
use verbcore_core::connect::cm::ConnectionId;
use verbcore_core::ibv::sys::{IBV_EVENT_COMM_EST, ibv_qp_attr};
use verbcore_core::qp::QpState;
use verbcore_core::types::{Gid, GidSlot, Lid, Mtu, PortNumber, Psn, Qpn};

use super::functions::Functions;
use super::sys::{RDMA_PS_TCP, rdma_cm_id, rdma_conn_param, rdma_event_channel};
use super::{Binding, CmError, Depths, Notice, NoticeKind, Offer, Route};

type Result<T> = std::result::Result<T, CmError>;

/// The kernel's connection manager. No call waits for a peer, except that Soft-iWARP makes its TCP
/// connection inside [`RdmaCm::connect`].
#[derive(Debug)]
pub struct RdmaCm {
    functions: Functions,
    channel: NonNull<rdma_event_channel>,
    /// Every id that is alive. None has an event that is not acknowledged.
    ids: HashMap<ConnectionId, NonNull<rdma_cm_id>>,
    names: HashMap<NonNull<rdma_cm_id>, ConnectionId>,
    last_name: u64,
    opened_by: u32,
}

// SAFETY: it owns the channel and the ids, and librdmacm ties neither to a thread.
unsafe impl Send for RdmaCm {}

fn checked(action: &'static str, returned: c_int) -> Result<()> {
    if returned == 0 { Ok(()) } else { Err(CmError::Os { action, source: io::Error::last_os_error() }) }
}

fn milliseconds(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, 3_600_000) as c_int
}

impl RdmaCm {
    /// Loads `librdmacm.so.1`, and opens a channel that closes on exec.
    pub fn open() -> Result<Self> {
        let functions = Functions::load()?;
        // SAFETY: the call takes nothing.
        let Some(channel) = NonNull::new(unsafe { (functions.rdma_create_event_channel)() }) else {
            let error = io::Error::last_os_error();
            // The library tries other paths after a refusal, and reports the last error.
            return Err(match std::fs::File::options().read(true).write(true).open("/dev/infiniband/rdma_cm") {
                Err(refusal) if refusal.kind() == io::ErrorKind::PermissionDenied => CmError::NoPermission(refusal),
                Err(missing) => CmError::NoModule(missing),
                Ok(_) => CmError::Os { action: "open the kernel's connection manager", source: error },
            });
        };
        let (ids, names) = Default::default();
        let opened = Self { functions, channel, ids, names, last_name: 0, opened_by: std::process::id() };
        // SAFETY: the channel is alive, and the call only changes a flag.
        checked("set up rdma_cm", unsafe { libc::fcntl(channel.as_ref().fd, libc::F_SETFL, libc::O_NONBLOCK) })?;
        Ok(opened)
    }

    /// Is readable while [`RdmaCm::poll`] has something.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open for as long as we keep the channel.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    /// A name for [`RdmaCm::bind`] or [`RdmaCm::resolve_address`].
    pub fn new_id(&mut self) -> ConnectionId {
        self.last_name += 1;
        ConnectionId::from_bits(self.last_name)
    }

    fn find(&self, id: ConnectionId) -> Result<*mut rdma_cm_id> {
        let refuse = |kind: io::ErrorKind| CmError::Os { action: "use an rdma_cm id", source: kind.into() };
        self.ids.get(&id).map(|raw| raw.as_ptr()).ok_or_else(|| refuse(io::ErrorKind::NotFound))
    }

    fn keep(&mut self, id: ConnectionId, raw: *mut rdma_cm_id) {
        if let Some(raw) = NonNull::new(raw) {
            self.ids.insert(id, raw);
            self.names.insert(raw, id);
        }
    }

    /// Replaces whatever had this name.
    fn create(&mut self, id: ConnectionId) -> Result<*mut rdma_cm_id> {
        self.destroy(id);
        let (mut raw, channel) = (ptr::null_mut(), self.channel.as_ptr());
        // SAFETY: the channel is alive, and the call writes one pointer.
        let returned = unsafe { (self.functions.rdma_create_id)(channel, &raw mut raw, ptr::null_mut(), RDMA_PS_TCP) };
        checked("create an rdma_cm id", returned)?;
        self.keep(id, raw);
        Ok(raw)
    }

    /// Frees an id. The kernel rejects or disconnects for it, once.
    pub fn destroy(&mut self, id: ConnectionId) {
        if let Some(raw) = self.ids.remove(&id) {
            self.names.remove(&raw);
            // SAFETY: the id was alive and is forgotten. Its events are acknowledged, so this does not wait.
            unsafe { (self.functions.rdma_destroy_id)(raw.as_ptr()) };
        }
    }

    /// Takes an address of this host, and with it the device that has it.
    pub fn bind(&mut self, id: ConnectionId, address: SocketAddr) -> Result<Binding> {
        let (raw, c_address) = (self.create(id)?, SockAddr::from(address));
        // SAFETY: the id is alive, and the address outlives the call.
        match checked("bind an rdma_cm id", unsafe { (self.functions.rdma_bind_addr)(raw, c_address.as_ptr().cast()) })
        {
            Err(CmError::Os { source, .. }) if source.raw_os_error() == Some(libc::ENODEV) => {
                Err(CmError::NoDevice(address.ip()))
            }
            bound => bound.and_then(|()| self.binding(id)),
        }
    }

    /// Listens on an id that is bound.
    pub fn listen(&mut self, id: ConnectionId, backlog: u16) -> Result<()> {
        // SAFETY: the id is alive.
        checked("listen", unsafe { (self.functions.rdma_listen)(self.find(id)?, backlog.into()) })
    }

    /// The first step of a call, on a new id of this name.
    pub fn resolve_address(
        &mut self,
        id: ConnectionId,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let (raw, source, peer) = (self.create(id)?, source.map(SockAddr::from), SockAddr::from(peer));
        let from = source.as_ref().map_or(ptr::null(), |source| source.as_ptr().cast());
        // SAFETY: the id is alive, and the addresses outlive the call. The source may be null.
        let returned =
            unsafe { (self.functions.rdma_resolve_addr)(raw, from, peer.as_ptr().cast(), milliseconds(timeout)) };
        checked("look for the peer's address", returned)
    }

    /// The second.
    pub fn resolve_route(&mut self, id: ConnectionId, timeout: Duration) -> Result<()> {
        // SAFETY: the id is alive.
        checked("look for a route", unsafe {
            (self.functions.rdma_resolve_route)(self.find(id)?, milliseconds(timeout))
        })
    }

    /// The third.
    pub fn connect(&mut self, id: ConnectionId, offer: &Offer<'_>) -> Result<()> {
        // SAFETY: the id is alive, and the parameters point into `offer`, which outlives the call.
        checked("call the listener", unsafe { (self.functions.rdma_connect)(self.find(id)?, &parameters(offer)) })
    }

    /// The last, once the queue pair is in RTS.
    pub fn establish(&mut self, id: ConnectionId) -> Result<()> {
        // SAFETY: the id is alive.
        checked("finish the connection", unsafe { (self.functions.rdma_establish)(self.find(id)?) })
    }

    /// Accepts a request.
    pub fn accept(&mut self, id: ConnectionId, offer: &Offer<'_>) -> Result<()> {
        // SAFETY: as in `connect`.
        checked("accept the request", unsafe { (self.functions.rdma_accept)(self.find(id)?, &parameters(offer)) })
    }

    /// Refuses a request.
    pub fn reject(&mut self, id: ConnectionId, data: &[u8]) -> Result<()> {
        let (raw, length) = (self.find(id)?, data.len().try_into().unwrap_or(u8::MAX));
        // SAFETY: the id is alive, and `data` has at least `length` bytes.
        checked("reject the request", unsafe { (self.functions.rdma_reject)(raw, data.as_ptr().cast(), length) })
    }

    /// Says that data has come, which stands in for a lost RTU.
    pub fn confirm(&mut self, id: ConnectionId) -> Result<()> {
        // SAFETY: the id is alive.
        checked("confirm the connection", unsafe { (self.functions.rdma_notify)(self.find(id)?, IBV_EVENT_COMM_EST) })
    }

    /// Starts a disconnect, or answers the peer's.
    pub fn disconnect(&mut self, id: ConnectionId) -> Result<()> {
        // SAFETY: the id is alive.
        checked("disconnect", unsafe { (self.functions.rdma_disconnect)(self.find(id)?) })
    }

    /// Where an id is now.
    pub fn binding(&self, id: ConnectionId) -> Result<Binding> {
        // SAFETY: the id is alive, and only our calls change it. It keeps its context and device alive.
        let (id, device) = unsafe {
            let id = &*self.find(id)?;
            (id, id.verbs.as_ref().and_then(|context| context.device.as_ref()))
        };
        let device = device.map(|device| (device.name(), PortNumber(id.port_num)));
        Ok(Binding { device, local: socket_address(&id.route.addr.src), peer: socket_address(&id.route.addr.dst) })
    }

    /// What to give the queue pair, after a request or a response.
    pub fn route(&self, id: ConnectionId) -> Result<Route> {
        let raw = self.find(id)?;
        let attributes = |state: QpState| {
            let (mut attr, mut mask) = (ibv_qp_attr { qp_state: state as u32, ..ibv_qp_attr::default() }, 0);
            // SAFETY: the id is alive, and the call writes one of each.
            let returned = unsafe { (self.functions.rdma_init_qp_attr)(raw, &raw mut attr, &raw mut mask) };
            checked("read the connection's parameters", returned).map(|()| attr)
        };
        let (init, rtr, rts) = (attributes(QpState::Init)?, attributes(QpState::Rtr)?, attributes(QpState::Rts)?);
        // SAFETY: the id is alive, and only our calls change it.
        let gids = unsafe { &(*raw).route.addr.addr };
        Ok(Route {
            source: GidSlot::new(rtr.ah_attr.grh.sgid_index, Gid::new(gids.sgid.raw)),
            destination: Gid::new(if rtr.ah_attr.is_global == 0 { gids.dgid.raw } else { rtr.ah_attr.grh.dgid.raw }),
            lid: Lid(rtr.ah_attr.dlid),
            service_level: rtr.ah_attr.sl,
            traffic_class: rtr.ah_attr.grh.traffic_class,
            pkey_index: init.pkey_index,
            mtu: Mtu::from_bytes(128 << rtr.path_mtu.clamp(1, 5)).unwrap_or_default(),
            peer_qpn: Qpn::new(rtr.dest_qp_num),
            psn: Psn::new(rts.sq_psn),
            peer_psn: Psn::new(rtr.rq_psn),
        })
    }

    /// Takes the next event, if there is one.
    pub fn poll(&mut self) -> Result<Option<Notice>> {
        loop {
            let mut event = ptr::null_mut();
            // SAFETY: the channel is alive, and the call writes one pointer.
            let returned = unsafe { (self.functions.rdma_get_cm_event)(self.channel.as_ptr(), &raw mut event) };
            match checked("read rdma_cm's events", returned) {
                Err(CmError::Os { source, .. }) if source.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                other => other?,
            }
            // SAFETY: the event and its private data are ours until it is acknowledged, which comes last.
            let (raw, kind, depths, data) = unsafe {
                let (raw, peer) = ((*event).id, &(*event).param);
                let data = NonNull::new(peer.private_data.cast_mut().cast::<u8>()).map_or(Vec::new(), |start| {
                    std::slice::from_raw_parts(start.as_ptr(), peer.private_data_len.into()).to_vec()
                });
                let kind = NoticeKind::new((*event).event, (*event).status, !data.is_empty());
                let depths = Depths { own: peer.initiator_depth, peer: peer.responder_resources };
                (self.functions.rdma_ack_cm_event)(event);
                (raw, kind, depths, data)
            };
            if matches!(kind, Some(NoticeKind::Request)) {
                let id = self.new_id();
                self.keep(id, raw);
            }
            if let Some((id, kind)) = NonNull::new(raw).and_then(|raw| self.names.get(&raw).copied()).zip(kind) {
                return Ok(Some(Notice { id, kind, depths, data }));
            }
        }
    }
}

impl Drop for RdmaCm {
    fn drop(&mut self) {
        // In a forked child they are still the parent's.
        if self.opened_by == std::process::id() {
            self.ids.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.destroy(id));
            // SAFETY: the channel is alive, has no ids left, and is not used again.
            unsafe { (self.functions.rdma_destroy_event_channel)(self.channel.as_ptr()) };
        }
    }
}

/// The result points into the offer's data.
fn parameters(offer: &Offer<'_>) -> rdma_conn_param {
    rdma_conn_param {
        private_data: offer.data.as_ptr().cast(),
        private_data_len: offer.data.len().try_into().unwrap_or(u8::MAX),
        responder_resources: offer.depths.peer,
        initiator_depth: offer.depths.own,
        retry_count: offer.retry_count.get(),
        rnr_retry_count: offer.rnr_retry.get(),
        srq: offer.shared_receives.into(),
        qp_num: offer.qpn.get(),
        ..rdma_conn_param::default()
    }
}

fn socket_address(address: &libc::sockaddr_storage) -> Option<SocketAddr> {
    let mut storage = SockAddrStorage::zeroed();
    let length = storage.size_of();
    // SAFETY: the storage is a `sockaddr_storage`, and all of it is initialised, whatever its family.
    unsafe {
        *storage.view_as::<libc::sockaddr_storage>() = *address;
        SockAddr::new(storage, length).as_socket()
    }
}
