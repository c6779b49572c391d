//! The one interface to every kind of device.

use super::{
    Ah, BorrowedRegion, Cause, Completion, Counters, Cq, DeviceInfo, Error, Event, LinkKind, Memory, Mr, Mw, Notify,
    Pd, PostError, Qp, QpInfo, QpSpec, RecvRequest, RegionFeatures, RegionInfo, RegionSpec, RegisterError, Result,
    ReturnError, SendRequest, Sge, Srq, SrqSpec, Statistics, WindowKind, borrowed, check, region_copy,
};
use crate::qp::{Access, Path, QpAttrs};
use crate::types::{Gid, GidEntry, Instant, PKey, Port, PortNumber, RemoteAddress, RemoteKey};

const NO_SRQ: Error = Error::new("use a shared receive queue", Cause::Unsupported("them"));
const NO_BORROWING: Cause = Cause::Unsupported("it; copy the bytes in and out");
const NO_RESIZING: Error = Error::new("resize a queue", Cause::Unsupported("it"));
const NO_WINDOWS: Error = Error::new("use a memory window", Cause::Unsupported("them"));
const NO_MULTICAST: Error = Error::new("use multicast", Cause::Unsupported("it"));
const NO_AH: Error = Error::new("use an address handle", Cause::Unsupported("UD"));

/// An RDMA device. No call blocks, and a refused call changes nothing.
///
/// An object cannot be destroyed while another that was created with it exists. Optional objects
/// have default methods that refuse; [`DeviceInfo::capabilities`] says which exist.
#[doc(alias = "ibv_context")]
pub trait Device {
    /// What the device is, and what it can do.
    #[doc(alias = "ibv_query_device")]
    fn info(&self) -> DeviceInfo;

    /// The state of a port now.
    #[doc(alias = "ibv_query_port")]
    fn port(&self, port: PortNumber) -> Result<Port>;

    /// One slot of a port's GID table now. An empty slot is a hole, not the end of the table.
    #[doc(alias = "ibv_query_gid")]
    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>>;

    /// One slot of a port's partition table.
    #[doc(alias = "ibv_query_pkey")]
    fn pkey(&self, port: PortNumber, index: u16) -> Result<Option<PKey>> {
        self.port(port).map(|_| (index == 0).then_some(PKey::DEFAULT))
    }

    /// Creates a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    fn create_pd(&mut self) -> Result<Pd>;

    /// Destroys a protection domain.
    #[doc(alias = "ibv_dealloc_pd")]
    fn destroy_pd(&mut self, pd: Pd) -> Result<()>;

    /// Takes `memory` over until [`Device::deregister`], or until the device is dropped.
    #[doc(alias = "ibv_reg_mr")]
    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError>;

