//! The one lock, clock, poller and optional thread under every hosted handle.

mod agent;
mod devices;
mod handle;
mod io;
mod spin;
mod spin_time;
mod state;
mod sync;
mod wait;
mod waiters;
mod watch;

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

#[cfg(target_os = "linux")]
pub use agent::Agent;
pub(crate) use devices::{DeviceId, DriverId};
pub use handle::Canceller;
pub(crate) use handle::Handle;
pub(crate) use io::{Io, Target};
use state::Stop;
pub(crate) use state::{Driver, State};
use verbcore_core::verbs;
use wait::{Machine, Monitor};
pub(crate) use wait::{Outcome, Step, Wait};
pub(crate) use waiters::TopicId;
use waiters::Waiters;
#[cfg(target_os = "linux")]
pub(crate) use {agent::AgentSlot, devices::Slot, spin::pause};

use crate::fork::{self, ForkGuard};
use crate::signal::Signal;
use crate::thread::Thread;
use crate::time::{Deadline, now};
use crate::{Error, Result, os};

/// How long something that closes goes on trying to tell its peer.
pub(crate) const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) type Guard<'a> = wait::Guard<'a, State>;

/// Moves the packets of any number of contexts, connections, acceptors, nodes and groups, behind one lock.
///
/// A thread that waits on one of them does that work for all. A progress thread stands in while none does, and
/// ends when the last of them is dropped. Connections and acceptors share one reactor for the whole process, and
/// every other handle has its own. [`Options::reactor`](crate::Options::reactor) chooses another, such as one
/// for each busy thread. A clone is the same reactor.
#[derive(Clone)]
pub struct Reactor(Arc<Shared>);

struct Shared {
    monitor: Monitor<State>,
    fork_guard: ForkGuard,
    has_thread: bool,
    is_default: bool,
    /// Where waits sleep that belong to no handle.
    topic: TopicId,
    descriptor: OnceLock<Arc<OwnedFd>>,
}

impl Reactor {
    /// One with a progress thread, which starts when there is first something to do.
    pub fn new() -> Result<Self> {
        Self::create(true, false)
    }

    /// One that moves only during waits and [`Reactor::progress`].
    pub fn without_thread() -> Result<Self> {
        Self::create(false, false)
    }

    pub(crate) fn create(has_thread: bool, is_default: bool) -> Result<Self> {
        // Not a `Once`, for which a child would wait for ever if it was forked meanwhile.
        static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
        if !HAS_EXIT_HANDLER.swap(true, Ordering::Relaxed) {
            os::at_exit(pay_debts);
        }
        let mut waiters = Waiters::new(Signal::new()?);
        let (topic, fork_guard, descriptor) = (waiters.add_topic(), ForkGuard::new(), OnceLock::new());
        let monitor = Monitor::new(State::new(waiters));
        let shared = Arc::new(Shared { monitor, fork_guard, has_thread, is_default, topic, descriptor });
        let reactors = &mut fork::inherited().reactors;
        reactors.retain(|reactor| reactor.strong_count() > 0);
        reactors.push(Arc::downgrade(&shared) as _);
        Ok(Self(shared))
    }

    /// The one that connections share.
    pub(crate) fn default(has_thread: bool) -> Result<Self> {
        let find = || Self::all().into_iter().find(|it| it.0.is_default && it.0.has_thread == has_thread);
        // Of two that threads make at once, both take the first.
        find().map_or_else(|| Self::create(has_thread, true).map(|new| find().unwrap_or(new)), Ok)
    }

    fn all() -> Vec<Self> {
        let live: Vec<_> = fork::inherited().reactors.iter().filter_map(|reactor| reactor.upgrade()).collect();
        live.into_iter().filter_map(|reactor| reactor.downcast().ok().map(Self)).collect()
    }

