//! The thread that keeps a group alive between the program's calls.
//!
//! A call holds the lock from its start to its end, so an operation never changes threads.

use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::engine::Engine;
use super::fabric;
use crate::bell::Bell;
use crate::os::{self, Lineage};
use crate::{Context, Error, Result};

/// How often the thread looks whether the program still makes calls.
const TICK: Duration = Duration::from_millis(2);

struct State {
    engine: Engine,
    /// Whether the thread sleeps until a time that a call may bring forward.
    is_watched: bool,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    /// It rises at the start and the end of each call, which tells the thread to stand back.
    calls: AtomicU32,
    bell: Bell,
}

impl Shared {
    /// Only a caller's own logger could have poisoned it.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, contexts: &[Context]) {
        let mut seen = 0;
        loop {
            let calls = self.calls.load(Ordering::Relaxed);
            if mem::replace(&mut seen, calls) != calls {
                thread::park_timeout(TICK);
                continue;
            }
            let mut state = self.lock();
            self.bell.clear();
            if state.is_closed {
                return;
            }
            state.is_watched = self.calls.load(Ordering::Relaxed) == seen;
            if state.is_watched {
                let limit = state.engine.tend();
                drop(state);
                fabric::sleep(contexts, Some(self.bell.descriptor()), limit);
            }
        }
    }
}

/// An engine and its thread. Dropping it leaves the group.
pub(super) struct Keeper {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    lineage: Lineage,
}

impl Keeper {
    pub fn start(engine: Engine) -> Result<Self> {
        let contexts = engine.contexts().to_vec();
        let state = Mutex::new(State { engine, is_watched: false, is_closed: false });
        let shared = Arc::new(Shared { state, calls: AtomicU32::new(0), bell: Bell::new()? });
        let kept = shared.clone();
        let thread = os::spawn(move || kept.keep(&contexts)).map_err(Error::io("start a group's thread"))?;
        Ok(Self { shared, thread: Some(thread), lineage: Lineage::current() })
    }

    #[inline]
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        self.with_state(|state| work(&mut state.engine))
    }

    #[inline]
    fn with_state<T>(&mut self, work: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.lineage.check("use the group")?;
        // Only this thread writes it.
        let count =
            || self.shared.calls.store(self.shared.calls.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        count();
        let mut state = self.shared.lock();
        let outcome = work(&mut state);
        count();
        if mem::take(&mut state.is_watched) {
            self.shared.bell.ring();
        }
        Ok(outcome)
    }

    pub fn close(&mut self) -> Result<()> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let closed = self.with_state(|state| {
            state.is_closed = true;
            state.engine.leave(thread::panicking())
        });
        if closed.is_ok() {
            thread.thread().unpark();
            drop(thread.join());
        } else {
            // In a forked child the thread does not exist, and may have left the engine half-changed.
            mem::forget((thread, self.shared.clone()));
        }
        closed?
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // The other ranks have been told of any failure.
        drop(self.close());
    }
}
