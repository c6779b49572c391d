//! Drives the devices, a carrier and a node.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;
use verbcore_core::channel::node::{Environment, NodeConfig};
use verbcore_core::connect::{HandshakeError, Identity, PeerId, Reason, Stage, TableConfig};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Notify;

use super::carrier::{Arrival, Carrier};
use super::site::Site;
use super::storage::StoredNode;
use super::talk::{Ending, Talk, Vigil};
use crate::bell::Bell;
use crate::time::Clock;
use crate::{Context, Device, Error, Options, Result, Via, os};

/// The messages to all peers together.
const ALL_MESSAGES: u32 = 1 << 16;
/// How many pairs of GIDs are tried. Each has a fifth of the timeout.
pub(super) const ATTEMPTS: u8 = 4;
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
    pub core: StoredNode,
    pub site: Site,
    pub talks: HashMap<PeerId, Talk>,
    pub owner: Owner,
    pub is_accepting: bool,
    /// For a node, the peers that may have something to read. Else, those that are new.
    pub listed: VecDeque<PeerId>,
    pub undelivered: VecDeque<(PeerId, Error)>,
    pub vigils: HashMap<PeerId, Vigil>,
    /// The descriptors of event loops: one for each connection's peer, and one for a node or an acceptor.
    pub bells: HashMap<Option<PeerId>, Arc<Bell>>,
    /// How many messages have no outcome yet.
    pub messages: u32,
    /// Whether anything has happened that a wait may be for.
    pub has_news: bool,
    /// Whether the node has yet to act on a disconnect.
    has_disconnected: bool,
    clock: Clock,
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
        if owner == Owner::Node {
            // The attempts end before a call that waits for them does, so that it can say why they failed.
            table.timeout -= options.timeout / 50;
        }
        table.pairs = ATTEMPTS;
        let mut config = NodeConfig::new(table, options.max_connections, ALL_MESSAGES);
        (config.channel, config.connect, config.gid_filter) = (options.channel, options.connect, options.filter());
        config.uses_manager = options.via == Via::Cm;
        // The connections of one acceptor are strangers to each other, and share no buffer.
        config.separates_domains = owner == Owner::Connections && options.max_connections > 1;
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
            vigils: HashMap::new(),
            bells: HashMap::new(),
            messages: 0,
            has_news: false,
            has_disconnected: false,
            clock: Clock::start(),
            node_due: None,
            carrier_due: Instant::default(),
            carrier_interval: if shares_socket { Duration::ZERO } else { CARRIER_INTERVAL },
            watched: Vec::new(),
        })
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// When it next needs a turn, whatever its descriptors say.
    pub fn due(&self) -> Option<Instant> {
        self.site.devices.iter().filter_map(|device| Some(self.now() + device.time_left()?)).chain(self.node_due).min()
    }

    /// Takes in what has come. Before a sleep it must be thorough, so that all that follows wakes it.
    /// Returns whether packets moved, as they do for a long time with no news in a long message.
    pub fn turn(&mut self, is_thorough: bool) -> Result<bool> {
        let now = self.now();
        let has_moved = self.site.devices.iter().fold(false, |has_moved, device| device.move_packets() | has_moved);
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
        self.settle().map(|()| has_moved)
    }

    fn arm(&mut self) -> Result<()> {
        for (index, device) in self.site.devices.iter_mut().enumerate().filter(|(_, device)| !device.is_polled()) {
            while device.poll_event()?.is_some() {
                self.is_armed[index] = false;
            }
            if let Some((_, cq)) = self.core.node().domain(index).filter(|_| !self.is_armed[index]) {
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
        let (core, site) = (&mut self.core, &mut self.site);
        match arrival {
            Arrival::Message(bytes, dialled) => {
                if let Err(error) = core.with(|node| node.handle(site, now, &bytes, dialled)) {
                    note!(Warn, "refused a caller: {error}");
                }
            }
            Arrival::Ready(peer) => core.with(|node| node.ready(site, now, peer)),
            // The side that hears traffic first closes its line.
            Arrival::Lost(peer, _)
                if matches!(core.node().table().stage(peer), Some(Stage::Probing | Stage::Connected)) => {}
            // A rejection has ended the attempt already, with a better reason.
            Arrival::Lost(peer, _)
                if matches!(core.node().table().stage(peer), Some(Stage::Idle | Stage::Pausing))
                    && !site.carrier.is_spent() => {}
            Arrival::Lost(peer, error) => {
                // A failure or a rejection that came just before says more than the hang-up.
                let is_explained = matches!(error, Error::Closed { .. }) && site.explanations.contains_key(&peer);
                let reason = match error {
                    _ if is_explained && site.carrier.is_spent() => Reason::SetupFailed,
                    Error::Handshake { error: HandshakeError::WrongKey, .. } => Reason::WrongKey,
                    Error::Closed { .. } | Error::Io { .. } | Error::Timeout { .. } => Reason::TimedOut,
                    _ => Reason::SetupFailed,
                };
                if !is_explained {
                    site.explain(peer, &error);
                }
                core.with(|node| node.fail_attempt(site, now, peer, reason));
                if let Some(talk) = self.talks.get_mut(&peer).filter(|_| site.carrier.is_spent()) {
                    let explanation = site.explanations.remove(&peer).unwrap_or_default().words;
                    talk.ending.get_or_insert(Ending { reason, explanation, abort_code: None });
                }
            }
        }
    }

    /// Lets the node act on what was done to it, and takes its events.
    pub fn settle(&mut self) -> Result<()> {
        loop {
            let now = self.now();
            self.has_disconnected = false;
            self.node_due = self.core.with(|node| node.progress(&mut self.site, now))?;
            while let Some(event) = self.core.with(|node| node.poll()) {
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
        // The line closed while the attempt waited for traffic, so no other can follow.
        if let Some(talk) = self.talks.get_mut(&peer).filter(|_| self.site.carrier.is_spent()) {
            let reason = Reason::NoTraffic;
            talk.ending.get_or_insert_with(|| reason.into());
        }
        if !self.talks.contains_key(&peer) && !self.vigils.get(&peer).is_some_and(|vigil| vigil.is_connecting) {
            self.site.explanations.remove(&peer);
            if self.owner == Owner::Connections {
                self.core.with(|node| node.forget(peer));
            }
        }
    }

    pub fn identity(&self, peer: PeerId) -> Identity {
        self.core.node().identity(peer).unwrap_or_default()
    }

    pub fn connect(&mut self, peer: PeerId) {
        let now = self.now();
        self.core.with(|node| node.connect(&mut self.site, now, peer));
    }

    pub fn disconnect(&mut self, peer: PeerId) {
        let now = self.now();
        self.has_disconnected = true;
        self.core.with(|node| node.disconnect(&mut self.site, now, peer));
    }

    /// Refuses new callers, and ends the connections that nobody has taken, or will.
    pub fn stop_accepting(&mut self) {
        (self.site.admit, self.is_accepting) = (Box::new(|_| false), false);
        mem::take(&mut self.listed).into_iter().for_each(|peer| self.abandon(peer));
    }

    /// Ends a connection that no handle stands for any more. The peer is forgotten once it has been told.
    pub fn abandon(&mut self, peer: PeerId) {
        self.disconnect(peer);
        let Talk { regions, device, own_pd, .. } = self.talks.remove(&peer).unwrap_or_default();
        if !regions.is_empty() {
            // The device may outlive the connection. A NIC keeps a region for as long as a READ names it.
            let now = self.now();
            self.core.with(|node| node.sever(&mut self.site, now, peer));
            regions.into_iter().for_each(|mr| _ = self.site.devices[device].deregister(mr));
            own_pd.into_iter().for_each(|pd| _ = self.site.devices[device].destroy_pd(pd));
        }
        self.bells.remove(&Some(peer));
        self.site.hung_up.push(peer);
    }
}
