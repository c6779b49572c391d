//! What each public handle has: a topic on a reactor, and three ways to wait on it.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::{Outcome, Reactor, Shared, State, Step, TopicId, Wait};
use crate::signal::Signal;
use crate::time::Deadline;
use crate::{Result, interrupt};

pub(crate) struct Handle {
    pub reactor: Reactor,
    pub topic: TopicId,
    pub timeout: Duration,
    pub is_cancelled: Arc<AtomicBool>,
    /// Whether futures wait on it.
    pub is_async: bool,
    signal: OnceLock<Arc<Signal>>,
}

impl Handle {
    pub fn new(reactor: &Reactor, timeout: Duration) -> Result<Self> {
        let topic = reactor.lock()?.io.waiters.add_topic();
        Ok(Self {
            reactor: reactor.clone(),
            topic,
            timeout,
            is_cancelled: Arc::default(),
            is_async: false,
            signal: OnceLock::new(),
        })
    }

    /// Turns the reactor until `attempt` is done, or has not moved for `timeout`.
    #[inline]
    pub fn wait<T>(
        &self,
        timeout: Duration,
        can_be_cancelled: bool,
        mut attempt: impl FnMut(&mut State) -> Result<Step<T>>,
    ) -> Result<Outcome<T>> {
        self.wait_with_notice(timeout, can_be_cancelled, |state, _| attempt(state))
    }

    /// The same, and `attempt` is told when a sleep may follow it.
    #[inline]
    pub fn wait_with_notice<T>(
        &self,
        timeout: Duration,
        can_be_cancelled: bool,
        mut attempt: impl FnMut(&mut State, bool) -> Result<Step<T>>,
    ) -> Result<Outcome<T>> {
        let cancel = can_be_cancelled.then_some(&*self.is_cancelled);
        let is_event_loop = timeout.is_zero() && (self.is_async || self.signal.get().is_some());
        let wait = Wait { topic: self.topic, timeout, cancel, is_event_loop };
        if interrupt::is_possible() {
            return self.wait_in_periods(wait, &mut attempt);
        }
        self.reactor.lock()?.wait(wait, attempt)
    }

    /// An interruption ends even a wait that its canceller cannot.
    #[inline(never)]
    fn wait_in_periods<T>(
        &self,
        wait: Wait<'_>,
        attempt: &mut dyn FnMut(&mut State, bool) -> Result<Step<T>>,
    ) -> Result<Outcome<T>> {
        let mut stall = Deadline::after(wait.timeout);
        loop {
            let period = Deadline::after(interrupt::PERIOD);
            let timeout = stall.left().unwrap_or_default().min(interrupt::PERIOD);
            let outcome = self.reactor.lock()?.wait(Wait { timeout, ..wait }, |state, may_sleep| {
                attempt(state, may_sleep).map(|step| match step {
                    Step::Done(found) => Step::Done(Some(found)),
                    Step::Waiting => Step::Waiting,
                    Step::Moved => {
                        stall = Deadline::after(wait.timeout);
                        if period.left().is_some() { Step::Moved } else { Step::Done(None) }
                    }
                })
            })?;
            match outcome {
                Outcome::Done(Some(found)) => return Ok(Outcome::Done(found)),
                Outcome::TimedOut if stall.left().is_none() => return Ok(Outcome::TimedOut),
                Outcome::Done(None) | Outcome::TimedOut if interrupt::check().is_ok() => {}
                _ => return Ok(Outcome::Cancelled),
            }
        }
    }

    /// It starts out readable, because nothing has set it before.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let mut state = self.reactor.lock()?;
        let signal = self.signal.get().cloned().map_or_else(|| Signal::new().inspect(|signal| signal.set()), Ok)?;
        state.io.waiters.set_signal(self.topic, Some(signal.clone()));
        Ok(self.signal.get_or_init(|| signal).as_fd())
    }

    /// Call it under the lock, when a call has found nothing.
    pub fn clear_descriptor(&self) {
        self.signal.get().into_iter().for_each(|signal| signal.clear());
    }

    pub fn canceller(&self) -> Canceller {
        Canceller {
            reactor: Arc::downgrade(&self.reactor.0),
            topic: self.topic,
            is_cancelled: self.is_cancelled.clone(),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(mut state) = self.reactor.lock() {
            state.io.waiters.remove_topic(self.topic);
            self.reactor.unlock_after_closing(state);
        }
    }
}

/// Ends a wait from another thread.
#[derive(Clone)]
pub struct Canceller {
    reactor: Weak<Shared>,
    topic: TopicId,
    is_cancelled: Arc<AtomicBool>,
}

impl Canceller {
    /// Makes one wait fail with [`Error::Cancelled`](crate::Error::Cancelled): one that is going on, or else the next.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        if let Some(reactor) = self.reactor.upgrade() {
            _ = Reactor(reactor).lock().map(|mut state| state.io.waiters.wake_threads(self.topic));
        }
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}
