//! The state machine for one peer.

use core::time::Duration;

use super::{Action, Actions, PeerId, TableConfig};
use crate::connect::signal::{Mark, VERSION};
use crate::connect::{Identity, Reason, Signal, Step};
use crate::types::Instant;

/// The pause before the second call. It doubles, up to [`LONGEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);

/// How far the connection to a peer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stage {
    /// There is none, and none is wanted.
    Idle,
    /// It waits before the next call.
    Pausing,
    /// It has sent a call.
    Calling,
    /// It has answered a call.
    Answering,
    /// It has been answered, and has sent its offer.
    Offering,
    /// Both queue pairs are in RTS, and no traffic has been confirmed.
    Probing,
    /// Data may flow.
    Connected,
}

pub(super) struct Entry {
    pub identity: Identity,
    pub stage: Stage,
    /// This side's mark for the present attempt. The incarnation can be above the table's.
    pub own: Mark,
    /// The highest mark that the peer has sent. From `Answering` on, it is that of the present attempt.
    pub heard: Mark,
    /// While a connection is wanted, when to stop trying.
    give_up_at: Option<Instant>,
    stage_ends_at: Instant,
    resend_at: Option<Instant>,
    failed_pairs: u8,
    failed_attempts: u8,
    last_failure: Reason,
}

impl Entry {
    pub fn new(identity: Identity, incarnation: u64) -> Self {
        Self {
            identity,
            stage: Stage::Idle,
            own: Mark { incarnation, attempt: 0 },
            heard: Mark::default(),
            give_up_at: None,
            stage_ends_at: Instant::default(),
            resend_at: None,
            failed_pairs: 0,
            failed_attempts: 0,
            last_failure: Reason::TimedOut,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let is_timed = !matches!(self.stage, Stage::Idle | Stage::Connected);
        [Some(self.stage_ends_at), self.resend_at, self.give_up_at].into_iter().flatten().min().filter(|_| is_timed)
    }

    fn has_attempt(&self) -> bool {
        !matches!(self.stage, Stage::Idle | Stage::Pausing)
    }
}

pub(super) fn sign(config: &TableConfig, step: Step, from: Mark, to: Mark) -> Signal {
    let signal = Signal { version: VERSION, step, sender: config.identity, from, to, tag: 0 };
    Signal { tag: signal.tag_under(&config.key), ..signal }
}

/// One input's work on one peer.
pub(super) struct Turn<'a> {
    pub config: &'a TableConfig,
    pub last_attempt: &'a mut u32,
    pub peer: PeerId,
    pub entry: &'a mut Entry,
    pub now: Instant,
    pub actions: Actions,
}

