//! The one lock, and the one wait loop. A thread that waits turns the reactor itself, so a ping-pong wakes nobody.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Duration;

use verbcore_core::types::Instant;

use super::sync::{AtomicU32, Mutex, MutexGuard, now, park_timeout, pause, yield_now};
use super::waiters::{Leader, TopicId, Waiters};

/// A round of the wait loop that takes longer has given its core to another thread.
const QUICK_ROUND: Duration = Duration::from_micros(4);
/// How often a follower looks whether the thread that it relies on still turns the reactor.
const STANDBY: Duration = Duration::from_millis(1);
/// The same for the progress thread. A stock peer first retries after 67 ms.
const TICK: Duration = Duration::from_millis(2);
/// A program that turns the reactor less often than this in a tick would throttle its peers.
const ENOUGH_TURNS: u32 = 4;

/// A look for work that is far quicker than a turn.
pub(crate) trait Watch {
    /// Spins for about a microsecond at most, and returns whether work has come.
    fn watch(&mut self) -> bool;
}

/// What is behind the lock.
pub(crate) trait Machine: Watch {
    type Descriptors;

    fn waiters(&mut self) -> &mut Waiters;

    /// Does the work that is due. Only a thorough turn is sure to look at every descriptor.
    /// Returns whether anything moved.
    fn turn(&mut self, now: Instant, is_thorough: bool) -> bool;

    /// From now on, all work makes a descriptor readable or is due at the time that this returns.
    fn prepare_sleep(&mut self) -> Instant;

    /// Called before the lock is released.
    fn before_unlock(&mut self) {}

    fn descriptors(&self) -> Self::Descriptors;

    /// Called without the lock. The alarm must end it.
    fn sleep_on(descriptors: Self::Descriptors, timeout: Duration);
}

/// What one look at the awaited thing gave.
pub(crate) enum Step<T> {
    Done(T),
    /// It got further, so the timeout starts again.
    Moved,
    Waiting,
}

impl<T> From<Option<T>> for Step<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Waiting, Self::Done)
    }
}

pub(crate) enum Outcome<T> {
    Done(T),
    TimedOut,
    Cancelled,
}

#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    pub topic: TopicId,
    pub timeout: Duration,
    /// The wait that sees it set ends, and clears it.
    pub cancel: Option<&'a AtomicBool>,
    /// Whether an event loop makes the call, and relies on the progress thread right afterwards.
    pub is_event_loop: bool,
}

pub(crate) struct Monitor<M> {
    machine: Mutex<M>,
    /// How often the program has turned the reactor. The progress thread reads it without the lock.
    turns: AtomicU32,
    /// How many threads are waiting for the lock.
    contenders: AtomicU32,
}

pub(crate) struct Guard<'a, M: Machine> {
    monitor: &'a Monitor<M>,
    /// It is there whenever another module has the guard.
    inner: Option<MutexGuard<'a, M>>,
}

