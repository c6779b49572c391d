//! The protocol engine. It knows no link: packets and time go in, and packets and a deadline come out.

use super::addresses::GidChanges;
use super::config::{BATCHING, Limits, MULTICAST, SHM, SoftConfig};
use super::holes::SELECTIVE_REPEAT;
use super::predicted::ACKNOWLEDGE;
use super::queue_pair::QueuePair;
use super::reorder::ReorderBuffer;
use super::shm::ShmPacket;
use super::slot_mask::SlotMask;
use super::store::{Described, Route, Store};
use super::tally::FirstDrops;
use super::time_wait::TimeWait;
use crate::entropy::Entropy;
use crate::features::UD;
use crate::mem::{Arena, FixedVec, Footprint, InStorage, Slab};
use crate::types::{Gid, Instant, PKey, ProcessSlot, Qpn};
use crate::verbs::{DropReason, Pd, Qp};
use crate::wire::{
    Bth, Datagram, Envelope, HiddenFields, IcrcSeeds, Sender, ShmParts, View, WireError, split_after_bth,
};

/// How many packets a queue pair sends before the next ready one gets its turn.
const TURN: u32 = 32;

pub(super) struct AddressHandle {
    pub pd: Pd,
    pub route: Route,
    /// Whether the device has lost its source address.
    pub is_orphaned: bool,
}

pub(super) struct Engine<'s> {
    pub limits: Limits,
    pub store: Store<'s>,
    pub qps: Slab<'s, QueuePair>,
    /// How many objects each domain has.
    pub pds: Slab<'s, u32>,
    pub ahs: Slab<'s, AddressHandle>,
    pub time_wait: TimeWait<'s>,
    pub reorder: ReorderBuffer<'s>,
    /// Each group with a queue pair that is attached to it.
    pub attachments: FixedVec<'s, (Gid, Qp)>,
    pub qpns: SlotMask,
    pub process_slot: Option<ProcessSlot>,
    pub management_qp: Option<Qp>,
    pub entropy: Entropy,
    /// When an RC request last arrived. Its ACK may have been lost.
    pub last_request: Option<Instant>,
    pub first_drops: FirstDrops,
    pub gid_changes: GidChanges,
    sent_this_turn: u32,
    seeds: [IcrcSeeds; BATCHING as usize],
}

impl Limits {
    /// The bytes of storage that a device with these limits needs, at any alignment.
    pub const fn storage_size(&self) -> usize {
        InStorage::<Engine>::footprint(Engine::footprint(self)).bytes()
    }
}

impl<'s> Engine<'s> {
    const fn footprint(limits: &Limits) -> Footprint {
        Store::footprint(limits)
            .and(Slab::<QueuePair>::footprint(limits.qps))
            .and(Slab::<u32>::footprint(limits.pds))
            .and(Slab::<AddressHandle>::footprint(limits.ah_slots()))
            .and(TimeWait::footprint(limits.last_acks))
            .and(ReorderBuffer::footprint(limits))
            .and(Footprint::of::<(Gid, Qp)>(limits.attachment_slots()))
    }

    pub fn new(arena: &mut Arena<'s>, config: &SoftConfig) -> Self {
        let (limits, mut entropy) = (config.limits, Entropy::for_device(&config.seed));
        Self {
            limits,
            store: Store::new(arena, config, &mut entropy),
            qps: Slab::new(arena, limits.qps, entropy.u32()),
            pds: Slab::new(arena, limits.pds, entropy.u32()),
            ahs: Slab::new(arena, limits.ah_slots(), entropy.u32()),
            time_wait: TimeWait::new(arena, limits.last_acks),
            reorder: ReorderBuffer::new(arena, &limits),
            attachments: arena.vec(limits.attachment_slots()),
            qpns: SlotMask::new(limits.qps),
            process_slot: config.process_slot,
            management_qp: None,
            entropy,
            last_request: None,
            first_drops: FirstDrops::default(),
            gid_changes: GidChanges::default(),
            sent_this_turn: 0,
            seeds: Default::default(),
        }
    }

