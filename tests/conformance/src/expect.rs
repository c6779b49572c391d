//! Waits for what should happen, and says how what did happen differs.

use core::fmt;

use verbcore_core::qp::QpState;
use verbcore_core::types::Transport;
use verbcore_core::verbs::{Completion, CompletionKind, Event, Status};

use crate::ends::Side::{self, Far, Near};
use crate::ends::{Ends, ask};
use crate::protocol::{Call, Pattern, Span};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

/// Bytes that should have changed, and to what. With no pattern they may hold anything.
pub(crate) type Change = (Span, Option<Pattern>);

/// Prints statuses without the cure that their `Display` adds.
struct Statuses<'a>(&'a [Status]);

impl fmt::Display for Statuses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, status)| {
            write!(f, "{}{status:?} (status {})", if index == 0 { "" } else { " or " }, status.code())
        })
    }
}

impl Ends<'_> {
    fn poll(&mut self, side: Side) -> Verdict<Option<Completion>> {
        Ok(ask!(self, side, Call::Poll, Polled))
    }

    fn state(&mut self, side: Side) -> Verdict<QpState> {
        Ok(ask!(self, side, Call::QueryState, State))
    }
}

impl Rig<'_, '_> {
    /// Whichever completion comes next. `id` is only for the message.
    pub fn next(&mut self, side: Side, id: u64) -> Verdict<Completion> {
        let patience = self.ends.patience;
        match self.ends.watch(patience, |ends| ends.poll(side))? {
            Some(completion) => Ok(completion),
            None => fail!("{side}: expected request {id} to complete, but nothing did in {patience:?}"),
        }
    }

    /// The next completion is this request's, with one of these statuses.
    pub fn expect_status(&mut self, side: Side, id: u64, allowed: &[Status]) -> Verdict<Completion> {
        let completion = self.next(side, id)?;
        self.check_status(side, &completion, id, allowed).map(|()| completion)
    }

    pub fn check_status(&self, side: Side, completion: &Completion, id: u64, allowed: &[Status]) -> Verdict {
        let Completion { id: found, status, qpn, .. } = *completion;
        let (expected, got) = (Statuses(allowed), Statuses(&[status]));
        ensure!(found == id, "{side}: expected request {id} to complete next, got request {found} with {got}");
        ensure!(allowed.contains(&status), "{side}: expected {expected} for request {id}, got {got}");
        let own = self.plan(side).opened.qpn;
        ensure!(qpn == own, "{side}: expected queue pair {own} in the completion of request {id}, got {qpn}");
        Ok(())
    }

    pub fn expect_success(&mut self, side: Side, id: u64, kind: CompletionKind) -> Verdict<Completion> {
        let completion = self.expect_status(side, id, &[Status::Success])?;
        ensure!(completion.kind == kind, "{side}: expected request {id} to be a {kind:?}, got a {:?}", completion.kind);
        Ok(completion)
    }

    pub fn expect_sent(&mut self, side: Side, id: u64) -> Verdict {
        self.expect_success(side, id, CompletionKind::Send).map(drop)
    }

    pub fn expect_received(&mut self, side: Side, id: u64, length: u32, immediate: Option<u32>) -> Verdict {
        let completion = self.expect_success(side, id, CompletionKind::Recv)?;
        check_arrival(side, &completion, length + self.header(), immediate)?;
        let (sender, source) = (self.plan(side.other()).opened.qpn, completion.source_qpn);
        let is_right = self.transport != Transport::Ud || source == Some(sender);
        ensure!(is_right, "{side}: expected the datagram to come from queue pair {}, got {source:?}", sender.get());
        Ok(())
    }

    pub fn expect_flushed(&mut self, side: Side, ids: impl IntoIterator<Item = u64>) -> Verdict {
        ids.into_iter().try_for_each(|id| self.expect_status(side, id, &[Status::Flushed]).map(drop))
    }

    /// Nothing completes at any of these ends for a while.
    pub fn expect_silence(&mut self, sides: &[Side]) -> Verdict {
        let watched = self.ends.watch(self.ends.quiet, |ends| {
            for &side in sides {
                if let Some(Completion { id, status, .. }) = ends.poll(side)? {
                    fail!("{side}: expected no completion, got request {id} with {}", Statuses(&[status]));
                }
            }
            Ok(None::<()>)
        });
        watched.map(drop)
    }

