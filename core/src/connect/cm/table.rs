//! The connections, and the ways to find one.

use core::net::SocketAddr;

use super::{Config, ConnectionId, Event, EventKind, RejectReason};
use crate::DROP_IN;
use crate::connect::{Agreement, ConnectOptions, Endpoint, Offer};
use crate::entropy::Entropy;
use crate::mem::{Arena, FixedVec, Footprint, IndexList, Key, KeyedHeap, Slab};
use crate::qp::Path;
use crate::types::{Gid, Instant, ProcessSlot};
use crate::verbs::Qp;
use crate::wire::cm::LENGTH;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It repeats its REQ.
    Calling,
    /// It has a REP, and waits for its manual manager's program.
    Replied,
    /// It has a REQ, and waits for the program.
    Requested,
    /// It repeats its REP.
    Accepted,
    Connected,
    /// It repeats its DREQ. For the program it is over.
    Closing,
    /// It answers what comes late with a REJ, so that an old REQ does not look new.
    TimeWait,
}

pub(super) struct Connection {
    pub state: State,
    pub is_caller: bool,
    pub local_id: u32,
    pub peer_id: u32,
    pub transaction: u64,
    pub local: Endpoint,
    pub peer: Endpoint,
    pub peer_fixes_ipv4_id: bool,
    /// In rdma_cm's port space.
    pub peer_port: u16,
    /// Where every other REQ goes, until a REP shows where the listener is.
    pub other_udp_port: u16,
    /// The last refusal of a call that goes on.
    pub refusal: Option<RejectReason>,
    pub qp: Qp,
    pub options: ConnectOptions,
    pub give_up: Instant,
    pub repeats: u8,
    /// What it repeats.
    pub message: [u8; LENGTH],
}

impl Connection {
    pub fn new(state: State, local: Endpoint, peer: Endpoint, peer_port: u16) -> Self {
        Self {
            state,
            is_caller: state == State::Calling,
            local_id: 0,
            peer_id: 0,
            transaction: 0,
            local,
            peer,
            peer_fixes_ipv4_id: false,
            peer_port,
            other_udp_port: peer.udp_port,
            refusal: None,
            qp: Qp::default(),
            options: ConnectOptions::default(),
            give_up: Instant::default(),
            repeats: 0,
            message: [0; LENGTH],
        }
    }

    pub fn agreement(&self) -> crate::verbs::Result<Agreement> {
        Offer::new(self.peer, &[], self.peer_fixes_ipv4_id).negotiate(&self.local)
    }

    pub fn path(&self) -> Path {
        Path { udp_port: self.peer.udp_port, ..Path::new(self.local.source, self.peer.source.gid) }
    }

    fn is_unfinished_request(&self) -> bool {
        matches!(self.state, State::Requested | State::Accepted)
    }
}

pub(super) struct Table<'s> {
    pub connections: Slab<'s, Connection>,
    /// The caller's id in each slot. Every REQ searches them, so they lie side by side.
    caller_ids: FixedVec<'s, u32>,
    pub timers: KeyedHeap<'s, Instant>,
    /// Those in `Requested` and `Accepted`, oldest first.
    unfinished: IndexList<'s>,
    unfinished_count: u32,
    /// Those in `TimeWait`, oldest first.
    ended: IndexList<'s>,
    pub closing_count: u32,
    backlog: u32,
    process_slot: Option<ProcessSlot>,
    entropy: Entropy,
}

impl<'s> Table<'s> {
    pub const fn footprint(slots: u32) -> Footprint {
        Slab::<Connection>::footprint(slots)
            .and(Footprint::of::<u32>(slots as usize))
            .and(KeyedHeap::<Instant>::footprint(slots))
            .and(IndexList::footprint(slots))
            .and(IndexList::footprint(slots))
    }

