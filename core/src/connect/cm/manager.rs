//! The program's calls.

use core::fmt;
use core::mem::MaybeUninit;
use core::net::SocketAddr;

use super::machine::{Machine, find_source, set_up};
use super::table::{Connection, State};
use super::{ACCEPT_DATA, Config, ConnectionId, Event, REJECT_DATA, REQUEST_DATA, RejectReason, compose};
use crate::connect::{ConnectOptions, Endpoint};
use crate::features::{CM_CONNECT, require};
use crate::mem::InStorage;
use crate::qp::{Path, QpState};
use crate::types::{Gid, GidSlot, Instant, PortNumber, Psn, ROCE_UDP_PORT, Transport};
use crate::verbs::{Cause, Device, Error, Memory, Qp, Result};
use crate::wire::cm::{Body, LENGTH, Subject};

/// A listener to call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Target {
    /// Its address, and its port in rdma_cm's port space.
    pub address: SocketAddr,
    /// The UDP ports where its device may be, which are tried in turn. By default both are 4791.
    pub udp_ports: [u16; 2],
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { address, udp_ports: [ROCE_UDP_PORT; 2] }
    }
}

/// Calls listeners and answers callers, on the first port of one device.
///
/// Pass the same device to every method. Call [`Manager::poll`] after the device's `progress` and
/// at [`Manager::deadline`]. Any method may post messages, which the next `progress` sends.
pub struct Manager<'s> {
    pub(super) machine: InStorage<'s, Machine<'s>>,
}

impl Manager<'static> {
    /// Like [`Manager::new`], but it owns its storage.
    pub fn in_memory(
        storage: Memory,
        buffers: Memory,
        device: &mut (impl Device + ?Sized),
        config: &Config,
    ) -> Result<Self> {
        let local = Machine::check(device, config, storage.len(), buffers.len())?;
        Self::open(InStorage::owned(storage, |arena| Machine::new(arena, local, config)), buffers, device)
    }
}

impl<'s> Manager<'s> {
    /// Takes the device's QP1. `storage` needs [`Config::storage_size`] bytes, and `buffers`
    /// [`Config::buffer_size`].
    pub fn new(
        storage: &'s mut [MaybeUninit<u8>],
        buffers: Memory,
        device: &mut (impl Device + ?Sized),
        config: &Config,
    ) -> Result<Self> {
        let local = Machine::check(device, config, storage.len(), buffers.len())?;
        Self::open(InStorage::lent(storage, |arena| Machine::new(arena, local, config)), buffers, device)
    }

    fn open(
        mut machine: InStorage<'s, Machine<'s>>,
        buffers: Memory,
        device: &mut (impl Device + ?Sized),
    ) -> Result<Self> {
        machine.qp1.open(device, buffers).inspect_err(|_| _ = machine.qp1.close(device))?;
        Ok(Self { machine })
    }

