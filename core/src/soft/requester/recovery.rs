//! Timers, retries, and moving the cursor back.

use core::num::NonZeroU64;

use super::{Requester, Stage, psn_of};
use crate::soft::common::Common;
use crate::soft::holes::SELECTIVE_REPEAT;
use crate::soft::store::{Sign, Store};
use crate::types::{Instant, Psn, RetryCount, RnrTimer, earliest};
use crate::verbs::Status;

#[derive(Clone, Copy, Default)]
pub(super) enum Timer {
    #[default]
    Idle,
    /// An answer is owed.
    Answer {
        timeout: Instant,
        early: Instant,
    },
    ReceiverNotReady(Instant),
}

/// After silence only the oldest packet is resent, because the peer may merely have paused.
/// This is where to go on from if its answer shows that.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// One above the packet, so that an absent probe takes no room.
    after_next: NonZeroU64,
    solicited: u64,
}

impl Probe {
    fn next(self) -> u64 {
        self.after_next.get() - 1
    }
}

impl Requester {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let timer = match self.timer {
            Timer::Idle => None,
            Timer::Answer { timeout, early } => Some(timeout.min(early)),
            Timer::ReceiverNotReady(until) => Some(until),
        };
        earliest(timer, self.cursor.and(self.window.resumes_at(now)))
    }

    /// A running timer is left alone: it measures silence, not the time since the last send.
    #[inline]
    pub(super) fn start_timer(&mut self, qp: &Common, store: &Store<'_>) {
        if let (Timer::Idle, Some(nanos)) = (self.timer, qp.settings.timeout.nanos()) {
            self.restart_early_timer(store.now.plus_nanos(nanos), store);
        }
    }

    #[inline]
    fn restart_early_timer(&mut self, timeout: Instant, store: &Store<'_>) {
        let shared = store.peers.get(self.window.peer).map_or(0, |peer| peer.smoothed_rtt);
        let is_repairing = SELECTIVE_REPEAT && self.repair != Stage::None && self.window.is_recovering();
        let early =
            if store.early_resend { self.round_trip.resend_at(shared, is_repairing, store.now) } else { timeout };
        self.timer = Timer::Answer { timeout, early };
    }

    #[cold]
    pub fn handle_timeout(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        let now = store.now;
        match self.timer {
            Timer::ReceiverNotReady(until) if until <= now => {
                self.timer = Timer::Idle;
                self.start_probe(store);
            }
            Timer::Answer { timeout, .. } if timeout <= now => {
                store.counters.count(|all| all.timeouts += 1);
                (self.timer, self.gap_reported) = (Timer::Idle, false);
                // Otherwise the early timer outgrows this one, and never fires again.
                self.round_trip.end_back_off();
                if self.spend_retry(qp, store) {
                    self.start_probe(store);
                }
            }
            Timer::Answer { timeout, early } if early <= now && self.is_in(Stage::Waiting) => {
                self.resend_holes(qp, store);
                if matches!(self.timer, Timer::Answer { .. }) {
                    self.restart_early_timer(timeout, store);
                }
            }
            Timer::Answer { timeout, early } if early <= now => {
                store.counters.count(|all| all.early_resends += 1);
                qp.tally.count(|counts| counts.is_refused = false);
                self.round_trip.back_off();
                self.restart_early_timer(timeout, store);
                self.start_probe(store);
            }
            _ => {}
        }
    }

    /// `unacked` has moved on from `before`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn note_progress(&mut self, before: u64, qp: &mut Common, store: &mut Store<'_>) {
        qp.tally.count(|counts| (counts.acknowledged_at, counts.is_refused) = (store.now, false));
        (self.retries_spent, self.rnr_retries_spent) = (0, 0);
        (self.gap_reported, self.stalled) = (false, false);
        let measured = self.round_trip.acknowledged(self.unacked, store.now);
        measured.zip(store.peers.get_mut(self.window.peer)).into_iter().for_each(|(rtt, peer)| peer.note_rtt(rtt));
        self.window.acknowledged(self.unacked - before, self.sent - before, store);
        if self.queue.len() > 0 {
            self.window.refresh(qp, store);
        }
        if self.next <= self.unacked {
            (self.next, self.cursor, self.fetches_in_flight) = (self.unacked, self.queue.front(), 0);
        }
        if let Some(probe) = self.probe.take().filter(|probe| probe.next() > self.unacked) {
            if self.unacked > before + 1 {
                // The peer had more than the probe, so nothing is known to be lost.
                self.seek(probe.next(), probe.solicited, store);
            } else if self.round_trip.is_measured() {
                self.handle_congestion(qp, store);
            }
        }
        if self.is_in(Stage::Waiting) {
            self.repair = Stage::Over;
        } else if self.has_filled_hole(qp, &mut store.repairs) {
            self.seek_next_hole(qp, store);
        }
        self.timer = Timer::Idle;
        // Between two holes, `solicited` says nothing about the packets before the cursor.
        if self.solicited > self.unacked || self.is_in(Stage::Resending) {
            self.start_timer(qp, store);
        }
    }

    /// The data that is awaited may be queued behind this. To ask for it again would only add to that queue.
    #[cold]
    pub(super) fn note_repeated_data(&mut self, qp: &Common, store: &Store<'_>) {
        if matches!(self.timer, Timer::Answer { .. }) && !self.is_in(Stage::Waiting) {
            self.timer = Timer::Idle;
            self.start_timer(qp, store);
        }
    }

    /// The responder has missed packet `unacked`, or its response to that was lost.
    #[cold]
    pub(super) fn go_back(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        // Linux's Soft-RoCE may follow an RNR NAK with a sequence NAK.
        if self.gap_reported || matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return;
        }
        if self.spend_retry(qp, store) {
            (self.gap_reported, self.probe, self.timer) = (true, None, Timer::Idle);
            self.round_trip.end_back_off();
            self.handle_congestion(qp, store);
            self.rewind(store);
        }
    }

    #[cold]
    pub(super) fn wait_for_receiver(&mut self, wait: RnrTimer, qp: &mut Common, store: &mut Store<'_>) {
        if matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return;
        }
        if qp.settings.rnr_retry != RetryCount::MAX {
            if self.rnr_retries_spent >= qp.settings.rnr_retry.get() {
                return self.fail(Status::RnrRetryExceeded, qp, store);
            }
            self.rnr_retries_spent += 1;
        }
        // The peer is alive, so earlier silence no longer counts against it.
        (self.retries_spent, self.probe) = (0, None);
        self.timer = Timer::ReceiverNotReady(store.now.plus_nanos(wait.nanos()));
        self.rewind(store);
    }

    /// Whether this packet has been sent, and not acknowledged.
    pub fn is_outstanding(&self, psn: Psn) -> bool {
        self.number_of(psn).is_some()
    }

    /// The number of such a packet.
    #[inline]
    pub(super) fn number_of(&self, psn: Psn) -> Option<u64> {
        let ahead = u64::try_from(psn.since(psn_of(self.unacked))).ok()?;
        Some(self.unacked + ahead).filter(|number| *number < self.sent)
    }

    /// Whether a timer has run out, and no answer has come since.
    pub fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    /// Fails the oldest request as if its retries were spent.
    pub fn give_up(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        self.fail(Status::RetryExceeded, qp, store);
    }

    pub fn handle_congestion(&mut self, qp: &Common, store: &mut Store<'_>) {
        self.window.shrink(Sign::Congestion, self.sent - self.unacked, qp, store);
    }

    /// Fails the oldest request, and returns false, if there is none left.
    fn spend_retry(&mut self, qp: &mut Common, store: &mut Store<'_>) -> bool {
        if self.retries_spent >= qp.settings.retry_count.get() {
            self.give_up(qp, store);
            return false;
        }
        self.retries_spent += 1;
        true
    }

    fn start_probe(&mut self, store: &Store<'_>) {
        self.probe
            .get_or_insert(Probe { after_next: NonZeroU64::MIN.saturating_add(self.next), solicited: self.solicited });
        self.rewind(store);
    }

    fn rewind(&mut self, store: &Store<'_>) {
        self.round_trip.cancel();
        self.repair = Stage::None;
        self.seek(self.unacked, self.unacked, store);
    }

    /// Puts the cursor at `next`, as if the packets before it had just been sent. Inside a piece of a READ, it goes to its end.
    #[cold]
    pub(super) fn seek(&mut self, next: u64, solicited: u64, store: &Store<'_>) {
        (self.solicited, self.stalled) = (solicited, false);
        (self.cursor, self.fetches_in_flight) = (self.queue.front(), 0);
        let mut packet = self.unacked;
        while packet < next
            && let Some(node) = self.cursor
        {
            let work = &store.sends.pool[node];
            let fetches = work.fetches();
            self.fetches_in_flight += u16::from(fetches);
            packet = if fetches { self.piece_end(work, packet) } else { work.end().min(next) };
            if packet == work.end() {
                self.cursor = store.sends.pool.next(node);
            }
        }
        self.next = packet;
    }
}
