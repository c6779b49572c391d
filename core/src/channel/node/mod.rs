//! Channels to any number of peers, each made when it is first used.
//!
//! A [`Node`] runs the handshake, and keeps one channel for each connected peer, on one device or on
//! several. Its owner is an [`Environment`], and drives it in a loop:
//!
//! 1. Give each handshake message that has come to [`Node::handle`].
//! 2. Call [`Node::progress`].
//! 3. Take each [`Event`] from [`Node::poll`], and read from the [channels](Node::channel) that are active.

mod addresses;
mod commands;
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

use super::message::Milestone;
use super::{Channel, ChannelError, Result, Ticket};
use crate::connect::{Identity, PeerId, PeerTable, Reason, Signal};
use crate::mem::{Arena, FixedVec, Footprint, IndexList, Key, KeyedHeap, Slab};
use crate::types::Instant;
use crate::verbs::{self, Cq, Pd};

flags! {
    /// The events that a peer has waiting.
    struct PendingEvents: u8 {
        const DISCONNECTED = 1;
        const ACTIVE = 1 << 1;
        const CLOSED = 1 << 2;
    }
}

/// What every known peer costs, beside its entry in the table.
#[derive(Clone, Copy)]
struct PeerState {
    connection: Option<Key>,
    queue: Queue,
    /// With the slot, it makes the peer's id again.
    generation: u32,
    pending: PendingEvents,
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
    peers: FixedVec<'s, PeerState>,
    /// The peers that have pending events.
    with_events: IndexList<'s>,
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

impl NodeConfig {
    /// The bytes of storage for a node with messages of type `M`, at any alignment. Each
    /// connection's block of frames is apart from this.
    pub const fn storage_size<M>(&self) -> usize {
        Node::<M>::footprint(self).bytes()
    }
}

impl<'s, M> Node<'s, M> {
    const fn footprint(config: &NodeConfig) -> Footprint {
        let (peers, connections) = (config.table.peers, config.connections);
        PeerTable::footprint(peers)
            .and(Footprint::of::<PeerState>(peers as usize))
            .and(IndexList::footprint(peers))
            .and(Slab::<Connection>::footprint(connections))
            .and(IndexList::footprint(connections))
            .and(KeyedHeap::<Instant>::footprint(connections))
            .and(Messages::<M>::footprint(config.messages))
            .and(Footprint::of::<Option<Domain>>(config.devices as usize))
            .and(Tables::footprint(config.ports))
            .and(Tables::footprint(config.ports))
            .and(Footprint::of::<u8>(Signal::LENGTH + longest_body(config.ports)))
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
        if storage.len() < config.storage_size::<M>() {
            return Err(ChannelError::Misuse("the node's storage is too small; size it with `storage_size`"));
        }
        let mut node = Self::carve(&mut Arena::new(storage), config);
        if config.devices == 1 {
            let domain = Domain::open(environment.device(0), config)?;
            node.table.set_terms(domain.layout.hello());
            node.domains.grow_to(1, Some(domain));
        }
        node.outgoing.grow_to(usize::MAX, 0);
        Ok(node)
    }

    fn carve(arena: &mut Arena<'s>, config: &NodeConfig) -> Self {
        let mut table = config.table;
        // Each call would make another queue pair, and a manager repeats its own messages.
        table.resend = table.resend.filter(|_| !config.uses_manager);
        Self {
            config: config.clone(),
            table: PeerTable::in_arena(arena, &table),
            peers: arena.vec(table.peers as usize),
            with_events: IndexList::new(arena, table.peers),
            connections: Slab::new(arena, config.connections, 1),
            busy: IndexList::new(arena, config.connections),
            timers: KeyedHeap::new(arena, config.connections),
            messages: Messages::new(arena, config.messages),
            domains: arena.vec(config.devices.into()),
            own_ports: Tables::new(arena, config.ports),
            callers_ports: Tables::new(arena, config.ports),
            outgoing: arena.vec(Signal::LENGTH + longest_body(config.ports)),
        }
    }

