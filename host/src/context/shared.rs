//! The lock around a device, and how threads sleep on it.
//!
//! One sleeper, the leader, watches the descriptor and the device's deadline. Any others follow on
//! a condition variable. A thread that may have changed what they wait for wakes them all.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use verbcore_core::types::Instant;
use verbcore_core::verbs::{self, Cq, Device};

use super::Backend;
use crate::Result;
use crate::bell::Bell;
use crate::os::{self, Lineage};
use crate::spin::{self, YIELD};
use crate::time::Clock;

pub(super) struct State {
    pub device: Backend,
    /// When the device next needs `progress`.
    pub deadline: Option<Instant>,
    pub has_leader: bool,
    followers: u32,
    pub closing: bool,
}

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    pub descriptor: OwnedFd,
    /// Wakes the leader.
    bell: Bell,
    /// How often the program has looked for packets. The progress thread reads it without the lock.
    pub polls: AtomicU32,
    /// How many threads are waiting for the lock.
    contenders: AtomicU32,
    clock: Clock,
    lineage: Lineage,
}

impl Shared {
    pub fn new(device: Backend, descriptor: OwnedFd) -> Result<Self> {
        let state = State { device, deadline: None, has_leader: false, followers: 0, closing: false };
        Ok(Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            descriptor,
            bell: Bell::new()?,
            polls: AtomicU32::new(0),
            contenders: AtomicU32::new(0),
            clock: Clock::start(),
            lineage: Lineage::current(),
        })
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    #[inline]
    pub fn lock(&self) -> verbs::Result<Guard<'_>> {
        self.lineage.check("use the device")?;
        Ok(self.relock())
    }

    /// Only a caller's own callback, such as a logger, could have poisoned it.
    #[inline]
    fn relock(&self) -> Guard<'_> {
        self.state.try_lock().unwrap_or_else(|_| {
            self.contenders.fetch_add(1, Ordering::Relaxed);
            let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
            self.contenders.fetch_sub(1, Ordering::Relaxed);
            state
        })
    }

    /// Call it between turns at the lock. The lock is not fair, so a thread that streams would
    /// otherwise take it again before a sleeping contender has woken.
    #[inline]
    fn give_way(&self) {
        let mut give_up = None;
        while self.contenders.load(Ordering::Relaxed) > 0 {
            let now = self.now();
            if now >= *give_up.get_or_insert(now + YIELD) {
                break;
            }
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn wake_sleepers(&self, state: &mut State) {
        if state.has_leader {
            self.bell.ring();
        }
        if state.followers > 0 {
            self.changed.notify_all();
        }
    }

    /// Runs `work`. If that took from the descriptor, the sleepers will not see it, so they are woken.
    #[inline]
    pub fn watching<T>(&self, state: &mut State, work: impl FnOnce(&mut State) -> T) -> (T, bool) {
        let before = state.device.activity();
        let result = work(state);
        let moved = state.device.activity() != before;
        if moved {
            self.wake_sleepers(state);
        }
        (result, moved)
    }

    /// Returns whether any packet moved.
    #[inline]
    pub fn progress(&self, state: &mut State, now: Instant) -> bool {
        self.watching(state, |state| state.deadline = state.device.progress(now)).1
    }

    /// `progress` on the program's behalf, which tells the progress thread to stand back.
    #[inline]
    pub fn poll(&self, state: &mut State, now: Instant) -> bool {
        // The lock is held, so this needs no atomic addition.
        self.polls.store(self.polls.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        self.progress(state, now)
    }

    /// Moves packets until `find` finds something, or `timeout` has passed. It looks in `cq`, if any.
    #[inline]
    pub fn wait<T>(
        &self,
        timeout: Duration,
        cq: Option<Cq>,
        mut find: impl FnMut(&mut dyn Device) -> verbs::Result<Option<T>>,
    ) -> verbs::Result<Option<T>> {
        let mut look = |state: &mut State| self.watching(state, |state| find(&mut *state.device)).0;
        let mut state = self.lock()?;
        if let Some(found) = look(&mut state)? {
            return Ok(Some(found));
        }
        let mut now = self.now();
        let (give_up, mut busy_at, is_polled) = (now + timeout, now, state.device.is_polled());
        loop {
            let may_sleep = now.since(busy_at) >= YIELD;
            if let Some(cq) = cq.filter(|_| may_sleep) {
                // Before the last look, or a completion could slip between the two.
                state.device.wake_on(cq)?;
            }
            let moved = self.poll(&mut state, now);
            let found = look(&mut state)?;
            if found.is_some() || now >= give_up {
                return Ok(found);
            }
            if moved {
                busy_at = self.now();
            }
            if may_sleep && !moved {
                state = self.sleep(state, give_up);
                self.watching(&mut state, |state| state.device.after_sleep()).0?;
            } else {
                drop(state);
                self.give_way();
                if !moved {
                    spin::pause(now.since(busy_at));
                }
                if !is_polled {
                    // The software device's system call is pause enough.
                    std::hint::spin_loop();
                }
                state = self.relock();
            }
            now = self.now();
        }
    }

    /// Sleeps until something may have changed, and until `limit` at the latest.
    pub fn sleep<'a>(&'a self, mut state: Guard<'a>, limit: Instant) -> Guard<'a> {
        if state.has_leader {
            state.followers += 1;
            let timeout = limit.since(self.now());
            (state, _) = self.changed.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner);
            state.followers -= 1;
            return state;
        }
        let until = state.deadline.map_or(limit, |deadline| deadline.min(limit));
        state.has_leader = true;
        drop(state);
        self.give_way();
        let mut descriptors = [self.descriptor.as_fd(), self.bell.descriptor()].map(os::readable);
        os::sleep_on(&mut descriptors, until.since(self.now()));
        let mut state = self.relock();
        state.has_leader = false;
        self.bell.clear();
        // One of them takes over.
        self.wake_sleepers(&mut state);
        state
    }

    /// Tells the progress thread to end.
    pub fn close(&self) -> verbs::Result<()> {
        let mut state = self.lock()?;
        state.closing = true;
        self.wake_sleepers(&mut state);
        Ok(())
    }

    /// Answers repeats of the last requests, in case their ACKs were lost.
    pub fn linger(&self, quiet: Duration) {
        // A peer that never stops must not keep the program from exiting.
        let give_up = self.now() + quiet.saturating_mul(4);
        let mut state = self.relock();
        while let Some(last_request) = state.device.last_request() {
            let (now, until) = (self.now(), give_up.min(last_request + quiet));
            self.progress(&mut state, now);
            if now >= until {
                break;
            }
            state = self.sleep(state, until);
        }
    }
}
