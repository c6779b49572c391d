//! Joins the engine to a link, behind the `Device` trait.

use core::fmt;
use core::mem::MaybeUninit;

use super::config::{BATCHING, MULTICAST, NEEDS_IPV6, NEEDS_MULTICAST, NEEDS_UD, NEEDS_WINDOWS, SHM, WINDOWS};
use super::engine::Engine;
use super::qp_verbs::STALE_QP;
use super::store::Described;
use super::{Link, Payloads, SoftConfig, Transmit, UnreachableSink};
use crate::DROP_IN;
use crate::features::{IPV6, UD, require};
use crate::mem::InStorage;
use crate::qp::{Access, Path, QpAttrs, QpState};
use crate::types::{
    Gid, GidEntry, Instant, Name, Port, PortNumber, ProcessSlot, Qpn, RemoteAddress, RemoteKey, earliest,
};
use crate::verbs::region_copy::COPY;
use crate::verbs::{
    Ah, BorrowedRegion, Cause, Completion, Counters, Cq, Device, DeviceInfo, DropReason, Error, Event, LinkKind,
    Memory, MemoryKind, Mr, Mw, Notify, Pd, PostError, Qp, QpInfo, QpSpec, RecvRequest, RegionInfo, RegionSpec,
    RegisterError, Result, ReturnError, SendRequest, Sge, Srq, SrqSpec, Statistics, WindowKind,
};

pub(crate) const NAME: &str = "soft";
const NO_WINDOWS: Error = Error::new("use a memory window", NEEDS_WINDOWS);
const NO_MULTICAST: Error = Error::new("use a multicast group", NEEDS_MULTICAST);
/// The packets that one call sends, so that receiving gets its turn. Filling a batch may double it.
const TRANSMIT_BUDGET: u32 = 64;
/// How soon to ask a link again that had no room.
const BUSY_LINK_NANOS: u64 = 50_000;
/// Timers start when a packet leaves. So that requests still fail in time, packets for a link that
/// has had no room for this long are lost instead.
const STUCK_LINK_NANOS: u64 = 1_000_000_000;

/// A RoCEv2 device with one port, in lent storage and over any [`Link`].
///
/// Posting only queues work. Packets move in [`Device::progress`].
pub struct SoftDevice<'s, L> {
    pub(super) engine: InStorage<'s, Engine<'s>>,
    pub(super) link: L,
    node_guid: u64,
    /// Since when packets have waited for room on the link.
    blocked_since: Option<Instant>,
}

impl<L: Link> SoftDevice<'static, L> {
    /// Like [`SoftDevice::new`], but it owns its storage, and drops that when it is dropped.
    pub fn in_memory(storage: Memory, config: &SoftConfig, link: L) -> Result<Self> {
        check_config(config, storage.len())?;
        Ok(Self::join(InStorage::owned(storage, |arena| Engine::new(arena, config)), link))
    }
}

fn check_config(config: &SoftConfig, storage: usize) -> Result<()> {
    let refuse = Error::of("create a software device");
    config.limits.check().map_err(&refuse)?;
    if DROP_IN && config.process_slot.is_some() {
        Cause::at_most("the limit on queue pairs", config.limits.qps, ProcessSlot::MOST_QPS).map_err(&refuse)?;
    }
    Cause::at_most("the storage that the limits need", config.limits.storage_size() as u64, storage as u64)
        .map_err(refuse)
}

impl<'s, L: Link> SoftDevice<'s, L> {
    /// `storage` needs [`Limits::storage_size`](super::Limits::storage_size) bytes.
    pub fn new(storage: &'s mut [MaybeUninit<u8>], config: &SoftConfig, link: L) -> Result<Self> {
        check_config(config, storage.len())?;
        Ok(Self::join(InStorage::lent(storage, |arena| Engine::new(arena, config)), link))
    }

