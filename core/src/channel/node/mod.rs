//! Channels to any number of peers, each made when it is first used.
//!
//! A [`Node`] runs the handshake, and keeps one channel for each connected peer, on one device or on
//! several. Its owner is an [`Environment`], and drives it in a loop:
//!
//! 1. Give each handshake message that has come to [`Node::handle`].
//! 2. Call [`Node::progress`].
//! 3. Take each [`Event`] from [`Node::poll`], and read from the [channels](Node::channel) that are active.

mod addresses;
mod config;
mod connection;
mod domain;
mod environment;
mod event;
mod failure;
mod queue;
mod setup;
mod traffic;

use core::fmt;
use core::mem::MaybeUninit;

use addresses::{Tables, longest_body};
pub use config::NodeConfig;
use connection::{Connection, MAX_CONNECTIONS, Phase};
use domain::Domain;
pub use environment::{BootstrapMessage, Content, Environment, Message};
pub use event::Event;
use queue::{Messages, Queue};
use setup::Input;

use super::message::Milestone;
use super::{Channel, ChannelError, Result, Ticket};
use crate::connect::{HandshakeError, Identity, PeerId, PeerTable, Reason, Signal, Stage, Step};
use crate::mem::{Arena, FixedVec, Footprint, IndexList, Key, KeyedHeap, Slab};
use crate::types::Instant;
use crate::verbs::{self, Cq, Pd};

flags! {
    /// The events that a peer has waiting.
    struct Notices: u8 {
        const DISCONNECTED = 1;
        const ACTIVE = 1 << 1;
        const CLOSED = 1 << 2;
    }
}

/// What every known peer costs, beside its entry in the table.
#[derive(Clone, Copy)]
struct Known {
    connection: Option<Key>,
    queue: Queue,
    /// With the slot, it makes the peer's id again.
    generation: u32,
    notices: Notices,
    reason: Reason,
    /// How many of its channels have been destroyed, and how many messages the last of them had received.
    epoch: u16,
    last_received: u64,
}

/// Ordered messages of type `M` to and from any number of peers. No call blocks.
pub struct Node<'s, M> {
    config: NodeConfig,
    table: PeerTable<'s>,
    /// By [`PeerId::index`].
    peers: FixedVec<'s, Known>,
    /// The peers that have notices.
    noticed: IndexList<'s>,
    connections: Slab<'s, Connection>,
    /// The connections that `progress` has to look at, and when it next has to.
    busy: IndexList<'s>,
    timers: KeyedHeap<'s, Instant>,
    messages: Messages<'s, M>,
    /// By device, up to the last that has one. Each is made when it is first needed, because a device may have only a few.
    domains: FixedVec<'s, Option<Domain>>,
    own_ports: Tables<'s>,
    callers_ports: Tables<'s>,
    /// Where a handshake message is put together.
    outgoing: FixedVec<'s, u8>,
}

impl<'s, M> Node<'s, M> {
    const fn footprint(config: &NodeConfig) -> Footprint {
        let (peers, connections) = (config.table.peers, config.connections);
        PeerTable::footprint(peers)
            .and(Footprint::of::<Known>(peers as usize))
            .and(IndexList::footprint(peers))
            .and(Slab::<Connection>::footprint(connections))
            .and(IndexList::footprint(connections))
            .and(KeyedHeap::<Instant>::footprint(connections))
            .and(Messages::<M>::footprint(config.messages))
            .and(Footprint::of::<Option<Domain>>(config.devices as usize))
            .and(Tables::footprint(config.ports))
            .and(Tables::footprint(config.ports))
            .and(Footprint(Signal::LENGTH + longest_body(config.ports)))
    }

