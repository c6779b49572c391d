//! The one link that a hosted software device sees. It gives each packet to the link that reaches its peer.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use verbcore_core::qp::Path;
use verbcore_core::soft::{Link, Loan, Payloads, ShmPacket, Transmit, Unreachable, UnreachableSink};
use verbcore_core::types::{Gid, GidEntry, Instant, Port, Qpn, earliest};
use verbcore_core::verbs::{Cause, LinkKind, Mr};
use verbcore_core::wire::{Datagram, HiddenFields};

use super::faults::FaultInjector;
use super::multicast::Multicast;
use super::pcap::Capture;
use super::shm::ShmLink;
use super::tcp::TcpLink;
use super::{Faults, Links};

/// While only rings have packets, the sockets are read this often, because each look is a system call.
const SOCKET_INTERVAL: Duration = Duration::from_micros(100);
/// After a packet from a socket, or one to it, they are read at every turn for this long.
const SOCKETS_STAY_BUSY: Duration = Duration::from_millis(10);

pub(crate) struct LinkSelector {
    /// UDP or raw Ethernet. It has the port and the addresses, and carries all that has no other link.
    base: Box<dyn Link + Send>,
    pub shm: Option<ShmLink>,
    sockets_busy_until: Instant,
    next_socket_read: Instant,
    is_thorough: bool,
    /// Whether the tcp link's poller has the others' descriptors, and reports each event once.
    is_combined: bool,
    /// It is made when it is first needed.
    tcp: Option<TcpLink>,
    pub allowed: Links,
    capture: Option<Capture>,
    faults: Option<FaultInjector>,
    /// It is made when it is first needed too.
    multicast: Option<Multicast>,
    /// Whether multicast may leave this host.
    pub is_on_network: bool,
    /// Packets that only UDP could have carried, where that is not allowed.
    refused: u64,
    unreachable: Vec<Unreachable>,
}

fn address_of(link: &dyn Link) -> Option<IpAddr> {
    link.gid(0).map(|entry| entry.slot.gid.to_ip())
}

impl LinkSelector {
    pub fn new(base: Box<dyn Link + Send>, mut allowed: Links, capture: Option<Capture>, faults: Faults) -> Self {
        let (faults, is_on_network) =
            (FaultInjector::new(faults), !address_of(&*base).is_none_or(|own| own.is_loopback()));
        let shm = (allowed.shm && capture.is_none() && faults.is_none()).then(|| ShmLink::new(&*base));
        let shm = shm.and_then(|shm| shm.inspect_err(|error| note!(Debug, "there is no shm link: {error}")).ok());
        allowed.shm = shm.is_some();
        Self {
            base,
            shm,
            sockets_busy_until: Instant::default(),
            next_socket_read: Instant::default(),
            is_thorough: false,
            is_combined: false,
            tcp: None,
            allowed,
            capture,
            faults,
            multicast: None,
            is_on_network,
            refused: 0,
            unreachable: Vec::new(),
        }
    }

    /// From now on every packet makes a descriptor readable. Returns false if some wait already.
    #[inline]
    pub fn prepare_sleep(&mut self) -> bool {
        self.shm.as_mut().is_none_or(ShmLink::prepare_sleep)
    }

    /// The same for a program that may sleep on the combined descriptor at any moment. Packets that wait make that readable.
    pub fn prepare_event_loop(&mut self) {
        if self.is_combined && !self.prepare_sleep() {
            self.tcp.iter().for_each(|tcp| _ = tcp.make_readable());
        }
    }

    /// Makes the next `receive` read every descriptor, as it must after a poller has reported them.
    #[inline]
    pub fn be_thorough(&mut self) {
        self.is_thorough = true;
    }

    #[inline]
    fn may_skip_sockets(&self, now: Instant) -> bool {
        !self.is_thorough
            && (self.sockets_busy_until..self.next_socket_read).contains(&now)
            && self.shm.as_ref().is_some_and(ShmLink::is_active)
    }

    /// If only rings have had packets lately, spins for a moment, and returns whether another has come.
    #[inline]
    pub fn watch_rings(&self) -> bool {
        self.sockets_busy_until < self.next_socket_read && self.shm.as_ref().is_some_and(ShmLink::watch)
    }

    /// Afterwards, sleep on [`LinkSelector::pollers`] too.
    pub fn tcp(&mut self) -> io::Result<&mut TcpLink> {
        Ok(match &mut self.tcp {
            Some(tcp) => tcp,
            none => none.insert(TcpLink::new()?),
        })
    }

    /// One is readable when a link other than the first has work.
    pub fn pollers(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        self.tcp.iter().map(TcpLink::descriptor).chain(self.shm.iter().map(ShmLink::descriptor))
    }

