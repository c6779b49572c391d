//! Carries a node's handshakes over byte streams: one for each peer, which stays open while they are connected.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use verbcore_core::channel::node::BootstrapMessage;
use verbcore_core::connect::{FrameKind, PeerId, Role, Step};
use verbcore_core::types::Instant;

use super::greeting::Greeting;
use super::listener::{Listener, most_callers};
use super::node_devices::NodeDevices;
use super::path_check::{PathCheck, Route};
use super::peer::Peer;
use super::stream_state::{Input, Stage, StreamState};
use super::tcp::Stream;
use super::transport::{Arrival, Bootstrap, no_address};
use crate::fork::CloseInChild;
use crate::reactor::{DeviceId, Io};
use crate::{Error, Options, Result, time};

/// How long the listener rests when the process has no descriptor left.
const REST: Duration = Duration::from_millis(50);
/// The key of the listener's descriptors. Those of the streams rise from 1.
const LISTENER: u64 = 0;

pub(crate) struct Streams {
    listener: Option<(CloseInChild, Listener)>,
    /// When the listener is next worth polling.
    listener_due: Option<Instant>,
    takes_calls: bool,
    streams: HashMap<u64, StreamState>,
    last_key: u64,
    of_peer: HashMap<PeerId, u64>,
    ready: VecDeque<u64>,
    /// When each stream that was not dialled here must be connected. The oldest is first.
    expiries: BTreeMap<u64, Instant>,
    /// When each stream goes on whose check of the path has paused.
    pauses: BTreeSet<(Instant, u64)>,
    /// The checks of streams that have closed, until their devices are at hand.
    abandoned: Vec<(DeviceId, Box<PathCheck>)>,
    current: Option<u64>,
    job_key: Vec<u8>,
    timeout: Duration,
}

impl Streams {
    pub fn new(io: &mut Io, listener: Option<Listener>, options: &Options) -> Result<Self> {
        listener.iter().try_for_each(|listener| io.watch_for_driver(&listener.socket, LISTENER, false))?;
        Ok(Self {
            listener: listener.map(|listener| (CloseInChild::new(&listener.socket), listener)),
            listener_due: None,
            takes_calls: true,
            streams: HashMap::new(),
            last_key: LISTENER,
            of_peer: HashMap::new(),
            ready: VecDeque::new(),
            expiries: BTreeMap::new(),
            pauses: BTreeSet::new(),
            abandoned: Vec::new(),
            current: None,
            job_key: options.key.clone(),
            timeout: options.timeout,
        })
    }

    fn add(&mut self, io: &mut Io, stream: StreamState, peer: Option<PeerId>) -> Result<()> {
        self.last_key += 1;
        io.watch_for_driver(&stream.stream.descriptor, self.last_key, stream.stream.is_dialling)?;
        if stream.role == Role::Listener {
            self.expiries.insert(self.last_key, time::now() + self.timeout);
        }
        self.streams.insert(self.last_key, stream);
        self.ready.push_back(self.last_key);
        peer.into_iter().for_each(|peer| self.assign(self.last_key, peer));
        Ok(())
    }