    fn join(mut engine: InStorage<'s, Engine<'s>>, link: L) -> Self {
        engine.store.outgoing.envelope.source_port = link.port().udp_port;
        if DROP_IN && engine.process_slot.is_some() {
            // Its QPNs have few random bits, and a new queue pair must not get the late packets of an old one.
            engine.qps.use_slots_in_turn();
        }
        Self { node_guid: engine.entropy.u64(), engine, link, blocked_since: None }
    }

    /// The link.
    pub fn link(&self) -> &L {
        &self.link
    }

    /// The link, to change it.
    pub fn link_mut(&mut self) -> &mut L {
        &mut self.link
    }

    /// The sending half of [`Device::progress`]: it starts what was just posted, and spends no
    /// time on looking for packets.
    #[inline]
    pub fn transmit(&mut self, now: Instant) -> Option<Instant> {
        self.engine.set_time(now);
        let held_until = self.engine.store.held_posts.poll(now);
        let more = if held_until.is_none() && self.engine.has_output() { self.send_batch(now) } else { held_until };
        self.engine.review_loans(&mut self.link);
        earliest(earliest(more, self.flush(now)), self.engine.poll_timeout())
    }

    /// Has the next [`SoftDevice::transmit`] send the posts that [wait for others](SoftConfig::hold_posts).
    #[inline]
    #[doc(hidden)]
    pub fn release_posts(&mut self) {
        let store = &mut self.engine.store;
        store.held_posts.release(store.now);
    }

    /// For a verb that could end them, and would have found them sent.
    fn send_held_posts(&mut self) {
        if self.engine.store.held_posts.any() {
            self.release_posts();
            self.transmit(self.engine.store.now);
        }
    }

    /// Returns when to go on, if it has left packets unsent.
    #[cfg_attr(feature = "batching", inline(never))]
    fn send_batch(&mut self, now: Instant) -> Option<Instant> {
        let (mut sent, mut more) = (0, None);
        while self.engine.has_output() {
            if sent >= TRANSMIT_BUDGET && (sent >= 2 * TRANSMIT_BUDGET || !self.link.is_mid_batch()) {
                more = Some(now);
                break;
            }
            let is_ready = self.link.is_ready();
            self.blocked_since = if is_ready { None } else { self.blocked_since.or(Some(now)) };
            if self.blocked_since.is_some_and(|since| now.nanos_since(since) < STUCK_LINK_NANOS) {
                more = Some(now.plus_nanos(BUSY_LINK_NANOS));
                break;
            }
            if BATCHING {
                let store = &mut self.engine.store;
                // A packet through shared memory is mostly followed by another, which needs no room.
                store.room_in_batch = if store.outgoing.uses_shm { 1 } else { self.link.room_in_batch() };
            }
            let described = self.engine.poll_transmit();
            let packets = described.as_ref().map_or(0, |_| self.engine.store.outgoing.packets());
            match described {
                Some(described) if is_ready => self.send(described),
                _ => self.engine.store.counters.count(|all| all.link_errors += u64::from(packets)),
            }
            self.engine.follow_transmit(packets);
            sent += packets;
        }
        if more.is_some() {
            self.engine.end_transmit();
        }
        more
    }

    /// Moves its clock on, so that the times in [`Device::statistics`] count up to `now`. It sends nothing.
    pub fn set_time(&mut self, now: Instant) {
        self.engine.set_time(now);
    }

    /// Call it when a queue pair has changed its link. One in a stream shares no congestion window, because
    /// behind NAT many hosts have the same address.
    #[inline]
    #[doc(hidden)]
    pub fn review_link(&mut self, qp: Qp) {
        let Engine { qps, store, .. } = &mut *self.engine;
        if let Some(qp) = qps.get_mut(qp.0)
            && self.link.kind(qp.common.qpn) == LinkKind::Tcp
        {
            qp.requester.separate_window(&qp.common, store);
        }
    }

