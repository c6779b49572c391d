//! The program's calls, and the timers.

use core::fmt;
use core::mem::MaybeUninit;
use core::net::SocketAddr;

use super::mailbox::Mailbox;
use super::table::{Connection, State, Table};
use super::{
    ACCEPT_DATA, Config, ConnectionId, Ending, Event, EventKind, REJECT_DATA, REQUEST_DATA, RejectReason, compose,
};
use crate::connect::{Agreement, ConnectOptions, Endpoint, establish, negotiate};
use crate::mem::{Arena, InStorage, Key};
use crate::qp::QpState;
use crate::types::{Gid, GidSlot, Instant, PortNumber, Psn, ROCE_UDP_PORT, Transport};
use crate::verbs::{Cause, Device, Error, Features, Memory, Qp, Result};
use crate::wire::cm::{Body, LENGTH, Message, Subject};

/// The first wait for an answer, in nanoseconds. It doubles `MOST_DOUBLINGS` times.
const FIRST_WAIT: u64 = 25_000_000;
pub(super) const MOST_DOUBLINGS: u8 = 4;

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
    parts: InStorage<Parts<'s>>,
}

pub(super) struct Parts<'s> {
    pub table: Table<'s>,
    pub mailbox: Mailbox<'s>,
    pub port: Option<u16>,
    pub node_guid: u64,
    pub timeout_nanos: u64,
    /// The last message that was read, into which events point.
    pub inbox: [u8; LENGTH],
}

impl Manager<'static> {
    /// Like [`Manager::new`], but it owns its storage.
    pub fn in_memory(storage: Memory, buffers: Memory, device: &mut dyn Device, config: &Config) -> Result<Self> {
        InStorage::owned(storage, |arena| Parts::new(arena, buffers, device, config)).map(|parts| Self { parts })
    }
}

impl<'s> Manager<'s> {
    /// Takes the device's QP1. `storage` needs [`Config::storage_size`] bytes, and `buffers`
    /// [`Config::buffer_size`].
    pub fn new(
        storage: &'s mut [MaybeUninit<u8>],
        buffers: Memory,
        device: &mut dyn Device,
        config: &Config,
    ) -> Result<Self> {
        InStorage::lent(storage, |arena| Parts::new(arena, buffers, device, config)).map(|parts| Self { parts })
    }

    /// Starts a call for an RC queue pair in RESET, or in INIT with its receives posted.
    ///
    /// It outlasts a refusal that [may pass](RejectReason::may_pass), and lowers an MTU that is refused.
    pub fn connect(
        &mut self,
        device: &mut dyn Device,
        now: Instant,
        target: &Target,
        qp: Qp,
        data: &[u8],
        options: &ConnectOptions,
    ) -> Result<ConnectionId> {
        let (parts, refuse) = (&mut *self.parts, |cause| Error::new("call a listener", cause));
        check_data(data, REQUEST_DATA).map_err(refuse)?;
        let shared_receives = check_qp(device, qp)?;
        let (address, destination) = (target.address.ip().to_canonical(), Gid::from(target.address.ip()));
        if address.is_unspecified() || address.is_multicast() || target.udp_ports.contains(&0) {
            return Err(refuse(Cause::Invalid("a listener has a unicast address, and a UDP port above 0")));
        }
        let is_link_local = |gid: Gid| gid.to_ipv6().is_unicast_link_local();
        let suits =
            |gid: Gid| gid.is_ipv4() == destination.is_ipv4() && is_link_local(gid) == is_link_local(destination);
        let no_source = Cause::Invalid("the device has no address of the listener's family; give both the same");
        let source = find_source(device, &suits).ok_or(refuse(no_source))?;
        // Each side chooses the PSN that the other starts with, so ours comes in the REP.
        let local = Endpoint::describe(device, qp, PortNumber::FIRST, source, Psn::default(), options)?;
        let (slot, psn) = (GidSlot::new(0, destination), Psn::new(parts.table.random()));
        let peer = compose::endpoint_at(slot, target.udp_ports[0], local.mtu, psn);

        let limit = parts.table.connections.capacity().into();
        let key = parts.table.vacancy().ok_or(refuse(Cause::Exhausted { what: "connections", limit }))?;
        parts.table.insert(key, Connection::new(State::Calling, local, peer, target.address.port()));
        let call = &mut parts.table.connections[key];
        (call.qp, call.options, call.other_udp_port) = (qp, *options, target.udp_ports[1]);
        call.transaction = compose::own_transaction(call.local_id);
        let request = compose::request(call, parts.port.unwrap_or(local.udp_port), parts.node_guid, shared_receives);
        parts.ask(device, now, key, &request, data);
        Ok(ConnectionId(key))
    }