    /// A stream that the peer had before is closed.
    fn assign(&mut self, key: u64, peer: PeerId) {
        self.of_peer.get(&peer).copied().filter(|old| *old != key).map(|old| self.close(old));
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.peer.replace(peer).map(|other| self.of_peer.remove(&other));
            self.of_peer.insert(peer, key);
        }
    }

    fn close(&mut self, key: u64) -> Option<StreamState> {
        self.expiries.remove(&key);
        let mut stream = self.streams.remove(&key)?;
        stream.peer.map(|peer| self.of_peer.remove(&peer));
        self.abandoned.extend(stream.check.take());
        Some(stream)
    }

    fn destroy_abandoned(&mut self, io: &mut Io) {
        self.abandoned.drain(..).for_each(|(device, check)| check.destroy(io.device(device)));
    }

    /// On the tcp link a device may take the stream's frames from its socket, which a second descriptor tells.
    fn watch_tunnel(&mut self, io: &mut Io, key: u64) -> Result<()> {
        let mut further = self.streams.get(&key).into_iter().flat_map(|it| it.stream.descriptors().skip(1));
        further.try_for_each(|descriptor| io.watch_for_driver(descriptor, key, false))
    }

    fn fail(&mut self, key: u64, error: Error) -> Option<Arrival> {
        Some(match self.close(key)? {
            StreamState { peer: Some(peer), .. } => Arrival::Lost(peer, error),
            StreamState { has_own_failure: true, .. } => Arrival::Failed(error),
            _ => Arrival::Refused(error),
        })
    }

    /// The stream of a message to this peer: the one that is being handled, unless that is another peer's.
    fn key_for(&self, peer: Option<PeerId>) -> Option<u64> {
        let is_its =
            |key: &u64| self.streams.get(key).is_some_and(|it| it.peer.is_none() || peer.is_none() || it.peer == peer);
        self.current.filter(is_its).or_else(|| self.of_peer.get(&peer?).copied())
    }

    fn take_calls(&mut self, io: &mut Io, now: Instant) -> Result<Option<Error>> {
        let Some((_, listener)) = &mut self.listener else { return Ok(None) };
        self.listener_due = Some(now + REST);
        let greeted = listener.poll(&mut |caller| io.watch_for_driver(caller, LISTENER, false))?;
        self.listener_due = listener.has_more.then_some(now);
        let refusal = listener.last_refusal.take();
        if let Some(Peer { stream, role, .. }) = greeted {
            let mut silent = self.expiries.keys().filter(|key| self.streams[*key].peer.is_none());
            if let Some(oldest) = silent.next().copied().filter(|_| silent.count() >= most_callers()) {
                self.close(oldest);
            }
            self.add(io, StreamState::new(stream, Stage::Greeted, role), None)?;
        }
        Ok(refusal)
    }
}

impl Bootstrap for Streams {
    fn send(&mut self, io: &mut Io, message: BootstrapMessage<'_>, address: Option<SocketAddr>) -> Result<()> {
        let peer = message.to.map(|(peer, _)| peer);
        let key = match (message.step, peer) {
            (Step::Call { .. }, Some(peer)) if !self.knows(peer) => {
                // The call is made again once the stream is open, when it is known which ports it must name.
                let (stream, greeting) =
                    (Stream::start_dial(address.ok_or_else(no_address)?)?, Greeting::new(Role::Caller)?);
                return self.add(io, StreamState::new(stream, Stage::Greeting(greeting), Role::Caller), Some(peer));
            }
            (Step::Call { .. }, Some(peer)) => self.of_peer.get(&peer).copied(),
            _ => self.key_for(peer),
        };
        if let (Step::Answer, Some(key), Some(peer)) = (message.step, key, peer) {
            self.assign(key, peer);
        }
        // The channel tells a connected peer of the end, behind the messages that it has yet to read.
        if let Some(stream @ StreamState { stage: Stage::Open(_), .. }) = key.and_then(|key| self.streams.get_mut(&key))
        {
            let attempts_qp = message.qp.filter(|_| matches!(message.step, Step::Answer | Step::Offer));
            attempts_qp.map_or(Ok(()), |qp| stream.route_queue_pair(io, qp))?;
            // Reading it shows why, and may find the other side's reason first.
            _ = stream.send(FrameKind::Signal, message.bytes);
        }
        Ok(())
    }

    fn adopt(&mut self, io: &mut Io, peer: PeerId, met: Peer) -> Result<()> {
        self.add(io, StreamState::new(met.stream, Stage::Greeted, met.role), Some(peer))
    }

    fn note_ready(&mut self, key: u64) {
        if key == LISTENER {
            self.listener_due = self.listener.as_ref().map(|_| Instant::default())
        } else {
            self.ready.push_back(key)
        }
    }

