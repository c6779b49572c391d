//! The devices that a reactor owns, and whom their events wake.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;
use verbcore_core::types::{Instant, earliest};
use verbcore_core::verbs::{self, Cq, Event, Notify};

use super::agent::AgentSlot;
use super::waiters::{TopicId, Waiters};
use crate::device::Opened;
use crate::signal::Signal;
use crate::time::now;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DriverId(pub(super) usize);

pub(crate) struct Slot {
    pub opened: Opened,
    /// Where the waits of its contexts sleep.
    pub topic: TopicId,
    /// When it next needs `progress`.
    pub deadline: Option<Instant>,
    /// Whether its last `progress` left work undone.
    pub(super) has_more: bool,
    /// How many contexts and drivers have it.
    pub users: u32,
    /// Whether its events go to drivers, and not to the program.
    pub is_driven: bool,
    /// A driver that is turned whenever a packet moves.
    pub listener: Option<DriverId>,
    /// Whether a context sleeps until the device's descriptor is readable.
    pub is_awaited: bool,
    /// The program's descriptor, where the progress thread empties the device's own.
    pub signal: Option<Arc<Signal>>,
    /// The descriptor of a device that has been removed is readable for ever.
    pub has_failed: bool,
    /// All that was chosen when it was opened, as text. Nodes that would choose the same share it.
    pub key: Option<String>,
    /// It takes the events in place of the program.
    pub agent: Option<AgentSlot>,
    armed: HashMap<Cq, DriverId>,
}

impl Slot {
    /// The program may sleep on an RDMA device's descriptor itself, so the reactor leaves that alone if it can.
    pub fn is_watched(&self) -> bool {
        (self.is_driven && !self.has_failed) || self.is_awaited || self.opened.device.is_polled()
    }

    /// When a sleep must end for it. Thunderbolt asks to be polled even while nobody has a queue on it.
    pub(super) fn due(&self) -> Option<Instant> {
        let own = self.deadline.filter(|_| self.opened.device.is_polled() || !self.is_driven || !self.armed.is_empty());
        earliest(own, self.agent.as_ref().and_then(|agent| agent.due))
    }

    pub fn run_agent(&mut self, now: Instant) {
        if let Some(agent) = &mut self.agent {
            self.deadline = earliest(self.deadline, agent.run(&mut self.opened.device, now));
        }
    }

    /// Runs `work`. If that took from the descriptor, the sleepers will not see it, so they are woken.
    #[inline]
    pub fn watching<T>(&mut self, waiters: &mut Waiters, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.opened.device.activity();
        let result = work(self);
        if self.agent.is_some() && self.opened.device.has_event() {
            self.run_agent(now());
        }
        if self.opened.device.activity() != before {
            self.is_awaited = false;
            waiters.wake(self.topic);
        }
        if let Some(signal) = &self.signal {
            if self.opened.device.has_event() { signal.set() } else { signal.clear() }
        }
        result
    }

    /// Asks for `driver` to be turned at the queue's next completion.
    pub fn arm(&mut self, cq: Cq, driver: DriverId) -> verbs::Result<()> {
        if self.armed.insert(cq, driver).is_none() { self.opened.device.arm_cq(cq, Notify::Any) } else { Ok(()) }
    }

    /// Moves its packets, and tells `wake` of each driver that has work.
    #[inline]
    pub(super) fn turn(
        &mut self,
        waiters: &mut Waiters,
        now: Instant,
        is_thorough: bool,
        mut wake: impl FnMut(DriverId),
    ) {
        let (is_polled, activity) = (self.opened.device.is_polled(), self.opened.device.activity());
        if !self.is_driven && self.deadline.is_some_and(|deadline| deadline <= now) {
            // A timer may fail a request, and Thunderbolt has no events, so all must look. That is no reason to spin.
            let had_news = waiters.has_news;
            waiters.wake(self.topic);
            waiters.has_news = had_news;
        }
        if is_thorough && let Some(selector) = self.opened.device.selector_mut() {
            selector.be_thorough();
        }
        self.watching(waiters, |slot| {
            slot.deadline = slot.opened.progress(now);
            if slot.agent.as_ref().and_then(|agent| agent.due).is_some_and(|due| due <= now) {
                slot.run_agent(now);
            }
            slot.has_more = slot.deadline.is_some_and(|deadline| deadline <= now);
            if is_thorough && slot.is_awaited {
                // The next verb meets the same failure.
                _ = slot.opened.device.collect_events();
            }
        });
        self.listener.filter(|_| self.opened.device.activity() != activity).into_iter().for_each(&mut wake);
        // On an RDMA device each look costs system calls.
        while self.is_driven && (self.opened.device.has_event() || (is_thorough && !is_polled)) {
            match self.opened.device.poll_event() {
                Ok(Some(Event::Completion(cq))) => self.armed.remove(&cq).into_iter().for_each(&mut wake),
                Ok(None) => return,
                Ok(Some(Event::CqOverrun(_))) => self.armed.values().copied().for_each(&mut wake),
                Ok(Some(Event::DeviceFatal)) | Err(_) => {
                    self.has_failed = true;
                    return self.armed.values().copied().for_each(wake);
                }
                Ok(Some(_)) => {}
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Devices(Slab<Slot>);

impl Devices {
    /// It has one user. Others with the same key share it.
    pub(super) fn add(&mut self, opened: Opened, topic: TopicId, key: Option<String>) -> DeviceId {
        DeviceId(self.0.insert(Slot {
            opened,
            topic,
            deadline: None,
            has_more: false,
            users: 1,
            is_driven: key.is_some(),
            listener: None,
            is_awaited: false,
            signal: None,
            has_failed: false,
            key,
            agent: None,
            armed: HashMap::new(),
        }))
    }

    /// Counts one more user of the device with this key, if there is one.
    pub fn share(&mut self, key: &str) -> Option<DeviceId> {
        let (index, slot) = self.0.iter_mut().find(|(_, slot)| slot.key.as_deref() == Some(key) && !slot.has_failed)?;
        slot.users += 1;
        Some(DeviceId(index))
    }

    /// Counts one user less. After the last it gives the device, which closes when it is dropped.
    pub(super) fn release(&mut self, device: DeviceId) -> Option<Slot> {
        self[device].users -= 1;
        (self[device].users == 0).then(|| self.0.remove(device.0))
    }

    pub(super) fn forget(&mut self, driver: DriverId) {
        for (_, slot) in &mut self.0 {
            slot.armed.retain(|_, owner| *owner != driver);
            slot.listener.take_if(|listener| *listener == driver);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.0.iter().map(|(_, slot)| slot)
    }

    #[inline]
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.0.iter_mut().map(|(_, slot)| slot)
    }
}

impl Index<DeviceId> for Devices {
    type Output = Slot;

    #[inline]
    fn index(&self, device: DeviceId) -> &Slot {
        &self.0[device.0]
    }
}

impl IndexMut<DeviceId> for Devices {
    #[inline]
    fn index_mut(&mut self, device: DeviceId) -> &mut Slot {
        &mut self.0[device.0]
    }
}