    /// A clock that steps back is taken to stand still.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.store.now = self.store.now.max(now);
    }

    /// Returns what its ICRC was computed for, if that is right.
    pub fn handle_packet(&mut self, datagram: &Datagram<'_>) -> Option<HiddenFields> {
        let mut verified = None;
        let outcome = self.verify_and_dispatch(datagram, &mut verified);
        self.count_packet(outcome, &datagram.envelope);
        verified
    }

    pub fn handle_shm_packet(&mut self, packet: &ShmPacket<'_>) {
        if packet.is_in_ring
            && packet.span == 1
            && packet.pull.is_none()
            && let Some(bth) = Bth::at_start_of(packet.headers)
            && let (body, []) | ([], body) = (&packet.headers[Bth::LENGTH..], packet.payload)
            && packet.payload.len() == if bth.opcode == ACKNOWLEDGE { 0 } else { body.len() }
            && let Some(qp) = self.qps.at_mut(self.qpns.slot(bth.destination.get()))
            && qp.common.qpn == bth.destination
            && qp.handle_predicted(packet.envelope, bth, body, &mut self.store)
        {
            if qp.responder.owes_answer() {
                self.last_request = Some(self.store.now);
            }
            return self.count_packet(Ok(()), packet.envelope);
        }
        self.dispatch_from_shm(packet);
    }

    #[inline(never)]
    fn dispatch_from_shm(&mut self, packet: &ShmPacket<'_>) {
        let ShmPacket { span, is_intact, pull, .. } = *packet;
        let view =
            View::of_parts(packet.headers, packet.payload, ShmParts { span, is_intact, pull }).map_err(unreadable);
        let datagram = Datagram::from_socket(*packet.envelope, &[]);
        let outcome = view.and_then(|view| {
            let qpn = view.bth().destination;
            self.dispatch((qpn, self.slot_of(qpn)), &datagram, HiddenFields::FIXED, &view)
        });
        self.count_packet(outcome, packet.envelope);
    }

    #[inline]
    fn count_packet(&mut self, outcome: Result<(), DropReason>, envelope: &Envelope) {
        self.store.counters.count(|all| all.packets_received += 1);
        if let Err(reason) = outcome {
            debug!("dropped a packet from {}: {}", envelope.source, reason);
            self.store.counters.count(|all| all.count_drop(reason));
            self.first_drops.note(reason, envelope.source);
        }
    }

    #[inline]
    pub fn slot_of(&self, qpn: Qpn) -> u32 {
        match self.management_qp {
            Some(qp) if UD && qpn == Qpn::MANAGEMENT => qp.0.slot,
            _ => self.qpns.slot(qpn.get()),
        }
    }

    #[inline]
    fn verify_and_dispatch(
        &mut self,
        datagram: &Datagram<'_>,
        verified: &mut Option<HiddenFields>,
    ) -> Result<(), DropReason> {
        // What the queue pair knows of its peer makes the ICRC's check stricter.
        let qpn = Bth::destination(datagram.payload).ok_or(DropReason::Malformed)?;
        let slot = self.slot_of(qpn);
        let qp = self.qps.at_mut(slot).filter(|qp| qp.common.qpn == qpn);
        let sender = qp.as_ref().map_or_else(|| self.time_wait.sender_to(qpn), |qp| qp.common.peer);
        let hidden =
            *verified.insert(datagram.verify_from(sender, self.store.crc, self.seeds.first_mut()).map_err(unreadable)?);
        datagram.check_flag(hidden).map_err(unreadable)?;
        if BATCHING
            && !matches!(sender, Sender::Unknown { .. })
            && let (Some(qp), Some((bth, body))) = (qp, split_after_bth(datagram.payload))
            && qp.handle_predicted(&datagram.envelope, bth, body, &mut self.store)
        {
            if qp.responder.owes_answer() {
                self.last_request = Some(self.store.now);
            }
            return Ok(());
        }
        self.dispatch_datagram((qpn, slot), datagram, hidden)
    }

    #[cfg_attr(feature = "batching", inline(never))]
    fn dispatch_datagram(
        &mut self,
        (qpn, slot): (Qpn, u32),
        datagram: &Datagram<'_>,
        hidden: HiddenFields,
    ) -> Result<(), DropReason> {
        self.dispatch((qpn, slot), datagram, hidden, &View::of(datagram.payload).map_err(unreadable)?)
    }

    /// A packet from shared memory has only its envelope in `datagram`.
    #[inline(always)]
    fn dispatch(
        &mut self,
        (qpn, slot): (Qpn, u32),
        datagram: &Datagram<'_>,
        hidden: HiddenFields,
        packet: &View<'_>,
    ) -> Result<(), DropReason> {
        let bth = packet.bth();
        if bth.version != 0 {
            return Err(DropReason::WrongVersion);
        }
        if !bth.pkey.matches(PKey::DEFAULT) {
            return Err(DropReason::WrongPKey);
        }
        let store = &mut self.store;
        let Some(qp) = self.qps.at_mut(slot).filter(|qp| qp.common.qpn == qpn) else {
            if MULTICAST && qpn == Qpn::MULTICAST {
                return self.deliver_to_group(datagram, hidden, packet);
            }
            if !self.time_wait.answer(&datagram.envelope, packet, store.now) {
                return Err(DropReason::UnknownQp);
            }
            store.counters.count(|all| all.duplicates += 1);
            self.last_request = Some(store.now);
            return Ok(());
        };
        let mut outcome = qp.handle_packet(datagram, hidden, packet, store);
        if SELECTIVE_REPEAT && (qp.requester.has_early_packets || outcome == Err(DropReason::OutOfSequence)) {
            if packet.is_from_shm() {
                // Nothing overtakes there, and a resend is cheap.
                self.reorder.forget(qp);
            } else {
                outcome = self.reorder.follow(outcome, (datagram.payload, packet), qp, store);
            }
        }
        if outcome.is_ok() && qp.responder.owes_answer() {
            self.last_request = Some(store.now);
        }
        qp.settle(store);
        self.reorder.forget_if_failed(qp);
        outcome
    }

    #[inline]
    pub fn handle_timeout(&mut self) {
        // Each queue pair's next deadline is later than now, so this ends.
        while let Some((deadline, slot)) = self.store.timers.first()
            && deadline <= self.store.now
            && let Some(qp) = self.qps.at_mut(slot)
        {
            qp.handle_timeout(&mut self.store);
            qp.settle(&mut self.store);
            self.reorder.forget_if_failed(qp);
        }
    }

    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.store.timers.first().map(|(deadline, _)| deadline)
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.store.ready.front().is_some() || self.time_wait.any_due()
    }

    /// Follows the last `poll_transmit` of a batch that leaves output behind.
    pub fn end_transmit(&mut self) {
        if let Some(qp) = self.store.ready.front().and_then(|slot| self.qps.at_mut(slot)) {
            qp.settle(&mut self.store);
        }
    }

    /// Describes the next packet, if there is one, in the store's `outgoing`. [`Engine::follow_transmit`] must come next.
    #[inline]
    pub fn poll_transmit(&mut self) -> Option<Described> {
        if self.time_wait.any_due() {
            return self.time_wait.poll_transmit(self.store.outgoing);
        }
        let qp = self.qps.at_mut(self.store.ready.front()?)?;
        let names_holes = SELECTIVE_REPEAT
            && qp.requester.has_early_packets
            && qp.responder.is_reporting_gap()
            && qp.responder.has_acknowledgement();
        let outgoing = qp.poll_transmit(&mut self.store);
        self.store.outgoing.from = qp.common.qpn;
        if SHM {
            self.store.outgoing.uses_shm = qp.common.uses_shm();
        }
        if names_holes {
            self.reorder.holes(qp).emit(&mut self.store.outgoing.headers);
        }
        outgoing
    }

    /// Keeps the books once the link has the packet, so that a peer does not wait for that. `packets` is 0 if there was none.
    #[inline]
    pub fn follow_transmit(&mut self, packets: u32) {
        let Some(slot) = self.store.ready.front() else { return };
        let Some(qp) = self.qps.at_mut(slot) else { return };
        self.sent_this_turn += packets.max(1);
        let is_turn_over = self.sent_this_turn >= TURN;
        if packets > 0 && !is_turn_over && qp.requester.has_unsent() && qp.common.failing.is_none() {
            // Its next packet follows at once, or `end_transmit` does.
            return;
        }
        if is_turn_over {
            self.store.ready.remove(slot);
        }
        qp.settle(&mut self.store);
        self.reorder.forget_if_failed(qp);
        if is_turn_over || self.store.ready.front() != Some(slot) {
            self.sent_this_turn = 0;
        }
    }
}

fn unreadable(error: WireError) -> DropReason {
    match error {
        WireError::BadIcrc => DropReason::BadIcrc,
        WireError::DontFragmentClear => DropReason::DontFragmentClear,
        _ => DropReason::Malformed,
    }
}