    /// Walks an RC queue pair to RTS, and answers the request. Send only once it is connected.
    ///
    /// After an error the request still waits, unless its MTU is above `options.max_mtu`: it is
    /// then rejected, with the MTU that would do.
    pub fn accept(
        &mut self,
        device: &mut dyn Device,
        now: Instant,
        id: ConnectionId,
        qp: Qp,
        data: &[u8],
        options: &ConnectOptions,
    ) -> Result<()> {
        let (parts, refuse) = (&mut *self.parts, |cause| Error::new("accept a request", cause));
        check_data(data, ACCEPT_DATA).and(parts.check_waiting(id)).map_err(refuse)?;
        let shared_receives = check_qp(device, qp)?;
        let request = &mut parts.table.connections[id.0];
        let local =
            Endpoint::describe(device, qp, PortNumber::FIRST, request.local.source, request.local.psn, options)?;
        // A REP has no field with which to lower it.
        if let Err(cause) = Cause::at_most("the caller's path MTU", request.peer.mtu.bytes(), local.mtu.bytes()) {
            parts.refuse(device, now, id.0, &compose::reject_mtu(local.mtu), &[]);
            return Err(refuse(cause));
        }
        (request.local, request.qp, request.options) = (local, qp, *options);
        let agreement = set_up(device, request)?;
        parts.table.set_state(id.0, State::Accepted);
        let reply = compose::reply(&agreement, options.rnr_retry.get(), parts.node_guid, shared_receives);
        parts.ask(device, now, id.0, &reply, data);
        Ok(())
    }

    /// Refuses a request, with `data` as the reason. No event follows.
    pub fn reject(&mut self, device: &mut dyn Device, now: Instant, id: ConnectionId, data: &[u8]) -> Result<()> {
        let checked = check_data(data, REJECT_DATA).and(self.parts.check_waiting(id));
        checked.map_err(|cause| Error::new("reject a request", cause))?;
        self.parts.refuse(device, now, id.0, &compose::reject(Subject::Request, RejectReason::APPLICATION), data);
        Ok(())
    }

