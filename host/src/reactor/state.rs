//! All that is behind a reactor's lock, and one turn of it.
//!
//! A driver that has work is *active*, and is run in every turn. Before a sleep, and each millisecond, the active
//! ones arm their completion queues and set their timers. Until one of those fires, they cost a turn nothing.

use std::any::Any;
use std::collections::BTreeSet;
use std::mem;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;
use verbcore_core::types::Instant;

use super::devices::{Devices, DriverId, Slot};
use super::io::Io;
use super::wait::Machine;
use super::waiters::Waiters;
use crate::link::LinkSelector;
use crate::signal::Signal;
use crate::thread::Thread;
use crate::time::now;
use crate::{Result, os};

/// How often a busy reactor makes the system calls that look at its streams.
const THOROUGH_INTERVAL: Duration = Duration::from_millis(1);
/// How often it turns for a wait that needs no packet.
const IDLE_INTERVAL: Duration = Duration::from_micros(100);
pub(super) const NEVER: Instant = Instant::from_nanos(u64::MAX);

/// One of the core's machines, with what it needs from a host. No method blocks.
pub(crate) trait Driver: Any + Send {
    /// Does what can be done now, and says when to run again at the latest.
    fn run(&mut self, io: &mut Io, now: Instant) -> Option<Instant>;

    /// A descriptor that it watches with this number has become ready.
    fn note_ready(&mut self, key: u64);

    /// Arms its completion queues. It is run once more afterwards.
    fn arm(&mut self, io: &mut Io);

    /// Whether a peer would miss something if the process exited now.
    fn has_debts(&mut self) -> bool;

    /// Whether nobody needs it any more.
    fn is_finished(&self) -> bool;

    /// Destroys what it has made, and releases its devices.
    fn close(self: Box<Self>, io: &mut Io);
}

struct Entry {
    driver: Box<dyn Driver>,
    is_active: bool,
    timer: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Drivers {
    entries: Slab<Entry>,
    active: Vec<DriverId>,
    timers: BTreeSet<(Instant, DriverId)>,
}

impl Drivers {
    /// The driver may be gone.
    #[inline]
    fn activate(&mut self, id: DriverId) -> Option<&mut dyn Driver> {
        let entry = self.entries.get_mut(id.0)?;
        if !mem::replace(&mut entry.is_active, true) {
            self.active.push(id);
            entry.timer.take().map(|time| self.timers.remove(&(time, id)));
        }
        Some(&mut *entry.driver)
    }

    pub fn find<D: Driver>(&self, mut is_wanted: impl FnMut(&D) -> bool) -> Option<DriverId> {
        let mut suits = |entry: &Entry| (&*entry.driver as &dyn Any).downcast_ref().is_some_and(&mut is_wanted);
        self.entries.iter().find(|(_, entry)| suits(entry)).map(|(index, _)| DriverId(index))
    }

    pub fn have_debts(&mut self) -> bool {
        self.entries.iter_mut().any(|(_, entry)| entry.driver.has_debts())
    }
}

/// Tells the progress thread to end.
#[derive(Default)]
pub(super) struct Stop {
    pub is_set: AtomicBool,
    pub parked: OnceLock<std::thread::Thread>,
}

pub(crate) struct State {
    pub drivers: Drivers,
    pub io: Io,
    /// Whether a context has given the program a descriptor for all of its links.
    pub has_combined_links: bool,
    /// Whether the wait that makes the next turn needs no packet, so that turn may be left out.
    pub may_skip_turn: bool,
    last_turn: Instant,
    next_thorough: Instant,
    /// The progress thread.
    pub(super) thread: Option<(Thread, Arc<Stop>)>,
    /// What wakes the program's event loop, and when that will wake by itself, unless it has been woken.
    pub(super) event_loop: Option<(Arc<Signal>, Option<Instant>)>,
}

impl State {
    pub(super) fn new(waiters: Waiters) -> Self {
        let io = Io { devices: Devices::default(), waiters, poller: None, is_exported: false, driver: DriverId(0) };
        Self {
            drivers: Drivers::default(),
            io,
            has_combined_links: false,
            may_skip_turn: false,
            last_turn: Instant::default(),
            next_thorough: Instant::default(),
            thread: None,
            event_loop: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.drivers.entries.is_empty() && self.io.devices.iter().next().is_none()
    }

    pub(super) fn is_thread_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|(_, stop)| !stop.is_set.load(Ordering::Relaxed))
    }

    /// Returns whether there is one.
    pub(super) fn stop_thread(&self) -> bool {
        self.thread.as_ref().map(|(_, stop)| stop.is_set.store(true, Ordering::Relaxed)).is_some()
    }

    pub fn add_driver<D: Driver>(&mut self, create: impl FnOnce(&mut Io) -> Result<D>) -> Result<DriverId> {
        let id = DriverId(self.drivers.entries.vacant_key());
        self.io.driver = id;
        let driver = Box::new(create(&mut self.io).inspect_err(|_| self.io.devices.forget(id))?);
        self.drivers.entries.insert(Entry { driver, is_active: false, timer: None });
        self.drivers.activate(id);
        Ok(id)
    }

    /// Lets `work` change a driver, and then does all that this has made possible.
    #[inline]
    pub fn with_driver<D: Driver, T>(&mut self, id: DriverId, work: impl FnOnce(&mut D, &mut Io) -> T) -> T {
        let (driver, io) = self.driver(id);
        let outcome = work(driver, io);
        let now = now();
        self.run(id, now);
        self.io.transmit(now);
        outcome
    }

