//! What each message does in each state.
//!
//! The steps with large locals are not inlined, so that only one of them is on the stack at a time.

use super::machine::{MOST_DOUBLINGS, Machine, find_source, set_up};
use super::qp1::Addresses;
use super::table::{Connection, State};
use super::{Ending, Event, EventKind, REQUEST_DATA, RejectReason, compose};
use crate::features::{CM_CONNECT, CM_LISTEN};
use crate::mem::Key;
use crate::qp::Path;
use crate::types::{GidSlot, Instant, Mtu, PortNumber, Psn};
use crate::verbs::{Device, Result};
use crate::wire::cm::{Body, LENGTH, Message, Reply, Request, Subject};

/// An MRA asks the caller to wait 17 s more.
const PATIENCE: u8 = 22;

/// A message, and the way back to its sender.
pub(super) struct Received {
    pub message: Message,
    pub back: Path,
    source_udp_port: Option<u16>,
}

pub(super) enum Outcome {
    Nothing,
    /// An event without private data.
    Plain(Event<'static>),
    /// One that comes with the message's.
    WithData(Event<'static>),
    /// One that must come before the message's own, so the message is read again.
    First(Event<'static>),
}

impl Machine<'_> {
    /// Handles the message that has arrived. Returns its event, and the length of its private data.
    pub(super) fn read_mail(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
    ) -> Result<Option<(Event<'static>, usize)>> {
        let addresses = self.qp1.read(device, &mut self.inbox)?;
        self.last_source_port = addresses.and_then(|addresses| addresses.source_udp_port);
        let received = addresses.and_then(|addresses| open(device, &self.inbox, &addresses));
        let found = match received.as_ref().map(|received| (self.handle(device, now, received), received)) {
            Some((Outcome::First(event), _)) => return Ok(Some((event, 0))),
            Some((Outcome::Plain(event), _)) => Some((event, 0)),
            Some((Outcome::WithData(event), received)) => Some((event, received.message.body.data_room())),
            Some((Outcome::Nothing, _)) | None => None,
        };
        self.qp1.discard(device).map(|()| found)
    }

    fn handle(&mut self, device: &mut (impl Device + ?Sized), now: Instant, received: &Received) -> Outcome {
        let Message { sender, receiver, ref body, .. } = received.message;
        let Path { destination: peer, udp_port, .. } = received.back;
        let key = match body {
            Body::Request(_) | Body::ServiceRequest(_) => self.table.find_caller(sender, peer, udp_port),
            Body::Reject { .. } if receiver == 0 => self.table.find_caller(sender, peer, udp_port),
            _ => self.table.find(receiver, peer).filter(|key| {
                let connection = &self.table.connections[*key];
                // A call that has had no REP does not know the listener's id.
                connection.peer_id == sender || connection.is_caller && connection.peer_id == 0
            }),
        };
        let is_manual = self.is_manual();
        if matches!(body, Body::ServiceRequest(_) | Body::ServiceReply(_)) {
            return if is_manual { self.handle_service(device, now, key, received) } else { Outcome::Nothing };
        }
        let Some(key) = key else { return self.handle_stranger(device, now, received) };
        let connection = &mut self.table.connections[key];
        match (body, connection.state) {
            (Body::Request(_), State::Requested) => {
                let sender = connection.local_id;
                self.answer(device, received, sender, Body::Wait { subject: Subject::Request, timeout: PATIENCE });
            }
            (Body::Reply(_), State::Replied) if is_manual => {
                self.answer(device, received, receiver, Body::Wait { subject: Subject::Reply, timeout: PATIENCE });
            }
            // Among the processes of one address, a message finds its own only by the receiver's id.
            (Body::Reply(_), State::TimeWait) if is_manual && connection.peer_id == 0 => {
                self.answer(device, received, receiver, compose::reject(Subject::Reply, RejectReason::STALE));
            }
            (Body::Request(_), State::Accepted)
            | (Body::Request(_) | Body::Reply(_) | Body::Ready, State::TimeWait) => {
                self.repeat(device, key);
            }
            (Body::Reply(_), State::Connected) if CM_CONNECT && connection.is_caller => self.repeat(device, key),
            (Body::Reply(reply), State::Calling) if CM_CONNECT && sender != 0 => {
                return self.handle_reply(device, now, key, received, reply);
            }
            (Body::Wait { .. }, State::Calling | State::Accepted) => {
                (connection.repeats, connection.refusal) = (MOST_DOUBLINGS, None);
            }
            (Body::Ready, State::Accepted) => {
                return self.enter_connected(key).map_or(Outcome::Nothing, Outcome::Plain);
            }
            (Body::Reject { .. } | Body::Disconnected, State::Closing) => {
                return self.finish_closing(now, key).map_or(Outcome::Nothing, Outcome::Plain);
            }
            (Body::Reject { .. }, State::TimeWait) => {}
            (&Body::Reject { reason, detail, .. }, state) => {
                let reason = RejectReason(reason);
                let smaller = compose::smaller_mtu(connection.local.mtu, detail);
                // Programs such as perftest call while their peer is about to listen, and count on a kernel being slower.
                let has_tried_enough = is_manual && connection.repeats == MOST_DOUBLINGS;
                let is_calling = CM_CONNECT && state == State::Calling;
                match smaller.filter(|_| reason == RejectReason::MTU) {
                    Some(mtu) if is_calling => self.call_again(device, key, mtu),
                    _ if is_calling && reason.may_pass() && !has_tried_enough => connection.refusal = Some(reason),
                    _ => return Outcome::WithData(self.end(now, key, Ending::Rejected(reason))),
                }
            }
            (Body::Disconnect(qpn), _) if *qpn != connection.local.qpn => {}
            // Only a caller that was connected disconnects, so its RTU was lost.
            (Body::Disconnect(_), State::Accepted) => {
                return self.enter_connected(key).map_or(Outcome::Nothing, Outcome::First);
            }
            (Body::Disconnect(_), state) => {
                self.answer(device, received, receiver, Body::Disconnected);
                match state {
                    State::TimeWait => {}
                    State::Closing => return self.finish_closing(now, key).map_or(Outcome::Nothing, Outcome::Plain),
                    _ => return Outcome::Plain(self.end(now, key, Ending::Disconnected)),
                }
            }
            _ => {}
        }
        Outcome::Nothing
    }

    #[inline(never)]
    fn handle_stranger(&mut self, device: &mut (impl Device + ?Sized), now: Instant, received: &Received) -> Outcome {
        let receiver = received.message.receiver;
        match &received.message.body {
            Body::Request(request) => match self.admit(device, now, received, request) {
                Ok(outcome) => return outcome,
                Err(Refusal::Mtu(largest)) => self.answer(device, received, 0, compose::reject_mtu(largest)),
                Err(Refusal::Other(reason)) => {
                    self.answer(device, received, 0, compose::reject(Subject::Request, reason))
                }
            },
            // The caller believes in a connection that was displaced, or that a restart wiped out.
            Body::Ready => {
                self.answer(device, received, receiver, compose::reject(Subject::Other, RejectReason::STALE))
            }
            Body::Disconnect(_) => self.answer(device, received, receiver, Body::Disconnected),
            _ => {}
        }
        Outcome::Nothing
    }

    #[inline(never)]
    fn admit(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        received: &Received,
        request: &Request,
    ) -> Result<Outcome, Refusal> {
        let Path { source, destination, udp_port, .. } = received.back;
        let is_ours = self.is_manual() || self.port.map(Request::service_of) == Some(request.service);
        let ip = request.ip.filter(|_| CM_LISTEN && is_ours).ok_or(Refusal::Other(RejectReason::NO_LISTENER))?;
        if request.transport != 0 {
            return Err(Refusal::Other(RejectReason::TRANSPORT));
        }
        // Otherwise a stranger could aim this side's data at a third host.
        if (request.source, request.destination) != (destination, source.gid) {
            return Err(Refusal::Other(RejectReason::ADDRESS));
        }
        let largest = device.port(PortNumber::FIRST).map_or(Mtu::B256, |port| port.mtu);
        let mtu = request.mtu.filter(|mtu| *mtu <= largest).ok_or(Refusal::Mtu(largest))?;
        if let Some(oldest) = self.table.to_displace() {
            return Ok(Outcome::First(self.displace(device, now, oldest)));
        }
        let key = self.table.vacancy().ok_or(Refusal::Other(RejectReason::NO_RESOURCES))?;

        let (slot, psn) = (GidSlot::new(0, destination), Psn::new(self.table.random()));
        let mut peer = compose::endpoint_at(slot, udp_port, mtu, psn);
        (peer.qpn, peer.receive_buffer) = (request.qpn, compose::receive_buffer(request.qkey));
        (peer.max_rd_atomic, peer.max_dest_rd_atomic) = (request.initiator_depth, request.responder_resources);
        let local = compose::endpoint_at(source, 0, mtu, request.starting_psn);
        let mut connection = Connection::new(State::Requested, local, peer, ip.source_port);
        (connection.peer_id, connection.transaction) = (received.message.sender, received.message.transaction);
        connection.peer_fixes_ipv4_id = compose::fixes_ipv4_id(request.qkey);
        self.table.insert(key, connection);
        self.start_deadline(now, key);
        Ok(Outcome::WithData(self.table.event(key, EventKind::Request(peer))))
    }

    /// It leaves no trace, so a caller that is real comes back with its next REQ.
    pub(super) fn displace(&mut self, device: &mut (impl Device + ?Sized), now: Instant, key: Key) -> Event<'static> {
        if self.table.connections[key].state == State::Accepted {
            self.refuse(device, now, key, &compose::reject(Subject::Other, RejectReason::NO_RESOURCES), &[]);
        }
        let event = self.table.event(key, EventKind::Ended(Ending::Displaced));
        self.table.remove(key);
        event
    }

    #[inline(never)]
    fn handle_reply(
        &mut self,
        device: &mut (impl Device + ?Sized),
        now: Instant,
        key: Key,
        received: &Received,
        reply: &Reply,
    ) -> Outcome {
        let is_manual = self.is_manual();
        let call = &mut self.table.connections[key];
        (call.peer_id, call.local.psn) = (received.message.sender, reply.starting_psn);
        call.peer_fixes_ipv4_id = compose::fixes_ipv4_id(reply.qkey);
        let peer = &mut call.peer;
        (peer.qpn, peer.mtu, peer.receive_buffer) = (reply.qpn, call.local.mtu, compose::receive_buffer(reply.qkey));
        (peer.max_rd_atomic, peer.max_dest_rd_atomic) = (reply.initiator_depth, reply.responder_resources);
        peer.udp_port = compose::listener_port(reply, received.source_udp_port);
        if is_manual {
            self.table.set_state(key, State::Replied);
            self.start_deadline(now, key);
            return Outcome::WithData(self.table.event(key, EventKind::Replied));
        }
        if let Err(error) = set_up(device, call) {
            self.refuse(device, now, key, &compose::reject(Subject::Reply, RejectReason::APPLICATION), &[]);
            return Outcome::Plain(self.table.event(key, EventKind::Ended(Ending::Failed(error))));
        }
        self.store(key, &Body::Ready, &[]);
        self.repeat(device, key);
        self.enter_connected(key).map_or(Outcome::Nothing, Outcome::WithData)
    }

    /// The new id keeps the listener from taking it for the REQ that it refused.
    #[inline(never)]
    fn call_again(&mut self, device: &mut (impl Device + ?Sized), key: Key, mtu: Mtu) {
        let id = self.table.new_id(key);
        let transaction = self.transaction(id);
        let call = &mut self.table.connections[key];
        let Some(Message { body: Body::Request(request), .. }) = Message::parse(&call.message) else { return };
        let data: [u8; REQUEST_DATA] = core::array::from_fn(|index| call.message[LENGTH - REQUEST_DATA + index]);
        (call.local_id, call.local.mtu, call.transaction) = (id, mtu, transaction);
        self.store(key, &Body::Request(Request { mtu: Some(mtu), ..request }), &data);
        self.repeat(device, key);
    }

    fn end(&mut self, now: Instant, key: Key, ending: Ending) -> Event<'static> {
        self.enter_time_wait(now, key);
        self.table.event(key, EventKind::Ended(ending))
    }

    /// Sends an answer that is not kept, because the question will be repeated if it is lost.
    #[inline(never)]
    fn answer(&mut self, device: &mut (impl Device + ?Sized), received: &Received, sender: u32, body: Body) {
        let Message { transaction, sender: receiver, .. } = received.message;
        // No event will point into the question.
        Message { transaction, sender, receiver, body }.emit(&[], &mut self.inbox);
        self.qp1.send(device, &received.back, &self.inbox);
    }
}

enum Refusal {
    Mtu(Mtu),
    Other(RejectReason),
}

#[inline(never)]
fn open(device: &(impl Device + ?Sized), bytes: &[u8; LENGTH], addresses: &Addresses) -> Option<Received> {
    let Addresses { source, destination, source_udp_port } = *addresses;
    let message = Message::parse(bytes)?;
    let own = find_source(device, &|gid| gid == destination)?;
    let back = Path { udp_port: compose::answer_port(&message, source_udp_port), ..Path::new(own, source) };
    Some(Received { message, back, source_udp_port })
}