    /// Takes a completed receive or [`Established`](crate::verbs::Event::Established) on an accepted
    /// queue pair in place of the caller's RTU, which may be lost.
    ///
    /// Returns the [`EventKind::Connected`] that was still to come, if it was.
    pub fn confirm(&mut self, id: ConnectionId) -> Option<Event<'static>> {
        self.parts.table.connections.get(id.0).filter(|connection| connection.state == State::Accepted)?;
        self.parts.enter_connected(id.0)
    }

    /// Ends a connection, a call or a request, and tells the peer. No event follows. A stale id is ignored.
    pub fn disconnect(&mut self, device: &mut dyn Device, now: Instant, id: ConnectionId) {
        let (parts, key) = (&mut *self.parts, id.0);
        match parts.table.connections.get(key).map(|connection| connection.state) {
            Some(State::Calling) => parts.refuse(device, now, key, &compose::give_up(parts.node_guid), &[]),
            Some(State::Requested) => _ = self.reject(device, now, id, &[]),
            Some(State::Accepted | State::Connected) => {
                parts.table.set_state(key, State::Closing);
                let transaction = compose::own_transaction(parts.table.random());
                let connection = &mut parts.table.connections[key];
                connection.transaction = transaction;
                let request = Body::Disconnect(connection.peer.qpn);
                parts.ask(device, now, key, &request, &[]);
            }
            Some(State::Closing | State::TimeWait) | None => {}
        }
    }

    /// Stops listening, and disconnects everything.
    pub fn shut_down(&mut self, device: &mut dyn Device, now: Instant) {
        self.parts.port = None;
        for slot in 0..self.parts.table.slots_used() {
            if let Some(key) = self.parts.table.connections.key_at(slot) {
                self.disconnect(device, now, ConnectionId(key));
            }
        }
    }

    /// Whether some peer has yet to acknowledge a disconnect.
    pub fn is_disconnecting(&self) -> bool {
        self.parts.table.closing_count > 0
    }

    /// Frees QP1 and its other objects without a word to any peer, and gives the buffers back.
    pub fn close(mut self, device: &mut dyn Device) -> Result<Memory> {
        self.parts.mailbox.close(device)
    }

    /// Handles a bounded number of messages and timers, and stops at the first event.
    pub fn poll(&mut self, device: &mut dyn Device, now: Instant) -> Result<Option<Event<'_>>> {
        let parts = &mut *self.parts;
        // Messages go first, because an answer that has come makes its timer void.
        for _ in 0..parts.mailbox.depth() {
            if !parts.mailbox.has_mail(device)? {
                break;
            }
            if let Some((event, data_length)) = parts.read_mail(device, now)? {
                return Ok(Some(Event { data: &parts.inbox[LENGTH - data_length..], ..event }));
            }
        }
        for _ in 0..parts.mailbox.depth() {
            let due = parts.table.timers.first().filter(|(time, _)| *time <= now);
            let Some(key) = due.and_then(|(_, slot)| parts.table.connections.key_at(slot)) else { break };
            if let Some(event) = parts.handle_timer(device, now, key) {
                return Ok(Some(event));
            }
        }
        parts.mailbox.has_mail(device).map(|_| None)
    }

    /// Whether a message waits for [`Manager::poll`]. It posts nothing, so it suits the test of a wait.
    pub fn has_mail(&mut self, device: &mut dyn Device) -> Result<bool> {
        self.parts.mailbox.has_mail(device)
    }

    /// When to poll again at the latest, once a poll has found nothing. A time that has passed means at once.
    pub fn deadline(&self) -> Option<Instant> {
        let timer = self.parts.table.timers.first().map(|(time, _)| time);
        if self.parts.mailbox.is_holding() { Some(Instant::default()) } else { timer }
    }
}

impl<'s> Parts<'s> {
    fn new(arena: &mut Arena<'s>, buffers: Memory, device: &mut dyn Device, config: &Config) -> Result<Self> {
        let (info, refuse) = (device.info(), |cause| Error::new("create a connection manager", cause));
        if !info.capabilities.features.contains(Features::MANAGEMENT_QP) {
            return Err(refuse(Cause::Unsupported("a management queue pair; use its own connection manager")));
        }
        config.check(arena.bytes_left(), buffers.len()).map_err(refuse)?;
        let tables = Table::new(arena, config).zip(Mailbox::new(arena, config.depth));
        let (table, mut mailbox) = tables.ok_or(refuse(Cause::Invalid("the storage is too small")))?;
        mailbox.open(device, buffers).inspect_err(|_| _ = mailbox.close(device))?;
        let timeout_nanos = (Instant::default() + config.timeout).as_nanos();
        Ok(Self { table, mailbox, port: config.port, node_guid: info.node_guid, timeout_nanos, inbox: [0; LENGTH] })
    }

    fn check_waiting(&self, id: ConnectionId) -> Result<(), Cause> {
        let request = self.table.connections.get(id.0).filter(|connection| connection.state == State::Requested);
        request.map(drop).ok_or(Cause::Invalid("it has been answered already, or has ended"))
    }

    /// Makes this the message that the connection repeats.
    pub fn store(&mut self, key: Key, body: &Body, data: &[u8]) {
        let Connection { transaction, local_id, peer_id, message, .. } = &mut self.table.connections[key];
        Message { transaction: *transaction, sender: *local_id, receiver: *peer_id, body: *body }.emit(data, message);
    }

    pub fn repeat(&mut self, device: &mut dyn Device, key: Key) {
        let connection = &self.table.connections[key];
        self.mailbox.send(device, &connection.path(), &connection.message);
    }

