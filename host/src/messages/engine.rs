//! Drives a device, a carrier and a node, and keeps what the program has yet to hear.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;
use verbcore_core::channel::Next;
use verbcore_core::channel::node::{Environment, Event, NodeConfig};
use verbcore_core::connect::handshake::HandshakeError;
use verbcore_core::connect::{Identity, PeerId, Reason, Stage, TableConfig};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Notify;

use super::bell::Bell;
use super::carrier::{Arrival, Carrier};
use super::inbox::Inbox;
use super::site::{Parcel, Site};
use super::storage::StoredNode;
use super::talk::{Ending, Talk};
use crate::{Context, Device, Error, Options, Result, Via, os};

/// The messages to all peers together.
const ALL_MESSAGES: u32 = 1 << 16;
/// How often a busy program looks at a carrier that costs a system call.
const CARRIER_INTERVAL: Duration = Duration::from_millis(1);

/// Whom an engine serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Node,
    /// Each has one peer, which is never connected again.
    Connections,
}

pub(super) struct Engine {
    pub core: StoredNode<Parcel>,
    pub site: Site,
    pub talks: HashMap<PeerId, Talk>,
    owner: Owner,
    is_accepting: bool,
    /// For a node, the peers that may have something to read. Else, those that are new.
    pub listed: VecDeque<PeerId>,
    pub undelivered: VecDeque<(PeerId, Error)>,
    /// The peers that a call on a node needs, and what became of their connections meanwhile.
    pub awaited: HashMap<PeerId, Option<Ending>>,
    /// The descriptors of event loops: one for each connection's peer, or one for a node.
    pub bells: HashMap<Option<PeerId>, Arc<Bell>>,
    /// How many messages have no outcome yet.
    pub messages: u32,
    /// Whether anything has happened that a wait may be for.
    pub has_news: bool,
    /// Whether the node has yet to act on a disconnect.
    has_disconnected: bool,
    epoch: std::time::Instant,
    node_due: Option<Instant>,
    carrier_due: Instant,
    carrier_interval: Duration,
    watched: Vec<(RawFd, PollFlags)>,
    /// For each device.
    is_armed: Vec<bool>,
}

impl Engine {
    /// It takes from 1 to 255 devices.
    pub fn new(
        devices: Vec<Context>,
        carrier: Box<dyn Carrier>,
        identity: Identity,
        owner: Owner,
        options: &Options,
    ) -> Result<Self> {
        let incarnation = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let mut table = TableConfig::new(identity, incarnation, &options.key, os::random()?, options.max_peers);
        (table.timeout, table.attempt_timeout, table.resend) = (options.timeout, options.timeout / 5, None);
        let mut config = NodeConfig::new(table, options.max_connections, ALL_MESSAGES);
        (config.channel, config.gid, config.uses_manager) =
            (options.channel, options.gid.clone(), options.via == Via::Cm);
        config.devices = devices.len().try_into().unwrap_or(u8::MAX);
        config.ports = config.devices.max(16);
        // The software device takes its manager's messages off the descriptor, where no sleeper sees them.
        let shares_socket = config.uses_manager && devices.iter().any(Context::is_polled);
        let mut site = Site::new(devices, carrier);
        Ok(Self {
            core: StoredNode::new(&config, &mut site)?,
            is_armed: vec![false; site.devices.len()],
            site,
            talks: HashMap::new(),
            owner,
            is_accepting: true,
            listed: VecDeque::new(),
            undelivered: VecDeque::new(),
            awaited: HashMap::new(),
            bells: HashMap::new(),
            messages: 0,
            has_news: false,
            has_disconnected: false,
            epoch: std::time::Instant::now(),
            node_due: None,
            carrier_due: Instant::default(),
            carrier_interval: if shares_socket { Duration::ZERO } else { CARRIER_INTERVAL },
            watched: Vec::new(),
        })
    }

    pub fn now(&self) -> Instant {
        Instant::default() + self.epoch.elapsed()
    }

    /// When it next needs a turn, whatever its descriptors say.
    pub fn due(&self) -> Option<Instant> {
        self.site.devices.iter().filter_map(|device| Some(self.now() + device.time_left()?)).chain(self.node_due).min()
    }

    /// Takes in what has come. Before a sleep it must be thorough, so that all that follows wakes it.
    pub fn turn(&mut self, is_thorough: bool) -> Result<()> {
        let now = self.now();
        self.site.devices.iter_mut().for_each(|device| _ = device.progress(now));
        if is_thorough || now >= self.carrier_due {
            self.carrier_due = now + self.carrier_interval;
            while let Some(arrival) = self.site.carrier.receive()? {
                (self.has_news, self.site.has_changed) = (true, true);
                self.take(now, arrival);
            }
            self.compare_descriptors();
        }
        // An arrival may have made a device's completion queue.
        if is_thorough {
            self.arm()?;
        }
        self.settle()
    }

