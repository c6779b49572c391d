//! Drives a device, a carrier and a node, and keeps what the program has yet to hear.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;
use verbcore_core::channel::node::{Environment, Event, NodeConfig};
use verbcore_core::channel::{Channel, ChannelError, Label, Liveness, Next, Ticket};
use verbcore_core::connect::handshake::HandshakeError;
use verbcore_core::connect::{Identity, PeerId, Reason, Stage, TableConfig};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Notify;

use super::carrier::{Arrival, Carrier};
use super::site::{Parcel, Site};
use super::storage::StoredNode;
use crate::{Context, Device, Error, Options, Result, Via, os};

/// A send waits while this many bytes, or this many messages, are not yet delivered to its peer.
const MOST_BYTES: usize = 4 << 20;
const MOST_MESSAGES: u32 = 1024;
/// The messages to all peers together.
const ALL_MESSAGES: u32 = 1 << 16;
/// How often a busy program looks at the carrier.
const CARRIER_INTERVAL: Duration = Duration::from_millis(1);
/// A message's buffer grows only as its bytes come, whatever length its label claims.
const GROWTH: u64 = 64 << 10;

/// What is kept for a peer that is connected, or has messages waiting.
#[derive(Default)]
pub(super) struct Talk {
    pub is_open: bool,
    pub is_listed: bool,
    pub messages: u32,
    bytes: usize,
    pub has_lost_messages: bool,
    pub wants_finish: bool,
    /// The start of the message that is being received.
    pub partial: Vec<u8>,
    /// A receive into a registered buffer, whose wait was cut short.
    pub receiving: Option<(Label, Ticket)>,
    pub ending: Option<(Reason, String)>,
}

pub(super) struct Engine {
    pub core: StoredNode<Parcel>,
    pub site: Site,
    pub talks: HashMap<PeerId, Talk>,
    /// Whether it serves a [`Node`](super::Node), and not connections, which are never made again.
    reconnects: bool,
    /// For a node, the peers that may have something to read. Else, those that are new.
    pub listed: VecDeque<PeerId>,
    pub undelivered: VecDeque<Error>,
    /// How many messages have no outcome yet.
    pub messages: u32,
    /// Whether anything has happened that a wait may be for.
    pub has_news: bool,
    epoch: std::time::Instant,
    node_due: Option<Instant>,
    carrier_due: Instant,
    watched: Vec<(RawFd, PollFlags)>,
    is_armed: bool,
}

impl Engine {
    /// `context` has no progress thread, which would take the packets that this waits for.
    pub fn new(
        context: Context,
        carrier: Box<dyn Carrier>,
        identity: Identity,
        reconnects: bool,
        options: &Options,
    ) -> Result<Self> {
        let incarnation = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let mut table = TableConfig::new(identity, incarnation, &options.key, os::random()?, options.max_peers);
        (table.timeout, table.attempt_timeout, table.resend) = (options.timeout, options.timeout / 5, None);
        let mut config = NodeConfig::new(table, options.max_connections, ALL_MESSAGES);
        (config.channel, config.gid, config.uses_manager) =
            (options.channel, options.gid.clone(), options.via == Via::Cm);
        config.ports = 16;
        let (addresses, explanations, unsent) = Default::default();
        let mut site =
            Site { carrier, context, admit: Box::new(|_| true), addresses, explanations, unsent, has_changed: false };
        Ok(Self {
            core: StoredNode::new(&config, &mut site)?,
            site,
            talks: HashMap::new(),
            reconnects,
            listed: VecDeque::new(),
            undelivered: VecDeque::new(),
            messages: 0,
            has_news: false,
            epoch: std::time::Instant::now(),
            node_due: None,
            carrier_due: Instant::default(),
            watched: Vec::new(),
            is_armed: false,
        })
    }

    pub fn now(&self) -> Instant {
        Instant::default() + self.epoch.elapsed()
    }

    /// When it next needs a turn, whatever its descriptors say.
    pub fn due(&self) -> Option<Instant> {
        [self.node_due, self.site.context.time_left().map(|left| self.now() + left)].into_iter().flatten().min()
    }