    /// Sends a message that needs an answer.
    fn ask(&mut self, device: &mut dyn Device, now: Instant, key: Key, body: &Body, data: &[u8]) {
        self.store(key, body, data);
        self.start_deadline(now, key);
        self.table.connections[key].repeats = 0;
        self.repeat_and_wait(device, now, key);
    }

    fn repeat_and_wait(&mut self, device: &mut dyn Device, now: Instant, key: Key) {
        self.repeat(device, key);
        let Connection { repeats, give_up, .. } = &mut self.table.connections[key];
        let next = now.plus_nanos(FIRST_WAIT << *repeats).min(*give_up);
        *repeats = MOST_DOUBLINGS.min(*repeats + 1);
        self.table.timers.set(key.slot, Some(next));
    }

    pub fn start_deadline(&mut self, now: Instant, key: Key) {
        let give_up = now.plus_nanos(self.timeout_nanos);
        self.table.connections[key].give_up = give_up;
        self.table.timers.set(key.slot, Some(give_up));
    }

    /// Ends a connection with a REJ, which also answers whatever comes late.
    pub fn refuse(&mut self, device: &mut dyn Device, now: Instant, key: Key, rejection: &Body, data: &[u8]) {
        self.enter_time_wait(now, key);
        self.store(key, rejection, data);
        self.repeat(device, key);
    }

    pub fn enter_time_wait(&mut self, now: Instant, key: Key) {
        self.table.set_state(key, State::TimeWait);
        self.start_deadline(now, key);
        let subject = if self.table.connections[key].is_caller { Subject::Reply } else { Subject::Request };
        self.store(key, &compose::reject(subject, RejectReason::STALE), &[]);
    }

    pub fn enter_connected(&mut self, key: Key) -> Option<Event<'static>> {
        self.table.set_state(key, State::Connected);
        let Connection { local, peer, .. } = &self.table.connections[key];
        Some(self.table.event(key, EventKind::Connected(negotiate(local, peer).ok()?)))
    }

    #[inline(never)]
    fn handle_timer(&mut self, device: &mut dyn Device, now: Instant, key: Key) -> Option<Event<'static>> {
        let connection = &mut self.table.connections[key];
        match connection.state {
            _ if now < connection.give_up => {
                if connection.state == State::Calling {
                    core::mem::swap(&mut connection.peer.udp_port, &mut connection.other_udp_port);
                }
                self.repeat_and_wait(device, now, key);
            }
            State::Closing => self.enter_time_wait(now, key),
            State::TimeWait => self.table.remove(key),
            _ => {
                let ending = connection.refusal.map_or(Ending::TimedOut, Ending::Rejected);
                self.refuse(device, now, key, &compose::give_up(self.node_guid), &[]);
                return Some(self.table.event(key, EventKind::Ended(ending)));
            }
        }
        None
    }
}

impl fmt::Debug for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("port", &self.parts.port).finish_non_exhaustive()
    }
}

/// Takes the queue pair to RTS.
pub(super) fn set_up(device: &mut dyn Device, connection: &Connection) -> Result<Agreement> {
    let agreement = negotiate(&connection.local, &connection.peer)?;
    establish(device, connection.qp, &agreement, &connection.options).map(|()| agreement)
}

pub(super) fn find_source(device: &dyn Device, suits: &dyn Fn(Gid) -> bool) -> Option<GidSlot> {
    let indices = (0..=u8::MAX).take(device.port(PortNumber::FIRST).ok()?.gid_slots.into());
    indices.filter_map(|index| Some(device.gid(PortNumber::FIRST, index).ok()??.slot)).find(|slot| suits(slot.gid))
}

fn check_data(data: &[u8], room: usize) -> Result<(), Cause> {
    Cause::at_most("the private data's length", data.len() as u64, room as u64)
}

/// Returns whether it has a shared receive queue.
fn check_qp(device: &dyn Device, qp: Qp) -> Result<bool> {
    let info = device.query_qp(qp)?;
    if info.spec.transport != Transport::Rc || !matches!(info.state, QpState::Reset | QpState::Init) {
        let cure = "a connection manager needs one that is RC, and in RESET or INIT";
        return Err(Error::new("connect a queue pair", Cause::Invalid(cure)));
    }
    Ok(info.spec.srq.is_some())
}