    /// For an event loop: call [`Reactor::progress`] once, and then whenever this is readable and when the time
    /// that it last returned has passed. The handles' own descriptors and futures then work with no thread.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let mut state = self.lock()?;
        if state.event_loop.is_none() {
            let signal = Signal::new()?;
            let devices: Vec<_> = state.io.devices.iter().flat_map(|slot| slot.opened.descriptors()).cloned().collect();
            for descriptor in devices.iter().map(|device| device.as_fd()).chain([signal.as_fd()]) {
                state.io.watch(descriptor, Target::Nobody, false)?;
            }
            (state.io.is_exported, state.event_loop) = (true, Some((signal, None)));
        }
        let poller = state.io.poller().map_err(Error::io("create a poller"))?;
        Ok(self.0.descriptor.get_or_init(|| poller.descriptor.clone()).as_fd())
    }

    /// Does a bounded amount of work, and says how soon to call again at the latest.
    pub fn progress(&self) -> Result<Option<Duration>> {
        let mut state = self.lock()?;
        state.event_loop.iter().for_each(|(signal, _)| signal.clear());
        state.turn(now(), true);
        let due = state.prepare_sleep();
        state.event_loop.iter_mut().for_each(|(_, wakes_at)| *wakes_at = Some(due));
        Ok((due != state::NEVER).then(|| due.since(now())))
    }

    pub(crate) fn has_thread(&self) -> bool {
        self.0.has_thread
    }

    /// Fails in a forked child, for a call that takes no lock.
    pub(crate) fn check_process(&self) -> verbs::Result<()> {
        self.0.fork_guard.check()
    }

    /// It fails in a forked child.
    #[inline(always)]
    pub(crate) fn lock(&self) -> verbs::Result<Guard<'_>> {
        self.0.fork_guard.check()?;
        Ok(self.0.monitor.lock())
    }

    /// Starts the progress thread, if the reactor is to have one and it is not running.
    pub(crate) fn start_thread(&self, state: &mut State) -> Result<()> {
        if self.0.has_thread && !state.is_thread_running() {
            let (shared, stop) = (self.0.clone(), Arc::new(Stop::default()));
            let own = stop.clone();
            // Its handle stays, so that the last to close can wait until the devices have.
            let is_over = |state: &mut State| state.is_empty() && state.stop_thread();
            let thread = Thread::spawn(move || {
                own.parked.get_or_init(thread::current);
                shared.monitor.stand_in(shared.topic, &own.is_set, is_over);
            });
            state.thread = Some((thread.map_err(Error::io("start the progress thread"))?, stop));
        }
        Ok(())
    }

    /// Releases the lock, and ends the progress thread if it has nothing left to do.
    pub(crate) fn unlock_after_closing(&self, mut state: Guard<'_>) {
        let is_over = state.is_empty() && state.stop_thread();
        let Some((thread, stop)) = state.thread.take_if(|_| is_over) else { return };
        state.io.waiters.wake_threads(self.0.topic);
        drop(state);
        stop.parked.get().into_iter().for_each(thread::Thread::unpark);
        thread.join();
    }

    /// Turns the reactor until `is_done`, or for `timeout`. No topic need announce it.
    pub(crate) fn turn_until(&self, timeout: Duration, mut is_done: impl FnMut(&mut State) -> bool) {
        const INTERVAL: Duration = Duration::from_millis(1);
        let (deadline, Ok(mut state)) = (Deadline::after(timeout), self.lock()) else { return };
        while let Some(left) = deadline.left() {
            let wait = Wait { topic: self.0.topic, timeout: left.min(INTERVAL), cancel: None, is_event_loop: false };
            let look = |state: &mut State, _| Ok::<_, Infallible>(is_done(state).then_some(()).into());
            if let Ok(Outcome::Done(())) = state.wait(wait, look) {
                break;
            }
        }
        self.unlock_after_closing(state);
    }

    /// This very thread may have the lock, if it exits from a signal handler or a callback.
    pub(crate) fn can_be_locked_soon(&self) -> bool {
        let patience = Deadline::after(FAREWELL / 10);
        while self.0.monitor.is_locked() && patience.left().is_some() {
            thread::yield_now();
        }
        patience.left().is_some()
    }

    /// Waits until the peers have been told what they are owed, such as receipts and the ends of connections.
    pub(crate) fn pay_debts(&self) {
        self.turn_until(FAREWELL, |state| !state.drivers.have_debts());
    }
}

/// A program may exit right after its last receive, or after it has dropped a connection.
extern "C" fn pay_debts() {
    /// An ACK is held for less.
    const HELD_ACKS: Duration = Duration::from_micros(100);
    for reactor in Reactor::all() {
        if reactor.can_be_locked_soon() {
            reactor.turn_until(HELD_ACKS, |state| state.is_empty());
            reactor.pay_debts();
        }
    }
}

impl PartialEq for Reactor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").field("has_thread", &self.0.has_thread).finish_non_exhaustive()
    }
}