    /// A node that knows nobody. It makes a protection domain and a completion queue on its only
    /// device at once, and on each of several when a connection first needs that device.
    pub fn new(
        storage: &'s mut [MaybeUninit<u8>],
        config: &NodeConfig,
        environment: &mut dyn Environment,
    ) -> Result<Self> {
        if config.devices == 0 || config.ports == 0 || !(1..=MAX_CONNECTIONS).contains(&config.connections) {
            return Err(ChannelError::Misuse("a node needs a device, a port, and from 1 to 1,048,576 connections"));
        }
        let too_small = ChannelError::Misuse("the node's storage is too small; size it with `storage_size`");
        let mut node = Self::carve(&mut Arena::new(storage), config).ok_or(too_small)?;
        if config.devices == 1 {
            let domain = Domain::open(environment.device(0), config)?;
            node.table.set_terms(domain.layout.hello());
            node.domains.grow_to(1, Some(domain));
        }
        node.outgoing.grow_to(usize::MAX, 0);
        Ok(node)
    }

    fn carve(arena: &mut Arena<'s>, config: &NodeConfig) -> Option<Self> {
        let mut table = config.table;
        // Each call would make another queue pair, and a manager repeats its own messages.
        table.resend = table.resend.filter(|_| !config.uses_manager);
        Some(Self {
            config: config.clone(),
            table: PeerTable::in_arena(arena, &table)?,
            peers: arena.vec(table.peers as usize)?,
            noticed: IndexList::new(arena, table.peers)?,
            connections: Slab::new(arena, config.connections, 1)?,
            busy: IndexList::new(arena, config.connections)?,
            timers: KeyedHeap::new(arena, config.connections)?,
            messages: Messages::new(arena, config.messages)?,
            domains: arena.vec(config.devices.into())?,
            own_ports: Tables::new(arena, config.ports)?,
            callers_ports: Tables::new(arena, config.ports)?,
            outgoing: arena.vec(Signal::LENGTH + longest_body(config.ports))?,
        })
    }

    /// Destroys all that it has made on the devices. No peer is told, and waiting messages are dropped.
    pub fn close(mut self, environment: &mut dyn Environment) {
        for slot in 0..self.connections.capacity() {
            if let Some(connection) = self.connections.key_at(slot).and_then(|key| self.connections.remove(key)) {
                environment.hang_up(connection.peer);
                connection.destroy(environment);
            }
        }
        for (index, domain) in self.domains.iter().enumerate() {
            domain.iter().for_each(|domain| domain.close(environment.device(index)));
        }
    }

    /// The peer of this identity, if it is known.
    pub fn find(&self, identity: Identity) -> Option<PeerId> {
        self.table.find(identity)
    }

    /// A peer's identity, or `None` if the id is stale.
    pub fn identity(&self, peer: PeerId) -> Option<Identity> {
        self.table.identity(peer)
    }

