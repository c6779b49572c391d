//! Predictions, and the words for one that fails.
//!
//! A rule is a function whose error says why a call must be refused.

use std::fmt::Display;

use verbcore_core::verbs::{Cause, Error};

use crate::Violation;
use crate::violation::Verdict;

/// What a call should do.
#[derive(Clone)]
pub(super) struct Expect {
    rules: Verdict,
    /// For a legal call, the refusals that are no fault.
    excuses: Vec<fn(Cause) -> bool>,
}

impl Expect {
    /// A refusal if a rule is broken, and otherwise success.
    pub fn new<T>(rules: Verdict<T>) -> Self {
        Self { rules: rules.map(drop), excuses: Vec::new() }
    }

    /// If `applies`, the device may also refuse with a cause that `is_excused` accepts.
    pub fn or_cause(mut self, applies: bool, is_excused: fn(Cause) -> bool) -> Self {
        self.excuses.extend(applies.then_some(is_excused));
        self
    }

    pub fn or_unsupported(self, applies: bool) -> Self {
        self.or_cause(applies, |cause| matches!(cause, Cause::Unsupported(..)))
    }

    pub fn or_refused(self, applies: bool) -> Self {
        self.or_cause(applies, |_| true)
    }

    /// `grounds` say why the call is legal, if it is. Returns its result, unless it was rightly refused.
    pub fn judge<T>(self, outcome: Result<T, impl Into<Error>>, grounds: impl Display) -> Verdict<Option<T>> {
        match (self.rules, outcome.map_err(Into::into)) {
            (Err(rule), Ok(_)) => Err(violation!("it should have been refused, because {rule}")),
            (Ok(()), Err(error)) if !self.excuses.iter().any(|is_excused| is_excused(error.cause())) => {
                Err(violation!("it should have been accepted, because {grounds}. The device said: {error}"))
            }
            (_, outcome) => Ok(outcome.ok()),
        }
    }
}

/// Judges a call that breaks `rule`.
pub(super) fn refused<T>(outcome: Result<T, impl Into<Error>>, rule: Violation) -> Verdict {
    Expect::new::<()>(Err(rule)).judge(outcome, "").map(drop)
}

/// The rule that `what` is within the limit called `name`.
pub(super) fn at_most(what: &str, value: impl Into<u64>, name: &str, limit: impl Into<u64>) -> Verdict {
    let (value, limit) = (value.into(), limit.into());
    ensure!(value <= limit, "{what} is {value}, and {name} is {limit}");
    Ok(())
}
