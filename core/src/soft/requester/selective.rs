//! Selective repeat. A packet that later ones have passed gets a quarter of a round trip, as in TCP's RACK.
//! Then only the holes that the responder has named are resent.

use super::{Requester, Timer};
use crate::soft::common::Common;
use crate::soft::holes::{Holes, SELECTIVE_REPEAT};
use crate::soft::store::{Repairs, Sign, Store};
use crate::wire::Sender;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// The queue pair's `Repair` means nothing.
    #[default]
    None,
    /// Until the early timer, for the missing packets to come by themselves.
    Waiting,
    Resending,
    Over,
}

impl Requester {
    /// Whether it has gone back N since the last gap, so that all early responses will come again.
    pub fn has_gone_back(&self) -> bool {
        self.repair == Stage::None
    }

    #[inline]
    pub(super) fn is_in(&self, stage: Stage) -> bool {
        SELECTIVE_REPEAT && self.repair == stage
    }

    /// A response to packet `end` has come, and those from `unacked` on have not.
    #[cold]
    pub(super) fn miss_responses(&mut self, end: u64, qp: &mut Common, store: &mut Store<'_>) {
        let mut holes = Holes::default();
        // Another responder may stop answering the later READs when one is repeated.
        if SELECTIVE_REPEAT && qp.peer == Sender::Fixed {
            let is_resent = store.repairs.of(qp.key.slot).is_some_and(|repair| repair.resent > self.unacked);
            if self.repair == Stage::Waiting || (self.repair != Stage::None && is_resent) {
                return;
            }
            holes.push(0..(end - self.unacked).try_into().unwrap_or(u16::MAX));
        }
        self.suspect_loss(holes, qp, store);
    }

    /// Later packets have passed these holes. With none, it goes back N after the wait.
    #[cold]
    pub(super) fn suspect_loss(&mut self, holes: Holes, qp: &mut Common, store: &mut Store<'_>) {
        if self.is_in(Stage::Resending) && !holes.is_empty() {
            // What is resent next earns another NAK.
            return;
        }
        let can_wait = !self.gap_reported && self.probe.is_none() && !self.is_in(Stage::Resending);
        let (Timer::Answer { timeout, early }, true) = (self.timer, can_wait) else { return self.go_back(qp, store) };
        let Some(repair) = store.repairs.of(qp.key.slot) else { return self.go_back(qp, store) };
        (repair.holes, repair.base) = (holes, self.unacked);
        if self.repair == Stage::None {
            repair.resent = 0;
        }
        if holes.is_empty() || repair.first_hole(self.unacked..self.next).is_some() {
            let patience = store.peers.get(self.window.peer).map_or(0, |peer| peer.smoothed_rtt / 4);
            self.timer = Timer::Answer { timeout, early: early.min(store.now.plus_nanos(patience.into())) };
            self.repair = Stage::Waiting;
        }
    }

    /// The wait is over.
    #[cold]
    pub(super) fn resend_holes(&mut self, qp: &mut Common, store: &mut Store<'_>) {
        let Some(repair) = store.repairs.of(qp.key.slot).filter(|repair| !repair.holes.is_empty()) else {
            return self.go_back(qp, store);
        };
        (repair.resume, self.repair) = ((self.next, self.solicited), Stage::Resending);
        let is_lone = repair.first_hole(self.unacked..self.next).is_some_and(|hole| hole.end - hole.start == 1);
        self.round_trip.cancel();
        self.window.shrink(
            if is_lone { Sign::LoneLoss } else { Sign::Congestion },
            self.sent - self.unacked,
            qp,
            store,
        );
        self.seek_next_hole(qp, store);
    }

    /// Whether the cursor has just passed the hole that is being resent.
    #[inline]
    pub(super) fn has_filled_hole(&self, qp: &Common, repairs: &mut Repairs<'_>) -> bool {
        self.is_in(Stage::Resending) && repairs.of(qp.key.slot).is_some_and(|repair| self.next >= repair.resent)
    }

    #[cold]
    pub(super) fn seek_next_hole(&mut self, qp: &Common, store: &mut Store<'_>) {
        let Some(repair) = store.repairs.of(qp.key.slot) else { return };
        let (next, solicited) = repair.resume;
        if let Some(hole) = repair.first_hole(self.unacked..next) {
            repair.resent = hole.end;
            return self.seek(hole.start, self.unacked, store);
        }
        self.repair = Stage::Over;
        self.seek(next.max(self.next), solicited.max(self.solicited), store);
    }
}
