//! The core's node as one of a reactor's drivers.

use std::collections::VecDeque;
use std::net::SocketAddr;

use verbcore_core::connect::{Identity, PeerId, Reason};
use verbcore_core::types::{Instant, earliest};
use verbcore_core::verbs;

use super::environment::{Host, HostEnvironment};
use super::peer::Ending;
use super::receipts::Receipts;
use super::storage::{CoreNode, StoredNode};
use crate::bootstrap::most_callers;
use crate::reactor::{Driver, Io, TopicId};
use crate::transfer::engine::Engine;
use crate::{Error, Mr, Options, time};

/// The most handshake messages that one run takes, so that callers cannot hold connections up.
const ARRIVALS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Node,
    /// Each of its peers is one connection, which is never made again.
    Acceptor,
    /// The same, for up to so many outgoing connections with equal options. A connection manager has only one `source`.
    Dialler {
        connections: u32,
        source: Option<SocketAddr>,
    },
}

pub(crate) struct NodeDriver {
    pub core: StoredNode,
    pub host: Host,
    pub kind: Kind,
    pub options: Options,
    /// That of the node or the acceptor, while it lives.
    pub topic: Option<TopicId>,
    /// For a node, the peers that may have something to read. For an acceptor, those that are new.
    pub listed: VecDeque<PeerId>,
    pub undelivered: VecDeque<(PeerId, Error)>,
    /// How many messages have no outcome yet, and how many may.
    pub messages: u32,
    pub most_messages: u32,
    /// What a node has registered, each with its device. The program may have deregistered some.
    pub regions: Vec<(usize, Mr)>,
    /// The peers that are being told of their connection's end, and when to stop trying.
    pub leaving: VecDeque<(Instant, PeerId)>,
    /// For an acceptor: why the last caller failed, and why this side could not serve one.
    pub last_refusal: Option<Error>,
    pub failure: Option<Error>,
    /// Why a device cannot be polled.
    pub device_error: Option<verbs::Error>,
    /// The name of the last connection.
    pub last_name: u64,
    /// Whether the core's node has been called since its last `progress`.
    pub is_stale: bool,
    /// The length of the listener's backlog.
    pub backlog: usize,
    pub receipts: Receipts,
    /// Untouched room for the copy of a lent message.
    pub spare: Option<Vec<u8>>,
    pub transfers: Engine,
}

impl NodeDriver {
    pub fn new(core: StoredNode, host: Host, kind: Kind, options: Options, most_messages: u32) -> Self {
        Self {
            core,
            host,
            kind,
            options,
            topic: None,
            listed: VecDeque::new(),
            undelivered: VecDeque::new(),
            messages: 0,
            most_messages,
            regions: Vec::new(),
            leaving: VecDeque::new(),
            last_refusal: None,
            failure: None,
            device_error: None,
            last_name: 0,
            is_stale: false,
            backlog: most_callers(),
            receipts: Receipts::default(),
            spare: None,
            transfers: Engine::default(),
        }
    }

    /// Calls the core's node.
    pub fn call<T>(
        &mut self,
        io: &mut Io,
        work: impl FnOnce(&mut CoreNode<'_>, &mut HostEnvironment<'_>, Instant) -> T,
    ) -> T {
        self.is_stale = true;
        self.core.with(|node| work(node, &mut HostEnvironment { host: &mut self.host, io }, time::now()))
    }

    /// Lets the node act on what was done to it, and takes its events.
    #[inline]
    pub fn settle(&mut self, io: &mut Io, now: Instant) -> Option<Instant> {
        loop {
            self.is_stale = false;
            let due = self.core.with(|node| node.progress(&mut HostEnvironment { host: &mut self.host, io }, now));
            while let Some(event) = self.core.with(|node| node.poll()) {
                self.note_event(io, event);
            }
            while let Some(peer) = self.host.hung_up.pop() {
                self.tidy(io, peer);
            }
            if let Some((peer, error)) = self.host.unsent.pop() {
                self.note_loss_of_stream(io, peer, error);
            }
            let transfers_due = if self.is_stale { None } else { self.run_transfers(io, now) };
            if !self.is_stale && self.host.unsent.is_empty() {
                return earliest(due.unwrap_or_else(|error| self.note_device_error(io, error)), transfers_due);
            }
        }
    }

