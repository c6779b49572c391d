//! Takes in ACKs, NAKs, READ data and the results of atomics.

use super::Requester;
use crate::features::{ATOMICS, FETCHES, READ_REQUESTER};
use crate::mem::{Fragment, Node};
use crate::soft::common::Common;
use crate::soft::holes::{Holes, SELECTIVE_REPEAT};
use crate::soft::store::Store;
use crate::types::Psn;
use crate::verbs::{DropReason, Operation, SendFlags, Status};
use crate::wire::{NakCode, OpcodeInfo, PacketKind, Sender, Syndrome, View};

impl Requester {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn handle_response(
        &mut self,
        packet: &View<'_>,
        info: OpcodeInfo,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let syndrome = packet.aeth().map_or(Syndrome::ACK, |aeth| aeth.syndrome);
        let may_name_holes = syndrome == Syndrome::Nak(NakCode::Sequence) && qp.peer == Sender::Fixed;
        if !packet.payload.is_empty() && !info.kind.has_payload() && !may_name_holes {
            return Err(DropReason::Malformed);
        }
        let Some(number) = self.number_of(packet.bth().psn) else {
            if READ_REQUESTER && info.kind.has_payload() {
                self.note_repeated_data(qp, store);
            }
            return Err(DropReason::StaleResponse);
        };

        match (info.kind, syndrome) {
            (PacketKind::Acknowledge, Syndrome::Ack(_)) => self.acknowledge(number + 1, qp, store),
            (PacketKind::Acknowledge, Syndrome::ReceiverNotReady(timer)) => {
                store.counters.count(|all| all.rnr_naks_received += 1);
                self.acknowledge(number, qp, store)?;
                qp.tally.count(|counts| (counts.rnr_naks, counts.is_refused) = (counts.rnr_naks + 1, true));
                self.wait_for_receiver(timer, qp, store);
                Ok(())
            }
            (PacketKind::Acknowledge, Syndrome::Nak(code)) => {
                store.counters.count(|all| all.naks_received += 1);
                self.handle_nak(code, number, packet.payload, qp, store)
            }
            (_, Syndrome::Ack(_)) if FETCHES => {
                self.acknowledge(number, qp, store)?;
                self.accept_data(packet, info, qp, store)
            }
            _ => Err(DropReason::BadResponse),
        }
    }

    /// Its part of [header prediction](crate::soft::predicted). Returns whether it has taken the packet.
    #[inline(always)]
    pub fn take_ack(&mut self, psn: Psn, aeth: &[u8], qp: &mut Common, store: &mut Store<'_>) -> bool {
        let is_ack = matches!(*aeth, [syndrome, _, _, _] if matches!(Syndrome::from_byte(syndrome), Syndrome::Ack(_)));
        let awaits_no_data = self.fetches_in_flight == 0 && self.next == self.sent;
        let Some(number) = self.number_of(psn).filter(|_| is_ack && awaits_no_data) else { return false };
        let outcome = self.acknowledge(number + 1, qp, store);
        debug_assert_eq!(outcome, Ok(()));
        true
    }

    #[cold]
    fn handle_nak(
        &mut self,
        code: NakCode,
        number: u64,
        holes: &[u8],
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        self.acknowledge(number, qp, store)?;
        match code {
            NakCode::Sequence if holes.is_empty() || !SELECTIVE_REPEAT => self.go_back(qp, store),
            NakCode::Sequence => self.suspect_loss(Holes::parse(holes), qp, store),
            NakCode::InvalidRequest => self.fail(Status::RemoteInvalidRequest, qp, store),
            NakCode::RemoteAccess => self.fail(Status::RemoteAccess, qp, store),
            NakCode::RemoteOperation => self.fail(Status::RemoteOperation, qp, store),
        }
        Ok(())
    }

