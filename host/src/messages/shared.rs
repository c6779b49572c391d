//! The lock around an engine, and the thread that drives it.
//!
//! One sleeper, the leader, watches the descriptors and the deadline. Any others follow on a
//! condition variable. The thread leads whenever no call does.

use std::mem;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::PollFd;
use verbcore_core::types::Instant;

use super::engine::Engine;
use crate::bell::Bell;
use crate::os::{self, Lineage};
use crate::{Context, Error, Result};

/// How often the thread looks whether the program still waits.
const TICK: Duration = Duration::from_millis(2);
/// This many calls with a timeout of zero count as one wait. Fewer in a tick would throttle the peer.
pub(super) const POLLS_TO_A_WAIT: u32 = 4;
/// How long the thread rests after a failure of the device, which the program's next call meets too.
const REST: Duration = Duration::from_millis(100);

pub(super) struct State {
    pub engine: Engine,
    /// When the leader will wake by itself, if there is one.
    leader_wakes_at: Option<Instant>,
    followers: u32,
    is_closing: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    devices: Vec<Context>,
    for_leader: Bell,
    /// It rises whenever a call waits or polls, which tells the thread to stand back.
    pub waits: AtomicU32,
}

impl Shared {
    /// Only a caller's own callback could have poisoned it.
    pub fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_sleepers(&self, state: &State) {
        if state.leader_wakes_at.is_some() {
            self.for_leader.ring();
        }
        if state.followers > 0 {
            self.changed.notify_all();
        }
    }

    /// Tells the others what they will not see for themselves. Returns whether there was news.
    pub fn announce(&self, state: &mut State) -> bool {
        let (has_news, has_changed) =
            (mem::take(&mut state.engine.has_news), mem::take(&mut state.engine.site.has_changed));
        let would_oversleep =
            state.leader_wakes_at.is_some_and(|time| state.engine.due().is_some_and(|due| due < time));
        if has_news || has_changed || would_oversleep {
            self.wake_sleepers(state);
        }
        has_news
    }

    pub fn sleep<'a>(&'a self, mut state: Guard<'a>, limit: Duration) -> Guard<'a> {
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
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    pub lineage: Lineage,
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
        let served = shared.clone();
        let thread = Some(os::spawn(move || served.serve()).map_err(Error::io("start the progress thread"))?);
        Ok(Arc::new(Self { shared, thread, lineage: Lineage::current() }))
    }

    pub fn devices(&self) -> &[Context] {
        &self.shared.devices
    }

    pub fn lock(&self) -> Result<Guard<'_>> {
        self.lineage.check("use the connection")?;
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