    /// Gives a region other memory of the same length, and drops what it had. Its keys and its address stay.
    ///
    /// A peer's READ [in any order](crate::verbs::SendFlags::IN_ANY_ORDER) that overlaps this is repeated.
    #[doc(hidden)]
    pub fn replace_memory(&mut self, mr: Mr, memory: Memory) -> Result<()> {
        let refuse = Error::of("replace a region's memory");
        let source = &mut self.engine.store.regions.get_mut(mr).map_err(&refuse)?.source;
        source.check_not_borrowed().map_err(&refuse)?;
        if memory.len() != source.len() {
            return Err(refuse(Cause::Invalid("the new memory has another length")));
        }
        self.link.forget_region(mr);
        *source = memory.into();
        Ok(())
    }

    /// When the device last had to answer a peer. That answer may have been lost, so keep calling
    /// [`Device::progress`] for a moment after this time before dropping the device.
    #[doc(hidden)]
    pub fn last_request(&self) -> Option<Instant> {
        self.engine.last_request
    }

    /// It rises with each packet that is sent, is received, or comes back in an ICMP error. Unlike
    /// [`Device::counters`], this is cheap enough for every poll.
    #[inline]
    #[doc(hidden)]
    pub fn packets_moved(&self) -> u64 {
        let moved = |counters: &Counters| counters.packets_sent + counters.packets_received + counters.link_errors;
        self.engine.store.counters.get().map_or(0, moved)
    }

    /// [`Counters::retransmits`], cheap enough for every poll.
    #[inline]
    #[doc(hidden)]
    pub fn retransmits(&self) -> u64 {
        self.engine.store.counters.get().map_or(0, |counters| counters.retransmits)
    }

    /// It changes with each packet of a peer's WRITE, READ or atomic.
    #[inline]
    #[doc(hidden)]
    pub fn remote_accesses(&self) -> u32 {
        self.engine.store.remote_accesses
    }

    /// Gives the first drop of each kind once, with its sender. It needs the cargo feature `statistics`.
    #[inline]
    pub fn take_first_drop(&mut self) -> Option<(DropReason, Gid)> {
        self.engine.first_drops.take()
    }

    /// Whether [`Device::poll_event`] would return an event. This is cheap enough for every poll.
    #[inline]
    #[doc(hidden)]
    pub fn has_event(&self) -> bool {
        self.engine.has_event()
    }

    #[inline]
    fn send(&mut self, _: Described) {
        let packets = self.engine.store.outgoing.packets();
        self.engine.store.counters.count(|all| all.packets_sent += u64::from(packets));
        if SHM && self.engine.send_by_shm(&mut self.link) {
            return;
        }
        let store = &self.engine.store;
        self.link.send(store.now, &Transmit::of(store));
    }

    #[inline]
    fn flush(&mut self, now: Instant) -> Option<Instant> {
        self.link.flush(now, Payloads(&self.engine.store.regions))
    }

    /// Sends an ACK that a queue pair still owed when it went, in case no `progress` follows.
    fn finish_qp(&mut self, qpn: Qpn) {
        let engine = &mut *self.engine;
        engine.review_loans(&mut self.link);
        if self.link.is_ready()
            && let Some(ack) = engine.time_wait.poll_transmit(engine.store.outgoing)
        {
            self.send(ack);
            self.flush(self.engine.store.now);
        }
        self.link.forget(qpn);
    }
}

fn check_port(port: PortNumber) -> Result<(), Cause> {
    if port == PortNumber::FIRST { Ok(()) } else { Err(Cause::NoSuchPort(port)) }
}

