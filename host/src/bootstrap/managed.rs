//! Carries a node's handshakes in a connection manager's private data.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::{PeerId, Signal, Step};
use verbcore_core::types::Instant;

use super::cm::protocol::{Proposal, Protocol};
use super::cm::{ConnectionId, Event};
use super::node_devices::NodeDevices;
use super::transport::{Arrival, Bootstrap, no_address};
use crate::reactor::{DeviceId, Io};
use crate::{ConnectOptions, Result, time};

pub(crate) struct Managed {
    protocol: Box<dyn Protocol>,
    device: DeviceId,
    options: ConnectOptions,
    ids: HashMap<PeerId, ConnectionId>,
    peers: HashMap<ConnectionId, PeerId>,
    /// The request that is being handled, until it is answered.
    request: Option<ConnectionId>,
    /// The second of two arrivals that one event makes.
    next: Option<(PeerId, Arrival)>,
    /// Whether the kernel's descriptor may have something. A look costs a system call.
    is_ready: bool,
    linger: Duration,
    /// Until then a lost DREQ is repeated.
    lingers_until: Instant,
}

impl Managed {
    pub fn new(
        io: &mut Io,
        protocol: Box<dyn Protocol>,
        device: DeviceId,
        options: ConnectOptions,
        linger: Duration,
    ) -> Result<Self> {
        protocol.descriptor().into_iter().try_for_each(|descriptor| io.watch_for_driver(descriptor, 0, false))?;
        let (ids, peers, request, next, lingers_until) = Default::default();
        Ok(Self { protocol, device, options, ids, peers, request, next, is_ready: true, linger, lingers_until })
    }

    fn remember(&mut self, peer: PeerId, id: ConnectionId) {
        self.ids.insert(peer, id);
        self.peers.insert(id, peer);
    }

    /// `then` comes after the message in `data`, if there is one.
    fn after_message(&mut self, data: Vec<u8>, peer: PeerId, then: Arrival) -> Arrival {
        if Signal::parse(&data).is_err() {
            return then;
        }
        self.next = Some((peer, then));
        Arrival::Message(data, Some(peer))
    }
}

impl Bootstrap for Managed {
    fn send(&mut self, io: &mut Io, message: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()> {
        let (device, options) = (io.device(self.device), self.options);
        let proposal = message.qp.map(|qp| Proposal { qp, data: message.bytes, options: &options });
        match (message.step, message.to, proposal, self.request) {
            (Step::Call { .. }, Some((peer, _)), Some(proposal), _) => {
                let id = self.protocol.connect(device, address.ok_or_else(no_address)?, proposal)?;
                self.remember(peer, id);
            }
            (Step::Answer, Some((peer, _)), Some(proposal), Some(id)) => {
                self.protocol.accept(device, id, proposal)?;
                self.request = None;
                self.remember(peer, id);
            }
            (Step::Reject(_), .., Some(id)) => {
                self.request = None;
                self.protocol.reject(device, id, message.bytes)?;
            }
            // The hang-up that follows any other rejection tells the peer.
            _ => {}
        }
        Ok(())
    }

    fn note_ready(&mut self, _key: u64) {
        self.is_ready = true;
    }

    fn receive(&mut self, io: &mut Io, _: &mut NodeDevices, _: Instant, _takes_calls: bool) -> Option<Arrival> {
        if let Some((_, arrival)) = self.next.take() {
            return Some(arrival);
        }
        self.is_ready |= self.protocol.descriptor().is_none() || self.protocol.time_left() == Some(Duration::ZERO);
        while self.is_ready {
            let polled = self.protocol.poll(io.device(self.device));
            self.is_ready = matches!(polled, Ok(Some(_)));
            let event = match polled {
                Ok(event) => event?,
                Err(error) => return Some(Arrival::Failed(error)),
            };
            return Some(match (self.peers.get(&event.id()).copied(), event) {
                (_, Event::Request(request)) => {
                    self.request = Some(request.id);
                    Arrival::Message(request.data, None)
                }
                (Some(peer), Event::Connected(made)) => self.after_message(made.data, peer, Arrival::Ready(peer)),
                (Some(peer), Event::Ended(end)) => self.after_message(end.data, peer, Arrival::Lost(peer, end.error)),
                (None, _) => continue,
            });
        }
        None
    }

    /// The answer does that, if the request gets one.
    fn bind(&mut self, _peer: PeerId) {}

    fn handled(&mut self, io: &mut Io) {
        if let Some(id) = self.request.take() {
            // It fails only if the caller has gone.
            _ = self.protocol.reject(io.device(self.device), id, b"verbcore cannot accept this request");
        }
    }

    fn reaches(&self, _device: usize, _peer: PeerId) -> bool {
        true
    }

    fn knows(&self, peer: PeerId) -> bool {
        self.ids.contains_key(&peer)
    }

    fn hang_up(&mut self, io: &mut Io, peer: PeerId) {
        self.next.take_if(|(its, _)| *its == peer);
        if let Some(id) = self.ids.remove(&peer) {
            self.peers.remove(&id);
            self.protocol.disconnect(io.device(self.device), id);
            self.lingers_until = time::now() + self.linger;
        }
    }

    fn is_disconnecting(&self) -> bool {
        self.protocol.is_disconnecting() && time::now() < self.lingers_until
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        let linger = Some(self.lingers_until).filter(|end| *end > now);
        self.protocol.time_left().map(|left| now + left).into_iter().chain(linger).min()
    }
}
