//! What a run tells its caller.

use core::fmt;

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// The device did what the check expects.
    Passed,
    /// What was expected, and what happened.
    Failed(&'a str),
    /// What the device lacks.
    NotSupported(&'a str),
}

/// One check and its outcome. It prints as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report<'a> {
    /// Such as `rc/write-immediate` or `device/stale-handles`.
    pub name: &'a str,
    /// How it ended.
    pub outcome: Outcome<'a>,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outcome {
            Outcome::Passed => write!(f, "passed         {}", self.name),
            Outcome::Failed(why) => write!(f, "FAILED         {}: {why}", self.name),
            Outcome::NotSupported(why) => write!(f, "not supported  {}: {why}", self.name),
        }
    }
}

/// How many checks ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Summary {
    /// See [`Outcome::Passed`].
    pub passed: u32,
    /// See [`Outcome::Failed`].
    pub failed: u32,
    /// See [`Outcome::NotSupported`].
    pub not_supported: u32,
}

impl Summary {
    pub(crate) fn count(&mut self, outcome: Outcome<'_>) {
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::NotSupported(_) => &mut self.not_supported,
        } += 1;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} not supported", self.passed, self.failed, self.not_supported)
    }
}
