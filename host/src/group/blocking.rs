//! Operations on the caller's slices, which return when those are free again.

#![allow(unsafe_code)]

use verbcore_core::group::{Advance, DataType, Operation};

use super::handle::{GroupHandle, Member};
use super::router::{Counts, JobId, Loan, Matching, Mode};
use crate::Result;

/// An operation with its buffers.
pub(super) struct Borrowed<'a> {
    pub request: (Operation, DataType, Counts<'a>),
    pub input: Option<&'a [u8]>,
    pub output: &'a mut [u8],
}

/// Takes the loans out of the router however the call ends.
struct Started<'a, const N: usize> {
    handle: &'a GroupHandle,
    jobs: [Option<JobId>; N],
}

impl<const N: usize> Drop for Started<'_, N> {
    fn drop(&mut self) {
        for job in self.jobs.into_iter().flatten() {
            // The lock fails only in a forked child, where no router runs.
            _ = self.handle.with_router(|router, network| drop(router.remove(network, job)));
        }
    }
}

impl GroupHandle {
    /// Runs the operations at once.
    pub fn run<const N: usize>(&self, member: Member, calls: [Borrowed<'_>; N]) -> Result<()> {
        let (mut calls, mut started) = (Some(calls), Started { handle: self, jobs: [None; N] });
        let (mode, mut seen) = (if N == 1 { Mode::Alone } else { Mode::Paired }, 0);
        self.drive(member, |router, network| {
            if let Some(calls) = calls.take() {
                for (Borrowed { request, input, output }, job) in calls.into_iter().zip(&mut started.jobs) {
                    // SAFETY: both borrows outlast this function. A refused loan is dropped at once, and any other by
                    // `remove`, below or in `Started`. That first deregisters it, or destroys the queue pairs.
                    let loan = unsafe { Loan::borrowing(input, output) };
                    *job = Some(router.start(network, (member.id, mode, Matching::default()), request, loan)?);
                }
                return Ok(None);
            }
            for place in &mut started.jobs {
                if let Some(job) = *place
                    && router.is_done(job)?
                {
                    *place = None;
                    router.remove(network, job);
                }
            }
            let has_moved = std::mem::replace(&mut seen, router.activity(member.id).1) != seen;
            Ok(Some(match started.jobs.iter().all(Option::is_none) {
                true => Advance::Done,
                false if has_moved => Advance::Moved,
                false => Advance::Waiting,
            }))
        })
    }
}