    fn arm(&mut self) -> Result<()> {
        for (index, device) in self.site.devices.iter_mut().enumerate().filter(|(_, device)| !device.is_polled()) {
            while device.poll_event()?.is_some() {
                self.is_armed[index] = false;
            }
            if let Some((_, cq)) = self.core.node.domain(index).filter(|_| !self.is_armed[index]) {
                device.arm_cq(cq, Notify::Any)?;
                self.is_armed[index] = true;
            }
        }
        Ok(())
    }

    /// A line may open or move on with no arrival, while another thread sleeps on the old ones.
    fn compare_descriptors(&mut self) {
        let mut watched = Vec::new();
        self.site.carrier.watch(&mut watched);
        let watched: Vec<_> =
            watched.iter().map(|(descriptor, flags)| (descriptor.as_fd().as_raw_fd(), *flags)).collect();
        self.site.has_changed |= watched != self.watched;
        self.watched = watched;
    }

    fn take(&mut self, now: Instant, arrival: Arrival) {
        let (node, site) = (&mut self.core.node, &mut self.site);
        match arrival {
            Arrival::Message(bytes, dialled) => {
                if let Err(error) = node.handle(site, now, &bytes, dialled) {
                    note!(Warn, "refused a caller: {error}");
                }
            }
            Arrival::Ready(peer) => node.ready(site, now, peer),
            // The side that hears traffic first closes its line.
            Arrival::Lost(peer, _) if matches!(node.table().stage(peer), Some(Stage::Probing | Stage::Connected)) => {}
            // A rejection has ended the attempt already, with a better reason.
            Arrival::Lost(peer, _)
                if matches!(node.table().stage(peer), Some(Stage::Idle | Stage::Pausing))
                    && !site.carrier.is_spent() => {}
            Arrival::Lost(peer, error) => {
                let reason = match error {
                    Error::Handshake { error: HandshakeError::WrongKey, .. } => Reason::WrongKey,
                    Error::Closed { .. } | Error::Io { .. } | Error::Timeout { .. } => Reason::TimedOut,
                    _ => Reason::SetupFailed,
                };
                // A rejection that came just before says more than the hang-up.
                if !matches!(error, Error::Closed { .. }) || !site.explanations.contains_key(&peer) {
                    site.explain(peer, &error);
                }
                node.fail_attempt(site, now, peer, reason);
                if let Some(talk) = self.talks.get_mut(&peer).filter(|_| site.carrier.is_spent()) {
                    let explanation = site.explanations.remove(&peer).unwrap_or_default();
                    talk.ending.get_or_insert(Ending { reason, explanation });
                }
            }
        }
    }

    /// Lets the node act on what was done to it, and takes its events.
    pub fn settle(&mut self) -> Result<()> {
        loop {
            let now = self.now();
            self.has_disconnected = false;
            self.node_due = self.core.node.progress(&mut self.site, now)?;
            while let Some(event) = self.core.node.poll() {
                self.note(event);
            }
            while let Some(peer) = self.site.hung_up.pop() {
                self.tidy(peer);
            }
            match self.site.unsent.pop() {
                Some((peer, error)) => self.take(now, Arrival::Lost(peer, error)),
                None if self.has_disconnected => {}
                None => return Ok(()),
            }
        }
    }

    /// Keeps nothing that nobody will ask for, so that callers who never finish cannot fill the tables.
    fn tidy(&mut self, peer: PeerId) {
        if !self.talks.contains_key(&peer) && !self.awaited.contains_key(&peer) {
            self.site.explanations.remove(&peer);
            if self.owner == Owner::Connections {
                self.core.node.forget(peer);
            }
        }
    }

    fn note(&mut self, event: Event<Parcel>) {
        let (Event::Delivered(peer, _)
        | Event::Failed { peer, .. }
        | Event::Active(peer)
        | Event::Closed(peer)
        | Event::Disconnected(peer, _)) = event
        else {
            return;
        };
        self.has_news = true;
        self.bell(peer).into_iter().for_each(Bell::ring);
        match event {
            Event::Delivered(_, parcel) => self.release(peer, &parcel),
            Event::Failed { message, reason, may_have_arrived, .. } => {
                self.talks.entry(peer).and_modify(|talk| talk.has_lost_messages = true);
                self.release(peer, &message);
                if self.owner == Owner::Node {
                    let message = if let Parcel::Bytes(bytes) = message { bytes } else { Vec::new() };
                    let (explanation, to) = (self.ending(peer, reason).explanation, self.identity(peer));
                    let error = Error::Undelivered { peer: to, message, may_have_arrived, reason, explanation };
                    self.undelivered.push_back((peer, error));
                }
            }
            Event::Disconnected(_, reason) => self.note_loss(peer, reason),
            Event::Closed(_) if self.owner == Owner::Node && !self.has_unread(peer) => self.disconnect(peer),
            _ if !self.is_accepting && !self.talks.contains_key(&peer) => self.abandon(peer),
            _ => self.note_activity(peer),
        }
    }