    /// Starts a call for an RC queue pair in RESET, or in INIT with its receives posted.
    ///
    /// It outlasts a refusal that [may pass](RejectReason::may_pass), and lowers an MTU that is refused.
    pub fn connect(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        target: &Target,
        qp: Qp,
        data: &[u8],
        options: &ConnectOptions,
    ) -> Result<ConnectionId> {
        let (machine, refuse) = (&mut *self.machine, |cause| Error::new("call a listener", cause));
        require(CM_CONNECT, Cause::Unsupported("calling without the cargo feature `cm-connect`")).map_err(refuse)?;
        check_data(data, REQUEST_DATA).map_err(refuse)?;
        let shared_receives = check_qp(device, qp)?;
        let (address, destination) = (target.address.ip().to_canonical(), Gid::from(target.address.ip()));
        if address.is_unspecified() || address.is_multicast() || target.udp_ports.contains(&0) {
            return Err(refuse(Cause::Invalid("a listener has a unicast address, and a UDP port above 0")));
        }
        let is_link_local = |gid: Gid| gid.to_ipv6().is_unicast_link_local();
        let suits =
            |gid: Gid| gid.is_ipv4() == destination.is_ipv4() && is_link_local(gid) == is_link_local(destination);
        let no_source = Cause::Invalid("the device has no address of the listener's family; give it one");
        let source = find_source(device, &suits).ok_or(refuse(no_source))?;
        machine.qp1.check_path(device, &Path::new(source, destination))?;
        // Each side chooses the PSN that the other starts with, so ours comes in the REP.
        let local = Endpoint::describe(device, qp, PortNumber::FIRST, source, Psn::default(), options)?;
        let (slot, psn) = (GidSlot::new(0, destination), Psn::new(machine.table.random()));
        let peer = compose::endpoint_at(slot, target.udp_ports[0], local.mtu, psn);

        let limit = machine.table.connections.capacity().into();
        let key = machine.table.vacancy().ok_or(refuse(Cause::exhausted("connections", limit)))?;
        machine.table.insert(key, Connection::new(State::Calling, local, peer, target.address.port()));
        let call = &mut machine.table.connections[key];
        (call.qp, call.options, call.other_udp_port) = (qp, *options, target.udp_ports[1]);
        call.transaction = compose::own_transaction(call.local_id);
        let request = compose::request(call, machine.port.unwrap_or(local.udp_port), machine.device, shared_receives);
        machine.ask(device, now, key, &Body::Request(request), data);
        Ok(ConnectionId(key))
    }

    /// Walks an RC queue pair to RTS, and answers the request. Send only once it is connected.
    ///
    /// After an error the request still waits, unless its MTU is above `options.max_mtu`: it is
    /// then rejected, with the MTU that would do.
    pub fn accept(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        id: ConnectionId,
        qp: Qp,
        data: &[u8],
        options: &ConnectOptions,
    ) -> Result<()> {
        let (machine, refuse) = (&mut *self.machine, |cause| Error::new("accept a request", cause));
        check_data(data, ACCEPT_DATA).and(machine.check_waiting(id)).map_err(refuse)?;
        let shared_receives = check_qp(device, qp)?;
        let request = &mut machine.table.connections[id.0];
        machine.qp1.check_path(device, &request.path())?;
        let local =
            Endpoint::describe(device, qp, PortNumber::FIRST, request.local.source, request.local.psn, options)?;
        // A REP has no field with which to lower it.
        if let Err(cause) = Cause::at_most("the caller's path MTU", request.peer.mtu.bytes(), local.mtu.bytes()) {
            machine.refuse(device, now, id.0, &compose::reject_mtu(local.mtu), &[]);
            return Err(refuse(cause));
        }
        (request.local, request.qp, request.options) = (local, qp, *options);
        let agreement = set_up(device, request)?;
        machine.table.set_state(id.0, State::Accepted);
        let reply = compose::reply(&agreement, options.rnr_retry.get(), machine.device, shared_receives);
        machine.ask(device, now, id.0, &Body::Reply(reply), data);
        Ok(())
    }

    /// Refuses a request, with `data` as the reason. No event follows.
    pub fn reject(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        id: ConnectionId,
        data: &[u8],
    ) -> Result<()> {
        let checked = check_data(data, REJECT_DATA).and(self.machine.check_waiting(id));
        checked.map_err(|cause| Error::new("reject a request", cause))?;
        self.machine.refuse(device, now, id.0, &compose::reject(Subject::Request, RejectReason::APPLICATION), data);
        Ok(())
    }