    /// Gives one descriptor that stands for the first link's and for all pollers, later ones too.
    pub fn combine(&mut self, descriptor: impl AsFd) -> io::Result<Arc<OwnedFd>> {
        let shm = self.shm.as_ref().map(|shm| shm.descriptor().clone());
        (self.is_combined, self.is_thorough) = (true, true);
        let tcp = self.tcp()?;
        shm.map_or(Ok(()), |shm| tcp.watch_also(shm))?;
        tcp.watch_also(descriptor).map(|()| tcp.descriptor().clone())
    }

    pub fn is_relaying(&self) -> bool {
        self.tcp.as_ref().is_some_and(TcpLink::is_relaying)
    }

    /// Raw Ethernet has none.
    pub fn has_multicast(&self) -> bool {
        self.allowed.udp && self.base.kind(Qpn::MULTICAST) == LinkKind::Udp
    }

    fn multicast(&mut self) -> io::Result<&mut Multicast> {
        Ok(match &mut self.multicast {
            Some(multicast) => multicast,
            none => none.insert(Multicast::new(address_of(&*self.base).filter(|_| self.is_on_network))?),
        })
    }

    #[cold]
    fn send_to_group(&mut self, now: Instant, packet: &Transmit<'_>) {
        let group = packet.envelope().destination;
        match self
            .multicast()
            .and_then(|multicast| multicast.send_on_host(packet).map(|()| multicast.is_on_network(group)))
        {
            Ok(true) => self.base.send(now, packet),
            Ok(false) => {}
            Err(_) => self.refused += 1,
        }
    }

    #[inline(always)]
    fn receive_all(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        // The poller comes first, because it may take the news of a packet in a socket.
        let has_more = self.tcp.as_mut().is_some_and(|tcp| {
            tcp.receive(deliver) | self.multicast.as_ref().is_some_and(|multicast| multicast.receive(deliver))
        });
        // A socket that is not read would stay readable.
        has_more | if self.allowed.udp { self.base.receive(now, deliver) } else { self.base.receive(now, &mut |_| ()) }
    }

    #[cold]
    fn receive_with_faults(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let Some(mut faults) = self.faults.take() else { return false };
        faults.release(now, deliver);
        let has_more = self.receive_all(now, &mut |datagram| faults.pass(now, datagram, deliver));
        self.faults = Some(faults);
        has_more
    }

    #[cold]
    fn refuse(&mut self, packet: &Transmit<'_>) {
        if self.refused == 0 {
            let peer = packet.envelope().destination.to_ip();
            note!(Warn, "the peer at {peer} has ended, or only UDP reaches it and VERBCORE_LINKS leaves that out");
        }
        self.refused += 1;
        // A peer that has been heard has ended, then, and no ICMP error will say so.
        self.unreachable.extend(Unreachable::new(&packet.envelope(), packet.headers()));
    }
}

impl Link for LinkSelector {
    fn port(&self) -> Port {
        self.base.port()
    }

    fn gid(&self, index: u8) -> Option<GidEntry> {
        self.base.gid(index)
    }

    #[inline(always)]
    fn receive(&mut self, now: Instant, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        if self.faults.is_none() { self.receive_all(now, deliver) } else { self.receive_with_faults(now, deliver) }
    }