impl Turn<'_> {
    pub fn want(&mut self) {
        if self.entry.stage != Stage::Connected && self.entry.give_up_at.is_none() {
            self.entry.give_up_at = Some(self.now + self.config.timeout);
        }
        if self.entry.stage == Stage::Idle {
            self.call();
        }
    }

    pub fn call_again(&mut self) {
        if self.config.is_anonymous && self.entry.give_up_at.is_some() {
            // The wait for a listener to start must not use up the time for the attempts.
            self.entry.give_up_at = Some(self.now + self.config.timeout);
        }
        if self.entry.stage == Stage::Calling {
            self.enter(Stage::Calling);
        }
    }

    pub fn hear(&mut self, signal: &Signal) {
        let (stage, heard) = (self.entry.stage, self.entry.heard);
        let is_for_this_attempt = self.entry.has_attempt() && signal.to == self.entry.own;
        let is_from_this_attempt = self.entry.has_attempt() && stage != Stage::Calling && signal.from == heard;
        // One copy of a call may be refused and another accepted. That refusal must not end the connection.
        let may_reject = is_from_this_attempt || !matches!(stage, Stage::Probing | Stage::Connected);
        match signal.step {
            Step::Reject(reason) if is_for_this_attempt && may_reject => self.rejected(reason, signal.from),
            Step::Reject(_) => {}
            Step::Call { .. } | Step::Answer if signal.from < heard => {
                self.refuse(Reason::Outdated, signal);
                if is_for_this_attempt && stage == Stage::Calling {
                    self.end(Reason::Abandoned);
                }
            }
            Step::Call { pair } if signal.from > heard => self.called(pair, signal),
            Step::Answer if is_for_this_attempt && stage == Stage::Calling => {
                self.entry.heard = signal.from;
                self.actions.push(Action::Join(self.peer));
                self.enter(Stage::Offering);
            }
            Step::Offer if is_from_this_attempt && is_for_this_attempt => {
                if stage == Stage::Answering {
                    self.actions.push(Action::Establish(self.peer));
                }
                self.send(Step::Ready);
                self.ready();
            }
            Step::Ready if is_from_this_attempt && is_for_this_attempt && stage == Stage::Offering => self.ready(),
            Step::Ready => {}
            // A repeat. The timer sends again what it lacks.
            Step::Call { .. } if is_from_this_attempt => {}
            Step::Answer if is_from_this_attempt && is_for_this_attempt => {}
            Step::Call { .. } | Step::Answer | Step::Offer => self.refuse(Reason::Abandoned, signal),
        }
    }

    fn called(&mut self, pair: u8, call: &Signal) {
        if self.entry.stage == Stage::Calling && self.config.identity < self.entry.identity {
            return self.refuse(Reason::Crossed, call);
        }
        // A peer calls under a higher mark only when it has dropped all that went before.
        let reason = match self.entry.stage {
            Stage::Calling => Reason::Crossed,
            _ if call.from.incarnation != self.entry.heard.incarnation => Reason::Restarted,
            _ => Reason::Abandoned,
        };
        if self.entry.has_attempt() {
            self.actions.push(Action::Discard(self.peer, reason));
        }
        self.entry.heard = call.from;
        self.number_attempt();
        self.actions.push(Action::Accept(self.peer, pair));
        self.enter(Stage::Answering);
    }

    fn rejected(&mut self, reason: Reason, highest_heard: Mark) {
        if reason == Reason::Outdated {
            // Only a live program can get here, so it is the old self that is out of date.
            self.entry.own.incarnation = self.entry.own.incarnation.max(highest_heard.incarnation).saturating_add(1);
        }
        self.end(reason);
    }

    pub fn ready(&mut self) {
        if matches!(self.entry.stage, Stage::Answering | Stage::Offering) {
            self.actions.push(Action::Probe(self.peer));
            self.enter(Stage::Probing);
        }
    }

    pub fn confirm(&mut self) {
        if self.entry.stage == Stage::Probing {
            self.rest(Stage::Connected);
        }
    }

    pub fn expire(&mut self) {
        let is_late = self.entry.give_up_at.is_some_and(|time| time <= self.now);
        match self.entry.stage {
            Stage::Idle | Stage::Connected => {}
            Stage::Pausing if is_late => self.give_up(self.entry.last_failure),
            Stage::Pausing => self.call(),
            _ if !is_late && self.now < self.entry.stage_ends_at => self.repeat(),
            Stage::Probing => self.abort(Reason::NoTraffic),
            _ => self.abort(Reason::TimedOut),
        }
    }

    /// Ends the attempt or the connection, and tells the peer.
    pub fn abort(&mut self, reason: Reason) {
        if self.entry.has_attempt() {
            if self.entry.stage != Stage::Calling {
                self.send(Step::Reject(reason));
            }
            self.end(reason);
        }
    }

    pub fn stop(&mut self) {
        self.entry.give_up_at = None;
        self.abort(Reason::Closed);
        self.rest(Stage::Idle);
    }

    fn end(&mut self, reason: Reason) {
        self.actions.push(Action::Discard(self.peer, reason));
        let entry = &mut *self.entry;
        let Some(give_up_at) = entry.give_up_at else { return self.rest(Stage::Idle) };
        entry.failed_pairs = entry.failed_pairs.saturating_add((reason == Reason::NoTraffic).into());
        // The deadline cuts the last attempt short, so an earlier one knows more.
        if reason != Reason::TimedOut {
            entry.last_failure = reason;
        }
        if reason.is_final() || self.now >= give_up_at || entry.failed_pairs >= self.config.pairs.max(1) {
            return self.give_up(self.entry.last_failure);
        }
        let pause = FIRST_PAUSE.saturating_mul(1 << entry.failed_attempts.min(16)).min(LONGEST_PAUSE);
        entry.failed_attempts = entry.failed_attempts.saturating_add(1);
        (entry.stage, entry.stage_ends_at, entry.resend_at) = (Stage::Pausing, self.now + pause, None);
    }

    fn give_up(&mut self, reason: Reason) {
        self.actions.push(Action::GiveUp(self.peer, reason));
        self.rest(Stage::Idle);
    }

    fn rest(&mut self, stage: Stage) {
        let Entry { identity, own, heard, .. } = *self.entry;
        *self.entry = Entry { stage, own, heard, ..Entry::new(identity, own.incarnation) };
    }

    fn call(&mut self) {
        self.number_attempt();
        self.enter(Stage::Calling);
    }

    /// One count serves all peers, so that it goes on rising for one that was forgotten.
    fn number_attempt(&mut self) {
        *self.last_attempt = self.last_attempt.wrapping_add(1).max(1);
        self.entry.own.attempt = *self.last_attempt;
    }

    fn enter(&mut self, stage: Stage) {
        (self.entry.stage, self.entry.stage_ends_at) = (stage, self.now + self.config.attempt_timeout);
        self.repeat();
    }

    fn repeat(&mut self) {
        self.entry.resend_at = None;
        let step = match self.entry.stage {
            Stage::Calling => Step::Call { pair: self.entry.failed_pairs },
            Stage::Answering => Step::Answer,
            Stage::Offering => Step::Offer,
            _ => return,
        };
        self.entry.resend_at = self.config.resend.map(|interval| self.now + interval.max(Duration::from_micros(1)));
        self.send(step);
    }

    fn send(&mut self, step: Step) {
        let Entry { own, heard, identity, .. } = *self.entry;
        let (is_call, terms) = (matches!(step, Step::Call { .. }), u32::from_be_bytes(self.config.terms));
        let callee = if self.config.is_anonymous { self.config.identity } else { identity };
        let to = if is_call { Mark { incarnation: callee.digest(), attempt: terms } } else { heard };
        self.actions.push(Action::Send(self.peer, sign(self.config, step, own, to)));
    }

    fn refuse(&mut self, reason: Reason, signal: &Signal) {
        self.actions.push(Action::Refuse(sign(self.config, Step::Reject(reason), self.entry.heard, signal.from)));
    }
}