    /// Destroys all that it has made on the devices. No peer is told, and waiting messages are dropped.
    pub fn close(mut self, environment: &mut dyn Environment) {
        self.release(environment);
    }

    /// [`Node::close`], for an owner that cannot move the node. Only drop it afterwards.
    #[doc(hidden)]
    pub fn release(&mut self, environment: &mut dyn Environment) {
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

    /// The shared protection domain on a device. It is made now, if no connection has needed it yet.
    #[doc(hidden)]
    pub fn open_domain(&mut self, environment: &mut dyn Environment, device: usize) -> Result<Pd> {
        Domain::find_or_open(&mut self.domains, environment, device, &self.config).map(|domain| domain.pd)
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
            self.state(peer).pending = PendingEvents::empty();
            self.with_events.remove(peer.0.slot);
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

    /// Whether a peer may yet miss a receipt, if this side stopped now.
    #[doc(hidden)]
    pub fn is_reporting(&self, peer: PeerId) -> bool {
        self.key_of(peer).is_some_and(|key| self.connections[key].link.channel.is_reporting())
    }

    /// Whether a receive was done when the peer's last channel was destroyed. Its sender may have heard that
    /// it was delivered, so ask this after [`Event::Disconnected`] of each ticket that was still open.
    pub fn was_received(&self, peer: PeerId, ticket: Ticket) -> bool {
        let received = self.find_state(peer).map_or(0, |state| state.last_received);
        matches!(ticket.0, Milestone::MessagesReceived(count) if count <= received)
    }

    /// Tells the peer's channels apart: it rises by one, and wraps, when one is destroyed.
    #[doc(hidden)]
    pub fn epoch(&self, peer: PeerId) -> u16 {
        self.find_state(peer).map_or(0, |state| state.epoch)
    }

    /// Takes the next event.
    pub fn poll(&mut self) -> Option<Event<M>> {
        self.messages.next_outcome().or_else(|| {
            let slot = self.with_events.front()?;
            let state = &mut self.peers[slot as usize];
            let (peer, event) = (PeerId(Key { slot, generation: state.generation }), state.pending.iter().next()?);
            state.pending -= event;
            if state.pending.is_empty() {
                self.with_events.remove(slot);
            }
            Some(match event {
                PendingEvents::DISCONNECTED => Event::Disconnected(peer, state.reason),
                PendingEvents::ACTIVE => Event::Active(peer),
                _ => Event::Closed(peer),
            })
        })
    }

    /// `peer` is not stale.
    fn state(&mut self, peer: PeerId) -> &mut PeerState {
        let (pending, reason) = (PendingEvents::empty(), Reason::Closed);
        self.peers.grow_to(
            peer.index() + 1,
            PeerState {
                connection: None,
                queue: Queue::default(),
                generation: 0,
                pending,
                reason,
                epoch: 0,
                last_received: 0,
            },
        );
        let state = &mut self.peers[peer.index()];
        state.generation = peer.0.generation;
        state
    }

    fn find_state(&self, peer: PeerId) -> Option<&PeerState> {
        self.peers.get(peer.index()).filter(|state| state.generation == peer.0.generation)
    }

    fn key_of(&self, peer: PeerId) -> Option<Key> {
        self.find_state(peer)?.connection
    }

    fn notify(&mut self, peer: PeerId, event: PendingEvents) {
        self.state(peer).pending |= event;
        self.with_events.push(peer.0.slot);
    }

    fn report_loss(&mut self, peer: PeerId, reason: Reason) {
        let state = self.state(peer);
        (state.reason, state.pending) = (reason, PendingEvents::empty());
        self.messages.fail_all(&mut self.peers[peer.index()].queue, reason);
        self.notify(peer, PendingEvents::DISCONNECTED);
    }
}

impl<M> fmt::Debug for Node<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("config", &self.config).finish_non_exhaustive()
    }
}
