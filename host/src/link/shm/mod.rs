//! The shm link: rings in shared memory, to the devices that this user has in the same network namespace.
//!
//! A device listens on a Unix socket that is named after its UDP address. So whoever has a packet for that address finds
//! the device with no handshake, and writes to the ring before the device has answered. docs/protocols/shm.md has more.

mod loans;
mod peer;
pub(crate) mod socket;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use peer::{Peer, State};
use rustix::event::epoll;
use slab::Slab;
use socket::{Address, Socket};
use verbcore_core::qp::Path;
use verbcore_core::soft::{Link, Loan, ShmPacket, Transmit};
use verbcore_core::types::{Instant, ProcessSlot, Qpn, ROCE_UDP_PORT};
use verbcore_core::verbs::Mr;

use crate::descriptors::Permit;
use crate::os;

/// How often a device that does not sleep looks for calls, wake-ups and peers that have ended.
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// A ring that has been empty for this long is no longer polled.
const IDLE: Duration = Duration::from_millis(10);
/// An address that had no device is tried again after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The same for a device that has hung up on a call. Each try loses the packets that follow the call.
const REFUSAL_LASTS: Duration = Duration::from_secs(600);
const EVENTS: usize = 64;
const LISTENER: u64 = u64::MAX;
/// Only a switch sets the ECN bits.
const DSCP: u8 = !0b11;

#[derive(Clone, Copy, PartialEq, Eq)]
struct PeerId(usize);

pub(crate) struct ShmLink {
    own: Address,
    /// Whether the top byte of a QPN says which of an address's processes has it, as under `verbcore run`.
    pub has_process_slots: bool,
    /// It is readable when the listener or a peer's socket is.
    poller: Arc<OwnedFd>,
    _permit: Permit,
    /// There is none while the process is short of descriptors.
    listener: Option<Socket>,
    peers: Slab<Peer>,
    /// `None` for an address that only another link reaches.
    routes: HashMap<Address, Option<PeerId>>,
    /// Until when each of those stays so.
    refusals: HashMap<Address, Instant>,
    last_route: Option<(Address, Option<PeerId>)>,
    active: Vec<PeerId>,
    unpublished: Vec<PeerId>,
    next_poll: Instant,
    next_retry: Instant,
    /// Packets for which a ring had no room.
    errors: u64,
}

impl ShmLink {
    /// `udp` is the link whose address it takes.
    pub fn new(udp: &dyn Link) -> io::Result<Self> {
        let gid = udp.gid(0).ok_or(ErrorKind::AddrNotAvailable)?.slot.gid;
        let mut link = Self {
            own: Address { gid, port: udp.port().udp_port },
            has_process_slots: false,
            _permit: Permit::for_socket().ok_or(rustix::io::Errno::MFILE)?,
            poller: Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            listener: None,
            peers: Slab::new(),
            routes: HashMap::new(),
            refusals: HashMap::new(),
            last_route: None,
            active: Vec::new(),
            unpublished: Vec::new(),
            next_poll: Instant::default(),
            next_retry: Instant::default(),
            errors: 0,
        };
        // A kernel that cannot seal a ring must not be called.
        verbcore_linux::shm::Rings::new(0)?;
        link.listen().map(|()| link)
    }

    pub fn descriptor(&self) -> &Arc<OwnedFd> {
        &self.poller
    }

    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// Whether any ring is being polled.
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Spins for about a microsecond, and returns whether a ring has a packet.
    #[inline]
    pub fn watch(&self) -> bool {
        const LOOKS: usize = 256;
        let mut rings = self.active.iter().map(|id| &self.peers[id.0].rings).cycle().take(LOOKS);
        rings.any(verbcore_linux::shm::Rings::has_record)
    }

    pub fn reaches(&self, path: &Path) -> bool {
        matches!(self.routes.get(&Address { gid: path.destination, port: path.udp_port }), Some(Some(_)))
    }

