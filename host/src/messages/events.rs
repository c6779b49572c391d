//! Event dispatch: what a node's handshakes and channels report becomes its peers' states, and wakes their handles.

use std::mem;

use verbcore_core::channel::node::Event;
use verbcore_core::channel::{Buffer, Next};
use verbcore_core::connect::{HandshakeError, PeerId, Reason, Stage};

use super::driver::{Kind, NodeDriver};
use super::environment::Queued;
use super::peer::Ending;
use crate::Error;
use crate::bootstrap::path_check::Route;
use crate::bootstrap::{Arrival, tcp};
use crate::reactor::Io;

impl NodeDriver {
    pub fn note_arrival(&mut self, io: &mut Io, arrival: Arrival) {
        match arrival {
            Arrival::Message(bytes, mut peer) => {
                if peer.is_none() && self.kind == Kind::Acceptor && self.topic.is_some() {
                    peer = self.add_unnamed().inspect(|peer| self.host.bootstrap.bind(*peer)).ok();
                    // It is forgotten again unless the message starts an attempt.
                    self.host.hung_up.extend(peer);
                }
                if let Err(error) = self.call(io, |node, environment, now| node.handle(environment, now, &bytes, peer))
                {
                    note!(Warn, "refused a caller: {error}");
                }
                self.host.bootstrap.handled(io);
            }
            Arrival::Opened(peer) => {
                self.host.peers.entry(peer).error = None;
                self.call(io, |node, environment, now| node.call_again(environment, now, peer));
            }
            Arrival::Ready(peer) => self.call(io, |node, environment, now| node.ready(environment, now, peer)),
            Arrival::Lost(peer, error) => self.note_loss_of_stream(io, peer, error),
            Arrival::Refused(error) => self.note_refusal(error),
            Arrival::Failed(error) => {
                note!(Warn, "{error}");
                self.failure = Some(error);
                self.topic.into_iter().for_each(|topic| io.waiters.wake(topic));
            }
        }
    }

    fn note_refusal(&mut self, error: Error) {
        note!(Warn, "refused a caller: {error}");
        self.last_refusal = Some(error);
    }

    pub fn note_loss_of_stream(&mut self, io: &mut Io, peer: PeerId, error: Error) {
        let Some(stage) = self.core.node().table().stage(peer) else { return };
        let state = self.host.peers.entry(peer);
        // A failure or a rejection that came just before says more than the hang-up.
        let is_explained = state.cause.is_some() && matches!(error, Error::Closed { .. } | Error::Rejected { .. });
        let reason = match (stage, &error) {
            (Stage::Connected, _) => return self.call(io, |node, _, now| node.suspect(now, peer)),
            // Its traffic may still come through.
            (Stage::Probing, Error::Closed { .. }) => return state.error = Some(error),
            (_, Error::Handshake { error: HandshakeError::WrongKey, .. }) => Reason::WrongKey,
            (_, Error::Closed { .. } | Error::Timeout { .. }) => Reason::TimedOut,
            // A node's peer may move, or the route to it may come back.
            (_, Error::Io { .. }) if self.kind == Kind::Node || tcp::may_answer(&error) => Reason::TimedOut,
            _ => Reason::SetupFailed,
        };
        if self.kind == Kind::Node {
            if !is_explained && !matches!(stage, Stage::Idle | Stage::Pausing) {
                state.cause = Some(Ending::new(reason, &error, None));
            }
            return self.call(io, |node, environment, now| node.fail_attempt(environment, now, peer, reason));
        }
        let is_unanswered = reason == Reason::TimedOut || matches!(error, Error::Io { .. });
        if reason != Reason::TimedOut || !self.options.waits_for_listener {
            state.addresses.pop_front();
        }
        let dials_again = is_unanswered && !state.addresses.is_empty();
        if is_explained && !dials_again {
            state.ending = state.cause.clone();
        } else if state.error.is_none() || reason == Reason::TimedOut || !is_unanswered {
            state.error = Some(error);
        }
        self.call(io, |node, environment, now| match dials_again {
            true => node.fail_attempt(environment, now, peer, Reason::TimedOut),
            false => node.disconnect(environment, now, peer),
        });
    }