    /// Takes a completed receive or [`Established`](crate::verbs::Event::Established) on an accepted
    /// queue pair in place of the caller's RTU, which may be lost.
    ///
    /// Returns the [`EventKind::Connected`](super::EventKind::Connected) that was still to come, if it was.
    pub fn confirm(&mut self, id: ConnectionId) -> Option<Event<'static>> {
        self.machine.table.connections.get(id.0).filter(|connection| connection.state == State::Accepted)?;
        self.machine.enter_connected(id.0)
    }

    /// Ends a connection, a call or a request, and tells the peer. No event follows. A stale id is ignored.
    pub fn disconnect(&mut self, device: &mut (impl Device + ?Sized), now: Instant, id: ConnectionId) {
        let (machine, key) = (&mut *self.machine, id.0);
        match machine.table.connections.get(key).map(|connection| connection.state) {
            Some(State::Calling | State::Replied) if CM_CONNECT => {
                machine.refuse(device, now, key, &compose::give_up(machine.device.node_guid), &[]);
            }
            Some(State::Requested) => _ = self.reject(device, now, id, &[]),
            Some(State::Accepted | State::Connected) => {
                machine.table.set_state(key, State::Closing);
                let number = machine.table.random();
                let transaction = machine.transaction(number);
                let connection = &mut machine.table.connections[key];
                connection.transaction = transaction;
                let request = Body::Disconnect(connection.peer.qpn);
                machine.ask(device, now, key, &request, &[]);
            }
            _ => {}
        }
    }

    /// Stops listening, and disconnects everything.
    pub fn shut_down(&mut self, device: &mut (impl Device + ?Sized), now: Instant) {
        self.machine.port = None;
        for slot in 0..self.machine.table.slots_used() {
            if let Some(key) = self.machine.table.connections.key_at(slot) {
                self.disconnect(device, now, ConnectionId(key));
            }
        }
    }

    /// Whether some peer has yet to acknowledge a disconnect.
    pub fn is_disconnecting(&self) -> bool {
        self.machine.table.closing_count > 0
    }

    /// Frees QP1 and its other objects without a word to any peer, and gives the buffers back.
    pub fn close(mut self, device: &mut (impl Device + ?Sized)) -> Result<Memory> {
        self.machine.qp1.close(device)
    }

    /// Handles a bounded number of messages and timers, and stops at the first event.
    pub fn poll(&mut self, device: &mut (impl Device + ?Sized), now: Instant) -> Result<Option<Event<'_>>> {
        let machine = &mut *self.machine;
        if let Some(event) = machine.end_orphan(device) {
            return Ok(Some(event));
        }
        // Messages go first, because an answer that has come makes its timer void.
        for _ in 0..machine.qp1.depth() {
            if !machine.qp1.has_message(device)? {
                break;
            }
            if let Some((event, data_length)) = machine.read_mail(device, now)? {
                return Ok(Some(Event { data: &machine.inbox[LENGTH - data_length..], ..event }));
            }
        }
        for _ in 0..machine.qp1.depth() {
            let due = machine.table.timers.first().filter(|(time, _)| *time <= now);
            let Some(key) = due.and_then(|(_, slot)| machine.table.connections.key_at(slot)) else { break };
            if let Some(event) = machine.handle_timer(device, now, key) {
                return Ok(Some(event));
            }
        }
        machine.qp1.has_message(device).map(|_| None)
    }

    /// Whether a message waits for [`Manager::poll`]. It posts nothing, so it suits the test of a wait.
    pub fn has_message(&mut self, device: &mut (impl Device + ?Sized)) -> Result<bool> {
        self.machine.qp1.has_message(device)
    }

    /// When to poll again at the latest, once a poll has found nothing. A time that has passed means at once.
    pub fn deadline(&self) -> Option<Instant> {
        let timer = self.machine.table.timers.first().map(|(time, _)| time);
        if self.machine.qp1.is_holding() { Some(Instant::default()) } else { timer }
    }
}

impl fmt::Debug for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("port", &self.machine.port).finish_non_exhaustive()
    }
}

fn check_data(data: &[u8], room: usize) -> Result<(), Cause> {
    Cause::at_most("the private data's length", data.len() as u64, room as u64)
}

/// Returns whether it has a shared receive queue.
fn check_qp(device: &(impl Device + ?Sized), qp: Qp) -> Result<bool> {
    let info = device.query_qp(qp)?;
    if info.spec.transport != Transport::Rc || !matches!(info.state, QpState::Reset | QpState::Init) {
        let cure = "a connection manager needs one that is RC, and in RESET or INIT";
        return Err(Error::new("connect a queue pair", Cause::Invalid(cure)));
    }
    Ok(info.spec.srq.is_some())
}
