//! The tcp link: one device's lanes in any number of tunnels.
//!
//! Each packet travels with the IP and UDP headers that it would have had, so the engine checks it as any other.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{io, mem};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use verbcore_core::soft::{Transmit, Unreachable, UnreachableSink};
use verbcore_core::types::{Qpn, Transport};
use verbcore_core::wire::{Bth, Datagram, MAX_PACKET};

use super::{Lane, Tunnel};
use crate::time::Deadline;

const SCRATCH: usize = 256 << 10;
const EVENTS: usize = 64;
/// The reads in one call, so that sending gets its turn.
const READ_BUDGET: usize = 16;
/// The device's other peers wait meanwhile.
const UC_PATIENCE: Duration = Duration::from_millis(500);
/// For the events that name no tunnel.
const OTHER: Token = Token(usize::MAX);

/// A tunnel's descriptor, which no other has while this link holds it.
type TunnelId = usize;

fn id_of(tunnel: &Tunnel) -> TunnelId {
    tunnel.descriptor().as_raw_fd() as usize
}

/// Where a lane's packets go.
#[derive(Clone, Copy, PartialEq)]
enum Sink {
    QueuePair(Qpn),
    /// To the same lane of this other tunnel.
    Relay(TunnelId),
}

struct Attached {
    tunnel: Arc<Tunnel>,
    lanes: HashMap<Lane, Sink>,
    /// Whether it is in `ready`, and whether in `unflushed`.
    is_ready: bool,
    is_unflushed: bool,
    /// Whether UC has waited for it in vain.
    is_stuck: bool,
}

/// The tunnels that another thread has read packets from for this link.
struct Woken {
    tunnels: Mutex<Vec<TunnelId>>,
    poller: mio::Waker,
}

struct TunnelWaker(TunnelId, Arc<Woken>);

impl Wake for TunnelWaker {
    fn wake(self: Arc<Self>) {
        let mut tunnels = self.1.tunnels.lock().unwrap_or_else(PoisonError::into_inner);
        if tunnels.last() != Some(&self.0) {
            tunnels.push(self.0);
            // It fails only in a forked child.
            _ = self.1.poller.wake();
        }
    }
}

pub(crate) struct TcpLink {
    poll: Poll,
    events: Events,
    descriptor: Arc<OwnedFd>,
    woken: Arc<Woken>,
    tunnels: HashMap<TunnelId, Attached>,
    routes: HashMap<Qpn, (TunnelId, Lane)>,
    ready: VecDeque<TunnelId>,
    unflushed: Vec<TunnelId>,
    scratch: Box<[u8]>,
    /// Requests for tunnels that have ended.
    unreachable: Vec<Unreachable>,
    /// The tunnel that UC has filled, and until when the device waits for it.
    filled: Option<(TunnelId, Deadline)>,
    errors: u64,
}