    /// Registers what `spec` describes. A device refuses what its
    /// [`region_features`](super::Capabilities::region_features) lack.
    #[doc(alias("ibv_reg_mr_iova", "ibv_reg_dmabuf_mr"))]
    fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        match check::region_spec(&spec, RegionFeatures::empty()) {
            Ok(()) => self.register(pd, spec.source.into_memory(), spec.access),
            Err(cause) => Err(RegisterError::new(spec.source, cause)),
        }
    }

    /// Gives a region's memory back, or no bytes if it owned none. Requests that still name it fail.
    ///
    /// A NIC's driver may copy into a region while it polls. Such a device refuses with
    /// [`Cause::RegionBusy`] while a receive, READ or atomic names the region.
    #[doc(alias = "ibv_dereg_mr")]
    fn deregister(&mut self, mr: Mr) -> Result<Memory>;

    /// A region's length, and the address and key that a peer needs.
    #[doc(alias = "rkey")]
    fn region(&self, mr: Mr) -> Result<RegionInfo>;

    /// Lets the peer of `qp` READ a region of its domain that lacks `REMOTE_READ`, until that is deregistered.
    /// Returns what that peer must call the first byte. Only the first call for a region is slow.
    ///
    /// On the software device the key works only on `qp`. Hardware accepts it on any queue pair of the domain.
    /// A device may refuse, as a [vendor's](crate::vendor) does.
    fn expose(&mut self, _mr: Mr, _qp: Qp) -> Result<RemoteAddress> {
        Err(Error::new("expose a region", Cause::Unsupported("it; register the region with REMOTE_READ")))
    }

    /// Copies bytes out of a region.
    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()>;

    /// Some of a region's bytes in place, if only the device's own calls can change them. Otherwise copy them out.
    #[doc(hidden)]
    fn view_region(&self, _mr: Mr, _offset: usize, _length: usize) -> Option<&[u8]> {
        None
    }

    /// Copies bytes into a region. Up to [`ORDERED_WRITE`](super::ORDERED_WRITE) of them land in ascending order,
    /// so that a flag may follow its data. A longer copy takes the fastest order.
    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()>;

    /// Copies the bytes `from` to `offset` in the region `to`, which may be in another domain. They land in
    /// ascending order. If the two ranges overlap, the result is that of `memmove`, in any order.
    fn copy_region(&mut self, from: Sge, to: Mr, offset: usize) -> Result<()> {
        region_copy::through_stack(self, from, to, offset)
    }

    /// Takes all of a region's bytes, to read and write them in place. It copies nothing, and the region stays registered.
    ///
    /// The region must own its memory, have no remote rights, and be named by no request whose completion is
    /// still to be polled. Until [`Device::return_region`], requests, copies and `deregister` are refused with
    /// [`Cause::RegionBorrowed`].
    ///
    /// A region that was [exposed](Device::expose) can be borrowed, so wait until its peer has read it. A READ
    /// that comes meanwhile fails on the software device, and on a NIC gets the bytes as they are.
    fn borrow_region(&mut self, _mr: Mr) -> Result<BorrowedRegion> {
        Err(Error::new("borrow a region", NO_BORROWING))
    }

    /// Ends a [`Device::borrow_region`].
    fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        Err(ReturnError::new(borrowed, NO_BORROWING))
    }

    /// [Borrows](Device::borrow_region) a region's bytes for `work`, and returns them, even after a panic.
    fn with_region<T>(&mut self, mr: Mr, work: impl FnOnce(&mut [u8]) -> T) -> Result<T>
    where
        Self: Sized,
    {
        borrowed::with_region(self, mr, work)
    }

    /// Creates a memory window, which grants nothing until it is [bound](super::Operation::BindWindow). Returns its key too.
    #[doc(alias = "ibv_alloc_mw")]
    fn create_window(&mut self, _pd: Pd, _kind: WindowKind) -> Result<(Mw, RemoteKey)> {
        Err(NO_WINDOWS)
    }

    /// Destroys a memory window, bound or not. A region cannot be deregistered while one is bound to it.
    #[doc(alias = "ibv_dealloc_mw")]
    fn destroy_window(&mut self, _mw: Mw) -> Result<()> {
        Err(NO_WINDOWS)
    }

    /// Creates a completion queue that holds at least `depth` completions.
    #[doc(alias = "ibv_create_cq")]
    fn create_cq(&mut self, depth: u32) -> Result<Cq>;

    /// Destroys a completion queue, with what it holds.
    #[doc(alias = "ibv_destroy_cq")]
    fn destroy_cq(&mut self, cq: Cq) -> Result<()>;

    /// Makes a completion queue hold `depth` completions. It keeps those that it has.
    #[doc(alias = "ibv_resize_cq")]
    fn resize_cq(&mut self, _cq: Cq, _depth: u32) -> Result<()> {
        Err(NO_RESIZING)
    }

    /// Moves the oldest completions into `completions`, and returns how many.
    #[doc(alias = "ibv_poll_cq")]
    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize>;

    /// Asks for one [`Event::Completion`]. Those already queued raise none, so poll afterwards.
    #[doc(alias = "ibv_req_notify_cq")]
    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()>;

    /// Creates a shared receive queue.
    #[doc(alias = "ibv_create_srq")]
    fn create_srq(&mut self, _spec: &SrqSpec) -> Result<Srq> {
        Err(NO_SRQ)
    }

    /// Destroys a shared receive queue. Its receives do not complete.
    #[doc(alias = "ibv_destroy_srq")]
    fn destroy_srq(&mut self, _srq: Srq) -> Result<()> {
        Err(NO_SRQ)
    }

    /// Posts receives to a shared queue, in order.
    #[doc(alias = "ibv_post_srq_recv")]
    fn post_srq_recv(&mut self, _srq: Srq, _requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        Err(PostError { posted: 0, error: NO_SRQ })
    }

    /// Asks for one [`Event::SrqLimit`] when a message leaves fewer than `limit` receives.
    #[doc(alias = "ibv_modify_srq")]
    fn arm_srq(&mut self, _srq: Srq, _limit: u32) -> Result<()> {
        Err(NO_SRQ)
    }

    /// Creates an address handle.
    #[doc(alias = "ibv_create_ah")]
    fn create_ah(&mut self, _pd: Pd, _path: &Path) -> Result<Ah> {
        Err(NO_AH)
    }

    /// Destroys an address handle. Wait for the sends that name it to complete first.
    #[doc(alias = "ibv_destroy_ah")]
    fn destroy_ah(&mut self, _ah: Ah) -> Result<()> {
        Err(NO_AH)
    }

    /// Creates a queue pair in RESET.
    #[doc(alias = "ibv_create_qp")]
    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp>;

    /// Destroys a queue pair in any state. Its requests do not complete.
    #[doc(alias = "ibv_destroy_qp")]
    fn destroy_qp(&mut self, qp: Qp) -> Result<()>;

    /// Takes one step of the state machine, which [`qp::check`](crate::qp::check) must allow.
    #[doc(alias = "ibv_modify_qp")]
    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()>;

    /// A queue pair's number, state and attributes.
    #[doc(alias = "ibv_query_qp")]
    fn query_qp(&self, qp: Qp) -> Result<QpInfo>;

    /// Makes a UD queue pair take what is sent to a multicast group, at [`Qpn::MULTICAST`](crate::types::Qpn::MULTICAST).
    #[doc(alias = "ibv_attach_mcast")]
    fn attach_multicast(&mut self, _qp: Qp, _group: Gid) -> Result<()> {
        Err(NO_MULTICAST)
    }

    /// Undoes that. A queue pair cannot be destroyed while it is attached.
    #[doc(alias = "ibv_detach_mcast")]
    fn detach_multicast(&mut self, _qp: Qp, _group: Gid) -> Result<()> {
        Err(NO_MULTICAST)
    }

    /// How a queue pair is doing, as far as the device knows. Times count up to the last [`Device::progress`].
    fn statistics(&self, qp: Qp) -> Result<Statistics> {
        Ok(Statistics::new(self.info().name, LinkKind::Rdma, self.query_qp(qp)?.settings.path_mtu))
    }

    /// Makes a queue pair's queues at least this deep, unless that would leave less than half of the device's slots free.
    #[doc(hidden)]
    fn deepen_qp(&mut self, _qp: Qp, _send_depth: u32, _recv_depth: u32) -> Result<()> {
        Err(NO_RESIZING)
    }

    /// Whether the bytes of each READ on this queue pair, in RTS, land in ascending order, so that a
    /// program may poll them. Most NICs do not promise it.
    #[doc(alias = "ibv_query_qp_data_in_order")]
    fn places_in_order(&self, _qp: Qp) -> bool {
        false
    }

    /// Posts sends, in order. Leave their bytes alone until they complete.
    #[doc(alias = "ibv_post_send")]
    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError>;

    /// Whether [`Device::post_send`] would take a request once it has taken `ahead` others.
    #[doc(hidden)]
    fn check_send(&self, _qp: Qp, _request: &SendRequest<'_>, _ahead: u32) -> Result<()> {
        Err(Error::new("check a send", Cause::Unsupported("it")))
    }

    /// Posts receives, in order.
    #[doc(alias = "ibv_post_recv")]
    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;

    /// Takes the next asynchronous event.
    #[doc(alias("ibv_get_async_event", "ibv_get_cq_event"))]
    fn poll_event(&mut self) -> Result<Option<Event>>;

    /// Does a bounded amount of work, and says when to call again at the latest.
    ///
    /// Call it also after posting and when packets arrive. A time that is not after `now` means
    /// at once. Hardware has nothing to do here.
    fn progress(&mut self, _now: Instant) -> Option<Instant> {
        None
    }

    /// Packet counts, if the device keeps them.
    fn counters(&self) -> Option<Counters> {
        None
    }

    /// It changes when the program changes the GID table. A connection manager cannot take the program's events.
    #[doc(hidden)]
    fn gid_changes(&self) -> u32 {
        0
    }

    /// Lets a host know its own devices among those that a program passes in.
    #[doc(hidden)]
    fn as_any(&self) -> Option<&dyn core::any::Any> {
        None
    }
}