    /// Takes all packets before `end` as executed. A READ or an atomic among them whose data has
    /// not come means that a response is late or lost.
    #[inline]
    fn acknowledge(&mut self, end: u64, qp: &mut Common, store: &mut Store<'_>) -> Result<(), DropReason> {
        let before = self.unacked;
        while self.unacked < end
            && let Some(head) = self.queue.front()
            && !store.sends.pool[head].fetches()
        {
            let head_end = store.sends.pool[head].end();
            self.unacked = end.min(head_end);
            if self.unacked == head_end {
                self.retire(Status::Success, qp, store);
            }
        }
        if self.unacked > before {
            self.note_progress(before, qp, store);
        }
        if FETCHES && self.unacked < end {
            self.miss_responses(end, qp, store);
            return Err(DropReason::OutOfSequence);
        }
        Ok(())
    }

    /// The peer has withdrawn the data of a READ. For one in any order it may only have replaced the region's memory,
    /// so that counts as a loss, and the answer to the retry decides.
    #[cold]
    fn note_withdrawal(&mut self, read: Node, qp: &mut Common, store: &mut Store<'_>) {
        if !store.sends.pool[read].flags.contains(SendFlags::IN_ANY_ORDER) {
            self.fail(Status::RemoteAccess, qp, store);
        }
    }

    /// Stores a response to packet `unacked`.
    #[inline(never)]
    fn accept_data(
        &mut self,
        packet: &View<'_>,
        info: OpcodeInfo,
        qp: &mut Common,
        store: &mut Store<'_>,
    ) -> Result<(), DropReason> {
        let head = self.queue.front().ok_or(DropReason::BadResponse)?;
        if !packet.is_intact() {
            self.note_withdrawal(head, qp, store);
            return Ok(());
        }
        let work = &store.sends.pool[head];
        let number = self.unacked;
        let offset = (number - work.first) as u32 * qp.mtu();
        let found = packet.atomic_ack().filter(|_| ATOMICS).map(u64::to_ne_bytes);
        let data = match (work.operation, &found) {
            (Operation::Read(_), None) => packet.payload,
            (Operation::FetchAdd { .. } | Operation::CompareSwap { .. }, Some(found)) => found,
            _ => return Err(DropReason::BadResponse),
        };
        // A resumed READ may be answered with FIRST or with MIDDLE, so only its end is checked.
        let (end, piece_end) = (number + u64::from(packet.span()), self.piece_end(work, number));
        let (ends_piece, length) = (end == piece_end, (work.length - offset).min(packet.span() * qp.mtu()));
        if packet.pull().map_or(data.len(), |(length, _)| length) != length as usize
            || info.position.ends() != ends_piece
            || end > piece_end
        {
            return Err(DropReason::BadResponse);
        }
        let finished = end == work.end();
        let (sges, fragment) = (store.sends.sges(head), Fragment { bytes: data, after: offset, is_last: finished });
        let partial = self.partial;
        let is_placed = match (packet.pull(), sges) {
            (None, _) => Some(store.regions.scatter(sges, fragment, &mut self.partial)),
            (Some(pull), [sge]) if work.flags.contains(SendFlags::IN_ANY_ORDER) => {
                store.regions.pull(sge, offset, pull, &mut self.partial)
            }
            _ => return Err(DropReason::BadResponse),
        };
        if is_placed == Some(false) {
            self.fail(Status::LocalProtection, qp, store);
            return Ok(());
        }
        if !packet.is_intact() {
            self.partial = partial;
            self.note_withdrawal(head, qp, store);
            return Ok(());
        }
        if is_placed.is_none() {
            // The link asks for copies from now on, and the early timer asks for this one.
            return Ok(());
        }
        qp.tally.delivered(if found.is_some() { 0 } else { length as usize }, store.now);
        // After a retry has moved the cursor back, the piece is not counted until it is resent.
        self.fetches_in_flight -= u16::from(ends_piece && number < self.next);
        self.unacked = end;
        if finished {
            self.retire(Status::Success, qp, store);
        }
        self.note_progress(number, qp, store);
        Ok(())
    }
}