    /// A driver, for a change that can wait for the next turn. Call [`Io::transmit`] if it posts anything.
    #[inline]
    pub fn driver<D: Driver>(&mut self, id: DriverId) -> (&mut D, &mut Io) {
        let driver = self.drivers.activate(id).and_then(|driver| (driver as &mut dyn Any).downcast_mut());
        self.io.driver = id;
        (driver.expect("a driver outlives its handles"), &mut self.io)
    }

    /// The driver is active, or gone.
    #[inline]
    fn run(&mut self, id: DriverId, now: Instant) -> Option<Instant> {
        let driver = &mut self.drivers.entries.get_mut(id.0)?.driver;
        self.io.driver = id;
        let due = driver.run(&mut self.io, now);
        if !driver.is_finished() {
            return due;
        }
        self.io.transmit(now);
        self.drivers.active.retain(|active| *active != id);
        self.io.devices.forget(id);
        self.drivers.entries.remove(id.0).driver.close(&mut self.io);
        None
    }

    fn deactivate_all(&mut self) {
        let now = now();
        while let Some(id) = self.drivers.active.pop() {
            self.io.driver = id;
            self.drivers.entries[id.0].driver.arm(&mut self.io);
            let due = self.run(id, now);
            if let Some(entry) = self.drivers.entries.get_mut(id.0) {
                (entry.is_active, entry.timer) = (false, due);
                self.drivers.timers.extend(due.map(|time| (time, id)));
            }
        }
        self.io.transmit(now);
    }
}

impl Machine for State {
    type Descriptors = SmallVec<[Arc<dyn AsFd + Send + Sync>; 8]>;

    #[inline]
    fn waiters(&mut self) -> &mut Waiters {
        &mut self.io.waiters
    }

    #[inline]
    fn turn(&mut self, now: Instant, is_thorough: bool) -> bool {
        if mem::take(&mut self.may_skip_turn) && !is_thorough && now < self.last_turn + IDLE_INTERVAL {
            return false;
        }
        self.last_turn = now;
        let is_thorough = is_thorough || now >= self.next_thorough;
        self.io.waiters.has_news = false;
        if is_thorough {
            if !self.drivers.active.is_empty() {
                self.deactivate_all();
            }
            let drivers = &mut self.drivers;
            let has_more =
                self.io.take_events(|id, key| drivers.activate(id).into_iter().for_each(|it| it.note_ready(key)));
            self.next_thorough = if has_more { now } else { now + THOROUGH_INTERVAL };
        }
        for slot in self.io.devices.iter_mut() {
            slot.turn(&mut self.io.waiters, now, is_thorough, |id| _ = self.drivers.activate(id));
        }
        while let Some((_, id)) = self.drivers.timers.first().copied().filter(|(time, _)| *time <= now) {
            self.drivers.activate(id);
        }
        if !self.drivers.active.is_empty() {
            // Backwards, because one that finishes leaves the list.
            for place in (0..self.drivers.active.len()).rev() {
                self.run(self.drivers.active[place], now);
            }
            self.io.transmit(now);
        }
        self.io.waiters.has_news
    }

    fn prepare_sleep(&mut self) -> Instant {
        if !self.drivers.active.is_empty() {
            self.deactivate_all();
        }
        // The poller does not report packets again that were left in a socket.
        let has_work =
            |slot: &Slot| (slot.is_driven && slot.opened.device.has_event()) || (slot.has_more && self.io.is_exported);
        let mut has_event = self.io.devices.iter().any(has_work);
        for slot in self.io.devices.iter_mut() {
            has_event |= !slot.opened.device.prepare_sleep();
        }
        let deadlines = self.io.devices.iter().filter_map(Slot::due);
        let timer = self.drivers.timers.first().map(|(time, _)| *time);
        // The progress thread ends when the reactor is empty.
        let is_due = has_event || (self.is_empty() && self.is_thread_running());
        deadlines.chain(timer).chain(is_due.then(now)).min().unwrap_or(NEVER)
    }

    #[inline]
    fn before_unlock(&mut self) {
        if self.has_combined_links {
            let selectors = self.io.devices.iter_mut().filter_map(|slot| slot.opened.device.selector_mut());
            selectors.for_each(LinkSelector::prepare_event_loop);
        }
        if let Some((_, Some(wakes_at))) = self.event_loop
            && self.prepare_sleep() < wakes_at
            && let Some((signal, wakes_at)) = &mut self.event_loop
        {
            *wakes_at = None;
            signal.set();
        }
    }

    fn descriptors(&self) -> Self::Descriptors {
        let devices =
            self.io.devices.iter().filter(|slot| slot.is_watched()).flat_map(|slot| slot.opened.descriptors());
        let all = devices.chain(self.io.poller.as_ref().map(|poller| &poller.descriptor));
        all.map(|descriptor| descriptor.clone() as _).chain([self.io.waiters.alarm.clone() as _]).collect()
    }

    fn sleep_on(descriptors: Self::Descriptors, timeout: Duration) {
        let mut watched: SmallVec<[_; 8]> = descriptors.iter().map(|it| os::readable(it.as_fd())).collect();
        os::sleep_on(&mut watched, timeout);
    }
}