    pub fn note_event(&mut self, io: &mut Io, event: Event<Queued>) {
        if let Event::Closed(peer) = event
            && let Some(ending) = self.core.channel(peer).map(|(channel, _)| Ending::of(channel))
        {
            self.end_transfers(io, peer, &ending);
        }
        let peer = match event {
            Event::Delivered(peer, message) => {
                self.host.peers.entry(peer).delivered += 1;
                self.release(io, peer, &message)
            }
            Event::Failed { peer, message, reason, may_have_arrived, .. } => {
                self.host.peers.entry(peer).has_lost_messages = true;
                self.release(io, peer, &message);
                if self.kind == Kind::Node {
                    let message = if let Queued::Bytes(bytes) = message { bytes } else { Vec::new() };
                    let (explanation, to) = (self.ending(peer, reason).explanation, self.identity(peer));
                    let error = Error::Undelivered { peer: to, message, may_have_arrived, reason, explanation };
                    self.undelivered.push_back((peer, error));
                }
                peer
            }
            Event::Disconnected(peer, reason) => self.note_loss(io, peer, reason),
            Event::Closed(peer) if self.kind == Kind::Node && !self.has_unread(io, peer) => {
                self.call(io, |node, environment, now| node.disconnect(environment, now, peer));
                peer
            }
            Event::Active(peer) | Event::Closed(peer) => self.note_activity(io, peer),
            _ => return,
        };
        self.wake(io, peer);
    }

    /// Wakes the handle that stands for the peer.
    #[inline]
    pub fn wake(&mut self, io: &mut Io, peer: PeerId) {
        let own = self.host.peers.get(peer).and_then(|state| state.topic);
        own.or(self.topic.filter(|_| self.kind == Kind::Node)).into_iter().for_each(|topic| io.waiters.wake(topic));
    }

    pub fn wake_all(&mut self, io: &mut Io) {
        self.topic.into_iter().for_each(|topic| io.waiters.wake(topic));
        self.host.peers.ids().into_iter().for_each(|peer| self.wake(io, peer));
    }

    /// Otherwise a node that never receives would keep the queue pair of each peer that has left.
    fn has_unread(&mut self, io: &mut Io, peer: PeerId) -> bool {
        self.host.peers.entry(peer).inbox.is_filling()
            || matches!(self.with_channel(io, peer, |channel, device, _| channel.peek(device)), Ok(Next::Ready(_)))
    }

    fn note_activity(&mut self, io: &mut Io, peer: PeerId) -> PeerId {
        let (state, Some((channel, device))) = (self.host.peers.entry(peer), self.core.channel(peer)) else {
            return peer;
        };
        state.inbox.catch_up(channel);
        // The receiver may exit before it can be asked for one.
        channel.want_receipts();
        let is_well = channel.failure().is_none() && !channel.is_closed();
        let has_first_request = !self.transfers.note_activity(peer) && is_well && channel.next_sideband().is_some();
        let was_open = mem::replace(&mut state.is_open, true);
        if has_first_request {
            self.with_transfers(io, |engine, fabric| engine.note_request(fabric, peer));
        }
        if self.kind == Kind::Node {
            self.list(peer);
        }
        if was_open {
            return peer;
        }
        let state = self.host.peers.entry(peer);
        (state.device, state.cause, state.is_connecting) = (device, None, false);
        (state.tcp_address, state.own_pd) = (self.host.bootstrap.settle(peer), self.core.node().own_domain(peer));
        let (is_suspect, is_wanted) = (state.error.take().is_some(), state.topic.is_some());
        match state.tcp_address {
            Some(address) if self.kind != Kind::Node => note!(Info, "connected to the peer at {address}"),
            _ => note!(Info, "connected to the peer {}", self.identity(peer)),
        }
        self.transfers.note_coming(peer, self.identity(peer));
        if is_suspect {
            self.call(io, |node, _, now| node.suspect(now, peer));
        }
        match (self.kind, self.topic) {
            (Kind::Acceptor, Some(topic)) => {
                self.list(peer);
                io.waiters.wake(topic);
            }
            (Kind::Acceptor | Kind::Dialler { .. }, _) if !is_wanted => self.abandon(io, peer),
            _ => {}
        }
        peer
    }

