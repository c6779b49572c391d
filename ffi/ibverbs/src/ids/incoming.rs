//! Turns what the connection manager reports into the program's events.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use verbcore::Device;
use verbcore::connect::cm::{self, ConnectionId, Ending, RejectReason};
use verbcore::types::{Gid, Instant, ProcessSlot, Qpn};
use verbcore_core::wire::cm::{Body, IpHeader, Reply, Request, ServiceReply};

use super::Ids;
use super::record::{Negotiated, Record, State};
use crate::abi::cm::{ConnParam, Event, EventKind, Id, RDMA_UDP_QKEY, UdParam, address_vector};
use crate::boundary::{Failure, Ptr, Result, explain};

/// As long as a queue pair's ACK timeout.
const TIME_WAIT: Duration = Duration::from_secs(2);
/// Requests are rejected while a listener's channel has this many events.
const BACKLOG: usize = 4096;

/// The message behind an event.
struct Arrival<'a> {
    connection: ConnectionId,
    /// The address and the UDP port that it came from.
    sender: SocketAddr,
    data: &'a [u8],
}

impl Ids {
    pub fn run(&mut self, device: &mut dyn Device, now: Instant) {
        _ = self.manager.arm(device);
        while let Ok(Some(event)) = self.manager.poll(device, now) {
            let (connection, peer, kind, data) = (event.id, event.peer.ip(), event.kind, event.data.to_vec());
            let (body, udp_port) = self.manager.last_message().map(|(message, port)| (message.body, port)).unzip();
            let arrival = Arrival { connection, sender: SocketAddr::new(peer, udp_port.unwrap_or(0)), data: &data };
            _ = match (kind, body, self.connections.get(&connection).copied()) {
                (cm::EventKind::Request(_), Some(body), _) => self.take_request(device, now, &body, &arrival),
                (cm::EventKind::Replied, Some(Body::Reply(reply)), Some(id)) => self.take_reply(id, &reply, &arrival),
                (cm::EventKind::Replied, Some(Body::ServiceReply(reply)), Some(id)) => {
                    self.take_service(id, &reply, &arrival)
                }
                (cm::EventKind::Connected(_), _, Some(id)) => self
                    .record(id)
                    .map(|record| record.state = State::Connected)
                    .and(Id::report(id, EventKind::Established, 0)),
                (cm::EventKind::Ended(ending), _, Some(id)) => {
                    let why: &dyn Display = match &ending {
                        Ending::Rejected(RejectReason::STALE) => &"the other side has given this connection up",
                        ending => ending,
                    };
                    self.take_ending(id, now, (ending, why), &data)
                }
                _ => Ok(()),
            };
        }
        for id in self.watches.take_orphans(now) {
            if let Some(&Record { connection: Some(connection), destination: Some(peer), .. }) = self.records.get(&id) {
                explain(format_args!("the process at the other end of the connection to {peer} has ended"));
                let ending = (Ending::Rejected(RejectReason::APPLICATION), &"its process has ended" as _);
                self.manager.abandon(now, connection);
                _ = self.take_ending(id, now, ending, &[]);
            }
        }
        while let Some(&(end, id)) = self.time_wait.front().filter(|(end, _)| *end <= now) {
            self.time_wait.pop_front();
            if self.records.get(&id).is_some_and(|record| record.time_wait_until == Some(end)) {
                _ = Id::report(id, EventKind::TimewaitExit, 0);
            }
        }
    }

    /// Only a verbcore process sends from a slot's port.
    fn watch(&mut self, id: Ptr<Id>, sender: SocketAddr) -> Result<()> {
        if ProcessSlot::of_udp_port(sender.port()).is_some() {
            self.watches.add(id, self.site.address, sender, self.is_on_host(sender.ip()));
            self.record(id)?.process = Some(sender);
        }
        Ok(())
    }

    fn negotiated(&self, connection: ConnectionId, param: &ConnParam) -> Option<Negotiated> {
        let ([local, peer], &ConnParam { responder_resources, initiator_depth, .. }) =
            (self.manager.endpoints(connection)?, param);
        Some(Negotiated { local, peer, responder_resources, initiator_depth, rnr_retry: param.rnr_retry_count })
    }

    /// The listener, and the addresses of this side and of the caller. Another host cannot name what it has not reached.
    fn find_listener(&self, body: &Body, sender: IpAddr) -> Option<(Ptr<Id>, [SocketAddr; 2])> {
        let (service, ip, is_datagram) = match *body {
            Body::Request(request) => (request.service, request.ip?, false),
            Body::ServiceRequest(request) => (request.service, request.ip?, true),
            _ => return None,
        };
        let IpHeader { source_port, source, destination } = ip;
        let (own, caller) =
            if self.is_on_host(sender) { (destination.to_ip(), source.to_ip()) } else { (self.site.address, sender) };
        let listener = self.ports.listener(service, own)?;
        (listener.optional()?.is_datagram() == is_datagram)
            .then_some((listener, [(own, service as u16).into(), (caller, source_port).into()]))
    }

    fn refuse(
        &mut self,
        device: &mut dyn Device,
        now: Instant,
        body: &Body,
        connection: ConnectionId,
        reason: RejectReason,
    ) -> Result<()> {
        let Body::ServiceRequest(request) = body else {
            return Ok(self.manager.send_reject(device, now, connection, reason, &[])?);
        };
        let status =
            if reason == RejectReason::NO_LISTENER { ServiceReply::NO_LISTENER } else { ServiceReply::REJECTED };
        let reply = ServiceReply { status, qpn: Qpn::default(), service: request.service, qkey: RDMA_UDP_QKEY };
        Ok(self.manager.name_service(device, now, connection, reply, &[])?)
    }