    pub fn new(arena: &mut Arena<'s>, config: &Config) -> Self {
        let (slots, mut entropy) = (config.connections, Entropy::for_manager(&config.seed));
        Self {
            connections: Slab::new(arena, slots, entropy.u32()),
            caller_ids: arena.vec(slots as usize),
            timers: KeyedHeap::new(arena, slots),
            unfinished: IndexList::new(arena, slots),
            unfinished_count: 0,
            ended: IndexList::new(arena, slots),
            closing_count: 0,
            backlog: config.backlog,
            process_slot: config.process_slot,
            entropy,
        }
    }

    pub fn random(&mut self) -> u32 {
        self.entropy.u32()
    }

    fn slot_mask(&self) -> u32 {
        self.connections.capacity().next_power_of_two() - 1
    }

    /// The low bits hold the slot, so that a message finds its connection at once. It is never 0.
    pub fn new_id(&mut self, key: Key) -> u32 {
        let id = self.random() & !self.slot_mask() | key.slot;
        self.process_slot.filter(|_| DROP_IN).map_or(id | 1 << 31, |slot| u32::from(slot.get()) << 24 | id & 0xff_ffff)
    }

    /// How many slots have ever been used.
    pub fn slots_used(&self) -> u32 {
        self.caller_ids.len() as u32
    }

    /// A free place, or else that of the connection which ended first.
    pub fn vacancy(&mut self) -> Option<Key> {
        if self.connections.vacancy().is_none() {
            self.remove(self.connections.key_at(self.ended.front()?)?);
        }
        self.connections.vacancy()
    }

    /// The request that has to go before there is room for another.
    pub fn to_displace(&self) -> Option<Key> {
        let is_full = self.connections.vacancy().is_none() && self.ended.front().is_none();
        self.connections.key_at(self.unfinished.front().filter(|_| is_full || self.unfinished_count >= self.backlog)?)
    }

    pub fn insert(&mut self, key: Key, mut connection: Connection) {
        connection.local_id = self.new_id(key);
        self.caller_ids.grow_to(key.slot as usize + 1, 0);
        self.caller_ids[key.slot as usize] = connection.peer_id;
        if connection.is_unfinished_request() {
            self.unfinished.push(key.slot);
            self.unfinished_count += 1;
        }
        self.connections.insert(key, connection);
    }

    pub fn set_state(&mut self, key: Key, state: State) {
        let connection = &mut self.connections[key];
        if connection.is_unfinished_request() && state != State::Accepted {
            self.unfinished.remove(key.slot);
            self.unfinished_count -= 1;
        }
        self.closing_count += u32::from(state == State::Closing);
        self.closing_count -= u32::from(connection.state == State::Closing);
        if state == State::TimeWait {
            self.ended.push(key.slot);
        }
        connection.state = state;
        self.timers.set(key.slot, None);
    }

    pub fn remove(&mut self, key: Key) {
        self.set_state(key, State::TimeWait);
        self.ended.remove(key.slot);
        self.connections.remove(key);
    }

    /// The connection with `peer` that this side calls `id`.
    pub fn find(&self, id: u32, peer: Gid) -> Option<Key> {
        let is_it = |key: &Key| self.connections[*key].local_id == id && self.connections[*key].peer.source.gid == peer;
        self.connections.key_at(id & self.slot_mask()).filter(is_it)
    }

    /// The connection that the caller at this address calls `id`.
    pub fn find_caller(&self, id: u32, peer: Gid, udp_port: u16) -> Option<Key> {
        let slots = (0..).zip(self.caller_ids.iter()).filter(|(_, known)| **known == id);
        slots.filter_map(|(slot, _)| self.connections.key_at(slot)).find(|key| {
            let Connection { is_caller, peer: known, .. } = &self.connections[*key];
            !is_caller && known.source.gid == peer && known.udp_port == udp_port
        })
    }

    pub fn event(&self, key: Key, kind: EventKind) -> Event<'static> {
        let connection = &self.connections[key];
        let peer = SocketAddr::new(connection.peer.source.gid.to_ip(), connection.peer_port);
        Event { id: ConnectionId(key), peer, kind, data: &[] }
    }
}
