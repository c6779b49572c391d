//! The calls of a manager that is [manual](super::Config::is_manual), as the kernel's is under librdmacm.
//!
//! Its program moves the queue pairs, and decides who listens where. It sends nothing that only verbcore understands.

use super::machine::Machine;
use super::table::{Connection, State};
use super::{ConnectionId, Manager, RejectReason, compose};
use crate::connect::{ConnectOptions, Endpoint};
use crate::types::{Gid, GidSlot, Instant, Mtu, PKey, Psn, Qpn, ROCE_UDP_PORT};
use crate::verbs::{Cause, Device, Error, Notify, Result};
use crate::wire::cm::{Body, IpHeader, Message, Reply, Request, ServiceReply, ServiceRequest, Subject};

/// One side's part in a connection.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Its device.
    pub source: Gid,
    /// Its queue pair. The manager chooses the PSN.
    pub qpn: Qpn,
    /// The largest path MTU to ask for.
    pub mtu: Mtu,
    /// How many of its peer's READs and atomics it can have outstanding.
    pub responder_resources: u8,
    /// How many of its own it would like to.
    pub initiator_depth: u8,
    /// Of these, a message carries the timeout, the retries and the traffic class.
    pub options: ConnectOptions,
    /// Whether the queue pair has a shared receive queue.
    pub shares_receives: bool,
}

impl Terms {
    fn endpoint(&self, mtu: Mtu, psn: Psn) -> Endpoint {
        let at = compose::endpoint_at(GidSlot::new(0, self.source), ROCE_UDP_PORT, mtu, psn);
        Endpoint {
            qpn: self.qpn,
            max_rd_atomic: self.initiator_depth,
            max_dest_rd_atomic: self.responder_resources,
            ..at
        }
    }
}

/// Whom to call.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    /// Its device.
    pub gid: Gid,
    /// Its port space and its port.
    pub service: u64,
    /// The addresses as the two programs know them.
    pub ip: IpHeader,
}

fn check_room(body: &Body, data: &[u8]) -> Result<(), Cause> {
    Cause::at_most("the private data's length", data.len() as u64, body.data_room() as u64)
}

impl Machine<'_> {
    fn start_call(
        &mut self,
        (device, now): (&mut (impl Device + ?Sized), Instant),
        (callee, terms, data): (&Callee, &Terms, &[u8]),
        compose: impl FnOnce(&Connection) -> Body,
    ) -> Result<ConnectionId, Cause> {
        let (slot, psn) = (GidSlot::new(0, callee.gid), Psn::new(self.table.random()));
        let peer = compose::endpoint_at(slot, ROCE_UDP_PORT, terms.mtu, psn);
        let mut call =
            Connection::new(State::Calling, terms.endpoint(terms.mtu, Psn::default()), peer, callee.service as u16);
        (call.options, call.transaction) = (terms.options, self.table.random().into());
        let body = compose(&call);
        check_room(&body, data)?;
        let limit = self.table.connections.capacity().into();
        let key = self.table.vacancy().ok_or(Cause::exhausted("connections", limit))?;
        self.table.insert(key, call);
        self.ask(device, now, key, &body, data);
        Ok(ConnectionId(key))
    }
}