    fn take_request(
        &mut self,
        device: &mut dyn Device,
        now: Instant,
        body: &Body,
        arrival: &Arrival<'_>,
    ) -> Result<()> {
        let &Arrival { connection, sender, data } = arrival;
        let Some((listener, [source, destination])) = self.find_listener(body, sender.ip()) else {
            return self.refuse(device, now, body, connection, RejectReason::NO_LISTENER);
        };
        let parent = listener.get()?;
        let events = &parent.channel.get().get()?.events;
        if events.count() >= BACKLOG {
            return self.refuse(device, now, body, connection, RejectReason::NO_RESOURCES);
        }
        let (id, mut record) = (
            Id::create(parent.channel.get(), parent.context.get(), parent.ps, parent.qp_type.get()),
            Record::default(),
        );
        (record.state, record.connection) = (State::Requested, Some(connection));
        (record.source, record.destination) = (Some(source), Some(destination));
        let (mut param, mut mtu) = (UdParam::default(), self.mtu);
        if let Body::Request(request) = body {
            let offered = param_of_request(request);
            (record.negotiated, record.retry_count) = (self.negotiated(connection, &offered), request.retry_count);
            (record.traffic_class, record.ack_timeout) = (request.traffic_class, Some(request.ack_timeout));
            (param, mtu) = (offered.into(), request.mtu.unwrap_or(mtu));
        }
        let object = id.get()?;
        object.show_addresses(Some(source), Some(destination));
        object.show_gids(self.site.address.into(), sender.ip().into());
        object.show_route(mtu);
        self.records.insert(id, record);
        self.connections.insert(connection, id);
        events.push(Event::create(id, listener, (EventKind::ConnectRequest, 0), param, data));
        if object.is_datagram() { Ok(()) } else { self.watch(id, sender) }
    }

    fn take_reply(&mut self, id: Ptr<Id>, reply: &Reply, arrival: &Arrival<'_>) -> Result<()> {
        let param = param_of_reply(reply);
        let (negotiated, record) = (self.negotiated(arrival.connection, &param), self.record(id)?);
        (record.state, record.negotiated) = (State::Replied, negotiated);
        self.watch(id, arrival.sender)?;
        Id::report_with(id, (EventKind::ConnectResponse, 0), param.into(), arrival.data)
    }

    fn take_service(&mut self, id: Ptr<Id>, reply: &ServiceReply, arrival: &Arrival<'_>) -> Result<()> {
        self.end(id);
        let record = self.record(id)?;
        if reply.status != ServiceReply::FOUND {
            let why = if reply.status == ServiceReply::NO_LISTENER {
                RejectReason::NO_LISTENER
            } else {
                RejectReason::APPLICATION
            };
            explain_failure(record, &why);
            return Id::report_with(
                id,
                (EventKind::Unreachable, reply.status.into()),
                UdParam::default(),
                arrival.data,
            );
        }
        let ah_attr = address_vector(Gid::from(arrival.sender.ip()), record.traffic_class);
        let param = UdParam { ah_attr, qp_num: reply.qpn.get(), qkey: reply.qkey.0, ..UdParam::default() };
        Id::report_with(id, (EventKind::Established, 0), param, arrival.data)
    }

    fn take_ending(
        &mut self,
        id: Ptr<Id>,
        now: Instant,
        (ending, why): (Ending, &dyn Display),
        data: &[u8],
    ) -> Result<(), Failure> {
        let state = self.record(id)?.state;
        self.end(id);
        let record = self.record(id)?;
        let outcome = match (state, ending) {
            // As on Linux, the program learns of it when it accepts.
            (State::Requested, _) => return Ok(()),
            (State::Connected | State::Disconnecting, _) | (_, Ending::Disconnected) => {
                record.time_wait_until = Some(now + TIME_WAIT);
                self.time_wait.push_back((now + TIME_WAIT, id));
                return Id::report(id, EventKind::Disconnected, 0);
            }
            (_, Ending::Rejected(reason)) => (EventKind::Rejected, reason.0.into()),
            _ => (EventKind::Unreachable, -libc::ETIMEDOUT),
        };
        explain_failure(record, why);
        Id::report_with(id, outcome, UdParam::default(), data)
    }
}

fn explain_failure(record: &Record, why: &dyn Display) {
    record.destination.into_iter().for_each(|peer| explain(format_args!("connecting with {peer} has failed: {why}")));
}

/// What the peer can answer is what this side may ask, so an event has the two numbers swapped.
fn param_of_request(request: &Request) -> ConnParam {
    ConnParam {
        responder_resources: request.initiator_depth,
        initiator_depth: request.responder_resources,
        flow_control: request.flow_control.into(),
        retry_count: request.retry_count,
        rnr_retry_count: request.rnr_retry,
        srq: request.shared_receives.into(),
        qp_num: request.qpn.get(),
        ..ConnParam::default()
    }
}

fn param_of_reply(reply: &Reply) -> ConnParam {
    ConnParam {
        responder_resources: reply.initiator_depth,
        initiator_depth: reply.responder_resources,
        flow_control: reply.flow_control.into(),
        rnr_retry_count: reply.rnr_retry,
        srq: reply.shared_receives.into(),
        qp_num: reply.qpn.get(),
        ..ConnParam::default()
    }
}