    /// Takes in what has come. Before a sleep it must be thorough, so that all that follows wakes it.
    pub fn turn(&mut self, is_thorough: bool) -> Result<()> {
        let (now, context) = (self.now(), &mut self.site.context);
        if let Some((_, cq)) = self.core.node.domain(0).filter(|_| is_thorough && !context.is_polled()) {
            while context.poll_event()?.is_some() {
                self.is_armed = false;
            }
            if !std::mem::replace(&mut self.is_armed, true) {
                context.arm_cq(cq, Notify::Any)?;
            }
        }
        context.progress(now);
        if is_thorough || now >= self.carrier_due {
            self.carrier_due = now + CARRIER_INTERVAL;
            while let Some(arrival) = self.site.carrier.receive()? {
                (self.has_news, self.site.has_changed) = (true, true);
                self.take(now, arrival);
            }
            self.compare_descriptors();
        }
        self.settle()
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
                    talk.ending.get_or_insert((reason, site.explanations.remove(&peer).unwrap_or_default()));
                }
            }
        }
    }

    /// Lets the node act on what was done to it, and takes its events.
    pub fn settle(&mut self) -> Result<()> {
        loop {
            let now = self.now();
            self.node_due = self.core.node.progress(&mut self.site, now)?;
            while let Some(event) = self.core.node.poll() {
                self.has_news = true;
                self.note(event);
            }
            let Some((peer, error)) = self.site.unsent.pop() else { return Ok(()) };
            self.take(now, Arrival::Lost(peer, error));
        }
    }

    fn note(&mut self, event: Event<Parcel>) {
        match event {
            Event::Delivered(peer, parcel) => self.release(peer, &parcel),
            Event::Failed { peer, message, reason, may_have_arrived, .. } => {
                self.talks.entry(peer).and_modify(|talk| talk.has_lost_messages = true);
                self.release(peer, &message);
                if let (true, Parcel::Bytes(message)) = (self.reconnects, message) {
                    let (explanation, peer) = (self.explanation(peer, reason), self.identity(peer));
                    self.undelivered.push_back(Error::Undelivered {
                        peer,
                        message,
                        may_have_arrived,
                        reason,
                        explanation,
                    });
                }
            }
            Event::Active(peer) | Event::Closed(peer) => {
                let talk = self.talks.entry(peer).or_default();
                let is_new = !std::mem::replace(&mut talk.is_open, true);
                if (is_new || self.reconnects) && !std::mem::replace(&mut talk.is_listed, true) {
                    self.listed.push_back(peer);
                }
                if is_new {
                    note!(Info, "connected to the peer {}", self.identity(peer));
                    self.site.explanations.remove(&peer);
                    self.site.carrier.settle(peer);
                    self.site.has_changed = true;
                }
            }
            Event::Disconnected(peer, reason) => {
                let explanation = self.explanation(peer, reason);
                self.site.explanations.remove(&peer);
                let Some(talk) = self.talks.get_mut(&peer) else { return };
                (talk.is_open, talk.partial) = (false, Vec::new());
                if !self.reconnects {
                    talk.ending.get_or_insert((reason, explanation));
                } else if talk.messages == 0 {
                    if talk.is_listed {
                        self.listed.retain(|listed| *listed != peer);
                    }
                    self.talks.remove(&peer);
                }
            }
            _ => {}
        }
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

    fn explanation(&self, peer: PeerId, reason: Reason) -> String {
        self.site.explanations.get(&peer).cloned().unwrap_or_else(|| reason.to_string())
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
        self.core.node.disconnect(&mut self.site, now, peer);
    }

    /// Queues a message, unless too much waits.
    pub fn send(&mut self, peer: PeerId, parcel: impl FnOnce() -> Parcel) -> Option<()> {
        let (now, talk) = (self.now(), self.talks.entry(peer).or_default());
        if talk.messages >= MOST_MESSAGES || talk.bytes >= MOST_BYTES || self.undelivered.len() >= ALL_MESSAGES as usize
        {
            return None;
        }
        let parcel = parcel();
        let weight = parcel.weight();
        self.core.node.send(&mut self.site, now, peer, parcel).ok()?;
        (talk.messages, talk.bytes, self.messages) = (talk.messages + 1, talk.bytes + weight, self.messages + 1);
        Some(())
    }

    /// Runs `work` on a connected peer's channel, and explains a failure.
    pub fn with_channel<T>(
        &mut self,
        peer: PeerId,
        work: impl FnOnce(&mut Channel, &mut dyn Device) -> Result<T, ChannelError>,
    ) -> Result<T> {
        let ending = self.talks.get(&peer).and_then(|talk| talk.ending.clone());
        let Some((channel, _)) = self.core.node.channel(peer).filter(|_| ending.is_none()) else {
            let (reason, explanation) = ending.unwrap_or((Reason::Closed, Reason::Closed.to_string()));
            return Err(Error::Disconnected { reason, explanation });
        };
        work(channel, &mut self.site.context).map_err(|error| {
            let reason = match error {
                _ if channel.failure().is_none() => return Error::Channel(error),
                ChannelError::Aborted(_) | ChannelError::PeerAborted(_) => Reason::Closed,
                _ => Reason::Broken,
            };
            Error::Disconnected { reason, explanation: error.to_string() }
        })
    }

    pub fn liveness(&mut self, peer: PeerId) -> Option<Liveness> {
        self.core.node.channel(peer).map(|(channel, _)| channel.liveness())
    }

    /// The peer's next message, if all of it has come.
    pub fn receive(&mut self, peer: PeerId) -> Result<Next<Vec<u8>>> {
        let mut message = self.talks.get_mut(&peer).map(|talk| std::mem::take(&mut talk.partial)).unwrap_or_default();
        let next = self.with_channel(peer, |channel, device| {
            loop {
                let label = match channel.peek(device)? {
                    Next::Ready(label) => label,
                    Next::Pending => return Ok(Next::Pending),
                    Next::End => return Ok(Next::End),
                };
                let (start, room) = (message.len(), label.length.saturating_sub(message.len() as u64).min(GROWTH));
                if message.try_reserve(room as usize).is_err() {
                    return Err(ChannelError::TooLong { length: label.length, capacity: start as u64 });
                }
                message.resize(start + room as usize, 0);
                let piece = match channel.read(device, &mut message[start..]) {
                    Ok(Next::Ready(piece)) => piece,
                    other => {
                        message.truncate(start);
                        return other.map(|_| Next::Pending);
                    }
                };
                message.truncate(start + piece.length);
                if piece.is_last {
                    return Ok(Next::Ready(std::mem::take(&mut message)));
                }
            }
        });
        self.talks.entry(peer).and_modify(|talk| talk.partial = message);
        next
    }
}
