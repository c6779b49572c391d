//! A manager's state: the steps that calls and messages share, and the timers.

use super::qp1::Qp1;
use super::table::{Connection, State, Table};
use super::{Config, ConnectionId, Ending, Event, EventKind, RejectReason, compose};
use crate::DROP_IN;
use crate::connect::{Agreement, establish};
use crate::features::{CM_CONNECT, CM_LISTEN};
use crate::mem::{Arena, Key};
use crate::types::{Gid, GidSlot, Instant, PortNumber};
use crate::verbs::{Cause, Device, Error, Features, Result};
use crate::wire::cm::{Body, LENGTH, Message, Subject};

/// The first wait for an answer, in nanoseconds. It doubles `MOST_DOUBLINGS` times.
const FIRST_WAIT: u64 = 25_000_000;
pub(super) const MOST_DOUBLINGS: u8 = 4;

pub(super) struct Machine<'s> {
    pub table: Table<'s>,
    pub qp1: Qp1<'s>,
    pub port: Option<u16>,
    pub device: compose::LocalDevice,
    pub timeout_nanos: u64,
    /// The last message that was read, into which events point.
    pub inbox: [u8; LENGTH],
    pub last_source_port: Option<u16>,
    is_manual: bool,
    /// The device's count, when each connection last had its address.
    gid_changes: u32,
}

impl<'s> Machine<'s> {
    /// Checks all that can be known before its storage is touched.
    pub fn check(
        device: &(impl Device + ?Sized),
        config: &Config,
        storage: usize,
        buffers: usize,
    ) -> Result<compose::LocalDevice> {
        let (info, refuse) = (device.info(), |cause| Error::new("create a connection manager", cause));
        config.check(storage, buffers).map_err(refuse)?;
        if !info.capabilities.features.contains(Features::MANAGEMENT_QP) {
            return Err(refuse(Cause::Unsupported("a management queue pair; use its own connection manager")));
        }
        if info.capabilities.max_ahs == 0 {
            return Err(refuse(Cause::exhausted("address handles", 0)));
        }
        Ok(compose::LocalDevice { node_guid: info.node_guid, fixed_ipv4_id: info.capabilities.fixed_ipv4_id })
    }

    pub fn new(arena: &mut Arena<'s>, device: compose::LocalDevice, config: &Config) -> Self {
        let timeout_nanos = (Instant::default() + config.timeout).as_nanos();
        Self {
            table: Table::new(arena, config),
            qp1: Qp1::new(arena, config.depth),
            port: config.port,
            device,
            timeout_nanos,
            inbox: [0; LENGTH],
            last_source_port: None,
            is_manual: config.is_manual,
            gid_changes: 0,
        }
    }

    pub fn is_manual(&self) -> bool {
        DROP_IN && self.is_manual
    }

    pub fn state_of(&self, id: ConnectionId) -> Option<State> {
        self.table.connections.get(id.0).map(|connection| connection.state)
    }

    pub fn transaction(&self, number: u32) -> u64 {
        if self.is_manual() { number.into() } else { compose::own_transaction(number) }
    }

    /// A disconnect of this side's is over.
    pub fn finish_closing(&mut self, now: Instant, key: Key) -> Option<Event<'static>> {
        self.enter_time_wait(now, key);
        self.is_manual().then(|| self.table.event(key, EventKind::Ended(Ending::Disconnected)))
    }

    pub fn check_waiting(&self, id: ConnectionId) -> Result<(), Cause> {
        let request =
            self.table.connections.get(id.0).filter(|connection| CM_LISTEN && connection.state == State::Requested);
        request.map(drop).ok_or(Cause::Invalid("it has been answered already, or has ended"))
    }

    /// Makes this the message that the connection repeats.
    pub fn store(&mut self, key: Key, body: &Body, data: &[u8]) {
        let Connection { transaction, local_id, peer_id, message, .. } = &mut self.table.connections[key];
        Message { transaction: *transaction, sender: *local_id, receiver: *peer_id, body: *body }.emit(data, message);
    }

    pub fn repeat(&mut self, device: &mut (impl Device + ?Sized), key: Key) {
        let connection = &self.table.connections[key];
        self.qp1.send(device, &connection.path(), &connection.message);
    }

    /// Sends a message that needs an answer.
    pub fn ask(&mut self, device: &mut (impl Device + ?Sized), now: Instant, key: Key, body: &Body, data: &[u8]) {
        self.store(key, body, data);
        self.start_deadline(now, key);
        self.table.connections[key].repeats = 0;
        self.repeat_and_wait(device, now, key);
    }

    fn repeat_and_wait(&mut self, device: &mut (impl Device + ?Sized), now: Instant, key: Key) {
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
    pub fn refuse(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        key: Key,
        rejection: &Body,
        data: &[u8],
    ) {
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
        Some(self.table.event(key, EventKind::Connected(self.table.connections[key].agreement().ok()?)))
    }

    /// Forgets the connections whose address the device has lost, up to the first that the program knows.
    /// Their peers cannot be told.
    #[inline(never)]
    pub fn end_orphan(&mut self, device: &(impl Device + ?Sized)) -> Option<Event<'static>> {
        let gid_changes = device.gid_changes();
        if gid_changes == self.gid_changes {
            return None;
        }
        for slot in 0..self.table.slots_used() {
            let Some(key) = self.table.connections.key_at(slot) else { continue };
            let Connection { state, local, .. } = &self.table.connections[key];
            let (is_over, source) = (matches!(state, State::Closing | State::TimeWait), local.source.gid);
            if find_source(device, &|gid| gid == source).is_none() {
                let event = self.table.event(key, EventKind::Ended(Ending::AddressLost));
                self.table.remove(key);
                if !is_over {
                    return Some(event);
                }
            }
        }
        self.gid_changes = gid_changes;
        None
    }

    #[inline(never)]
    pub fn handle_timer(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        key: Key,
    ) -> Option<Event<'static>> {
        let connection = &mut self.table.connections[key];
        match connection.state {
            _ if now < connection.give_up => {
                if CM_CONNECT && connection.state == State::Calling {
                    core::mem::swap(&mut connection.peer.udp_port, &mut connection.other_udp_port);
                }
                self.repeat_and_wait(device, now, key);
            }
            State::Closing => return self.finish_closing(now, key),
            State::TimeWait => self.table.remove(key),
            _ => {
                let ending = connection.refusal.map_or(Ending::TimedOut, Ending::Rejected);
                self.refuse(device, now, key, &compose::give_up(self.device.node_guid), &[]);
                return Some(self.table.event(key, EventKind::Ended(ending)));
            }
        }
        None
    }
}

/// Takes the queue pair to RTS.
pub(super) fn set_up(device: &mut (impl Device + ?Sized), connection: &Connection) -> Result<Agreement> {
    let agreement = connection.agreement()?;
    establish(device, connection.qp, &agreement, &connection.options).map(|()| agreement)
}

pub(super) fn find_source(device: &(impl Device + ?Sized), suits: &dyn Fn(Gid) -> bool) -> Option<GidSlot> {
    let indices = 0..device.port(PortNumber::FIRST).ok()?.gid_slots.min(256);
    indices
        .filter_map(|index| Some(device.gid(PortNumber::FIRST, index as u8).ok()??.slot))
        .find(|slot| suits(slot.gid))
}
