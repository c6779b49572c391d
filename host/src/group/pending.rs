//! An operation that goes on while the program does other work.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use verbcore_core::group::{Advance, DataType, GroupError, Operation};

use super::handle::{GroupHandle, Member};
use super::router::{Counts, JobId, Loan, Matching, Mode};
use crate::Result;
use crate::reactor::Outcome;
use crate::time::Deadline;

/// An operation that has been [started](super::Group::start). It owns the buffers `B`, and gives them back at its end.
///
/// If it is dropped the operation goes on, and the buffers are dropped afterwards. If it is forgotten they are leaked.
#[must_use = "the result is lost unless it is waited for"]
pub struct Pending<B> {
    handle: Arc<GroupHandle>,
    member: Member,
    /// It is there until the buffers have been taken.
    job: Option<JobId>,
    /// The group's count of moves at the last look, if there was one, and when the operation times out if that stays.
    stall: (Option<u64>, Deadline),
    buffers: PhantomData<fn() -> B>,
}

impl<B: 'static> Pending<B> {
    /// `loan` owns a `B`.
    pub(super) fn start(
        handle: &Arc<GroupHandle>,
        (member, matching): (Member, Matching),
        request: (Operation, DataType, Counts<'_>),
        loan: Loan,
    ) -> Result<Self> {
        let started = handle.with_router(|router, network| {
            router.start(network, (member.id, Mode::Started, matching), request, loan)
        })?;
        let job = Some(started.map_err(|error| handle.fail(member, Outcome::Done(error), None))?);
        Ok(Self {
            handle: handle.clone(),
            member,
            job,
            stall: (None, Deadline::after(member.timeout)),
            buffers: PhantomData,
        })
    }

    /// Whether it has ended. It does not wait, but with no progress thread it does some of the work.
    pub fn is_done(&mut self) -> Result<bool> {
        self.wait_for(Duration::ZERO)
    }

    /// Waits for at most `patience`, and returns whether it has ended. If not, it goes on and may be waited for again,
    /// so a binding can look for signals in between. The group's [timeout](super::Group::set_timeout) still applies.
    pub fn wait_for(&mut self, patience: Duration) -> Result<bool> {
        let (Some(job), Self { handle, member, stall, .. }) = (self.job, self) else { return Ok(true) };
        let patience = Deadline::after(patience);
        loop {
            let timeout = patience.left().min(stall.1.left()).unwrap_or_default();
            let outcome = handle.watch(timeout, |router| {
                let (is_done, moves) = (router.is_done(job)?, Some(router.activity(member.id).1));
                if moves != stall.0 {
                    *stall = (moves, Deadline::after(member.timeout));
                }
                // The wait's own timeout must not start again.
                Ok(if is_done { Advance::Done } else { Advance::Waiting })
            })?;
            let outcome: Outcome<GroupError> = match outcome {
                Outcome::Done(Ok(())) => return Ok(true),
                Outcome::Done(Err(error)) => Outcome::Done(error),
                Outcome::Cancelled => Outcome::Cancelled,
                Outcome::TimedOut if stall.1.left().is_none() => Outcome::TimedOut,
                Outcome::TimedOut if patience.left().is_none() => return Ok(false),
                Outcome::TimedOut => continue,
            };
            return Err(handle.fail(*member, outcome, None));
        }
    }

    /// The rank that a receive takes its bytes from. For one from any rank, that is known at the latest when it has ended.
    pub fn source(&self) -> Result<Option<usize>> {
        self.handle.call(|driver, _| Ok(driver.router.as_ref().zip(self.job).and_then(|(it, job)| it.source(job))))
    }

    /// Waits for its end, and returns the buffers. After an error they have been dropped.
    pub fn wait(mut self) -> Result<B> {
        let outcome = self.wait_for(Duration::MAX);
        let job = self.job.take().expect("only this call takes the job");
        let buffers = self.handle.with_router(|router, network| router.remove(network, job))?.into_owner();
        outcome?;
        buffers
            .ok_or_else(|| super::cannot_start("a device that has failed still holds the operation's buffers".into()))
    }
}

impl<B> Drop for Pending<B> {
    fn drop(&mut self) {
        // It fails only in a forked child.
        _ = self.job.map(|job| self.handle.with_router(|router, _| router.detach(job)));
    }
}

impl<B> fmt::Debug for Pending<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