impl<M: Machine> Monitor<M> {
    pub fn new(machine: M) -> Self {
        Self { machine: Mutex::new(machine), turns: AtomicU32::new(0), contenders: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, M> {
        Guard { monitor: self, inner: Some(self.acquire()) }
    }

    pub fn is_locked(&self) -> bool {
        self.machine.try_lock().is_err()
    }

    /// Only a caller's own callback, such as a logger, could have poisoned it.
    #[inline(always)]
    fn acquire(&self) -> MutexGuard<'_, M> {
        self.machine.try_lock().ok().unwrap_or_else(|| self.contend())
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, M> {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        machine
    }

    /// The lock is not fair, so a thread that streams would take it again before a sleeping contender has woken.
    #[inline]
    fn give_way(&self) {
        const PATIENCE: Duration = Duration::from_micros(200);
        let mut give_up = None;
        while self.contenders.load(Ordering::Relaxed) > 0 && now() < *give_up.get_or_insert_with(|| now() + PATIENCE) {
            yield_now();
        }
    }

    /// The progress thread. It turns the reactor while the program does not, until `stop` is set or it `is_over`.
    pub fn stand_in(&self, topic: TopicId, stop: &AtomicBool, is_over: impl Fn(&mut M) -> bool) {
        let (mut guard, mut seen) = (self.lock(), self.turns.load(Ordering::Relaxed));
        let mut is_program_busy = || {
            let turns = self.turns.load(Ordering::Relaxed);
            let is_busy = turns.wrapping_sub(seen) >= ENOUGH_TURNS;
            seen = if is_busy { turns } else { seen };
            is_busy
        };
        while !stop.load(Ordering::Relaxed) && !is_over(&mut guard) {
            if is_program_busy() {
                guard.waiters().hand_over();
                guard.unlocked(|| {
                    park_timeout(TICK);
                    while !stop.load(Ordering::Relaxed) && is_program_busy() {
                        park_timeout(TICK);
                    }
                });
                continue;
            }
            let wakes = guard.waiters().topic(topic).wakes;
            if guard.waiters().leader.is_none() {
                guard.turn(now(), true);
            }
            guard.sleep(topic, wakes, Instant::from_nanos(u64::MAX));
        }
        guard.waiters().hand_over();
    }
}

impl<M: Machine> Guard<'_, M> {
    /// Turns the reactor until `attempt` is done. Its flag says that a sleep may follow.
    #[inline]
    pub fn wait<T, E>(
        &mut self,
        wait: Wait<'_>,
        mut attempt: impl FnMut(&mut M, bool) -> Result<Step<T>, E>,
    ) -> Result<Outcome<T>, E> {
        if let Step::Done(found) = attempt(self, false)? {
            return Ok(Outcome::Done(found));
        }
        let waiters = self.waiters();
        waiters.last_wait += 1;
        let (id, mut time) = (*waiters.spinner.insert(waiters.last_wait), now());
        let (mut give_up, mut busy_at) = (time + wait.timeout, time);
        let mut may_watch = false;
        let outcome = loop {
            let may_sleep = self.waiters().spin.is_over(busy_at, time);
            let has_moved = self.turn(time, may_sleep);
            if !wait.is_event_loop {
                self.count_turn(has_moved);
            }
            let wakes = self.waiters().topic(wait.topic).wakes;
            let has_stepped = match attempt(self, may_sleep) {
                Ok(Step::Done(found)) => break Ok(Outcome::Done(found)),
                Ok(step) => matches!(step, Step::Moved),
                Err(error) => break Err(error),
            };
            if wait.cancel.is_some_and(|cancel| cancel.load(Ordering::Relaxed) && cancel.swap(false, Ordering::Relaxed))
            {
                break Ok(Outcome::Cancelled);
            }
            if !has_stepped && time >= give_up {
                break Ok(Outcome::TimedOut);
            }
            let is_busy = has_stepped || (has_moved && *self.waiters().spinner.get_or_insert(id) == id);
            if may_sleep && !is_busy {
                self.waiters().spinner.take_if(|spinner| *spinner == id);
                self.sleep(wait.topic, wakes, give_up);
                self.waiters().spin.note_sleep(time, now());
            } else if mem::take(&mut may_watch) && !is_busy && self.is_uncontended() && self.watch() {
                // The time is still good enough, and the answer should not wait for the clock.
                continue;
            } else {
                self.unlocked(|| pause(if is_busy { None } else { Some(time.since(busy_at)) }));
            }
            let before = mem::replace(&mut time, now());
            may_watch = time < before + QUICK_ROUND;
            busy_at = if is_busy { time } else { busy_at };
            give_up = if has_stepped { time + wait.timeout } else { give_up };
        };
        self.waiters().spinner.take_if(|spinner| *spinner == id);
        self.waiters().hand_over();
        outcome
    }

    #[inline]
    fn is_uncontended(&mut self) -> bool {
        self.monitor.contenders.load(Ordering::Relaxed) == 0 && !self.waiters().has_work_for_unlock()
    }

    /// One turn outside a wait. Returns its time.
    pub fn turn_for_program(&mut self) -> Instant {
        let time = now();
        let has_moved = self.turn(time, false);
        self.count_turn(has_moved);
        time
    }

    /// Tells the progress thread that the program does the work.
    #[inline]
    fn count_turn(&mut self, has_moved: bool) {
        // The lock is held, so this needs no atomic addition.
        let turns = &self.monitor.turns;
        turns.store(turns.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        if has_moved {
            // Otherwise the kernel would go on waking it for each packet.
            self.waiters().wake_leader();
        }
    }

    /// Sleeps until `limit` at the latest, unless the topic's count is no longer `wakes`.
    fn sleep(&mut self, topic: TopicId, wakes: u64, limit: Instant) {
        let leads = self.waiters().leader.is_none() && self.waiters().spinner.is_none();
        let wakes_at = if leads { self.prepare_sleep().min(limit) } else { limit };
        self.alert_leader();
        let waiters = self.waiters();
        if waiters.topic(topic).wakes != wakes {
            return;
        }
        if leads {
            waiters.leader = Some(Leader { topic, wakes_at });
            let descriptors = self.descriptors();
            self.release(|| M::sleep_on(descriptors, wakes_at.since(now())));
            self.waiters().leader = None;
            return self.waiters().alarm.clear();
        }
        if waiters.has_work_for_unlock() {
            return self.unlocked(|| ());
        }
        // Otherwise each of the spinner's calls would have to wake a follower as it returns.
        let stands_by = waiters.leader.is_none() && !mem::replace(&mut waiters.has_standby, true);
        let timeout = if stands_by { limit.since(now()).min(STANDBY) } else { limit.since(now()) };
        waiters.following.push(topic);
        waiters.topic(topic).followers += 1;
        let changed = waiters.topic(topic).changed.clone();
        let sleep = |inner| changed.wait_timeout(inner, timeout).unwrap_or_else(PoisonError::into_inner).0;
        self.inner = self.inner.take().map(sleep);
        let waiters = self.waiters();
        waiters.has_standby &= !stands_by;
        waiters.topic(topic).followers -= 1;
        waiters.following.iter().rposition(|other| *other == topic).map(|place| waiters.following.swap_remove(place));
    }

    /// Wakes a leader that would sleep past work which this thread has made.
    #[inline]
    fn alert_leader(&mut self) {
        if let Some(Leader { wakes_at, .. }) = self.waiters().leader
            && wakes_at != Instant::default()
            && self.prepare_sleep() < wakes_at
        {
            self.waiters().wake_leader();
        }
        self.before_unlock();
    }

    /// Lets other threads have the lock during `work`.
    #[inline]
    pub fn unlocked(&mut self, work: impl FnOnce()) {
        self.alert_leader();
        self.release(work);
    }

    #[inline]
    fn release(&mut self, work: impl FnOnce()) {
        self.unlock();
        self.monitor.give_way();
        work();
        self.inner = Some(self.monitor.acquire());
    }

    #[inline(always)]
    fn unlock(&mut self) {
        if let Some(mut inner) = self.inner.take()
            && inner.waiters().has_work_for_unlock()
        {
            Self::unlock_and_work(inner);
        }
    }

    #[cold]
    fn unlock_and_work(mut inner: MutexGuard<'_, M>) {
        let (tasks, _discarded) =
            (mem::take(&mut inner.waiters().due_tasks), mem::take(&mut inner.waiters().discarded));
        drop(inner);
        tasks.into_iter().for_each(Waker::wake);
    }
}

impl<M: Machine> Drop for Guard<'_, M> {
    #[inline]
    fn drop(&mut self) {
        if self.inner.is_some() {
            self.alert_leader();
            self.unlock();
        }
    }
}

impl<M: Machine> Deref for Guard<'_, M> {
    type Target = M;

    #[inline]
    fn deref(&self) -> &M {
        self.inner.as_ref().expect("the lock is held")
    }
}

impl<M: Machine> DerefMut for Guard<'_, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut M {
        self.inner.as_mut().expect("the lock is held")
    }
}
