//! Does what the peer table asks.

use core::fmt::{self, Write};

use siphasher::sip::SipHasher13;

use super::connection::{Connection, Phase, free_pd};
use super::domain::Domain;
use super::failure::Failure;
use super::{BootstrapMessage, Environment, Message, Node};
use crate::channel::Role;
use crate::connect::cm::REJECT_DATA;
use crate::connect::{
    Action, Actions, Answer, HandshakeError, LocalRanks, Offer, PeerId, Reason, Signal, Source, Step,
    choose_spread_pair, emit_ports,
};
use crate::mem::Key;
use crate::qp::QpAttrs;
use crate::types::{GidSlot, Instant, PortNumber, Psn};
use crate::verbs::{Cause, Error};

/// It fits a connection manager's rejection, behind the signal.
const WORDS_FOR_A_MANAGER: usize = REJECT_DATA - Signal::LENGTH;
const WORDS: usize = 500;

/// What the actions are about.
#[derive(Clone, Copy, Default)]
pub(super) struct Input<'a> {
    /// That of the message that led to them.
    pub body: &'a [u8],
    /// The version of that message.
    version: u8,
    failure: Option<&'a Failure>,
}

impl<'a> Input<'a> {
    pub fn of(signal: &Signal, body: &'a [u8]) -> Self {
        Self { body, version: signal.version(), failure: None }
    }
}

/// Fills a buffer, and drops what does not fit.
struct Filler<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl Filler<'_> {
    fn put(&mut self, bytes: &[u8]) {
        let count = bytes.len().min(self.buffer.len() - self.length);
        self.buffer[self.length..][..count].copy_from_slice(&bytes[..count]);
        self.length += count;
    }
}

impl Write for Filler<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

/// A caller of another version can show only the words that it is sent.
fn refuse(environment: &mut dyn Environment, signal: &Signal, callers_version: u8) {
    let mut outgoing = Filler { buffer: &mut [0; REJECT_DATA], length: 0 };
    outgoing.put(&signal.to_bytes());
    if signal.step() == Step::Reject(Reason::Version) {
        let own = signal.version();
        _ = write!(
            outgoing,
            "it speaks handshake version {own}, and this side version {callers_version}; upgrade the older"
        );
    }
    environment.send(BootstrapMessage {
        to: None,
        step: signal.step(),
        bytes: &outgoing.buffer[..outgoing.length],
        qp: None,
    });
}

