//! The last ACKs of queue pairs that are gone, kept for a while as TCP's TIME-WAIT keeps a closed connection.
//!
//! A program often destroys its queue pair as soon as the last message has arrived. If the ACK
//! for that is unsent or lost, the peer would fail a send that was delivered.

use super::queue_pair::QueuePair;
use super::store::{Described, Outgoing, Route, Store};
use crate::features::LAST_ACKS;
use crate::mem::{Arena, FixedVec, Footprint};
use crate::types::{Instant, Psn, Qpn, Transport};
use crate::wire::{Aeth, Bth, Envelope, Sender, View};

/// Longer than a peer with the default `ConnectOptions` goes on retrying.
const REMEMBERED_NANOS: u64 = 31_000_000_000;

#[derive(Clone, Copy)]
struct LastAck {
    qpn: Qpn,
    route: Route,
    peer: Sender,
    bth: Bth,
    aeth: Aeth,
    until: Instant,
    due: bool,
}

pub(super) struct TimeWait<'s> {
    acks: FixedVec<'s, LastAck>,
    /// The entry to overwrite once `acks` is full.
    oldest: usize,
    any_due: bool,
}

impl<'s> TimeWait<'s> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Footprint::of::<LastAck>(if LAST_ACKS { capacity as usize } else { 0 })
    }

    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        Self { acks: arena.vec(if LAST_ACKS { capacity as usize } else { 0 }), oldest: 0, any_due: false }
    }

    /// Takes over from a queue pair that is about to be reset or destroyed.
    pub fn add(&mut self, qp: &QueuePair, store: &Store<'_>) {
        if !LAST_ACKS {
            return;
        }
        // The peer may have started again with the same PSNs, so an ACK from before would be false.
        self.acks.iter_mut().filter(|ack| ack.qpn == qp.common.qpn).for_each(|ack| ack.until = store.now);
        let Some((bth, aeth, due)) = qp.responder.last_ack(&qp.common, store) else { return };
        let until = store.now.plus_nanos(REMEMBERED_NANOS);
        if let Err(ack) = self.acks.push(LastAck {
            qpn: qp.common.qpn,
            route: qp.common.route(),
            peer: qp.common.peer,
            bth,
            aeth,
            until,
            due,
        }) && let Some(oldest) = self.acks.get_mut(self.oldest)
        {
            *oldest = ack;
            self.oldest = (self.oldest + 1) % self.acks.len();
        }
        // An ACK that was due may have found no room, or been overwritten.
        self.any_due = self.acks.iter().any(|ack| ack.due);
    }

    /// What is known of the sender of a packet that no queue pair takes.
    #[cold]
    pub fn sender_to(&self, qpn: Qpn) -> Sender {
        self.acks.iter().find(|ack| LAST_ACKS && ack.qpn == qpn).map_or(Sender::UNKNOWN, |ack| ack.peer)
    }

    /// Returns whether the packet repeats a SEND or a WRITE that was executed.
    #[cold]
    pub fn answer(&mut self, envelope: &Envelope, packet: &View<'_>, now: Instant) -> bool {
        if !LAST_ACKS {
            return false;
        }
        // A READ response has a payload too, but is no request.
        let bth = packet.bth();
        let repeatable = packet
            .info
            .is_some_and(|info| info.transport == Transport::Rc && info.kind.has_payload() && !info.kind.is_response());
        let executed = |last: Psn| (0..=1 << 16).contains(&last.since(bth.psn));
        let matches = |ack: &&mut LastAck| {
            ack.qpn == bth.destination && now < ack.until && ack.route.is_reverse_of(envelope) && executed(ack.bth.psn)
        };
        let Some(ack) = self.acks.iter_mut().find(matches).filter(|_| repeatable) else { return false };
        (ack.due, self.any_due) = (true, true);
        true
    }

    #[inline]
    pub fn any_due(&self) -> bool {
        LAST_ACKS && self.any_due
    }

    #[cold]
    pub fn poll_transmit(&mut self, outgoing: &mut Outgoing) -> Option<Described> {
        if !self.any_due() {
            return None;
        }
        let ack = self.acks.iter_mut().find(|ack| ack.due).map(|ack| {
            (ack.due, outgoing.from) = (false, ack.qpn);
            outgoing.acknowledgement(ack.route, &ack.bth, ack.aeth)
        });
        self.any_due = self.acks.iter().any(|ack| ack.due);
        ack
    }
}