    /// Who is known, and how far each connection has come.
    #[doc(hidden)]
    pub fn table(&self) -> &PeerTable<'s> {
        &self.table
    }

    /// The domain in which to register buffers on a device, and the queue to arm before sleeping, once
    /// they have been [made](Node::new).
    pub fn domain(&self, device: usize) -> Option<(Pd, Cq)> {
        let domain = self.domains.get(device)?.as_ref()?;
        domain.queues().next().map(|cq| (domain.pd, cq))
    }

    /// All of its completion queues on a device. There is only one, unless it [adds more](NodeConfig::adds_queues).
    #[doc(hidden)]
    pub fn queues(&self, device: usize) -> impl Iterator<Item = Cq> {
        self.domains.get(device).into_iter().flatten().flat_map(Domain::queues)
    }

    /// The domain that a peer's connection has to itself. Destroy it, if regions in it outlast the connection.
    #[doc(hidden)]
    pub fn own_domain(&self, peer: PeerId) -> Option<Pd> {
        self.connections[self.key_of(peer)?].own_pd
    }

    /// Makes a peer known, if it is not. Nothing is sent, and nothing is made on a device.
    pub fn add(&mut self, identity: Identity) -> verbs::Result<PeerId> {
        self.table.add(identity)
    }

    /// Frees the place of a peer that has no connection and wants none. Returns whether it did.
    pub fn forget(&mut self, peer: PeerId) -> bool {
        let is_forgotten = self.table.forget(peer);
        if is_forgotten {
            self.known(peer).notices = Notices::empty();
            self.noticed.remove(peer.0.slot);
        }
        is_forgotten
    }

    /// A connected peer's channel, and the index of its device.
    ///
    /// Read from it directly. Send on it directly only while no message from [`Node::send`] waits.
    pub fn channel(&mut self, peer: PeerId) -> Option<(&mut Channel, usize)> {
        let key = self.key_of(peer).filter(|key| self.connections[*key].phase != Phase::Connecting)?;
        self.busy.push(key.slot);
        let connection = &mut self.connections[key];
        Some((&mut connection.link.channel, connection.device))
    }

    /// Whether a receive was done when the peer's last channel was destroyed. Its sender may have heard that
    /// it was delivered, so ask this after [`Event::Disconnected`] of each ticket that was still open.
    pub fn was_received(&self, peer: PeerId, ticket: Ticket) -> bool {
        let received = self.find_known(peer).map_or(0, |known| known.last_received);
        matches!(ticket.0, Milestone::MessagesReceived(count) if count <= received)
    }

    /// Tells the peer's channels apart: it rises by one, and wraps, when one is destroyed.
    #[doc(hidden)]
    pub fn epoch(&self, peer: PeerId) -> u16 {
        self.find_known(peer).map_or(0, |known| known.epoch)
    }

    /// Takes the next event.
    pub fn poll(&mut self) -> Option<Event<M>> {
        self.messages.next_outcome().or_else(|| {
            let slot = self.noticed.front()?;
            let known = &mut self.peers[slot as usize];
            let (peer, notice) = (PeerId(Key { slot, generation: known.generation }), known.notices.iter().next()?);
            known.notices -= notice;
            if known.notices.is_empty() {
                self.noticed.remove(slot);
            }
            Some(match notice {
                Notices::DISCONNECTED => Event::Disconnected(peer, known.reason),
                Notices::ACTIVE => Event::Active(peer),
                _ => Event::Closed(peer),
            })
        })
    }

    /// `peer` is not stale.
    fn known(&mut self, peer: PeerId) -> &mut Known {
        let (notices, reason) = (Notices::empty(), Reason::Closed);
        self.peers.grow_to(
            peer.index() + 1,
            Known {
                connection: None,
                queue: Queue::default(),
                generation: 0,
                notices,
                reason,
                epoch: 0,
                last_received: 0,
            },
        );
        let known = &mut self.peers[peer.index()];
        known.generation = peer.0.generation;
        known
    }

    fn find_known(&self, peer: PeerId) -> Option<&Known> {
        self.peers.get(peer.index()).filter(|known| known.generation == peer.0.generation)
    }

    fn key_of(&self, peer: PeerId) -> Option<Key> {
        self.find_known(peer)?.connection
    }

    fn notify(&mut self, peer: PeerId, notice: Notices) {
        self.known(peer).notices |= notice;
        self.noticed.push(peer.0.slot);
    }

    fn report_loss(&mut self, peer: PeerId, reason: Reason) {
        let known = self.known(peer);
        (known.reason, known.notices) = (reason, Notices::empty());
        self.messages.fail_all(&mut self.peers[peer.index()].queue, reason);
        self.notify(peer, Notices::DISCONNECTED);
    }
}