/// Checks a path against the link, and returns it with the slot that its source has now.
fn locate(path: &Path, link: &impl Link, allows_group: bool) -> Result<Path, Cause> {
    check_port(path.port)?;
    let (source, destination) = (path.source.gid, path.destination);
    require(IPV6 || (source.is_ipv4() && destination.is_ipv4()), NEEDS_IPV6)?;
    let mut table = (0..link.port().gid_slots.min(256)).filter_map(|index| link.gid(index as u8));
    let entry = table.find(|entry| entry.slot.gid == source).ok_or(Cause::GidNotFound(source))?;
    let is_group = allows_group && destination.is_multicast();
    if source.is_ipv4() != destination.is_ipv4() && !is_group {
        return Err(Cause::Invalid("one GID is IPv4 and the other IPv6; choose a pair of one family"));
    }
    let address = destination.to_ip();
    if address.is_unspecified() || address.is_multicast() != is_group || path.udp_port == 0 || path.hop_limit == 0 {
        return Err(Cause::Invalid("a path needs a unicast destination, a UDP port and a hop limit above 0"));
    }
    Ok(Path { source: entry.slot, ..*path })
}

impl<L: Link> Device for SoftDevice<'_, L> {
    #[inline(always)]
    fn info(&self) -> DeviceInfo {
        let capabilities = self.engine.limits.capabilities();
        DeviceInfo { name: Name::new(NAME), node_guid: self.node_guid, ports: 1, capabilities }
    }

    fn port(&self, port: PortNumber) -> Result<Port> {
        check_port(port).map(|()| self.link.port()).map_err(Error::of("query a port"))
    }

    fn gid(&self, port: PortNumber, index: u8) -> Result<Option<GidEntry>> {
        check_port(port).map(|()| self.link.gid(index)).map_err(Error::of("read a GID"))
    }

    fn create_pd(&mut self) -> Result<Pd> {
        self.engine.create_pd().map_err(Error::of("create a protection domain"))
    }

    fn destroy_pd(&mut self, pd: Pd) -> Result<()> {
        self.engine.destroy_pd(pd).map_err(Error::of("destroy a protection domain"))
    }

    fn register(&mut self, pd: Pd, memory: Memory, access: Access) -> Result<Mr, RegisterError> {
        self.register_with(pd, RegionSpec::new(memory, access))
    }

    fn register_with(&mut self, pd: Pd, spec: RegionSpec) -> Result<Mr, RegisterError> {
        self.engine.register(pd, spec)
    }

    fn deregister(&mut self, mr: Mr) -> Result<Memory> {
        self.send_held_posts();
        self.engine.deregister(mr).inspect(|_| self.link.forget_region(mr)).map_err(Error::of("deregister memory"))
    }

    fn region(&self, mr: Mr) -> Result<RegionInfo> {
        self.engine.store.regions.get(mr).map(|region| region.info()).map_err(Error::of("query a region"))
    }

    fn expose(&mut self, mr: Mr, qp: Qp) -> Result<RemoteAddress> {
        self.engine.expose(mr, qp).map_err(Error::of("expose a region"))
    }

    fn read_region(&self, mr: Mr, offset: usize, into: &mut [u8]) -> Result<()> {
        let region = self.engine.store.regions.get(mr);
        let copied = region.and_then(|region| region.source.readable()?.read(offset, into).map_err(Cause::OutOfBounds));
        copied.map_err(Error::of("read a region"))
    }

    fn view_region(&self, mr: Mr, offset: usize, length: usize) -> Option<&[u8]> {
        // Firmware has no room for it.
        let source = &self.engine.store.regions.get(mr).ok().filter(|_| SHM)?.source;
        source.mapped.part(offset, length).ok().filter(|_| source.kind() == MemoryKind::Owned)
    }

    fn write_region(&mut self, mr: Mr, offset: usize, from: &[u8]) -> Result<()> {
        let region = self.engine.store.regions.get_mut(mr);
        region.and_then(|region| region.source.write(offset, from)).map_err(Error::of("write to a region"))
    }

    fn copy_region(&mut self, from: Sge, to: Mr, offset: usize) -> Result<()> {
        self.engine.store.regions.copy(from, to, offset).map_err(Error::of(COPY))
    }

    fn borrow_region(&mut self, mr: Mr) -> Result<BorrowedRegion> {
        let borrowed = self.engine.store.regions.get_mut(mr).and_then(|region| region.lend(mr));
        borrowed.inspect(|_| self.link.withdraw_loans(&|loan| loan.mr == mr)).map_err(Error::of("borrow a region"))
    }

    fn return_region(&mut self, borrowed: BorrowedRegion) -> Result<(), ReturnError> {
        let region = self.engine.store.regions.get_mut(borrowed.mr());
        borrowed.return_to(region.map(|region| &mut region.source))
    }

    fn create_window(&mut self, pd: Pd, kind: WindowKind) -> Result<(Mw, RemoteKey)> {
        if WINDOWS {
            self.engine.create_window(pd, kind).map_err(Error::of("create a memory window"))
        } else {
            Err(NO_WINDOWS)
        }
    }

    fn destroy_window(&mut self, mw: Mw) -> Result<()> {
        if WINDOWS {
            self.engine.destroy_window(mw).map_err(Error::of("destroy a memory window"))
        } else {
            Err(NO_WINDOWS)
        }
    }

    fn create_cq(&mut self, depth: u32) -> Result<Cq> {
        self.engine.store.completions.create(depth).map_err(Error::of("create a completion queue"))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.engine.store.completions.destroy(cq).map_err(Error::of("destroy a completion queue"))
    }

    fn resize_cq(&mut self, cq: Cq, depth: u32) -> Result<()> {
        self.engine.store.completions.resize(cq, depth).map_err(Error::of("resize a queue"))
    }

    fn poll_cq(&mut self, cq: Cq, completions: &mut [Completion]) -> Result<usize> {
        self.engine.poll_cq(cq, completions).map_err(Error::of("poll a completion queue"))
    }

    fn arm_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        let queue = self.engine.store.completions.get_mut(cq).map_err(Error::of("arm a completion queue"))?;
        // A request for any completion includes the solicited ones.
        if queue.armed != Some(Notify::Any) {
            queue.armed = Some(notify);
        }
        Ok(())
    }

    fn create_srq(&mut self, spec: &SrqSpec) -> Result<Srq> {
        self.engine.create_srq(spec).map_err(Error::of("create a shared receive queue"))
    }

    fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        self.engine.destroy_srq(srq).map_err(Error::of("destroy a shared receive queue"))
    }

    fn post_srq_recv(&mut self, srq: Srq, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.engine.post_srq_recv(srq, requests).map_err(PostError::of("post a shared receive"))
    }

    fn arm_srq(&mut self, srq: Srq, limit: u32) -> Result<()> {
        self.engine.arm_srq(srq, limit).map_err(Error::of("arm a shared receive queue"))
    }

    fn create_ah(&mut self, pd: Pd, path: &Path) -> Result<Ah> {
        let created = require(UD, NEEDS_UD)
            .and_then(|()| locate(path, &self.link, MULTICAST && self.engine.limits.attachments > 0))
            .and_then(|path| self.engine.create_ah(pd, &path));
        created.map_err(Error::of("create an address handle"))
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.engine.destroy_ah(ah).map_err(Error::of("destroy an address handle"))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<Qp> {
        self.engine.create_qp(spec).map_err(Error::of("create a queue pair"))
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.send_held_posts();
        let qpn = self.engine.destroy_qp(qp).map_err(Error::of("destroy a queue pair"))?;
        self.finish_qp(qpn);
        Ok(())
    }

    fn modify_qp(&mut self, qp: Qp, attrs: &QpAttrs) -> Result<()> {
        self.send_held_posts();
        let connected_to = self.engine.qps.get(qp.0).map(|qp| qp.common.settings.dest_qpn);
        let on_link = || {
            attrs.port.map_or(Ok(()), check_port)?;
            let Some(path) = &attrs.path else { return Ok(None) };
            let peer = attrs.dest_qpn.or(connected_to).unwrap_or_default();
            Ok(Some(self.link.complete_path(locate(path, &self.link, false)?, peer)))
        };
        self.engine.modify_qp(qp, attrs, &self.link.port(), on_link).map_err(Error::of("modify a queue pair"))?;
        self.engine.review_loans(&mut self.link);
        let common = &self.engine.qps[qp.0].common;
        if common.state == QpState::Reset {
            self.finish_qp(common.qpn);
        } else if attrs.sq_psn.is_some() {
            self.review_link(qp);
        }
        Ok(())
    }

    fn query_qp(&self, qp: Qp) -> Result<QpInfo> {
        self.engine.query_qp(qp).map_err(Error::of("query a queue pair"))
    }

    fn attach_multicast(&mut self, qp: Qp, group: Gid) -> Result<()> {
        if !MULTICAST {
            return Err(NO_MULTICAST);
        }
        self.engine.attach(qp, group, || self.link.join(group)).map_err(Error::of("attach to a group"))
    }

    fn detach_multicast(&mut self, qp: Qp, group: Gid) -> Result<()> {
        if !MULTICAST {
            return Err(NO_MULTICAST);
        }
        self.engine.detach(qp, group).map_err(Error::of("detach from a group"))?;
        if !self.engine.is_member(group) {
            self.link.leave(group);
        }
        Ok(())
    }

    fn statistics(&self, qp: Qp) -> Result<Statistics> {
        let qp = self.engine.qps.get(qp.0).ok_or(Error::new("query a queue pair", STALE_QP))?;
        let uses_shm = SHM && (qp.common.uses_shm() || self.link.shares_memory(&qp.common.settings.path));
        let link = Some(self.link.kind(qp.common.qpn)).filter(|kind| *kind == LinkKind::Tcp || !uses_shm);
        let mut statistics =
            Statistics::new(Name::new(NAME), link.unwrap_or(LinkKind::Shm), qp.common.settings.path_mtu);
        qp.describe(&mut statistics, &self.engine.store);
        Ok(statistics)
    }

    fn deepen_qp(&mut self, qp: Qp, send_depth: u32, recv_depth: u32) -> Result<()> {
        self.engine.deepen_qp(qp, send_depth, recv_depth).map_err(Error::of("resize a queue"))
    }

    fn places_in_order(&self, _qp: Qp) -> bool {
        true
    }

    fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        self.engine.post_send(qp, requests).map_err(PostError::of("post a send"))
    }

    fn check_send(&self, qp: Qp, request: &SendRequest<'_>, ahead: u32) -> Result<()> {
        if DROP_IN {
            self.engine.check_send(qp, request, ahead).map_err(Error::of("post a send"))
        } else {
            Err(Error::new("check a send", Cause::Unsupported("it without the cargo feature `drop-in`")))
        }
    }

    fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.engine.post_recv(qp, requests).map_err(PostError::of("post a receive"))
    }

    fn poll_event(&mut self) -> Result<Option<Event>> {
        Ok(self.engine.poll_event())
    }

    fn progress(&mut self, now: Instant) -> Option<Instant> {
        let engine = &mut self.engine;
        engine.set_time(now);
        // Packets come first, so that an answer which is waiting stops its timer.
        let more = self.link.receive_verified(now, &mut |datagram| engine.handle_packet(datagram))
            | (SHM && self.link.receive_by_shm(now, &mut |packet| engine.handle_shm_packet(packet)));
        engine.handle_timeout();
        self.link.report_unreachable(now, UnreachableSink(engine));
        earliest(self.transmit(now), more.then_some(now))
    }

    fn counters(&self) -> Option<Counters> {
        let mut counters = *self.engine.store.counters.get()?;
        counters.link_errors += self.link.errors();
        Some(counters)
    }

    fn gid_changes(&self) -> u32 {
        self.engine.gid_changes.count
    }
}

impl<L> fmt::Debug for SoftDevice<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SoftDevice").field("limits", &self.engine.limits).finish_non_exhaustive()
    }
}
