//! One queue pair: it admits packets, gives its two halves their turns, and fails as a whole.

use super::common::{Common, Contact, QpEvent};
use super::requester::Requester;
use super::responder::Responder;
use super::shm::ShmState;
use super::store::{Described, Store};
use super::tally::Tally;
use crate::DROP_IN;
use crate::features::RICH_CONGESTION;
use crate::qp::{QpSettings, QpState};
use crate::types::earliest;
use crate::verbs::DropReason;
use crate::wire::{Datagram, HiddenFields, Opcode, Packet, Sender, View};

/// The ECN bits that a congested switch sets.
pub(super) const CONGESTION_EXPERIENCED: u8 = 0b11;

pub(super) struct QueuePair {
    pub common: Common,
    pub requester: Requester,
    pub responder: Responder,
}

impl QueuePair {
    pub fn new(common: Common) -> Self {
        Self { common, requester: Requester::new(), responder: Responder::new() }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn handle_packet(
        &mut self,
        datagram: &Datagram<'_>,
        hidden: HiddenFields,
        packet: &View<'_>,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let Self { common: qp, requester, responder } = self;
        let (opcode, info) = (packet.bth().opcode, packet.info);
        if opcode != Opcode::CNP && opcode.transport() != Some(qp.spec.transport) {
            return Err(DropReason::WrongTransport);
        }
        let response = info.filter(|info| info.kind.is_response());
        if !if response.is_some() { qp.state.requests() } else { qp.state.responds() } {
            return Err(DropReason::WrongState);
        }
        if !qp.is_datagram() {
            if !qp.route().is_reverse_of(&datagram.envelope) {
                return Err(DropReason::WrongAddress);
            }
            // A switch may send a CNP in the peer's name.
            if opcode != Opcode::CNP {
                if !packet.is_from_shm() {
                    qp.peer.observe(hidden, datagram.envelope.source_port, packet.bth().psn);
                }
                qp.contact = Contact::Heard;
            }
        }
        qp.tally.count(|counts| counts.heard_at = store.now);
        if opcode == Opcode::CNP {
            store.counters.count(|all| all.cnps_received += 1);
            requester.handle_congestion(qp, store);
            return Ok(());
        }
        if RICH_CONGESTION && datagram.envelope.traffic_class & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED {
            match response {
                None => responder.owes_cnp = !qp.is_datagram(),
                // This side sets the pace of READ data.
                Some(info) if info.kind.has_payload() => requester.handle_congestion(qp, store),
                Some(_) => {}
            }
        }
        match response {
            Some(info) => requester.handle_response(packet, info, qp, store),
            None => responder.handle_request(datagram, hidden, packet, qp, store),
        }
    }

    /// Returns `None` only if there is nothing to send, if a request needed no packet, or if one or a reply has just lost its region.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn poll_transmit(&mut self, store: &mut Store<'_>) -> Option<Described> {
        const RUN: u8 = 16;
        let Self { common: qp, requester, responder } = self;
        qp.packets_sent = qp.packets_sent.wrapping_add(store.outgoing.packets().min(RUN.into()) as u8);
        if responder.has_acknowledgement() {
            return Some(responder.describe_acknowledgement(qp, store));
        }
        if RICH_CONGESTION && core::mem::take(&mut responder.owes_cnp) {
            return Some(describe_cnp(qp, store));
        }
        if responder.has_reply() && (qp.packets_sent & RUN == 0 || requester.sendable(qp, store).is_none()) {
            return responder.poll_reply(qp, store);
        }
        let (described, asks_for_ack) = requester.poll_transmit(qp, store)?;
        if asks_for_ack {
            responder.note_answer(store.now);
        }
        Some(described)
    }

    pub fn handle_timeout(&mut self, store: &mut Store<'_>) {
        self.responder.handle_timeout(store.now);
        self.requester.handle_timeout(&mut self.common, store);
    }

    /// Follows every change: finishes a failure, and tells the device when to come back.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn settle(&mut self, store: &mut Store<'_>) {
        if self.common.failing.is_some() || self.requester.owes_drained() {
            self.finish_transitions(store);
        }
        let Self { common: qp, requester, responder } = self;
        let answers = responder.has_acknowledgement() || responder.has_reply() || responder.owes_cnp;
        if answers || requester.sendable(qp, store).is_some() {
            store.ready.push(qp.key.slot);
            store.held_posts.release(store.now);
        } else {
            store.ready.remove(qp.key.slot);
        }
        store.timers.set(qp.key.slot, earliest(requester.deadline(store.now), responder.deadline()));
    }

    /// The part of `settle` that a post can make necessary.
    #[inline]
    pub fn settle_posts(&mut self, store: &mut Store<'_>) {
        if matches!(self.common.state, QpState::Sqe | QpState::Error) {
            self.common.failing = Some(self.common.state);
            self.settle(store);
        } else if self.requester.has_unsent() {
            // Its turn finds out whether it may send.
            let may_wait = !self.common.uses_shm() && self.requester.is_streaming(store);
            store.held_posts.note_post(may_wait, store.ready.front().is_none(), store.now);
            store.ready.push(self.common.key.slot);
        }
    }

    #[cold]
    fn finish_transitions(&mut self, store: &mut Store<'_>) {
        // Flushing can overflow a completion queue, which turns SQE into ERR.
        while let Some(state) = self.common.failing.take() {
            self.enter_failed(state, store);
        }
        self.requester.report_drained(&mut self.common, store);
    }

    /// Goes to SQE or ERR, or stays there, and flushes what that state does not run.
    #[cold]
    pub fn enter_failed(&mut self, state: QpState, store: &mut Store<'_>) {
        let qp = &mut self.common;
        let was = core::mem::replace(&mut qp.state, state);
        self.requester.flush(qp, store);
        if state == QpState::Error {
            self.responder.flush(qp, store);
            if was != state && qp.srq().is_some() {
                qp.raise(QpEvent::LastReceive, store);
            }
        }
    }

    pub fn reset(&mut self, store: &mut Store<'_>) {
        self.requester.reset(store);
        self.responder.reset(&self.common, store);
        if DROP_IN && store.acts_as_nic {
            store.completions.purge(self.common.spec.send_cq, self.common.qpn);
            store.completions.purge(self.common.spec.recv_cq, self.common.qpn);
        }
        store.records.unreserve(self.common.settings.max_dest_rd_atomic.into());
        (self.common.state, self.common.settings) = (QpState::Reset, QpSettings::default());
        (self.common.peer, self.common.contact) = (Sender::UNKNOWN, Contact::None);
        (self.common.tally, self.common.shm) = (Tally::new(store.now), ShmState::default());
    }
}

#[cold]
fn describe_cnp(qp: &Common, store: &mut Store<'_>) -> Described {
    let cnp = Packet::congestion_notification(qp.settings.dest_qpn);
    let described = store.outgoing.start(qp.route(), &cnp.headers.bth, 0);
    // Its 16 reserved bytes.
    (0..2).for_each(|_| store.outgoing.headers.push(Some(0u64)));
    described
}
