//! Makes the responder's packets: READ data and atomics' results first, then one ACK or NAK.

use super::{Ack, Fault, Responder};
use crate::features::{ATOMICS, HELD_ACKS, READ_RESPONDER, REPLIES};
use crate::qp::{Access, QpState};
use crate::soft::common::{Common, QpEvent};
use crate::soft::config::{BATCHING, SHM};
use crate::soft::store::{Described, Reply, Source, Store};
use crate::types::{Instant, Psn};
use crate::wire::{Aeth, Bth, NakCode, PacketKind, Position, Reth, Syndrome};

impl Responder {
    #[inline]
    pub(super) fn owe_ack(&mut self, completed_receive: bool, store: &Store<'_>) {
        let may_hold = completed_receive && store.hold_acks;
        self.ack = if HELD_ACKS { self.rhythm.asked(self.ack, may_hold, store.now) } else { Ack::Due };
    }

    /// The requester of the same queue pair has just ended a message.
    #[inline]
    pub fn note_answer(&mut self, now: Instant) {
        if HELD_ACKS {
            self.ack = self.rhythm.answered(self.ack, now);
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.rhythm.deadline(self.ack).filter(|_| HELD_ACKS)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.deadline().is_some_and(|until| until <= now) {
            self.ack = self.rhythm.expired(self.ack);
        }
    }

    /// An ACK that passed unsent READ data would look like a loss, so it waits for that.
    #[inline]
    pub fn has_acknowledgement(&self) -> bool {
        (matches!(self.ack, Ack::Due) || self.nak.is_some()) && !self.has_reply()
    }

    #[inline]
    pub fn owes_answer(&self) -> bool {
        !matches!(self.ack, Ack::None) || self.has_reply()
    }

    #[inline]
    pub fn has_reply(&self) -> bool {
        REPLIES && self.unsent_replies > 0
    }

    /// There must be one.
    #[inline]
    pub fn describe_acknowledgement(&mut self, qp: &Common, store: &mut Store<'_>) -> Described {
        let nak = self.nak.take();
        let (psn, syndrome) = nak.unwrap_or((self.expected.minus(1), Syndrome::ACK));
        // A NAK acknowledges only what is before it.
        if nak.is_none() || psn == self.expected || qp.state == QpState::Error {
            self.ack = Ack::None;
        }
        match syndrome {
            Syndrome::Nak(_) => store.counters.count(|all| all.naks_sent += 1),
            Syndrome::ReceiverNotReady(_) => store.counters.count(|all| all.rnr_naks_sent += 1),
            _ => {}
        }
        store.outgoing.acknowledgement(qp.route(), &acknowledgement(psn, qp), Aeth { syndrome, msn: self.msn })
    }

    /// For a queue pair that is about to go: the ACK of all that it executed, and whether that is
    /// still owed.
    pub fn last_ack(&self, qp: &Common, store: &Store<'_>) -> Option<(Bth, Aeth, bool)> {
        // An unfinished reply to a duplicate does not count: the peer may well have the first one.
        let all_answered = !REPLIES || store.records.iter(&self.records).all(|node| store.records[node].answered);
        let has_one = qp.is_reliable() && self.established && all_answered;
        let aeth = Aeth { syndrome: Syndrome::ACK, msn: self.msn };
        has_one.then(|| (acknowledgement(self.expected.minus(1), qp), aeth, !matches!(self.ack, Ack::None)))
    }

    /// The next packet of the oldest reply.
    #[inline(never)]
    pub fn poll_reply(&mut self, qp: &mut Common, store: &mut Store<'_>) -> Option<Described> {
        if !self.has_reply() {
            return None;
        }
        let (node, reply) =
            store.records.iter(&self.records).find_map(|node| Some((node, store.records[node].reply?)))?;
        let Reply { psn, rest, starts, dispensable } = reply;
        // A peer within its depth has had every answer that is no longer on record.
        let confirmed = self.records.front().filter(|_| BATCHING).map(|oldest| store.records[oldest].first_psn);
        let record = &mut store.records[node];
        let length = rest.length.min(qp.widest_span(record.in_any_order, store.room_in_batch) * qp.mtu());
        let span = if BATCHING { qp.settings.path_mtu.packets(length) } else { 1 };
        let position = Position::new(starts, length == rest.length);
        let found = record.found.filter(|_| ATOMICS);
        let kind = if found.is_some() { PacketKind::AtomicAcknowledge } else { PacketKind::ReadResponse };
        let (outgoing, payload) = (&mut *store.outgoing, if found.is_some() { 0 } else { length });
        let described = outgoing.start(qp.route(), &qp.bth(kind, position, false, psn), payload);
        outgoing
            .headers
            .push((position != Position::Middle).then_some(Aeth { syndrome: Syndrome::ACK, msn: record.msn }));
        outgoing.headers.push(found);
        if READ_RESPONDER && found.is_none() {
            let Some(place) = store.regions.resolve(rest.remote, length, qp.spec.pd, qp.qpn, Access::REMOTE_READ)
            else {
                if dispensable {
                    // An early resend can arrive after the peer has said that it is done. Then it
                    // ignores this NAK, and the queue pair must live on.
                    record.reply = None;
                    self.unsent_replies -= 1;
                    self.nak.get_or_insert((psn, Syndrome::Nak(NakCode::RemoteAccess)));
                    store.counters.count(|all| all.count_drop(Fault::Access.into()));
                } else {
                    self.abandon_replies(psn, qp, store);
                }
                return None;
            };
            // A queue pair that has failed can lend nothing.
            let is_steady = !record.answered && (!SHM || qp.state != QpState::Error);
            outgoing.source = Source::Region { place, is_steady };
            if BATCHING {
                (outgoing.span, outgoing.in_any_order) = (span, record.in_any_order);
                (outgoing.mtu, outgoing.confirmed) = (qp.settings.path_mtu, confirmed);
            }
            if !record.answered {
                qp.tally.count(|counts| {
                    (counts.bytes_sent, counts.delivered_at) = (counts.bytes_sent + u64::from(length), store.now)
                });
            }
        }

        let rest = Reth { remote: rest.remote.plus(length.into()), length: rest.length - length };
        record.reply = (!position.ends()).then_some(Reply { psn: psn.plus(span), rest, starts: false, ..reply });
        record.answered |= position.ends();
        self.unsent_replies -= u8::from(position.ends());
        Some(described)
    }

    /// A READ's region is gone, or a duplicate has a wrong key.
    fn abandon_replies(&mut self, psn: Psn, qp: &mut Common, store: &mut Store<'_>) {
        self.keep_records(0, store);
        self.nak = Some((psn, Syndrome::Nak(NakCode::RemoteAccess)));
        store.counters.count(|all| all.count_drop(Fault::Access.into()));
        if qp.state != QpState::Error {
            // A receive that a later SEND has taken is not at fault, so it is only flushed.
            qp.raise(QpEvent::AccessViolation, store);
            qp.failing = Some(QpState::Error);
        }
    }
}

#[inline]
fn acknowledgement(psn: Psn, qp: &Common) -> Bth {
    qp.bth(PacketKind::Acknowledge, Position::Only, false, psn)
}
