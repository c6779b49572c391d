//! The send queue: it turns requests into packets, and responses into completions.
//!
//! Packets are numbered by a `u64` that never wraps, whose low 24 bits are the PSN.
//! At all times `unacked <= next <= sent <= posted`.

mod local;
mod packets;
mod recovery;
mod report;
mod responses;
mod round_trip;
mod selective;
#[cfg(test)]
mod tests;
mod window;

use core::net::Ipv4Addr;

use recovery::{Probe, Timer};
use round_trip::RoundTrip;
use selective::Stage;
use window::Window;

use super::common::{Common, QpEvent};
use super::config::SHM;
use super::store::{SendWork, Store};
use crate::mem::{Fifo, Node, PartialWord};
use crate::qp::QpState;
use crate::types::Psn;
use crate::verbs::{Completion, Payload, SendFlags, Status};

/// Counts of requests, which wrap. They outlive a reset, because completions do.
#[derive(Clone, Copy, Default)]
struct Slots {
    taken: u32,
    retired: u32,
    freed: u32,
}

#[derive(Default)]
pub(super) struct Requester {
    queue: Fifo,
    slots: Slots,
    /// The oldest packet that is not acknowledged.
    unacked: u64,
    /// The packet to send next. A retry moves it back.
    next: u64,
    /// The first packet that has never been sent.
    sent: u64,
    /// The first packet of the next request to be posted.
    posted: u64,
    /// The request that holds `next`.
    cursor: Option<Node>,
    /// The packet after the last one before `next` that asked for an answer.
    solicited: u64,
    /// READ requests and atomics between `unacked` and `next`.
    fetches_in_flight: u16,
    /// Of the READ that is being answered.
    partial: PartialWord,
    window: Window,
    round_trip: RoundTrip,
    timer: Timer,
    probe: Option<Probe>,
    repair: Stage,
    retries_spent: u8,
    rnr_retries_spent: u8,
    /// The present gap has cost its retry, so further signs of it are ignored.
    gap_reported: bool,
    /// The cursor's region is gone. It fails when the requests before it have completed.
    stalled: bool,
    /// In SQD, an event is owed when the started requests have completed.
    notify_drained: bool,
    /// Whether the reorder buffer has packets for either half. Anywhere else, it would cost each queue pair 8 bytes.
    pub has_early_packets: bool,
}

impl Requester {
    #[inline(never)]
    pub fn new() -> Self {
        Self::default()
    }

    /// RTR to RTS.
    pub fn start(&mut self, qp: &Common, store: &mut Store<'_>) {
        self.skip_to(qp.settings.sq_psn.get().into());
        self.window = Window::new(qp, store);
    }

    pub fn separate_window(&mut self, qp: &Common, store: &mut Store<'_>) {
        if store.peers.get(self.window.peer).is_some() {
            let senders = i32::from(self.queue.len() > 0);
            self.count_sender(-senders, store);
            store.peers.leave(self.window.peer);
            // No peer has UDP port 0.
            self.window.peer = store.peers.join((Ipv4Addr::from(qp.qpn.get()).into(), 0), qp.settings.path_mtu);
            self.count_sender(senders, store);
            self.window.refresh(qp, store);
        }
    }

    fn skip_to(&mut self, packet: u64) {
        (self.unacked, self.next, self.sent, self.posted, self.solicited) = (packet, packet, packet, packet, packet);
    }

    pub fn is_full(&self, ahead: u32, qp: &Common) -> bool {
        self.slots.taken.wrapping_sub(self.slots.freed).saturating_add(ahead) >= qp.spec.send_depth
    }

    /// A completion was polled that retired this many requests.
    #[inline]
    pub fn free_slots(&mut self, retired: u32) {
        let slots = &mut self.slots;
        // One from before a reset lies outside this range.
        if retired.wrapping_sub(slots.freed) <= slots.retired.wrapping_sub(slots.freed) {
            slots.freed = retired;
        }
    }

    /// Queues a checked request, and gives it its packets.
    #[inline(always)]
    pub fn push(&mut self, mut work: SendWork, payload: &Payload<'_>, store: &mut Store<'_>) {
        work.first = self.posted;
        self.posted = work.end();
        self.slots.taken = self.slots.taken.wrapping_add(1);
        if self.queue.len() == 0 {
            self.count_sender(1, store);
        }
        let node = store.sends.push(&mut self.queue, work, payload, &mut store.regions);
        self.cursor.get_or_insert(node);
    }

    #[inline]
    fn count_sender(&self, change: i32, store: &mut Store<'_>) {
        store.senders = store.senders.wrapping_add_signed(change);
        if let Some(peer) = store.peers.get_mut(self.window.peer) {
            peer.senders = peer.senders.wrapping_add_signed(change);
        }
    }

    /// Ends the oldest request. Returns false if there is none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn retire(&mut self, status: Status, qp: &mut Common, store: &mut Store<'_>) -> bool {
        let Some(work) = store.sends.pop(&mut self.queue, &mut store.regions) else { return false };
        if self.queue.len() == 0 {
            self.count_sender(-1, store);
        }
        self.slots.retired = self.slots.retired.wrapping_add(1);
        if status != Status::Success || work.flags.contains(SendFlags::SIGNALLED) {
            let kind = work.operation.completion_kind();
            let completion = Completion { id: work.id, status, kind, length: work.length, ..Completion::default() };
            qp.complete_send(completion, self.slots.retired, store);
        }
        true
    }

    /// Fails the oldest request. The queue pair flushes the others when it settles.
    #[cold]
    fn fail(&mut self, status: Status, qp: &mut Common, store: &mut Store<'_>) {
        debug!("queue pair {} fails a send: {}", qp.qpn, status);
        self.retire(status, qp, store);
        qp.failing.get_or_insert(if qp.is_reliable() { QpState::Error } else { QpState::Sqe });
    }

    #[cold]
    pub fn flush(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        while self.retire(Status::Flushed, qp, store) {}
        store.has_flushed |= SHM;
        self.skip_to(self.posted);
        (self.cursor, self.probe, self.timer) = (None, None, Timer::Idle);
        (self.stalled, self.notify_drained, self.repair) = (false, false, Stage::None);
    }

    /// Forgets every request, without completions.
    pub fn reset(&mut self, store: &mut Store<'_>) {
        if self.queue.len() > 0 {
            self.count_sender(-1, store);
        }
        store.peers.leave(self.window.peer);
        while store.sends.pop(&mut self.queue, &mut store.regions).is_some() {}
        store.has_flushed |= SHM;
        let taken = self.slots.taken;
        *self = Self::new();
        self.slots = Slots { taken, retired: taken, freed: taken };
    }

    pub fn set_notify_drained(&mut self, notify: bool) {
        self.notify_drained = notify;
    }

    #[inline]
    pub fn owes_drained(&self) -> bool {
        self.notify_drained
    }

    pub fn report_drained(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        if self.notify_drained && self.queue.front().is_none_or(|head| store.sends.pool[head].first >= self.sent) {
            self.notify_drained = false;
            qp.raise(QpEvent::Drained, store);
        }
    }

    /// The packet after the READ piece or the atomic that holds `packet`.
    fn piece_end(&self, work: &SendWork, packet: u64) -> u64 {
        let (index, piece) = ((packet - work.first) as u32, self.window.read_piece(packet - self.unacked));
        work.end().min(packet + u64::from(piece - index % piece))
    }
}

fn psn_of(packet: u64) -> Psn {
    Psn::new(packet as u32)
}