impl<M: Message> Node<'_, M> {
    /// Sends a message behind those that wait, and connects if that is needed.
    ///
    /// It gives the message back if too many wait, or if the peer was forgotten.
    pub fn send(
        &mut self,
        environment: &mut dyn Environment,
        now: Instant,
        peer: PeerId,
        message: M,
    ) -> core::result::Result<(), M> {
        if self.table.stage(peer).is_none() {
            return Err(message);
        }
        self.clear_away(environment, now, peer);
        self.known(peer);
        self.messages.push(&mut self.peers[peer.index()].queue, peer, message)?;
        self.connect(environment, now, peer);
        Ok(())
    }

    /// Connects with no message to send. [`Event::Active`] or [`Event::Disconnected`] follows,
    /// unless the peer is connected already.
    pub fn connect(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        self.clear_away(environment, now, peer);
        let actions = self.table.connect(now, peer);
        self.run(environment, now, actions, Input::default());
        self.key_of(peer).into_iter().for_each(|key| self.busy.push(key.slot));
    }

    /// Sends a call that has had no answer again, with the ports of the devices that [reach](Environment::reaches)
    /// the peer now.
    #[doc(hidden)]
    pub fn call_again(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        let actions = self.table.call_again(now, peer);
        self.run(environment, now, actions, Input::default());
    }

    /// Makes way for a new connection, if the peer's channel can carry no more.
    fn clear_away(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        let is_over = |its: &Connection| {
            its.phase != Phase::Connecting && (its.link.channel.failure().is_some() || its.link.channel.is_closed())
        };
        if let Some(key) = self.key_of(peer).filter(|key| is_over(&self.connections[*key])) {
            self.end(environment, now, key);
        }
    }

    /// Ends the connection or the attempts, tells the peer, and fails what has not been delivered.
    /// [`Event::Disconnected`] follows when all is freed. The peer stays known.
    pub fn disconnect(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        match (self.table.stage(peer), self.key_of(peer)) {
            (None, _) => {}
            (Some(Stage::Connected), Some(key)) => {
                let connection = &mut self.connections[key];
                connection.phase = Phase::Leaving;
                connection.link.channel.abort_with(environment.device(connection.device), super::Abort::Disconnected);
                self.busy.push(key.slot);
            }
            _ => {
                let actions = self.table.disconnect(peer);
                self.run(environment, now, actions, Input::default());
                self.report_loss(peer, Reason::Closed);
            }
        }
    }

    /// As [`Node::disconnect`], but it destroys the queue pair now, so that no request uses a buffer
    /// afterwards. The peer may not be told.
    #[doc(hidden)]
    pub fn sever(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        self.disconnect(environment, now, peer);
        if let Some(key) = self.key_of(peer).filter(|key| self.connections[*key].phase == Phase::Leaving) {
            self.end(environment, now, key);
        }
    }

    /// Says that a connected peer's process seems to have ended, as [`Channel::suspect`] describes.
    pub fn suspect(&mut self, now: Instant, peer: PeerId) {
        if let Some(key) = self.key_of(peer).filter(|key| self.connections[*key].phase != Phase::Connecting) {
            self.connections[key].link.channel.suspect(now);
            self.timers.set(key.slot, Some(now));
        }
    }

    /// Takes the bytes of another node's [`BootstrapMessage`].
    ///
    /// If they came back on a line that was opened to call a peer, `dialled` names that peer. Otherwise a
    /// rejection from a program with another identity is taken for silence.
    pub fn handle(
        &mut self,
        environment: &mut dyn Environment,
        now: Instant,
        bytes: &[u8],
        dialled: Option<PeerId>,
    ) -> core::result::Result<(), HandshakeError> {
        let (signal, mut body) = Signal::parse(bytes)?;
        let (actions, terms) =
            (self.table.handle(now, &signal, dialled, |caller| environment.admit(caller)), signal.terms());
        match signal.step() {
            Step::Call { .. } if self.config.uses_manager => body = &terms,
            Step::Reject(_) => {
                let words = body.utf8_chunks().next().map_or("", |chunk| chunk.valid().trim_end_matches('\0'));
                match (actions.ended(), signal.version_error()) {
                    (Some(peer), Some(error)) => environment.explain(peer, &error),
                    (Some(peer), None) if !words.is_empty() => {
                        environment.explain(peer, &format_args!("the other side gave up: {words}"));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        self.run(environment, now, actions, Input::of(&signal, body));
        Ok(())
    }

    /// Says that a connection manager has connected the peer's queue pair.
    pub fn ready(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        let actions = self.table.ready(now, peer);
        self.run(environment, now, actions, Input::default());
    }

    /// Says that the present attempt's messages cannot travel, so that it need not wait for its deadline.
    pub fn fail_attempt(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId, reason: Reason) {
        if self.table.stage(peer) != Some(Stage::Connected) {
            let actions = self.table.abort(now, peer, reason);
            self.run(environment, now, actions, Input::default());
        }
    }
}

impl<M> fmt::Debug for Node<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("config", &self.config).finish_non_exhaustive()
    }
}