    /// Returns false if another link must take the packet.
    #[inline]
    pub fn send(&mut self, now: Instant, packet: &Transmit<'_>) -> bool {
        let envelope = packet.envelope();
        let mut address = Address { gid: envelope.destination, port: envelope.destination_port };
        if self.has_process_slots && address.port == ROCE_UDP_PORT {
            // A connection manager's message names its process in its payload, which the UDP link reads.
            if packet.receiver() == Qpn::MANAGEMENT {
                return false;
            }
            address.port = ProcessSlot::of_qpn(packet.receiver()).map_or(address.port, ProcessSlot::udp_port);
        }
        let route = match self.last_route {
            Some((last, None)) if last == address => None,
            Some((last, Some(id))) if last == address && now < self.peers[id.0].alive_at + POLL_INTERVAL => Some(id),
            _ => self.find_route(address, now),
        };
        let Some(id) = route else { return false };
        let peer = &mut self.peers[id.0];
        self.errors += u64::from(!peer.send(packet, envelope.traffic_class & DSCP));
        if !mem::replace(&mut peer.has_unpublished, true) {
            self.unpublished.push(id);
        }
        true
    }

    #[inline(never)]
    fn find_route(&mut self, address: Address, now: Instant) -> Option<PeerId> {
        // Another process may have taken the address of one that has ended since it was last heard.
        if let Some(&Some(id)) = self.routes.get(&address)
            && now >= self.peers[id.0].alive_at + POLL_INTERVAL
        {
            self.peers[id.0].alive_at = now;
            if self.peers[id.0].socket.has_hung_up() {
                self.read_socket(id);
                self.remove_route(id);
            }
        }
        let route = self.routes.get(&address).copied().unwrap_or_else(|| {
            let dialled = Socket::dial(address).and_then(|socket| self.add(socket, Some(address), now));
            if let Err(error) = dialled.as_ref().map_err(io::Error::kind)
                && error != ErrorKind::ConnectionRefused
            {
                note!(Debug, "no shared memory with {}, UDP port {}: {error}", address.gid.to_ip(), address.port);
            }
            *self.routes.entry(address).or_insert(dialled.ok())
        });
        self.last_route.insert((address, route)).1
    }

    fn remove_route(&mut self, id: PeerId) {
        let peer = &self.peers[id.0];
        if let Some(address) = peer.address.filter(|address| self.routes.get(address) == Some(&Some(id))) {
            // One that never answered, or broke the protocol, would do so again.
            if peer.state == State::Broken || !peer.rings.is_attached() {
                self.routes.insert(address, None);
                self.refusals.insert(address, peer.alive_at + REFUSAL_LASTS);
            } else {
                self.routes.remove(&address);
            }
            self.last_route = None;
        }
    }

    /// Ends a batch of sends.
    #[inline]
    pub fn flush(&mut self) {
        if !self.unpublished.is_empty() {
            self.publish();
        }
    }

    #[inline(never)]
    fn publish(&mut self) {
        while let Some(id) = self.unpublished.pop() {
            self.peers[id.0].publish();
            // An answer is likely.
            self.activate(id);
        }
    }