impl Manager<'_> {
    /// Sends a REQ. [`EventKind::Replied`](super::EventKind::Replied) or an ending follows.
    pub fn send_request(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        callee: &Callee,
        terms: &Terms,
        data: &[u8],
    ) -> Result<ConnectionId> {
        let own = self.machine.device;
        let compose = |call: &Connection| {
            let usual = compose::request(call, 0, own, terms.shares_receives);
            Body::Request(Request { service: callee.service, ip: Some(callee.ip), qkey: 0, ..usual })
        };
        self.machine.start_call((device, now), (callee, terms, data), compose).map_err(Error::of("call a listener"))
    }

    /// Sends a SIDR_REQ. [`EventKind::Replied`](super::EventKind::Replied) or an ending follows, and is the last event.
    pub fn ask_for_service(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        callee: &Callee,
        terms: &Terms,
        data: &[u8],
    ) -> Result<ConnectionId> {
        let request = ServiceRequest { pkey: PKey::DEFAULT, service: callee.service, ip: Some(callee.ip) };
        let started = self.machine.start_call((device, now), (callee, terms, data), |_| Body::ServiceRequest(request));
        started.map_err(Error::of("call a listener"))
    }

    /// Answers a REQ with a REP.
    pub fn send_reply(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        id: ConnectionId,
        terms: &Terms,
        data: &[u8],
    ) -> Result<()> {
        let (machine, refuse) = (&mut *self.machine, Error::of("accept a request"));
        machine.check_waiting(id).map_err(&refuse)?;
        let Connection { local, .. } = &mut machine.table.connections[id.0];
        *local = terms.endpoint(local.mtu, local.psn);
        let agreement = machine.table.connections[id.0].agreement()?;
        let usual = compose::reply(&agreement, terms.options.rnr_retry.get(), machine.device, terms.shares_receives);
        let Terms { responder_resources, initiator_depth, .. } = *terms;
        let reply = Body::Reply(Reply { qkey: 0, responder_resources, initiator_depth, ..usual });
        check_room(&reply, data).map_err(refuse)?;
        machine.table.set_state(id.0, State::Accepted);
        machine.ask(device, now, id.0, &reply, data);
        Ok(())
    }

    /// Answers a SIDR_REQ. No event follows.
    pub fn name_service(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        id: ConnectionId,
        reply: ServiceReply,
        data: &[u8],
    ) -> Result<()> {
        let body = Body::ServiceReply(reply);
        self.machine.check_waiting(id).and(check_room(&body, data)).map_err(Error::of("answer a request"))?;
        self.machine.refuse(device, now, id.0, &body, data);
        if reply.status == ServiceReply::NO_LISTENER {
            self.machine.table.remove(id.0);
        }
        Ok(())
    }

    /// Answers a REP with an RTU. No event follows.
    pub fn send_ready(&mut self, device: &mut (impl Device + ?Sized), id: ConnectionId) -> Result<()> {
        let machine = &mut *self.machine;
        if machine.state_of(id) != Some(State::Replied) {
            return Err(Error::new("establish a connection", Cause::Invalid("no reply waits, or the call has ended")));
        }
        machine.table.set_state(id.0, State::Connected);
        machine.store(id.0, &Body::Ready, &[]);
        machine.repeat(device, id.0);
        Ok(())
    }

    /// Answers a REQ or a REP with a REJ. No event follows.
    pub fn send_reject(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        id: ConnectionId,
        reason: RejectReason,
        data: &[u8],
    ) -> Result<()> {
        let (machine, refuse) = (&mut *self.machine, Error::of("reject a request"));
        let is_reply = machine.state_of(id) == Some(State::Replied);
        let body = compose::reject(if is_reply { Subject::Reply } else { Subject::Request }, reason);
        if is_reply { Ok(()) } else { machine.check_waiting(id) }.and(check_room(&body, data)).map_err(refuse)?;
        machine.refuse(device, now, id.0, &body, data);
        if reason.may_pass() {
            // The caller's next try must get a new answer.
            machine.table.remove(id.0);
        }
        Ok(())
    }

    /// Ends a connection whose peer has gone, without a message or an event.
    pub fn abandon(&mut self, now: Instant, id: ConnectionId) {
        if self.machine.state_of(id).is_some() {
            self.machine.enter_time_wait(now, id.0);
        }
    }

    /// Makes the next message raise an event on the device.
    pub fn arm(&self, device: &mut (impl Device + ?Sized)) -> Result<()> {
        device.arm_cq(self.machine.qp1.recv_cq, Notify::Any)
    }

    /// This side and the other, as far as their messages have told.
    pub fn endpoints(&self, id: ConnectionId) -> Option<[Endpoint; 2]> {
        self.machine.table.connections.get(id.0).map(|connection| [connection.local, connection.peer])
    }

    /// The message behind the request or the reply that [`Manager::poll`] has just returned, and its source's UDP port.
    pub fn last_message(&self) -> Option<(Message, u16)> {
        Message::parse(&self.machine.inbox).zip(self.machine.last_source_port)
    }
}
