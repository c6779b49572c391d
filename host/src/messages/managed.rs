//! Carries handshakes in a connection manager's private data.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::{PeerId, Signal, Step};

use super::carrier::{Arrival, Carrier, no_address};
use crate::cm::{ConnectionId, Event, Manager};
use crate::tcp::Watched;
use crate::{ConnectOptions, Error, Options, Result};

pub(super) struct Managed {
    manager: Manager,
    descriptor: Watched,
    options: ConnectOptions,
    ids: HashMap<PeerId, ConnectionId>,
    peers: HashMap<ConnectionId, PeerId>,
    /// The request that is being handled, until it is answered.
    request: Option<ConnectionId>,
    /// The second of two arrivals that one event makes.
    next: Option<Arrival>,
}

impl Managed {
    pub fn new(manager: Manager, options: &Options) -> Result<Self> {
        let descriptor = Arc::new(manager.descriptor().try_clone_to_owned().map_err(Error::io("copy a descriptor"))?);
        let (options, (ids, peers)) = (options.connect, Default::default());
        Ok(Self { manager, descriptor, options, ids, peers, request: None, next: None })
    }

    fn remember(&mut self, peer: PeerId, id: ConnectionId) {
        self.ids.insert(peer, id);
        self.peers.insert(id, peer);
    }

    /// `first` comes after the message in `data`, if there is one.
    fn after_message(&mut self, data: Vec<u8>, peer: PeerId, first: Arrival) -> Arrival {
        if Signal::parse(&data).is_err() {
            return first;
        }
        self.next = Some(first);
        Arrival::Message(data, Some(peer))
    }
}

impl Carrier for Managed {
    fn send(&mut self, letter: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()> {
        let options = self.options;
        match (letter.step, letter.to, letter.qp, self.request) {
            (Step::Call { .. }, Some((peer, _)), Some(qp), _) => {
                let id = self.manager.connect(address.ok_or_else(no_address)?, qp, letter.bytes, &options)?;
                self.remember(peer, id);
            }
            (Step::Answer, Some((peer, _)), Some(qp), Some(id)) => {
                self.manager.accept(id, qp, letter.bytes, &options)?;
                self.request = None;
                self.remember(peer, id);
            }
            (Step::Reject(_), .., Some(id)) => {
                self.request = None;
                self.manager.reject(id, letter.bytes)?;
            }
            // The hang-up that follows any other rejection tells the peer.
            _ => {}
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Arrival>> {
        if let Some(id) = self.request.take() {
            // It fails only if the caller has gone.
            _ = self.manager.reject(id, b"verbcore cannot accept this request");
        }
        while self.next.is_none() {
            let Some(event) = self.manager.poll()? else { break };
            match (self.peers.get(&event.id()).copied(), event) {
                (_, Event::Request(request)) => {
                    self.request = Some(request.id);
                    return Ok(Some(Arrival::Message(request.data, None)));
                }
                (Some(peer), Event::Connected(made)) => {
                    return Ok(Some(self.after_message(made.data, peer, Arrival::Ready(peer))));
                }
                (Some(peer), Event::Ended(end)) => {
                    return Ok(Some(self.after_message(end.data, peer, Arrival::Lost(peer, end.error))));
                }
                (None, _) => {}
            }
        }
        Ok(self.next.take())
    }

    fn settle(&mut self, _peer: PeerId) {}

    fn hang_up(&mut self, peer: PeerId) {
        if let Some(id) = self.ids.remove(&peer) {
            self.peers.remove(&id);
            self.manager.disconnect(id);
        }
    }

    fn watch(&self, descriptors: &mut Vec<(Watched, PollFlags)>) -> Option<Duration> {
        descriptors.push((self.descriptor.clone(), PollFlags::IN));
        self.manager.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}
