//! A transfer on its way, and the three ways to learn its outcome.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll};
use std::time::Duration;

use verbcore_core::connect::Reason;

use super::TransferError;
use crate::reactor::{Handle, Outcome, Step, TopicId};
use crate::{Canceller, Error, Result};

/// An [`Error`] that many transfers can share.
#[derive(Clone)]
pub(crate) enum Failure {
    Refused(TransferError),
    Disconnected { reason: Reason, explanation: Arc<str>, abort_code: Option<u16> },
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(error) => error.into(),
            Failure::Disconnected { reason, explanation, abort_code } => {
                Self::Disconnected { reason, explanation: explanation.to_string(), abort_code }
            }
        }
    }
}

/// The engine's end of a [`Pending`].
pub(crate) struct Promise {
    outcome: Arc<OnceLock<Result<(), Failure>>>,
    topic: TopicId,
}

impl Promise {
    /// Returns the topic to wake, unless the program has dropped its end.
    pub(super) fn keep(self, outcome: Result<(), Failure>) -> Option<TopicId> {
        _ = self.outcome.set(outcome);
        (Arc::strong_count(&self.outcome) > 1).then_some(self.topic)
    }
}

/// A transfer that has been started. [Wait](Pending::wait) for it, [poll](Pending::is_complete) it, or await it on
/// any runtime. If it is dropped, the transfer goes on. To await it moves nothing, so that needs the progress thread,
/// or calls of [`Reactor::progress`](crate::Reactor::progress).
///
/// It is complete when all pieces have been moved and the peer has the notice. After a failure any of the pieces may
/// have been moved. With either outcome, its pieces of the local region are free.
#[must_use = "its pieces are in use until it has an outcome"]
pub struct Pending {
    outcome: Arc<OnceLock<Result<(), Failure>>>,
    handle: Handle,
}

impl Pending {
    /// It has a topic of its own, so that no other traffic wakes its waiter.
    pub(crate) fn new(parent: &Handle) -> Result<(Self, Promise)> {
        let (handle, outcome) = (Handle::new(&parent.reactor, parent.timeout)?, Arc::default());
        let promise = Promise { outcome: Arc::clone(&outcome), topic: handle.topic };
        Ok((Self { outcome, handle }, promise))
    }

    /// Waits for the outcome, which each later call gives again. After [`Error::Stalled`] or [`Error::Cancelled`] the
    /// transfer goes on.
    pub fn wait(&self) -> Result<()> {
        self.wait_within(self.handle.timeout)
    }

    /// The same with a timeout of its own, in place of the one that its node or connection had at the start.
    pub fn wait_within(&self, timeout: Duration) -> Result<()> {
        match self.handle.wait(timeout, true, |_| self.outcome().map(Step::from))? {
            Outcome::Done(()) => Ok(()),
            Outcome::Cancelled => Err(Error::Cancelled),
            Outcome::TimedOut => Err(Error::Stalled { after: timeout, liveness: None, memory: None }),
        }
    }

    /// Whether it is complete, or its failure. It does not wait.
    pub fn is_complete(&self) -> Result<bool> {
        // With a thread, a turn here would only make that stand back while the program sleeps.
        if self.handle.reactor.has_thread() {
            self.handle.reactor.check_process()?;
        } else {
            self.handle.wait(Duration::ZERO, false, |_| self.outcome().map(Step::from))?;
        }
        Ok(self.outcome()?.is_some())
    }

    /// Lets another thread end a wait for it.
    pub fn canceller(&self) -> Canceller {
        self.handle.canceller()
    }

    fn outcome(&self) -> Result<Option<()>> {
        Ok(self.outcome.get().cloned().transpose()?)
    }
}

impl Future for Pending {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        if self.outcome.get().is_none() {
            self.handle.reactor.lock()?.io.waiters.add_task(self.handle.topic, task.waker());
        }
        self.outcome().transpose().map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("has_outcome", &self.outcome.get().is_some()).finish_non_exhaustive()
    }
}
