//! Turns a node's events into what the program has yet to hear.

use std::mem;
use std::sync::Arc;

use verbcore_core::channel::Next;
use verbcore_core::channel::node::Event;
use verbcore_core::connect::{PeerId, Reason};

use super::engine::{Engine, Owner};
use super::site::{Explanation, Parcel};
use super::talk::Ending;
use crate::Error;
use crate::bell::Bell;

impl Engine {
    pub fn note(&mut self, event: Event<Parcel>) {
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
            Event::Delivered(_, parcel) => {
                self.talks.entry(peer).and_modify(|talk| talk.delivered += 1);
                self.release(peer, &parcel);
            }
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
        let talk = self.talks.entry(peer).or_default();
        if let Some((channel, device)) = self.core.channel(peer) {
            talk.inbox.catch_up(channel);
            talk.device = device;
        }
        let is_new = !mem::replace(&mut talk.is_open, true);
        if is_new || self.owner == Owner::Node {
            self.list(peer);
        }
        if is_new {
            note!(Info, "connected to the peer {}", self.identity(peer));
            self.site.explanations.remove(&peer);
            self.vigils.entry(peer).and_modify(|vigil| vigil.is_connecting = false);
            self.site.carrier.settle(peer);
            self.site.has_changed = true;
        }
    }

    pub fn list(&mut self, peer: PeerId) {
        if self.talks.get_mut(&peer).is_some_and(|talk| !mem::replace(&mut talk.is_listed, true)) {
            self.listed.push_back(peer);
            if let (Owner::Connections, Some(acceptors)) = (self.owner, self.bells.get(&None)) {
                acceptors.ring();
            }
        }
    }

    fn note_loss(&mut self, peer: PeerId, reason: Reason) {
        let ending = self.ending(peer, reason);
        self.site.explanations.remove(&peer);
        let was_done = |ticket| self.core.node().was_received(peer, ticket);
        let is_spoilt = self.talks.get_mut(&peer).is_some_and(|talk| talk.inbox.cut_short(was_done));
        if let Some(vigil) = self.vigils.get_mut(&peer) {
            vigil.is_owed |= mem::take(&mut vigil.is_connecting) || is_spoilt;
            (vigil.losses, vigil.ending) = (vigil.losses.wrapping_add(1), Some(ending.clone()));
        }
        let Some(talk) = self.talks.get_mut(&peer) else { return };
        talk.is_open = false;
        if self.owner == Owner::Connections {
            talk.ending.get_or_insert(ending);
        } else if talk.messages == 0 && !talk.inbox.is_filling() {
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
        let Some(Explanation { words, abort_code }) = self.site.explanations.get(&peer) else { return reason.into() };
        let explanation = match reason {
            // The words may be those of a last resort, and must not pass for the only cause.
            Reason::NoTraffic => format!("no pair of GIDs carried traffic; one failed with: {words}"),
            _ => words.clone(),
        };
        Ending { reason, explanation, abort_code: *abort_code }
    }
}