    fn note_device_error(&mut self, io: &mut Io, error: verbs::Error) -> Option<Instant> {
        if self.device_error.replace(error).is_none() {
            let ending = Ending::new(Reason::Broken, &error, None);
            self.host.peers.ids().into_iter().for_each(|peer| self.end_transfers(io, peer, &ending));
            self.wake_all(io);
        }
        None
    }

    pub fn identity(&self, peer: PeerId) -> Identity {
        self.core.node().identity(peer).unwrap_or_default()
    }

    /// Makes a peer known under a name that is new.
    pub fn add_unnamed(&mut self) -> verbs::Result<PeerId> {
        self.last_name += 1;
        let name = Identity::new(&self.last_name.to_be_bytes()).unwrap_or_default();
        self.core.with(|node| node.add(name)).inspect(|peer| _ = self.host.peers.entry(*peer))
    }

    /// Whether it has no handle and no peer, and so will never have one again.
    pub fn is_unused(&self) -> bool {
        self.topic.is_none() && (self.kind == Kind::Node || self.host.peers.count == 0)
    }
}

impl Driver for NodeDriver {
    fn run(&mut self, io: &mut Io, now: Instant) -> Option<Instant> {
        if let Some((channel, device)) = self.receipts.take_due().and_then(|peer| self.core.channel(peer)) {
            channel.send_report(io.device(self.host.devices.list[device]));
        }
        let mut has_more = true;
        for _ in 0..ARRIVALS {
            let takes_calls = self.kind == Kind::Node || self.listed.len() < self.backlog;
            let Some(arrival) = self.host.bootstrap.receive(io, &mut self.host.devices, now, takes_calls) else {
                has_more = false;
                break;
            };
            self.note_arrival(io, arrival);
            // A rejection must have had its effect before the end of its stream is seen.
            self.settle(io, now);
        }
        while let Some(&(end, peer)) = self.leaving.front()
            && (end <= now || self.core.node().identity(peer).is_none())
        {
            self.leaving.pop_front();
            self.call(io, |node, environment, now| node.sever(environment, now, peer));
        }
        let (due, leaving) = (self.settle(io, now), self.leaving.front().map(|(end, _)| *end));
        [due, leaving, self.host.bootstrap.deadline(now), has_more.then_some(now)].into_iter().flatten().min()
    }

    fn note_ready(&mut self, key: u64) {
        self.host.bootstrap.note_ready(key);
    }

    fn arm(&mut self, io: &mut Io) {
        for (index, device) in self.host.devices.list.iter().enumerate() {
            self.core.node().queues(index).for_each(|cq| io.arm(*device, cq));
        }
        self.transfers.queues().for_each(|(device, cq)| io.arm(self.host.devices.list[device], cq));
    }

    fn has_debts(&mut self) -> bool {
        let is_reporting = |peer: &PeerId| self.core.node().is_reporting(*peer);
        self.leaving.iter().any(|(_, peer)| self.core.node().identity(*peer).is_some())
            || self.host.bootstrap.is_disconnecting()
            || self.host.peers.ids().iter().any(is_reporting)
    }

    fn is_finished(&self) -> bool {
        self.is_unused() && !self.host.bootstrap.is_disconnecting()
    }

    fn close(mut self: Box<Self>, io: &mut Io) {
        self.with_transfers(io, |engine, fabric| engine.close(fabric));
        self.call(io, |node, environment, _| node.release(environment));
        self.host.bootstrap.release(io);
        self.host.devices.release(io);
    }
}