    /// Returns whether more may wait.
    #[inline]
    pub fn receive(&mut self, now: Instant, is_thorough: bool, deliver: &mut impl FnMut(&ShmPacket<'_>)) -> bool {
        let mut has_more = (is_thorough || now >= self.next_poll) && self.poll(now);
        // Backwards, because one that has ended leaves the list.
        for place in (0..self.active.len()).rev() {
            let peer = &mut self.peers[self.active[place].0];
            let was_open = peer.state == State::Open;
            let (count, is_cut_short) = peer.receive(deliver);
            if count > 0 && was_open {
                peer.alive_at = now;
            }
            has_more |= is_cut_short || (was_open && peer.state != State::Open);
            if !was_open && !is_cut_short {
                self.remove(place);
            }
        }
        has_more
    }

    /// From now on each packet makes the descriptor readable. Returns false if some wait already.
    #[inline]
    pub fn prepare_sleep(&mut self) -> bool {
        self.active.is_empty() || {
            self.deactivate(|_| true);
            self.active.is_empty()
        }
    }

    pub fn withdraw_loans(&mut self, is_over: &dyn Fn(Loan) -> bool) {
        self.peers.iter_mut().for_each(|(_, peer)| peer.withdraw_loans(is_over));
    }

    pub fn forget_region(&mut self, mr: Mr) {
        self.peers.iter_mut().for_each(|(_, peer)| peer.forget_region(mr));
    }

    #[inline]
    fn activate(&mut self, id: PeerId) {
        if !mem::replace(&mut self.peers[id.0].is_active, true) {
            self.active.push(id);
        }
    }

    fn deactivate(&mut self, is_idle: impl Fn(&Peer) -> bool) {
        self.active.retain(|id| {
            let peer = &mut self.peers[id.0];
            peer.is_active = !(peer.state == State::Open && is_idle(peer) && peer.rings.prepare_sleep());
            peer.is_active
        });
    }

    /// Returns whether more events may wait.
    #[inline(never)]
    fn poll(&mut self, now: Instant) -> bool {
        if now >= self.next_retry {
            self.refusals.retain(|_, until| now < *until);
            self.routes.retain(|address, route| route.is_some() || self.refusals.contains_key(address));
            (self.last_route, self.next_retry) = (None, now + RETRY_INTERVAL);
            _ = self.listener.is_none().then(|| self.listen());
        }
        self.deactivate(|peer| now.since(peer.alive_at) >= IDLE);
        let events = os::ready_keys::<EVENTS>(self.poller.as_fd());
        for key in events.iter().copied() {
            match key {
                LISTENER => self.accept_all(now),
                id => self.read_socket(PeerId(id as usize)),
            }
        }
        self.next_poll = if events.len() == EVENTS { now } else { now + POLL_INTERVAL };
        events.len() == EVENTS
    }

    fn read_socket(&mut self, id: PeerId) {
        let peer = &mut self.peers[id.0];
        peer.read_socket();
        match (peer.state, peer.address) {
            (State::Open, Some(address)) => {
                // If both sides have dialled, each goes on writing to its own call, which keeps its packets in order.
                self.routes.entry(address).or_default().get_or_insert(id);
                self.refusals.remove(&address);
                self.last_route = None;
            }
            _ => self.remove_route(id),
        }
        self.activate(id);
    }

    fn listen(&mut self) -> io::Result<()> {
        let listener = Socket::listen(self.own)?;
        epoll::add(&self.poller, &listener, epoll::EventData::new_u64(LISTENER), epoll::EventFlags::IN)?;
        self.listener = Some(listener);
        Ok(())
    }

    fn accept_all(&mut self, now: Instant) {
        let Some(listener) = self.listener.take() else { return };
        let mut is_closing = false;
        let failure = loop {
            match listener.accept() {
                Ok(Some(socket)) => match self.add(socket, None, now) {
                    Ok(id) => self.read_socket(id),
                    Err(error) => break error,
                },
                Ok(None) => {}
                Err(error) => break error,
            }
            if !is_closing && Permit::for_socket().is_none() {
                listener.stop_listening();
                is_closing = true;
            }
        };
        if failure.kind() == ErrorKind::WouldBlock && !is_closing {
            self.listener = Some(listener);
        } else {
            note!(Info, "further processes on this host get UDP, because descriptors or memory are short");
            _ = epoll::delete(&self.poller, &listener);
        }
    }

    fn add(&mut self, socket: Socket, address: Option<Address>, now: Instant) -> io::Result<PeerId> {
        let (peer, place) = (Peer::new(socket, self.own, address, now)?, self.peers.vacant_entry());
        let id = PeerId(place.key());
        epoll::add(&self.poller, &peer.socket, epoll::EventData::new_u64(id.0 as u64), epoll::EventFlags::IN)?;
        place.insert(peer);
        Ok(id)
    }

    /// `place` is in `active`.
    #[cold]
    fn remove(&mut self, place: usize) {
        let id = self.active.swap_remove(place);
        self.remove_route(id);
        self.unpublished.retain(|other| *other != id);
        let peer = self.peers.remove(id.0);
        if peer.state == State::Broken {
            note!(Warn, "the shared memory of a process on this host is unusable, so that gets UDP");
        }
        _ = epoll::delete(&self.poller, &peer.socket);
    }
}