    #[inline]
    fn receive_verified(
        &mut self,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>) -> Option<HiddenFields>,
    ) -> bool {
        if self.may_skip_sockets(now) {
            return false;
        }
        if self.capture.is_none() {
            let mut has_packet = false;
            let has_more = self.receive(now, &mut |datagram| (_, has_packet) = (deliver(datagram), true));
            self.next_socket_read = now + SOCKET_INTERVAL;
            if has_packet {
                self.sockets_busy_until = now + SOCKETS_STAY_BUSY;
            }
            return has_more;
        }
        let mut capture = self.capture.take();
        let has_more = self.receive(now, &mut |datagram| {
            let verified = deliver(datagram);
            capture.iter_mut().for_each(|capture| capture.record_received(datagram, verified));
        });
        self.capture = capture;
        has_more
    }

    #[inline]
    fn report_unreachable(&mut self, now: Instant, mut sink: UnreachableSink<'_, '_>) {
        // A packet that is held may be the ACK that a peer sent before it ended.
        if self.faults.as_ref().is_some_and(|faults| faults.deadline().is_some()) {
            return;
        }
        self.tcp.iter_mut().for_each(|tcp| tcp.report_unreachable(&mut sink));
        if !self.unreachable.is_empty() {
            sink.report_only(&mut std::mem::take(&mut self.unreachable));
        }
        self.base.report_unreachable(now, sink);
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        self.tcp.as_mut().is_none_or(TcpLink::is_ready) && self.base.is_ready()
    }

    #[inline(never)]
    fn send(&mut self, now: Instant, packet: &Transmit<'_>) {
        self.capture.iter_mut().for_each(|capture| capture.record_sent(packet));
        self.sockets_busy_until = now + SOCKETS_STAY_BUSY;
        match &mut self.tcp {
            Some(tcp) if tcp.carries(packet.sender()) => tcp.send(packet),
            _ if !self.allowed.udp => self.refuse(packet),
            _ if packet.receiver() == Qpn::MULTICAST && packet.envelope().destination.is_multicast() => {
                self.send_to_group(now, packet)
            }
            _ => self.base.send(now, packet),
        }
    }

    fn is_mid_batch(&self) -> bool {
        self.base.is_mid_batch()
    }

    #[inline]
    fn room_in_batch(&self) -> u32 {
        let is_all_udp =
            self.allowed.udp && self.capture.is_none() && !self.tcp.as_ref().is_some_and(TcpLink::has_lanes);
        if is_all_udp { self.base.room_in_batch() } else { 1 }
    }

    #[inline]
    fn flush(&mut self, now: Instant, payloads: Payloads<'_>) -> Option<Instant> {
        self.shm.iter_mut().for_each(ShmLink::flush);
        self.capture.iter_mut().for_each(Capture::flush);
        let has_work = self.tcp.as_mut().is_some_and(TcpLink::flush) || !self.unreachable.is_empty();
        let held = self.faults.as_ref().and_then(FaultInjector::deadline);
        earliest(self.base.flush(now, payloads), if has_work { Some(now) } else { held })
    }

    fn errors(&self) -> u64 {
        let others = self.tcp.iter().map(TcpLink::errors).chain(self.shm.iter().map(ShmLink::errors));
        self.base.errors() + self.refused + others.sum::<u64>()
    }

    fn kind(&self, qp: Qpn) -> LinkKind {
        if self.tcp.as_ref().is_some_and(|tcp| tcp.carries(qp)) { LinkKind::Tcp } else { self.base.kind(qp) }
    }

    fn forget(&mut self, qp: Qpn) {
        self.tcp.iter_mut().for_each(|tcp| tcp.detach(qp));
    }

    fn join(&mut self, group: Gid) -> Result<(), Cause> {
        if !self.has_multicast() {
            return self.base.join(group);
        }
        let joined = self.tcp().map(drop).and(self.multicast().map(drop)).and_then(|()| {
            match (&self.tcp, &mut self.multicast) {
                (Some(poller), Some(multicast)) => {
                    multicast.join(group)?.try_for_each(|socket| poller.watch_also(socket))
                }
                _ => Ok(()),
            }
        });
        joined.map_err(|error| {
            self.leave(group);
            note!(Warn, "cannot join the group {}: {error}", group.to_ip());
            Cause::Driver("the system refused the group; check that no rxe device has UDP port 4791, and `ulimit -n`")
        })
    }

    fn leave(&mut self, group: Gid) {
        self.multicast.iter_mut().for_each(|multicast| multicast.leave(group));
    }

    fn complete_path(&self, path: Path, peer: Qpn) -> Path {
        self.base.complete_path(path, peer)
    }

    #[inline]
    fn receive_by_shm(&mut self, now: Instant, deliver: &mut impl FnMut(&ShmPacket<'_>)) -> bool {
        let is_thorough = std::mem::replace(&mut self.is_thorough, self.is_combined);
        // A device with nothing else to do can afford to look each time.
        let is_idle = |shm: &ShmLink| !shm.is_active() && now >= self.sockets_busy_until;
        self.shm.as_mut().is_some_and(|shm| shm.receive(now, is_thorough || is_idle(shm), deliver))
    }

    #[inline]
    fn send_by_shm(&mut self, now: Instant, packet: &Transmit<'_>) -> bool {
        // Behind NAT, a peer may have the address of a device on this host.
        let has_stream = self.tcp.as_ref().is_some_and(|tcp| tcp.carries(packet.sender()));
        !has_stream && self.shm.as_mut().is_some_and(|shm| shm.send(now, packet))
    }

    fn shares_memory(&self, path: &Path) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.reaches(path))
    }

    fn withdraw_loans(&mut self, is_over: &dyn Fn(Loan) -> bool) {
        self.shm.iter_mut().for_each(|shm| shm.withdraw_loans(is_over));
    }

    fn forget_region(&mut self, mr: Mr) {
        self.shm.iter_mut().for_each(|shm| shm.forget_region(mr));
    }
}