    /// Otherwise a node that never receives would keep the queue pair of each peer that has left.
    fn has_unread(&mut self, peer: PeerId) -> bool {
        self.talks.get(&peer).is_some_and(|talk| talk.inbox.is_filling())
            || matches!(self.with_channel(peer, |channel, device| channel.peek(device)), Ok(Next::Ready(_)))
    }

    fn note_activity(&mut self, peer: PeerId) {
        let is_new = !mem::replace(&mut self.talks.entry(peer).or_default().is_open, true);
        if is_new || self.owner == Owner::Node {
            self.list(peer);
        }
        if is_new {
            note!(Info, "connected to the peer {}", self.identity(peer));
            self.site.explanations.remove(&peer);
            self.site.carrier.settle(peer);
            self.site.has_changed = true;
        }
    }

    pub fn list(&mut self, peer: PeerId) {
        if self.talks.get_mut(&peer).is_some_and(|talk| !mem::replace(&mut talk.is_listed, true)) {
            self.listed.push_back(peer);
        }
    }

    fn note_loss(&mut self, peer: PeerId, reason: Reason) {
        let ending = self.ending(peer, reason);
        self.site.explanations.remove(&peer);
        self.awaited.entry(peer).and_modify(|outcome| *outcome = Some(ending.clone()));
        let Some(talk) = self.talks.get_mut(&peer) else { return };
        (talk.is_open, talk.inbox) = (false, Inbox::default());
        if self.owner == Owner::Connections {
            talk.ending.get_or_insert(ending);
        } else if talk.messages == 0 {
            if talk.is_listed {
                self.listed.retain(|listed| *listed != peer);
            }
            self.talks.remove(&peer);
        }
    }

    /// The descriptor that tells of this peer, if an event loop has asked for it.
    fn bell(&self, peer: PeerId) -> Option<&Bell> {
        self.bells.get(&Some(peer).filter(|_| self.owner == Owner::Connections)).map(Arc::as_ref)
    }

    fn release(&mut self, peer: PeerId, parcel: &Parcel) {
        self.messages -= 1;
        if let Some(talk) = self.talks.get_mut(&peer) {
            (talk.messages, talk.bytes) = (talk.messages - 1, talk.bytes - parcel.weight());
            if talk.wants_finish && talk.messages == 0 && !talk.has_lost_messages {
                // The next call on the connection reports a failure.
                _ = self.with_channel(peer, |channel, device| channel.finish(device));
            }
        }
    }

    fn ending(&self, peer: PeerId, reason: Reason) -> Ending {
        Ending { reason, explanation: self.site.explanations.get(&peer).cloned().unwrap_or_else(|| reason.to_string()) }
    }

    pub fn identity(&self, peer: PeerId) -> Identity {
        self.core.node.table().identity(peer).unwrap_or_default()
    }

    pub fn add_peer(&mut self, identity: Identity, address: Option<SocketAddr>) -> Result<PeerId> {
        let (peer, addresses) = (self.core.node.add(identity)?, &mut self.site.addresses);
        addresses.resize(addresses.len().max(peer.index() + 1), None);
        addresses[peer.index()] = address;
        Ok(peer)
    }

    pub fn connect(&mut self, peer: PeerId) {
        let now = self.now();
        self.core.node.connect(&mut self.site, now, peer);
    }

    pub fn disconnect(&mut self, peer: PeerId) {
        let now = self.now();
        self.has_disconnected = true;
        self.core.node.disconnect(&mut self.site, now, peer);
    }

    /// Refuses new callers, and ends the connections that nobody has taken, or will.
    pub fn stop_accepting(&mut self) {
        (self.site.admit, self.is_accepting) = (Box::new(|_| false), false);
        mem::take(&mut self.listed).into_iter().for_each(|peer| self.abandon(peer));
    }

    /// Ends a connection that no handle stands for any more. The peer is forgotten once it has been told.
    pub fn abandon(&mut self, peer: PeerId) {
        self.disconnect(peer);
        self.talks.remove(&peer);
        self.bells.remove(&Some(peer));
        self.site.hung_up.push(peer);
    }
}
