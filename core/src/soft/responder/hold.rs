//! When an ACK may wait, so that a ping-pong does not pay for it.
//!
//! An ACK that leaves behind the application's answer costs no system call of its own. In a long
//! ping-pong most are left out altogether, as the next one covers them.

use crate::types::Instant;

/// How long an ACK waits for the application's answer, and then for the peer's next message.
const HOLD_NANOS: u64 = 25_000;
/// Quick answers in a row after which ACKs are merged, if that has never held the peer up.
const TRIAL: u32 = 4;
/// One ACK covers at most this many messages, so a small send queue does not fill.
const MERGED: u32 = 8;
/// A ping-pong that went on for this long with merged ACKs did not depend on them.
const PROOF: u32 = 16;
const MOST_DOUBLINGS: u8 = 10;

#[derive(Clone, Copy, Default)]
pub(super) enum Ack {
    #[default]
    None,
    /// It waits for the application's answer.
    Held,
    /// The answer left without it, and it waits for the peer's next message.
    Passed,
    Due,
}

/// What the last exchanges say about the next.
#[derive(Default)]
pub(super) struct Rhythm {
    /// When a packet last asked for an ACK, or its answer passed that. In `Ack` it would cost each queue pair 8 bytes more.
    since: Instant,
    /// Whether that packet completed a receive, which the application has not answered yet.
    is_unanswered: bool,
    /// How many messages in a row the application has answered at once.
    quick_answers: u32,
    /// A peer that waits for each send to complete is held up by a merged ACK. Each time that this
    /// seems to have happened doubles the trial.
    doublings: u8,
}

impl Rhythm {
    #[inline]
    pub fn deadline(&self, ack: Ack) -> Option<Instant> {
        matches!(ack, Ack::Held | Ack::Passed).then(|| self.since.plus_nanos(HOLD_NANOS))
    }

    /// A packet has asked for an ACK. `delivered` says whether it completed a receive.
    #[inline]
    pub fn asked(&mut self, ack: Ack, delivered: bool, now: Instant) -> Ack {
        (self.since, self.is_unanswered) = (now, delivered);
        let holds = delivered && self.quick_answers > 0 && matches!(ack, Ack::None | Ack::Passed);
        if holds { Ack::Held } else { Ack::Due }
    }

    /// The application's own message has just left.
    #[inline]
    pub fn answered(&mut self, ack: Ack, now: Instant) -> Ack {
        if core::mem::take(&mut self.is_unanswered) {
            let is_quick = now.nanos_since(self.since) < HOLD_NANOS;
            self.quick_answers = if is_quick { self.quick_answers.wrapping_add(1) } else { 0 };
        }
        match ack {
            Ack::None => Ack::None,
            Ack::Held if self.quick_answers > self.trial() && !self.quick_answers.is_multiple_of(MERGED) => {
                self.since = now;
                Ack::Passed
            }
            _ => Ack::Due,
        }
    }

    /// What `ack` waited for has not come.
    pub fn expired(&mut self, ack: Ack) -> Ack {
        if self.quick_answers >= self.trial() + PROOF {
            self.doublings = 0;
        } else if matches!(ack, Ack::Passed) {
            self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
        }
        self.quick_answers = 0;
        Ack::Due
    }

    fn trial(&self) -> u32 {
        TRIAL << self.doublings
    }
}
