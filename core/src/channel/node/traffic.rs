//! Drives the channels: completions, keep-alives and waiting messages.

use super::connection::{Phase, slot_of, token_of};
use super::setup::Input;
use super::{Environment, Message, Node, PendingEvents};
use crate::channel::{ChannelError, token};
use crate::connect::{Reason, Stage};
use crate::mem::Key;
use crate::types::Instant;
use crate::verbs::{Completion, Cq, Device, Error, Result};

const BATCH: usize = 16;
/// The most batches that one call takes from one device.
const BATCHES: usize = 16;

impl<M: Message> Node<'_, M> {
    /// Does a bounded amount of work, and says when to call again at the latest.
    ///
    /// Call it also after any other call, and when a completion comes. It does not call a device's
    /// own `progress`. An error means that its only device has failed. With several, only the channels on that one do.
    pub fn progress(&mut self, environment: &mut dyn Environment, now: Instant) -> Result<Option<Instant>> {
        let mut has_more = false;
        for device in 0..self.domains.len() {
            let mut place = 0;
            while let Some(cq) = self.domains[device].as_ref().and_then(|domain| domain.queue_to_poll(place)) {
                match self.take_completions(environment.device(device), cq) {
                    Ok(is_cut_short) => has_more |= is_cut_short,
                    Err(error) if self.config.devices == 1 => return Err(error),
                    Err(error) => self.fail_device(environment.device(device), device, error),
                }
                place += 1;
            }
        }
        while let Some((_, slot)) = self.timers.first().filter(|(time, _)| *time <= now) {
            let due = self
                .connections
                .at_mut(slot)
                .and_then(|its| its.link.channel.progress(environment.device(its.device), now));
            self.timers.set(slot, due.map(|due| due.max(now.plus_nanos(1))));
            self.busy.push(slot);
        }
        while let Some(key) = self.busy.pop().and_then(|slot| self.connections.key_at(slot)) {
            self.serve(environment, now, key);
        }
        while let Some(actions) = self.table.handle_timeout(now) {
            self.run(environment, now, actions, Input::default());
        }
        let deadlines = [self.table.deadline(), self.timers.first().map(|(time, _)| time), has_more.then_some(now)];
        Ok(deadlines.into_iter().flatten().min())
    }

    #[cold]
    fn fail_device(&mut self, device: &mut dyn Device, index: usize, error: Error) {
        self.domains[index].iter_mut().for_each(|domain| domain.failure = Some(error));
        for slot in 0..self.connections.capacity() {
            let Some(connection) = self.connections.at_mut(slot).filter(|its| its.device == index) else { continue };
            connection.link.channel.fail(device, error.into());
            let (peer, phase) = (connection.peer, connection.phase);
            self.busy.push(slot);
            if phase == Phase::Open {
                self.notify(peer, PendingEvents::ACTIVE);
            }
        }
    }

    /// Returns whether more may be waiting.
    fn take_completions(&mut self, device: &mut dyn Device, cq: Cq) -> Result<bool> {
        let mut completions = [Completion::default(); BATCH];
        for _ in 0..BATCHES {
            let count = device.poll_cq(cq, &mut completions)?;
            for completion in &completions[..count] {
                let key = self.connections.key_at(slot_of(token(completion)));
                let Some(key) = key.filter(|key| token_of(*key) == token(completion)) else { continue };
                let connection = &mut self.connections[key];
                connection.link.channel.handle(device, completion);
                self.busy.push(key.slot);
                let (peer, phase) = (connection.peer, connection.phase);
                if phase == Phase::Open {
                    self.notify(peer, PendingEvents::ACTIVE);
                }
            }
            if count < BATCH {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn serve(&mut self, environment: &mut dyn Environment, now: Instant, key: Key) {
        let connection = &mut self.connections[key];
        let peer = connection.peer;
        if connection.phase == Phase::Connecting {
            if connection.link.carries_traffic() && self.table.stage(peer) == Some(Stage::Probing) {
                connection.phase = Phase::Open;
                self.table.confirm(peer);
                self.notify(peer, PendingEvents::ACTIVE);
            } else if connection.link.channel.failure().is_some() {
                let actions = self.table.abort(now, peer, Reason::NoTraffic);
                return self.run(environment, now, actions, Input::default());
            } else {
                return;
            }
        }
        let (connection, queue) = (&mut self.connections[key], &mut self.peers[peer.index()].queue);
        let (channel, device) = (&mut connection.link.channel, environment.device(connection.device));
        if let Err(error) = self.messages.pump(queue, channel, device, connection.device) {
            // A message that cannot be sent must not be overtaken.
            channel.fail(device, error);
        }
        self.messages.collect_receipts(queue, channel);
        if !channel.is_closed() {
            if self.domains[connection.device].as_mut().is_some_and(|domain| connection.grow(environment, domain)) {
                // The queue and the owner may have more room now, and no completion says so.
                self.busy.push(key.slot);
                self.notify(peer, PendingEvents::ACTIVE);
            }
            return;
        }
        if connection.phase == Phase::Leaving || !queue.is_empty() {
            self.end(environment, now, key);
        } else if connection.phase == Phase::Open {
            connection.phase = Phase::Closed;
            self.notify(peer, PendingEvents::CLOSED);
        }
    }

    /// Destroys a channel that is over.
    pub(super) fn end(&mut self, environment: &mut dyn Environment, now: Instant, key: Key) {
        let connection = &self.connections[key];
        let failure = connection.link.channel.failure();
        failure.into_iter().for_each(|failure| environment.channel_failed(connection.peer, failure));
        let reason = match failure {
            None | Some(ChannelError::Aborted(_) | ChannelError::PeerAborted(_)) => Reason::Closed,
            Some(_) => Reason::Broken,
        };
        let actions = self.table.abort(now, connection.peer, reason);
        self.run(environment, now, actions, Input::default());
    }
}