    /// Lets the devices work for a while.
    pub fn pause(&mut self) -> Verdict {
        self.ends.watch(self.ends.quiet, |_| Ok(None::<()>)).map(drop)
    }

    pub fn state(&mut self, side: Side) -> Verdict<QpState> {
        self.ends.state(side)
    }

    /// It waits, because a device may report a failure before it has changed the state.
    pub fn expect_state(&mut self, side: Side, allowed: &[QpState]) -> Verdict {
        let mut state = QpState::Reset;
        let reached = self.ends.watch(self.ends.patience, |ends| {
            state = ends.state(side)?;
            Ok(allowed.contains(&state).then_some(()))
        })?;
        ensure!(reached.is_some(), "{side}: expected the queue pair in one of {allowed:?}, but it is in {state:?}");
        Ok(())
    }

    /// The near device raises this event. Others are dropped: devices differ in what else they raise.
    pub fn expect_event(&mut self, event: Event, meaning: &str) -> Verdict {
        let patience = self.ends.patience;
        ensure!(self.sees_event(event, patience)?, "expected an event for {meaning}, but none came in {patience:?}");
        Ok(())
    }

    pub fn expect_no_event(&mut self, event: Event, meaning: &str) -> Verdict {
        ensure!(!self.sees_event(event, self.ends.quiet)?, "expected no event for {meaning}, got one");
        Ok(())
    }

    fn sees_event(&mut self, event: Event, time: core::time::Duration) -> Verdict<bool> {
        let seen = self.ends.watch(time, |ends| Ok(ends.device.poll_event()?.filter(|found| *found == event)))?;
        Ok(seen.is_some())
    }

    /// A side's memory has these changes, which are in order, and no others.
    pub fn expect_memory(&mut self, side: Side, changes: impl IntoIterator<Item = Change>) -> Verdict {
        let mut done = 0;
        for (span, pattern) in changes.into_iter().chain([(Span::new(self.window, 0), None)]) {
            let untouched = Call::Compare(Span::new(done, span.offset - done), self.pattern(side, done));
            self.ends.tell(side, untouched).map_err(|stop| stop.during(format_args!("a stray write")))?;
            if let Some(pattern) = pattern {
                let compared = self.ends.tell(side, Call::Compare(span, pattern));
                compared.map_err(|stop| stop.during(format_args!("wrong data")))?;
            }
            done = span.end();
        }
        Ok(())
    }

    /// What receiving the other side's bytes from `source` on changes: any UD header, and the message.
    pub fn delivery(&self, side: Side, message: Span, source: u32) -> [Change; 2] {
        let header = Span::new(message.offset - self.header(), self.header());
        [(header, None), (message, Some(self.pattern(side.other(), source)))]
    }

    pub fn expect_word(&mut self, side: Side, offset: u32, expected: u64) -> Verdict {
        let found = ask!(self.ends, side, Call::Load(offset), Word);
        ensure!(found == expected, "{side}: expected {expected:#x} at offset {offset}, found {found:#x}");
        Ok(())
    }

    /// One short message gets from `sender` to the other side.
    pub fn expect_delivery(&mut self, sender: Side) -> Verdict {
        const ID: u64 = 99;
        let (receiver, from, into) = (sender.other(), slot(40), slot(if sender == Near { 41 } else { 42 }));
        self.receive(receiver, ID, into)?;
        self.send(sender, ID, from)?;
        self.expect_sent(sender, ID)?;
        self.expect_received(receiver, ID, SHORT, None)?;
        self.ends.tell(receiver, Call::Compare(into, self.pattern(sender, from.offset)))
    }

    pub fn expect_working(&mut self) -> Verdict {
        self.expect_delivery(Near)?;
        self.expect_delivery(Far)
    }
}

pub(crate) fn check_arrival(side: Side, completion: &Completion, length: u32, immediate: Option<u32>) -> Verdict {
    ensure!(completion.length == length, "{side}: expected a length of {length}, got {}", completion.length);
    let found = completion.immediate;
    ensure!(found == immediate, "{side}: expected the immediate data {immediate:x?}, got {found:x?}");
    Ok(())
}

pub(crate) fn expect_refusal<T, E>(result: Result<T, E>, mistake: fmt::Arguments<'_>) -> Verdict {
    ensure!(result.is_err(), "expected a refusal of {mistake}, but the call succeeded");
    Ok(())
}
