//! The owner's calls that send, connect and disconnect, and that bring the handshake's messages.

use super::connection::{Connection, Phase};
use super::setup::Input;
use super::{Environment, Message, Node};
use crate::channel::Abort;
use crate::connect::{HandshakeError, PeerId, Reason, Signal, Stage, Step};
use crate::types::Instant;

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
        self.state(peer);
        self.messages.push(&mut self.peers[peer.index()].queue, peer, message)?;
        self.connect(environment, now, peer);
        Ok(())
    }

    /// Connects with no message to send. [`Event::Active`](super::Event::Active) or [`Event::Disconnected`](super::Event::Disconnected) follows,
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
    /// [`Event::Disconnected`](super::Event::Disconnected) follows when all is freed. The peer stays known.
    pub fn disconnect(&mut self, environment: &mut dyn Environment, now: Instant, peer: PeerId) {
        match (self.table.stage(peer), self.key_of(peer)) {
            (None, _) => {}
            (Some(Stage::Connected), Some(key)) => {
                let connection = &mut self.connections[key];
                connection.phase = Phase::Leaving;
                connection.link.channel.abort_with(environment.device(connection.device), Abort::Disconnected);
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

    /// Says that a connected peer's process seems to have ended, as [`Channel::suspect`](crate::channel::Channel::suspect) describes.
    pub fn suspect(&mut self, now: Instant, peer: PeerId) {
        if let Some(key) = self.key_of(peer).filter(|key| self.connections[*key].phase != Phase::Connecting) {
            self.connections[key].link.channel.suspect(now);
            self.timers.set(key.slot, Some(now));
        }
    }

    /// Takes the bytes of another node's [`BootstrapMessage`](super::BootstrapMessage).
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
