//! The program's steps in the life of a connection.

use verbcore::Device;
use verbcore::connect::ConnectOptions;
use verbcore::connect::cm::{Callee, ConnectionId, RejectReason, Terms};
use verbcore::internal::now;
use verbcore::types::{AckTimeout, Qpn, RetryCount};
use verbcore_core::wire::cm::{IpHeader, ServiceReply};

use super::Ids;
use super::ports::service_of;
use super::record::{Record, State};
use crate::abi::cm::{EventKind, Id, RDMA_UDP_QKEY};
use crate::boundary::{Failure, Ptr, Result};

/// A program's part in a request or in its acceptance.
pub struct Offer<'a> {
    pub qpn: Qpn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub shares_receives: bool,
    pub data: &'a [u8],
}

fn connection_of(record: &Record) -> Result<ConnectionId> {
    record.connection.ok_or(Failure::invalid("the id has no connection"))
}

fn service_reply(id: &Id, record: &Record, status: u8, qpn: Qpn) -> ServiceReply {
    let service = service_of(id.ps, record.source.map_or(0, |source| source.port()));
    ServiceReply { status, qpn, service, qkey: RDMA_UDP_QKEY }
}

impl Ids {
    fn terms(&mut self, id: Ptr<Id>, offer: &Offer<'_>) -> Result<Terms> {
        let &Offer { qpn, responder_resources, initiator_depth, shares_receives, .. } = offer;
        let (source, mtu, mut options) = (self.site.address.into(), self.mtu, ConnectOptions::default());
        let record = self.record(id)?;
        [options.retry_count, options.rnr_retry] =
            [offer.retry_count, offer.rnr_retry].map(|count| RetryCount::new(count).unwrap_or(RetryCount::MAX));
        (options.timeout, options.traffic_class) =
            (AckTimeout::new(record.ack_timeout()).unwrap_or_default(), record.traffic_class);
        Ok(Terms { source, qpn, mtu, responder_resources, initiator_depth, options, shares_receives })
    }

    pub fn connect(&mut self, device: &mut dyn Device, id: Ptr<Id>, offer: &Offer<'_>) -> Result<()> {
        let (object, terms, record) = (id.get()?, self.terms(id, offer)?, self.record(id)?);
        record.expect(&[State::RouteResolved], "resolve its route first; an id connects only once")?;
        let (source, destination) =
            record.source.zip(record.destination).ok_or(Failure::invalid("the id has no route"))?;
        if destination.ip().is_multicast() {
            return Err(Failure::invalid("a multicast group is joined, not called"));
        }
        let ip =
            IpHeader { source_port: source.port(), source: source.ip().into(), destination: destination.ip().into() };
        let callee = Callee {
            gid: self.gid_for(destination, object.ps),
            service: service_of(object.ps, destination.port()),
            ip,
        };
        let connection = if object.is_datagram() {
            self.manager.ask_for_service(device, now(), &callee, &terms, offer.data)?
        } else {
            self.manager.send_request(device, now(), &callee, &terms, offer.data)?
        };
        self.connections.insert(connection, id);
        let record = self.record(id)?;
        (record.state, record.connection, record.retry_count) =
            (State::Calling, Some(connection), terms.options.retry_count.get());
        record.tell_rnr_retry(offer.rnr_retry);
        Ok(())
    }

    /// Comes before the queue pair is moved, whose attributes follow from the offer.
    pub fn prepare_acceptance(&mut self, id: Ptr<Id>, offer: &Offer<'_>) -> Result<()> {
        let record = self.record(id)?;
        record.expect(&[State::Requested], "only a request can be accepted, and only while its caller waits")?;
        record.tell_rnr_retry(offer.rnr_retry);
        if let Some(negotiated) = &mut record.negotiated {
            (negotiated.responder_resources, negotiated.initiator_depth) =
                (offer.responder_resources, offer.initiator_depth);
        }
        Ok(())
    }

    pub fn accept(&mut self, device: &mut dyn Device, id: Ptr<Id>, offer: &Offer<'_>) -> Result<()> {
        let (object, terms, record) = (id.get()?, self.terms(id, offer)?, self.record(id)?);
        record.expect(&[State::Requested], "its caller has gone")?;
        let connection = connection_of(record)?;
        if object.is_datagram() {
            let reply = service_reply(object, record, ServiceReply::FOUND, offer.qpn);
            self.manager.name_service(device, now(), connection, reply, offer.data)?;
            self.end(id);
            return Ok(());
        }
        self.manager.send_reply(device, now(), connection, &terms, offer.data)?;
        self.record(id).map(|record| record.state = State::Accepted)
    }

    pub fn reject(&mut self, device: &mut dyn Device, id: Ptr<Id>, reason: RejectReason, data: &[u8]) -> Result<()> {
        let (object, record) = (id.get()?, self.record(id)?);
        record.expect(&[State::Requested, State::Replied], "only a request or a response can be rejected")?;
        let connection = connection_of(record)?;
        if object.is_datagram() {
            let reply = service_reply(object, record, ServiceReply::REJECTED, Qpn::default());
            self.manager.name_service(device, now(), connection, reply, data)?;
        } else {
            self.manager.send_reject(device, now(), connection, reason, data)?;
        }
        self.end(id);
        Ok(())
    }

    pub fn establish(&mut self, device: &mut dyn Device, id: Ptr<Id>) -> Result<()> {
        let record = self.record(id)?;
        record.expect(&[State::Replied], "only a response can be established")?;
        let connection = connection_of(record)?;
        self.manager.send_ready(device, connection)?;
        self.record(id).map(|record| record.state = State::Connected)
    }

    /// Data has come before the caller's RTU.
    pub fn confirm(&mut self, id: Ptr<Id>) -> Result<()> {
        let record = self.record(id)?;
        if record.state == State::Connected {
            return Err(Failure::usual(libc::EISCONN));
        }
        record.expect(&[State::Accepted], "only one that has accepted can be told of its first data")?;
        record.state = State::Connected;
        let connection = connection_of(record)?;
        self.manager.confirm(connection);
        Id::report(id, EventKind::Established, 0)
    }

    /// Returns whether an event is still to come.
    pub fn disconnect(&mut self, device: &mut dyn Device, id: Ptr<Id>) -> Result<bool> {
        let record = self.record(id)?;
        let connection = connection_of(record)?;
        if matches!(record.state, State::Accepted | State::Connected) {
            record.state = State::Disconnecting;
            self.manager.disconnect(device, now(), connection);
        }
        self.record(id).map(|record| record.state == State::Disconnecting)
    }

    /// The manager has no more to say of it.
    pub(super) fn end(&mut self, id: Ptr<Id>) {
        let Some(record) = self.records.get_mut(&id) else { return };
        record.state = State::Ended;
        record.connection.into_iter().for_each(|connection| _ = self.connections.remove(&connection));
        record.process.take().into_iter().for_each(|process| self.watches.remove(id, process));
    }

    /// Tells its peer, and frees its port. `None` if it is not this process's.
    pub fn remove(&mut self, device: &mut dyn Device, id: Ptr<Id>) -> Option<Record> {
        let record = self.records.get(&id)?;
        match (record.state, record.connection) {
            (State::Requested | State::Replied, _) => _ = self.reject(device, id, RejectReason::APPLICATION, &[]),
            (_, Some(connection)) if id.optional()?.is_datagram() => self.manager.abandon(now(), connection),
            (_, Some(connection)) => self.manager.disconnect(device, now(), connection),
            (_, None) => {}
        }
        self.end(id);
        self.records.remove(&id).inspect(|record| record.port.into_iter().for_each(|port| self.ports.release(id, port)))
    }
}