    pub fn list(&mut self, peer: PeerId) {
        if !mem::replace(&mut self.host.peers.entry(peer).is_listed, true) {
            self.listed.push_back(peer);
        }
    }

    fn note_loss(&mut self, io: &mut Io, peer: PeerId, reason: Reason) -> PeerId {
        let ending = self.ending(peer, reason);
        self.end_transfers(io, peer, &ending);
        if self.core.node().table().stage(peer) == Some(Stage::Idle) {
            self.host.bootstrap.give_up(peer, &ending.explanation);
        }
        self.host.hung_up.push(peer);
        let state = self.host.peers.entry(peer);
        let is_spoilt = state.inbox.cut_short(|ticket| self.core.node().was_received(peer, ticket));
        state.is_owed |= mem::take(&mut state.is_connecting) || is_spoilt;
        (state.losses, state.cause) = (state.losses.wrapping_add(1), None);
        if self.kind == Kind::Node {
            (state.is_open, state.ending, state.error) = (false, None, None);
        }
        state.ending.get_or_insert(ending);
        peer
    }

    /// Forgets a connection that nobody will ask for, so that callers who never finish cannot fill the tables.
    pub fn tidy(&mut self, io: &mut Io, peer: PeerId) {
        let Some(state) = self.host.peers.get(peer).filter(|_| self.kind != Kind::Node) else { return };
        let has_way = self.host.bootstrap.knows(peer) || !state.addresses.is_empty();
        if state.topic.is_some() && state.ending.is_none() && !has_way {
            // Its stream ended while the attempt waited for traffic, so no other can follow.
            return self.call(io, |node, environment, now| node.disconnect(environment, now, peer));
        }
        let is_wanted = state.topic.is_some() || state.is_listed || self.host.bootstrap.knows(peer);
        if !is_wanted
            && self.core.with(|node| node.forget(peer))
            && let Some(state) = self.host.peers.remove(peer).filter(|state| !state.is_open)
            && let Some(error) = state.error.or(state.ending.or(state.cause).map(Error::from))
            && self.kind == Kind::Acceptor
        {
            self.note_refusal(error);
        }
    }

    fn release(&mut self, io: &mut Io, peer: PeerId, message: &Queued) -> PeerId {
        let state = self.host.peers.entry(peer);
        (state.messages, state.bytes) = (state.messages - 1, state.bytes - message.weight());
        if let Queued::Lent(Buffer { mr, .. }) = *message {
            state.regions.retain(|(_, other)| *other != mr);
            let copy = io.device(self.host.devices.list[state.device]).deregister(mr).ok().filter(|it| !it.is_empty());
            io.waiters.discarded.extend(copy.map(|copy| Box::new(copy) as _));
        }
        self.free_place(io, peer);
        peer
    }

    fn ending(&mut self, peer: PeerId, reason: Reason) -> Ending {
        let state = self.host.peers.entry(peer);
        let is_silence = matches!(reason, Reason::NoTraffic | Reason::TimedOut) && !state.is_open;
        if let Some(obstacle) = state.route.and_then(Route::failure).filter(|_| is_silence) {
            return Ending::new(Reason::NoTraffic, &format_args!("no pair of GIDs carried traffic: {obstacle}"), None);
        }
        match (state.cause.clone(), reason) {
            (None, _) => Ending::new(reason, &reason, None),
            // The words may be those of a last resort, and must not pass for the only cause.
            (Some(cause), Reason::NoTraffic) => {
                let explanation = format!("no pair of GIDs carried traffic; one failed with: {}", cause.explanation);
                Ending { reason, explanation, ..cause }
            }
            (Some(cause), _) => Ending { reason, ..cause },
        }
    }
}
