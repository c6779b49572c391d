//! What a reactor gives its drivers: devices, topics and the poller.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Cq, Device, Qp};

use super::devices::{DeviceId, Devices, DriverId};
use super::waiters::{TopicId, Waiters};
use crate::device::Opened;
use crate::link::{Lane, LinkSelector, Tunnel};
use crate::{Error, Result};

const EVENTS: usize = 256;

/// Who hears that a descriptor has become ready. Read it until it would block, or it is not reported again.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// With a number of the driver's own.
    Driver(DriverId, u64),
    Topic(TopicId),
    /// It is there to wake the program's event loop.
    Nobody,
}

pub(super) struct Poller {
    poll: Poll,
    events: Events,
    /// It is readable while events wait. A thread sleeps on it without the lock, and takes them with the lock.
    pub descriptor: Arc<OwnedFd>,
    /// A descriptor leaves the poller when it is closed, and the next with its number replaces its entry here.
    targets: HashMap<RawFd, Target>,
}

pub(crate) struct Io {
    pub devices: Devices,
    pub waiters: Waiters,
    /// A reactor with only contexts needs none: devices are slept on directly, as a poller would slow each packet.
    pub(super) poller: Option<Poller>,
    /// Whether the program's event loop sleeps on the poller, which must then have the devices too.
    pub(super) is_exported: bool,
    /// The one that is being called.
    pub(super) driver: DriverId,
}

impl Io {
    pub(super) fn poller(&mut self) -> io::Result<&mut Poller> {
        match &mut self.poller {
            Some(poller) => Ok(poller),
            none => {
                let poll = Poll::new()?;
                let descriptor = Arc::new(poll.registry().as_fd().try_clone_to_owned()?);
                self.waiters.wake_leader();
                Ok(none.insert(Poller {
                    poll,
                    events: Events::with_capacity(EVENTS),
                    descriptor,
                    targets: HashMap::new(),
                }))
            }
        }
    }

    /// Tells `target` each time that the descriptor becomes readable. One that `is_dialling` also reports its connection.
    pub fn watch(&mut self, descriptor: impl AsFd, target: Target, is_dialling: bool) -> Result<()> {
        let number = descriptor.as_fd().as_raw_fd();
        let interest = if is_dialling { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        let watched = self.poller().and_then(|poller| {
            poller.targets.insert(number, target);
            match poller.poll.registry().register(&mut SourceFd(&number), Token(number as usize), interest) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                outcome => outcome,
            }
        });
        watched.map_err(Error::io("watch a descriptor"))
    }

    /// The same, for the driver that is being called.
    pub fn watch_for_driver(&mut self, descriptor: impl AsFd, key: u64, is_dialling: bool) -> Result<()> {
        self.watch(descriptor, Target::Driver(self.driver, key), is_dialling)
    }

    /// Makes the driver that is being called a user of a context's device, whose events then go to drivers.
    pub fn adopt(&mut self, device: DeviceId, hears_each_packet: bool) {
        let slot = &mut self.devices[device];
        (slot.users, slot.is_driven, slot.listener) = (slot.users + 1, true, hears_each_packet.then_some(self.driver));
        self.waiters.wake_leader();
    }

    /// Has the driver that is being called run at the queue's next completion.
    pub fn arm(&mut self, device: DeviceId, cq: Cq) {
        // A device that fails here fails its next poll too.
        _ = self.devices[device].arm(cq, self.driver);
    }

    #[inline]
    pub fn device(&mut self, device: DeviceId) -> &mut dyn Device {
        &mut *self.devices[device].opened.device
    }

    /// The device, with its clock brought up to date for statistics.
    pub fn current_device(&mut self, device: DeviceId) -> &dyn Device {
        let backend = &mut self.devices[device].opened.device;
        backend.set_time(crate::time::now());
        &**backend
    }

    /// Takes the poller's events without waiting. Returns whether more may wait.
    pub(super) fn take_events(&mut self, mut tell: impl FnMut(DriverId, u64)) -> bool {
        let Some(Poller { poll, events, targets, .. }) = &mut self.poller else { return false };
        // Only a signal makes it fail, and the events then stay.
        let has_failed = poll.poll(events, Some(Duration::ZERO)).is_err();
        for event in events.iter() {
            match targets.get(&(event.token().0 as RawFd)) {
                Some(Target::Driver(driver, key)) => tell(*driver, *key),
                Some(Target::Topic(topic)) => self.waiters.wake(*topic),
                _ => {}
            }
        }
        has_failed || events.iter().count() == EVENTS
    }

    /// The caller is its first user. Drivers share a device that has a key.
    pub fn add_device(&mut self, opened: Opened, key: Option<String>) -> Result<DeviceId> {
        note!(Info, "opened {}", opened.description);
        if self.is_exported {
            opened.descriptors().try_for_each(|descriptor| self.watch(descriptor, Target::Nobody, false))?;
        }
        self.waiters.wake_leader();
        Ok(self.devices.add(opened, self.waiters.add_topic(), key))
    }

    /// Lets `work` change the links of a software device, and sees that sleepers watch any that it has added.
    pub fn with_links<T>(
        &mut self,
        device: DeviceId,
        work: impl FnOnce(&mut LinkSelector) -> io::Result<T>,
    ) -> Result<T> {
        let selector = self.devices[device].opened.device.selector_mut().ok_or(io::ErrorKind::Unsupported.into());
        let outcome =
            selector.and_then(|selector| Ok((work(selector)?, selector.pollers().cloned().collect::<Vec<_>>())));
        let (outcome, pollers) = outcome.map_err(Error::io("set up the tcp link"))?;
        if self.is_exported {
            pollers.iter().try_for_each(|poller| self.watch(poller, Target::Nobody, false))?;
        }
        self.waiters.wake_leader();
        Ok(outcome)
    }

    /// Makes a queue pair's packets take a lane of the tcp link.
    pub fn attach(&mut self, device: DeviceId, qp: Qp, tunnel: &Arc<Tunnel>, lane: Lane) -> Result<()> {
        let qpn = self.device(device).query_qp(qp)?.qpn;
        self.with_links(device, |links| links.tcp()?.attach(qpn, tunnel, lane))?;
        self.devices[device].opened.device.review_link(qp);
        Ok(())
    }

    /// Counts one user less. After the last, the device closes when the lock is released.
    pub fn release_device(&mut self, device: DeviceId) {
        let Some(slot) = self.devices.release(device) else { return };
        self.waiters.remove_topic(slot.topic);
        self.waiters.discarded.push(Box::new(slot));
        // It keeps the descriptor open while it sleeps.
        self.waiters.wake_leader();
    }

    /// Starts all that drivers have posted. They batch by themselves, and may be about to leave.
    #[inline]
    pub fn transmit(&mut self, now: Instant) {
        for slot in self.devices.iter_mut().filter(|slot| slot.is_driven) {
            slot.opened.device.release_posts();
            slot.deadline = slot.opened.device.transmit(now);
        }
    }
}