    fn receive(&mut self, io: &mut Io, devices: &mut NodeDevices, now: Instant, takes_calls: bool) -> Option<Arrival> {
        self.takes_calls = takes_calls;
        self.destroy_abandoned(io);
        while let Some((_, key)) = self.pauses.first().copied().filter(|(until, _)| *until <= now) {
            self.pauses.pop_first();
            self.ready.push_back(key);
        }
        // One message of a stream at a time, so that none can hold the others up.
        while let Some(key) = self.ready.pop_front() {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            let (input, peer) = (stream.receive(io, devices, &self.job_key), stream.peer);
            let input = match input {
                Ok(Some(Input::Opened)) => self.watch_tunnel(io, key).and(input),
                input => input,
            };
            self.ready.extend(matches!(input, Ok(Some(Input::Opened | Input::Signal(_)))).then_some(key));
            match (input, peer) {
                (Ok(Some(Input::Paused(until))), _) => _ = self.pauses.insert((until, key)),
                (Ok(None), _) | (Ok(Some(Input::Opened)), None) => {}
                (Ok(Some(Input::Opened)), Some(peer)) => return Some(Arrival::Opened(peer)),
                (Ok(Some(Input::Signal(message))), _) => {
                    self.current = Some(key);
                    return Some(Arrival::Message(message, peer));
                }
                (Ok(Some(Input::Detached)), _) => drop(self.close(key)),
                (Err(error), _) => return self.fail(key, error),
            }
        }
        if let Some((&key, _)) = self.expiries.first_key_value().filter(|(_, expiry)| **expiry <= now) {
            let reason = format!("the peer at {} did not finish connecting", self.streams[&key].stream.peer);
            return self.fail(key, Error::Timeout { after: self.timeout, reason });
        }
        if takes_calls && self.listener_due.is_some_and(|due| due <= now) {
            return self
                .take_calls(io, now)
                .map_or_else(|error| Some(Arrival::Failed(error)), |it| it.map(Arrival::Refused));
        }
        None
    }

    fn bind(&mut self, peer: PeerId) {
        self.current.into_iter().for_each(|key| self.assign(key, peer));
    }

    fn handled(&mut self, _io: &mut Io) {
        self.current = None;
    }

    fn reaches(&self, device: usize, peer: PeerId) -> bool {
        let stream = self.key_for(Some(peer)).and_then(|key| self.streams.get(&key));
        matches!(stream, Some(StreamState { stage: Stage::Open(devices), .. }) if devices.contains(&device))
    }

    fn route_to(&self, peer: PeerId) -> Option<Route> {
        self.streams.get(&self.key_for(Some(peer))?)?.route.map(|(_, route)| route)
    }

    fn knows(&self, peer: PeerId) -> bool {
        self.of_peer.contains_key(&peer)
    }

    fn settle(&mut self, peer: PeerId) -> Option<SocketAddr> {
        let key = *self.of_peer.get(&peer)?;
        self.expiries.remove(&key);
        let stream = self.streams.get_mut(&key)?;
        stream.stage = Stage::Connected;
        if !stream.stream.is_foreign() {
            return Some(stream.stream.peer);
        }
        if !stream.stream.is_tunnel() {
            // The program may be waiting for its own stream to end.
            _ = stream.send(FrameKind::Detach, &[]);
            self.close(key);
        }
        None
    }

    fn hang_up(&mut self, _io: &mut Io, peer: PeerId) {
        // A dial that has had no answer makes way for one to the host's next address.
        let is_over = |it: &StreamState| it.stream.is_dialling || matches!(it.stage, Stage::Connected);
        self.of_peer.get(&peer).copied().filter(|key| is_over(&self.streams[key])).map(|key| self.close(key));
    }

    fn give_up(&mut self, peer: PeerId, reason: &str) {
        let closed = self.of_peer.get(&peer).copied().and_then(|key| self.close(key));
        if let Some(mut stream @ StreamState { stage: Stage::Open(_), .. }) = closed {
            _ = stream.send(FrameKind::Reject, reason.as_bytes());
        }
    }

    fn stop_listening(&mut self) {
        (self.listener, self.listener_due) = (None, None);
        let strangers: Vec<_> = self.expiries.keys().copied().filter(|key| self.streams[key].peer.is_none()).collect();
        strangers.into_iter().for_each(|key| drop(self.close(key)));
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        let (expiry, listener) =
            (self.expiries.values().next().copied(), self.listener_due.filter(|_| self.takes_calls));
        let has_work = !self.ready.is_empty() || !self.abandoned.is_empty();
        [expiry, listener, self.pauses.first().map(|(until, _)| *until), has_work.then_some(now)]
            .into_iter()
            .flatten()
            .min()
    }

    fn release(&mut self, io: &mut Io) {
        self.abandoned.extend(self.streams.values_mut().filter_map(|stream| stream.check.take()));
        self.destroy_abandoned(io);
    }
}