impl TcpLink {
    pub(super) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let woken = Woken { tunnels: Mutex::default(), poller: mio::Waker::new(poll.registry(), OTHER)? };
        Ok(Self {
            descriptor: Arc::new(poll.registry().as_fd().try_clone_to_owned()?),
            poll,
            events: Events::with_capacity(EVENTS),
            woken: Arc::new(woken),
            tunnels: HashMap::new(),
            routes: HashMap::new(),
            ready: VecDeque::new(),
            unflushed: Vec::new(),
            scratch: vec![0; SCRATCH].into(),
            unreachable: Vec::new(),
            filled: None,
            errors: 0,
        })
    }

    pub(super) fn descriptor(&self) -> &Arc<OwnedFd> {
        &self.descriptor
    }

    pub(super) fn make_readable(&self) -> io::Result<()> {
        self.woken.poller.wake()
    }

    pub(super) fn watch_also(&self, descriptor: impl AsFd) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&descriptor.as_fd().as_raw_fd()), OTHER, Interest::READABLE)
    }

    /// From now on, and until it is reset or destroyed, the queue pair's packets take this lane.
    pub fn attach(&mut self, qp: Qpn, tunnel: &Arc<Tunnel>, lane: Lane) -> io::Result<()> {
        self.detach(qp);
        let id = self.open(tunnel, lane, Sink::QueuePair(qp))?;
        self.routes.insert(qp, (id, lane));
        Ok(())
    }

    /// Passes the packets of this lane between two tunnels, until one of them ends.
    pub fn relay(&mut self, [one, other]: [&Arc<Tunnel>; 2], lane: Lane) -> io::Result<()> {
        let id = self.open(one, lane, Sink::Relay(id_of(other)))?;
        self.open(other, lane, Sink::Relay(id)).map(drop).inspect_err(|_| self.close(id, lane))
    }

    pub(super) fn is_relaying(&self) -> bool {
        self.tunnels.values().any(|attached| attached.lanes.values().any(|sink| matches!(sink, Sink::Relay(_))))
    }

    pub(super) fn detach(&mut self, qp: Qpn) {
        self.routes.remove(&qp).into_iter().for_each(|(id, lane)| self.close(id, lane));
    }

    fn open(&mut self, tunnel: &Arc<Tunnel>, lane: Lane, sink: Sink) -> io::Result<TunnelId> {
        let id = id_of(tunnel);
        if !self.tunnels.contains_key(&id) {
            let (source, both) =
                (&mut SourceFd(&tunnel.descriptor().as_raw_fd()), Interest::READABLE | Interest::WRITABLE);
            self.poll.registry().register(source, Token(id), both)?;
        }
        let new = || Attached {
            tunnel: tunnel.clone(),
            lanes: HashMap::new(),
            is_ready: false,
            is_unflushed: false,
            is_stuck: false,
        };
        if let Some(Sink::QueuePair(former)) = self.tunnels.entry(id).or_insert_with(new).lanes.insert(lane, sink) {
            self.routes.remove(&former);
        }
        tunnel.open_lane(lane, Waker::from(Arc::new(TunnelWaker(id, self.woken.clone()))));
        Ok(id)
    }

    fn close(&mut self, id: TunnelId, lane: Lane) {
        let Some(attached) = self.tunnels.get_mut(&id) else { return };
        attached.lanes.remove(&lane);
        attached.tunnel.close_lane(lane);
        if attached.lanes.is_empty() {
            // The stream may stay open for its owner.
            _ = self.poll.registry().deregister(&mut SourceFd(&attached.tunnel.descriptor().as_raw_fd()));
            self.tunnels.remove(&id);
        }
    }

    #[inline]
    pub(super) fn carries(&self, qp: Qpn) -> bool {
        self.has_lanes() && self.routes.contains_key(&qp)
    }

    #[inline]
    pub(super) fn has_lanes(&self) -> bool {
        !self.routes.is_empty()
    }

    /// Returns whether more may wait.
    pub(super) fn receive(&mut self, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        // Only a signal makes it fail, and the events then stay.
        let has_failed = self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_err();
        let woken = mem::take(&mut *self.woken.tunnels.lock().unwrap_or_else(PoisonError::into_inner));
        for id in self.events.iter().map(|event| event.token().0).chain(woken) {
            if self.tunnels.get_mut(&id).is_some_and(|attached| !mem::replace(&mut attached.is_ready, true)) {
                self.ready.push_back(id);
            }
        }
        for _ in 0..self.ready.len().min(READ_BUDGET) {
            self.ready.pop_front().into_iter().for_each(|id| self.read(id, deliver));
        }
        has_failed || self.events.iter().count() == EVENTS || !self.ready.is_empty()
    }

    fn read(&mut self, id: TunnelId, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        let Some(Attached { tunnel, lanes, is_ready, .. }) = self.tunnels.get_mut(&id) else { return };
        // Two tunnels are never locked at once.
        let mut relayed = Vec::new();
        *is_ready = tunnel.receive(lanes.keys().copied(), &mut self.scratch, &mut |lane, bytes| {
            match lanes.get(&lane) {
                // A peer reaches only the queue pair that it is connected to.
                Some(Sink::QueuePair(qp)) => match Datagram::parse(bytes) {
                    Ok(datagram) if Bth::destination(datagram.payload) == Some(*qp) => deliver(&datagram),
                    _ => self.errors += 1,
                },
                Some(Sink::Relay(to)) => relayed.push((*to, lane, bytes.to_vec())),
                None => return false,
            }
            true
        });
        self.ready.extend(is_ready.then_some(id));
        let has_ended = !*is_ready && tunnel.has_ended();
        let relay_of =
            |(lane, sink): (&Lane, &Sink)| if let Sink::Relay(to) = sink { Some((*to, *lane)) } else { None };
        let ended: Vec<_> = if has_ended { lanes.iter().filter_map(relay_of).collect() } else { Vec::new() };
        for (to, lane, packet) in relayed {
            self.queue(to, lane, packet.len(), |place| place.copy_from_slice(&packet));
        }
        for (to, lane) in ended {
            [id, to].into_iter().for_each(|id| self.close(id, lane));
        }
    }

    /// Returns false if the packet is lost.
    fn queue(&mut self, id: TunnelId, lane: Lane, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let attached = self.tunnels.get_mut(&id).filter(|attached| attached.tunnel.send_packet(lane, length, fill));
        let Some(attached) = attached else {
            self.errors += 1;
            return false;
        };
        self.unflushed.extend((!mem::replace(&mut attached.is_unflushed, true)).then_some(id));
        true
    }

    /// UC has no window, so the device waits while a tunnel that it has filled still moves.
    #[inline]
    pub(super) fn is_ready(&mut self) -> bool {
        let Some((id, patience)) = self.filled else { return true };
        if let Some(attached) = self.tunnels.get_mut(&id).filter(|attached| attached.tunnel.is_filling()) {
            attached.is_stuck = patience.left().is_none();
            if !attached.is_stuck {
                return false;
            }
        }
        self.filled = None;
        true
    }

    pub(super) fn send(&mut self, packet: &Transmit<'_>) {
        let (Some(&(id, lane)), envelope) = (self.routes.get(&packet.sender()), packet.envelope()) else { return };
        let is_queued = self.queue(id, lane, envelope.length() + packet.length(), |place| {
            let written =
                envelope.emit(packet.length(), place).and_then(|at| packet.write(&envelope, &mut place[at..]));
            debug_assert!(written.is_ok());
        });
        if packet.transport() == Some(Transport::Uc)
            && let Some(attached) = self.tunnels.get_mut(&id)
        {
            let is_filling = attached.tunnel.is_filling();
            attached.is_stuck &= is_filling;
            self.filled = (is_filling && !attached.is_stuck).then(|| (id, Deadline::after(UC_PATIENCE)));
        }
        if !is_queued && self.tunnels.get(&id).is_some_and(|attached| attached.tunnel.has_ended()) {
            let mut bytes = [0; MAX_PACKET];
            self.unreachable
                .extend(packet.write(&envelope, &mut bytes).ok().and_then(|_| Unreachable::new(&envelope, &bytes)));
        }
    }

    /// Returns whether it needs the next `receive` at once.
    pub(super) fn flush(&mut self) -> bool {
        for id in self.unflushed.drain(..) {
            if let Some(attached) = self.tunnels.get_mut(&id) {
                attached.is_unflushed = false;
                attached.tunnel.flush();
            }
        }
        !self.unreachable.is_empty() || !self.ready.is_empty()
    }

    /// A stream that has ended says as much as a closed UDP port.
    pub(super) fn report_unreachable(&mut self, sink: &mut UnreachableSink<'_, '_>) {
        if !self.unreachable.is_empty() {
            sink.report_only(&mut mem::take(&mut self.unreachable));
        }
    }

    pub(super) fn errors(&self) -> u64 {
        self.errors
    }
}

/// The streams may stay open for their owners.
impl Drop for TcpLink {
    fn drop(&mut self) {
        for attached in self.tunnels.values() {
            attached.lanes.keys().for_each(|lane| attached.tunnel.close_lane(*lane));
        }
    }
}
