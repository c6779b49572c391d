//! When a receipt may wait for the program's answer, which then carries it. That halves the packets of a ping-pong.

use std::time::Duration;

use verbcore_core::connect::PeerId;
use verbcore_core::types::Instant;

/// A program that has answered this fast is expected to do so again.
const QUICK: Duration = Duration::from_micros(25);

/// One driver's. Its next turn sends what is held, so that waits no longer than for the progress thread.
#[derive(Default)]
pub(crate) struct Receipts {
    last_received: Option<(PeerId, Instant)>,
    answers_quickly: bool,
    /// The peer whose receipt is held, and whether the call that received its message has yet to end.
    held: Option<(PeerId, bool)>,
}

impl Receipts {
    pub fn may_hold(&self) -> bool {
        self.answers_quickly
    }

    pub fn note_received(&mut self, peer: PeerId, is_held: bool, now: Instant) {
        (self.last_received, self.answers_quickly) = (Some((peer, now)), false);
        self.held = is_held.then_some((peer, true)).or(self.held);
    }

    pub fn note_sent(&mut self, peer: PeerId, now: Instant) {
        let is_quick = |(from, time): (PeerId, Instant)| from == peer && now.since(time) < QUICK;
        self.answers_quickly |= self.last_received.take().is_some_and(is_quick);
    }

    /// Call it in each run of the driver.
    pub fn take_due(&mut self) -> Option<PeerId> {
        self.held.take_if(|(_, is_new)| !std::mem::take(is_new)).map(|(peer, _)| peer)
    }
}
