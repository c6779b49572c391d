//! How a call waits on an engine, and how another thread ends that.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{fmt, mem, thread};

use verbcore_core::connect::PeerId;

use super::engine::Engine;
use super::shared::{POLLS_TO_A_WAIT, Running, Shared};
use crate::bell::Bell;
use crate::os::Lineage;
use crate::spin::YIELD;
use crate::time::Deadline;
use crate::{Error, Result};

/// One handle's way to an engine, with its own timeout and cancellation.
pub(super) struct Waiter {
    pub running: Arc<Running>,
    pub timeout: Duration,
    is_cancelled: Arc<AtomicBool>,
    bell: OnceLock<Arc<Bell>>,
}

impl Waiter {
    pub fn new(running: Arc<Running>, timeout: Duration) -> Self {
        Self { running, timeout, is_cancelled: Arc::default(), bell: OnceLock::new() }
    }

    /// The one for a connection's peer, or for a node. It starts out readable, because nothing rang it before.
    pub fn descriptor(&self, peer: Option<PeerId>) -> Result<BorrowedFd<'_>> {
        let mut state = self.running.lock()?;
        if let Some(bell) = self.bell.get() {
            return Ok(bell.descriptor());
        }
        let bell = Arc::new(Bell::new()?);
        bell.ring();
        state.engine.bells.insert(peer, bell.clone());
        Ok(self.bell.get_or_init(|| bell).descriptor())
    }

    /// Call it under the lock, when a receive has found nothing.
    pub fn clear_descriptor(&self) {
        self.bell.get().into_iter().for_each(|bell| bell.clear());
    }

    pub fn canceller(&self) -> Canceller {
        let (shared, lineage) = (Arc::downgrade(&self.running.shared), self.running.lineage);
        Canceller { shared, lineage, is_cancelled: self.is_cancelled.clone() }
    }

    /// Drives the engine until `attempt` gives something. `peer` is the one that it waits for, if any.
    pub fn wait<T>(
        &self,
        peer: Option<PeerId>,
        mut attempt: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        let (shared, deadline, mut spin) =
            (&*self.running.shared, Deadline::after(self.timeout), Deadline::after(YIELD));
        let (mut state, mut is_first) = (self.running.lock()?, true);
        loop {
            let (left, may_sleep) = (deadline.left(), spin.left().is_none());
            let turned = if is_first { Ok(false) } else { state.engine.turn(may_sleep) };
            let turned_busy = matches!(turned, Ok(true));
            let mut has_news = shared.announce(&mut state);
            let outcome = turned.and_then(|_| attempt(&mut state.engine));
            let settled = state.engine.settle();
            has_news |= shared.announce(&mut state);
            if let Some(found) = outcome? {
                return Ok(found);
            }
            settled?;
            if mem::take(&mut is_first) {
                continue;
            }
            if self.is_cancelled.swap(false, Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let Some(left) = left else {
                // An event loop sleeps next, and needs the thread to ring its descriptor.
                shared.waits.fetch_add(state.engine.bells.is_empty().into(), Ordering::Relaxed);
                let liveness = peer.and_then(|peer| state.engine.liveness(peer));
                return Err(Error::Stalled { after: self.timeout, liveness, memory: None });
            };
            shared.waits.fetch_add(POLLS_TO_A_WAIT, Ordering::Relaxed);
            let is_busy = has_news || turned_busy;
            if is_busy {
                spin = Deadline::after(YIELD);
            }
            if may_sleep && !is_busy {
                state = shared.sleep(state, left);
            } else {
                drop(state);
                thread::yield_now();
                state = shared.lock();
            }
        }
    }
}

/// Ends a wait from another thread.
#[derive(Clone)]
pub struct Canceller {
    shared: Weak<Shared>,
    lineage: Lineage,
    is_cancelled: Arc<AtomicBool>,
}

impl Canceller {
    /// One for a wait that looks by itself, now and then.
    pub(crate) fn unattached() -> Self {
        Self { shared: Weak::new(), lineage: Lineage::current(), is_cancelled: Arc::default() }
    }

    pub(crate) fn take(&self) -> bool {
        self.is_cancelled.swap(false, Ordering::Relaxed)
    }

    /// Makes one wait fail with [`Error::Cancelled`]: one that is going on, or else the next.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        if let Some(shared) = self.shared.upgrade().filter(|_| !self.lineage.has_forked()) {
            shared.wake_sleepers(&shared.lock());
        }
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}
