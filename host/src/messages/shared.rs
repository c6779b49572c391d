//! The lock around an engine, its thread, and how calls wait.
//!
//! One sleeper, the leader, watches the descriptors and the deadline. Any others follow on a
//! condition variable. The thread leads whenever no call does.

use std::fmt;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::PollFd;
use verbcore_core::connect::PeerId;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{self, Cause};

use super::bell::Bell;
use super::engine::Engine;
use crate::os::{self, Lineage};
use crate::spin::YIELD;
use crate::tcp::Deadline;
use crate::{Context, Error, Result};

/// How often the thread looks whether the program still waits.
const TICK: Duration = Duration::from_millis(2);
/// This many calls with a timeout of zero count as one wait. Fewer in a tick would throttle the peer.
const POLLS_TO_A_WAIT: u32 = 4;
/// How long the thread rests after a failure of the device, which the program's next call meets too.
const REST: Duration = Duration::from_millis(100);

struct State {
    engine: Engine,
    /// When the leader will wake by itself, if there is one.
    leader_wakes_at: Option<Instant>,
    followers: u32,
    is_closing: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    devices: Vec<Context>,
    for_leader: Bell,
    /// It rises whenever a call waits or polls, which tells the thread to stand back.
    waits: AtomicU32,
}

impl Shared {
    /// Only a caller's own callback could have poisoned it.
    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_sleepers(&self, state: &State) {
        if state.leader_wakes_at.is_some() {
            self.for_leader.ring();
        }
        if state.followers > 0 {
            self.changed.notify_all();
        }
    }

    /// Tells the others what they will not see for themselves. Returns whether there was news.
    fn announce(&self, state: &mut State) -> bool {
        let (has_news, has_changed) =
            (mem::take(&mut state.engine.has_news), mem::take(&mut state.engine.site.has_changed));
        let would_oversleep =
            state.leader_wakes_at.is_some_and(|time| state.engine.due().is_some_and(|due| due < time));
        if has_news || has_changed || would_oversleep {
            self.wake_sleepers(state);
        }
        has_news
    }

    fn sleep<'a>(&'a self, mut state: Guard<'a>, limit: Duration) -> Guard<'a> {
        if state.leader_wakes_at.is_some() {
            state.followers += 1;
            (state, _) = self.changed.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
            state.followers -= 1;
            return state;
        }
        let (now, mut watched) = (state.engine.now(), Vec::new());
        let limits = [state.engine.site.carrier.watch(&mut watched), state.engine.due().map(|due| due.since(now))];
        let limit = limits.into_iter().flatten().fold(limit, Duration::min);
        state.leader_wakes_at = Some(now + limit);
        drop(state);
        let own = self.devices.iter().map(Context::descriptor).chain([self.for_leader.descriptor()]).map(os::readable);
        let carriers = watched.iter().map(|(descriptor, flags)| PollFd::from_borrowed_fd(descriptor.as_fd(), *flags));
        os::sleep_on(&mut carriers.chain(own).collect::<Vec<_>>(), limit);
        drop(watched);
        let mut state = self.lock();
        state.leader_wakes_at = None;
        self.for_leader.clear();
        // One of them takes over.
        self.wake_sleepers(&state);
        state
    }

    fn serve(&self) {
        let mut seen = 0;
        loop {
            let waits = self.waits.load(Ordering::Relaxed);
            if waits.wrapping_sub(seen) >= POLLS_TO_A_WAIT {
                seen = waits;
                thread::park_timeout(TICK);
                continue;
            }
            let mut state = self.lock();
            if state.is_closing {
                return;
            }
            let outcome = if state.leader_wakes_at.is_none() { state.engine.turn(true) } else { Ok(false) };
            self.announce(&mut state);
            if outcome.is_ok() {
                drop(self.sleep(state, Duration::MAX));
            } else {
                drop(state);
                thread::park_timeout(REST);
            }
        }
    }
}

/// An engine and its thread, which ends when this is dropped.
pub(super) struct Running {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    lineage: Lineage,
}

impl Running {
    pub fn start(engine: Engine) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared {
            devices: engine.site.devices.clone(),
            state: Mutex::new(State { engine, leader_wakes_at: None, followers: 0, is_closing: false }),
            changed: Condvar::new(),
            for_leader: Bell::new()?,
            waits: AtomicU32::new(0),
        });
        let (builder, served) = (thread::Builder::new().name("verbcore".into()), shared.clone());
        let thread = os::with_signals_blocked(|| builder.spawn(move || served.serve()));
        let thread = Some(thread.map_err(Error::io("start the progress thread"))?);
        Ok(Arc::new(Self { shared, thread, lineage: Lineage::current() }))
    }

    pub fn devices(&self) -> &[Context] {
        &self.shared.devices
    }

    fn lock(&self) -> Result<Guard<'_>> {
        if self.lineage.has_forked() {
            return Err(verbs::Error::new("use the connection", Cause::Forked).into());
        }
        Ok(self.shared.lock())
    }

    /// Runs `work` once, with no wait.
    pub fn call<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let mut state = self.lock()?;
        let outcome = work(&mut state.engine);
        // What `work` did stands, and the next wait meets the same failure.
        drop(state.engine.settle());
        self.shared.announce(&mut state);
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Ok(mut state) = self.lock() else {
            // In a forked child the thread does not exist, and may have left the engine half-changed.
            return mem::forget((self.thread.take(), self.shared.clone()));
        };
        state.is_closing = true;
        self.shared.wake_sleepers(&state);
        drop(state);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            drop(thread.join());
        }
    }
}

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
                return Err(Error::Stalled { after: self.timeout, liveness });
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