impl<M: Message> Node<'_, M> {
    pub(super) fn run(&mut self, environment: &mut dyn Environment, now: Instant, actions: Actions, input: Input<'_>) {
        for action in actions {
            let (peer, outcome) = match action {
                Action::Send(peer, signal) => (peer, self.post(environment, peer, &signal, input.failure)),
                Action::Accept(peer, failed) => (peer, self.accept(environment, peer, failed, input.body)),
                Action::Join(peer) => (peer, self.join(environment, peer, input.body)),
                Action::Establish(peer) => (peer, self.take_offer(environment, peer, input.body)),
                Action::Probe(peer) => (peer, self.probe(environment, now, peer)),
                Action::Discard(peer, reason) => {
                    self.discard(environment, peer, reason);
                    continue;
                }
                Action::GiveUp(peer, reason) => {
                    self.report_loss(peer, reason);
                    continue;
                }
                Action::Refuse(signal) => {
                    refuse(environment, &signal, input.version);
                    continue;
                }
            };
            if let Err(failure) = outcome {
                environment.explain(peer, &failure);
                // None of an abort's actions can fail, so this goes no deeper.
                let actions = self.table.abort(now, peer, failure.reason());
                return self.run(environment, now, actions, Input { failure: Some(&failure), ..Input::default() });
            }
        }
    }

    fn post(
        &mut self,
        environment: &mut dyn Environment,
        peer: PeerId,
        signal: &Signal,
        failure: Option<&Failure>,
    ) -> Result<(), Failure> {
        let (step, uses_manager) = (signal.step(), self.config.uses_manager);
        match step {
            Step::Call { .. } if uses_manager => self.create_managed(environment, peer, Role::Initiator).map(drop)?,
            Step::Call { .. } => self.own_ports.read(environment, &self.config, peer).map_err(Failure::Gid)?,
            Step::Offer | Step::Ready if uses_manager => return Ok(()),
            _ => {}
        }
        let connection = self.key_of(peer).map(|key| &self.connections[key]);
        let terms = connection.map(|its| its.link.hello()).unwrap_or_default();
        let offer = connection.and_then(|its| its.link.offer(environment.device(its.device), &terms));
        let source = connection.and_then(|connection| connection.callers_source.clone());
        let room = match step {
            Step::Reject(_) => Signal::LENGTH + if uses_manager { WORDS_FOR_A_MANAGER } else { WORDS },
            _ => usize::MAX,
        };
        let room = room.min(self.outgoing.len());
        let mut outgoing = Filler { buffer: &mut self.outgoing[..room], length: 0 };
        outgoing.put(&signal.to_bytes());
        match (step, offer, source, failure) {
            (Step::Call { .. }, ..) if !uses_manager => {
                emit_ports(self.own_ports.ports(), |piece| outgoing.put(piece));
                self.config.local_rank.into_iter().for_each(|rank| outgoing.put(&rank.to_be_bytes()));
            }
            (Step::Answer, ..) if uses_manager => outgoing.put(&terms),
            (Step::Answer, Some(offer), Some(source), _) => {
                Answer::new(source, offer).emit(|piece| outgoing.put(piece))
            }
            (Step::Offer, Some(offer), ..) => offer.emit(|piece| outgoing.put(piece)),
            (Step::Reject(_), .., Some(failure)) => _ = write!(outgoing, "{failure}"),
            _ => {}
        }
        let (to, qp) =
            (self.table.identity(peer).map(|identity| (peer, identity)), connection.map(|its| its.link.qp()));
        environment.send(BootstrapMessage { to, step, bytes: &outgoing.buffer[..outgoing.length], qp });
        Ok(())
    }

    fn accept(
        &mut self,
        environment: &mut dyn Environment,
        peer: PeerId,
        failed: u8,
        body: &[u8],
    ) -> Result<(), Failure> {
        if self.config.uses_manager {
            let key = self.create_managed(environment, peer, Role::Responder)?;
            return self.take_terms(key, body);
        }
        let callers_rank = self.callers_ports.parse(body)?.first_chunk().copied().map(u16::from_be_bytes);
        let ranks = LocalRanks { listener: self.config.local_rank, caller: callers_rank };
        self.own_ports.read(environment, &self.config, peer).map_err(Failure::Gid)?;
        let own = self.own_ports.ports();
        let (pair, source) =
            choose_spread_pair(own, self.callers_ports.ports(), failed, ranks).map_err(Failure::Gid)?;
        let (device, port) = (self.own_ports.device_of(pair.local.port), own[pair.local.port].number);
        let key = self.create(environment, peer, device, Role::Responder)?;
        self.connections[key].callers_source = Some(source);
        self.describe(environment, key, port, pair.local.slot)
    }

    fn join(&mut self, environment: &mut dyn Environment, peer: PeerId, body: &[u8]) -> Result<(), Failure> {
        if let Some(key) = self.key_of(peer).filter(|_| self.config.uses_manager) {
            return self.take_terms(key, body);
        }
        let Answer { source: Source { device, port, slot }, offer } = Answer::parse(body)?;
        self.own_ports.read(environment, &self.config, peer).map_err(Failure::Gid)?;
        let place = self.own_ports.ports().iter().position(|own| {
            (&own.device, own.number) == (&device, port) && own.gids.iter().any(|entry| entry.slot.gid == slot.gid)
        });
        let place = place.ok_or(Error::new("use the listener's choice", Cause::GidNotFound(slot.gid)))?;
        let key = self.create(environment, peer, self.own_ports.device_of(place), Role::Initiator)?;
        self.describe(environment, key, port, slot)?;
        self.connect_to(environment, key, &offer)
    }

    fn take_offer(&mut self, environment: &mut dyn Environment, peer: PeerId, body: &[u8]) -> Result<(), Failure> {
        self.connect_to(environment, self.key_of(peer).ok_or(HandshakeError::OutOfStep)?, &Offer::parse(body)?)
    }

    fn connect_to(&mut self, environment: &mut dyn Environment, key: Key, offer: &Offer<'_>) -> Result<(), Failure> {
        let Connection { link, device, peer, .. } = &mut self.connections[key];
        Ok(link.connect(environment.device(*device), offer, self.table.first_number(*peer), &self.config.connect)?)
    }

    /// It comes before the first frame, which proves by its number that its sender has the job's key.
    fn take_terms(&mut self, key: Key, terms: &[u8]) -> Result<(), Failure> {
        let Connection { link, peer, .. } = &mut self.connections[key];
        Ok(link.take_hello(terms, self.table.first_number(*peer))?)
    }

    fn probe(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) -> Result<(), Failure> {
        let key = self.key_of(peer).ok_or(HandshakeError::OutOfStep)?;
        let Connection { link, device, .. } = &mut self.connections[key];
        link.start(environment.device(*device), now)?;
        self.timers.set(key.slot, Some(now));
        Ok(())
    }

    fn create(
        &mut self,
        environment: &mut dyn Environment,
        peer: PeerId,
        device: usize,
        role: Role,
    ) -> Result<Key, Failure> {
        let key = self.connections.vacancy().ok_or(Failure::Full)?;
        let domain = Domain::find_or_open(&mut self.domains, environment, device, &self.config)?;
        let own_pd = self.config.separates_domains.then(|| environment.device(device).create_pd()).transpose()?;
        let connection = Connection::create(environment, (device, domain), (key, peer), role, own_pd);
        self.connections.insert(key, connection.inspect_err(|_| free_pd(environment, device, own_pd))?);
        self.state(peer).connection = Some(key);
        Ok(key)
    }

    /// iWARP has no way to refuse a message that finds no receive, so they are posted first.
    fn create_managed(&mut self, environment: &mut dyn Environment, peer: PeerId, role: Role) -> Result<Key, Failure> {
        let key = self.create(environment, peer, 0, role)?;
        let (connection, device) = (&mut self.connections[key], environment.device(0));
        device.modify_qp(connection.link.qp(), &QpAttrs::init(PortNumber::FIRST, 0, self.config.connect.access))?;
        connection.link.channel.post_receives(device)?;
        Ok(key)
    }

    fn describe(
        &mut self,
        environment: &mut dyn Environment,
        key: Key,
        port: PortNumber,
        slot: GidSlot,
    ) -> Result<(), Failure> {
        let psn =
            Psn::new(SipHasher13::new_with_key(&self.config.table.seed).hash(&key.generation.to_be_bytes()) as u32);
        let connection = &mut self.connections[key];
        let mut options = self.config.connect;
        options.max_mtu = options.max_mtu.min(environment.path_mtu(connection.peer).unwrap_or(options.max_mtu));
        Ok(connection.link.describe(environment.device(connection.device), port, slot, psn, &options)?)
    }

    fn discard(&mut self, environment: &mut dyn Environment, peer: PeerId, reason: Reason) {
        environment.hang_up(peer);
        let Some(key) = self.state(peer).connection.take() else { return };
        let Some(connection) = self.connections.remove(key) else { return };
        self.timers.set(key.slot, None);
        self.busy.remove(key.slot);
        self.domains[connection.device]
            .iter_mut()
            .for_each(|domain| domain.give_back(connection.cq, connection.widened));
        if connection.phase != Phase::Connecting {
            let state = &mut self.peers[peer.index()];
            state.epoch = state.epoch.wrapping_add(1);
            state.last_received = connection.link.channel.receiver.messages_received;
            self.messages.collect_receipts(&mut state.queue, &connection.link.channel);
            self.report_loss(peer, reason);
        }
        connection.destroy(environment);
    }
}
