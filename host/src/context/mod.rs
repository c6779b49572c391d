//! An open device: a thin view of a reactor.

#[cfg(target_os = "linux")]
pub(crate) mod shared;
mod verbs;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use verbcore_core::ibv::Provider;
use verbcore_core::verbs::{Completion, Cq, Device, DeviceInfo, Event, Qp, Result as VerbsResult};

use crate::device::select::Preferred;
use crate::device::{Opened, ports};
use crate::link::LinkSelector;
use crate::reactor::{DeviceId, Guard, Io, Outcome, TopicId, Wait};
use crate::signal::Signal;
use crate::time::now;
use crate::{Links, Options, PortInfo, Reactor, Result};

/// An open device. Its verbs are those of [`Device`](crate::Device).
///
/// A clone is the same device, so threads can each hold one. Posting a send starts it, and polling
/// an empty queue moves packets, so a program never has to call `progress` unless it turns the
/// progress thread off. The device closes, and frees every object, when the last clone is dropped.
///
/// After `fork`, every call on an inherited context fails in the child, and dropping it there does
/// nothing. The parent is not disturbed, and the child can open a context of its own.
#[derive(Clone)]
pub struct Context(Arc<Owner>);

struct Owner {
    reactor: Reactor,
    device: DeviceId,
    topic: TopicId,
    info: DeviceInfo,
    description: String,
    descriptor: Arc<OwnedFd>,
    /// It takes the descriptor's place where the progress thread empties that.
    signal: Option<Arc<Signal>>,
    /// It does so where there is no thread and the device has several links, once the program has asked for it.
    poller: OnceLock<Arc<OwnedFd>>,
    linger: Duration,
}

impl Context {
    /// Opens a device. Use [`Options::from_env`] to honour the `VERBCORE_*` variables.
    ///
    /// With a [`Peer`](crate::Peer), [`Peer::open_device`](crate::Peer::open_device) makes a better choice.
    #[doc(alias = "ibv_open_device")]
    pub fn open(options: &Options) -> Result<Self> {
        Self::new(Preferred::find(options)?.open(None, options)?, options)
    }

    /// Opens the device that best reaches a peer whose ports came by some other way.
    pub fn open_towards(options: &Options, peer: &[PortInfo]) -> Result<Self> {
        Self::new(Preferred::find(options)?.open(Some(peer), options)?, options)
    }

    pub(crate) fn new(opened: Opened, options: &Options) -> Result<Self> {
        let reactor = options.choose_reactor(false)?;
        let signal = (reactor.has_thread() && opened.device.is_polled()).then(Signal::new).transpose()?;
        let mut state = reactor.lock()?;
        if signal.is_some() {
            reactor.start_thread(&mut state)?;
        }
        let description = opened.description.clone();
        let device = state.io.add_device(opened, None)?;
        let mut owner = Owner::new(&reactor, &state.io, device, description);
        (owner.signal, owner.linger) = (signal, options.linger);
        Ok(Self(Arc::new(owner)))
    }

    /// One more user of a device that a node has. Do not drop it under the lock.
    pub(crate) fn view(reactor: &Reactor, io: &mut Io, device: DeviceId, description: String) -> Self {
        io.devices[device].users += 1;
        Self(Arc::new(Owner::new(reactor, io, device, description)))
    }

    pub(crate) fn id(&self) -> DeviceId {
        self.0.device
    }

    pub(crate) fn topic(&self) -> TopicId {
        self.0.topic
    }

    /// The reactor that moves its packets.
    pub fn reactor(&self) -> &Reactor {
        &self.0.reactor
    }

    /// Says to a person which device this is and, if it is a fallback, why.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The device's ports and their GID tables, as they are now.
    pub fn ports(&self) -> Result<Vec<PortInfo>> {
        // Under one lock, so that no other thread's scan breaks this one up.
        self.with_io(|io, device| ports::of_device(io.device(device)))
    }

    /// Whose driver it has, if it is a device of rdma-core.
    #[doc(hidden)]
    pub fn provider(&self) -> Option<Provider> {
        self.with_io(|io, device| Ok(io.devices[device].opened.device.provider())).ok()?
    }

    /// As [`Device::places_in_order`], for the peer's WRITEs into regions without relaxed ordering.
    #[doc(hidden)]
    pub fn places_writes_in_order(&self, qp: Qp) -> bool {
        self.with_io(|io, device| Ok(io.devices[device].opened.device.places_writes_in_order(qp))).unwrap_or(false)
    }

    /// Waits for completions, and returns how many it stored: 0 if `timeout` passed first.
    ///
    /// It spins while packets flow and for a moment after, and then sleeps.
    pub fn wait(&mut self, cq: Cq, completions: &mut [Completion], timeout: Duration) -> Result<usize> {
        Ok(self.wait_for(timeout, Some(cq), |device| take_completions(device, cq, completions))?.unwrap_or(0))
    }

    /// Waits for an asynchronous event, for at most `timeout`.
    pub fn wait_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        Ok(self.wait_for(timeout, None, |device| device.poll_event())?)
    }

    /// It is readable when `poll_event` has something, so arm the queues.
    ///
    /// On a software device with no progress thread it is readable when packets wait. Call `progress` then, after
    /// posting, and at the time that it last returned, and poll the queues after each call. A poll moves no
    /// packets there, so nothing can complete between the last poll and the loop's sleep.
    ///
    /// A [`Peer::connect_qp`](crate::Peer::connect_qp) that takes the tcp link may change it there, so ask again and call
    /// `progress`. Until it is asked for again, `progress` wants a call each millisecond.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        let Some(signal) = &self.0.signal else {
            return self.0.poller.get().or_else(|| self.combine_links()).unwrap_or(&self.0.descriptor).as_fd();
        };
        if let Ok(mut state) = self.0.reactor.lock() {
            let Io { devices, waiters, .. } = &mut state.io;
            devices[self.0.device].watching(waiters, |slot| slot.signal = Some(signal.clone()));
        }
        signal.as_fd()
    }

    /// `None` if the device's own descriptor is all that it has.
    fn combine_links(&self) -> Option<&Arc<OwnedFd>> {
        let mut state = self.0.reactor.lock().ok()?;
        let slot = &state.io.devices[self.0.device];
        if self.0.poller.get().is_none() && !slot.is_driven && slot.opened.descriptors().count() > 1 {
            let poller = state.io.with_links(self.0.device, |links| links.combine(&self.0.descriptor)).ok()?;
            self.0.poller.get_or_init(|| poller);
            state.has_combined_links = true;
        }
        self.0.poller.get()
    }

    /// Whether an event loop that sleeps on [`Context::descriptor`] would miss packets.
    fn has_unwatched_links(&self, io: &Io) -> bool {
        let slot = &io.devices[self.0.device];
        // With the shm link there are several from the start, so the loop cannot have the socket's own.
        let has_gained_one = |links: &LinkSelector| links.shm.is_none() && links.pollers().next().is_some();
        self.0.signal.is_none()
            && self.0.poller.get().is_none()
            && !slot.is_driven
            && slot.opened.device.selector().is_some_and(has_gained_one)
    }

    /// The context behind a device that a program has passed in, if it is one.
    pub(crate) fn of(device: &dyn Device) -> Option<Self> {
        device.as_any()?.downcast_ref().cloned()
    }

    pub(crate) fn links(&self) -> Links {
        self.with_io(|io, device| Ok(io.devices[device].opened.device.links())).unwrap_or(Links::DIRECT)
    }

    /// Runs `work` on its device under the lock.
    pub(crate) fn with_io<T>(&self, work: impl FnOnce(&mut Io, DeviceId) -> Result<T>) -> Result<T> {
        work(&mut self.0.reactor.lock()?.io, self.0.device)
    }

    /// Moves packets until `find` finds something, or `timeout` has passed. It looks in `cq`, if any.
    #[inline]
    pub(crate) fn wait_for<T>(
        &self,
        timeout: Duration,
        cq: Option<Cq>,
        mut find: impl FnMut(&mut dyn Device) -> VerbsResult<Option<T>>,
    ) -> VerbsResult<Option<T>> {
        let mut state = self.0.reactor.lock()?;
        let is_event_loop = timeout.is_zero() && state.io.devices[self.0.device].signal.is_some();
        let wait = Wait { topic: self.0.topic, timeout, cancel: None, is_event_loop };
        let outcome =
            state.wait(wait, |state, may_sleep| self.look(&mut state.io, cq, may_sleep, &mut find).map(Into::into))?;
        Ok(if let Outcome::Done(found) = outcome { Some(found) } else { None })
    }

    /// With `may_sleep`, whatever comes after this look wakes the context's topic.
    #[inline]
    pub(crate) fn look<T>(
        &self,
        io: &mut Io,
        cq: Option<Cq>,
        may_sleep: bool,
        find: impl FnOnce(&mut dyn Device) -> VerbsResult<T>,
    ) -> VerbsResult<T> {
        let slot = &mut io.devices[self.0.device];
        if may_sleep {
            if !slot.is_watched() {
                io.waiters.wake_leader();
            }
            slot.is_awaited = true;
            cq.map_or(Ok(()), |cq| slot.opened.device.wake_on(cq))?;
        }
        slot.watching(&mut io.waiters, |slot| find(&mut *slot.opened.device))
    }
}

/// `None` if a wait must go on.
#[inline]
pub(crate) fn take_completions(
    device: &mut dyn Device,
    cq: Cq,
    completions: &mut [Completion],
) -> VerbsResult<Option<usize>> {
    let count = device.poll_cq(cq, completions)?;
    Ok((count > 0 || completions.is_empty()).then_some(count))
}

impl Owner {
    fn new(reactor: &Reactor, io: &Io, device: DeviceId, description: String) -> Self {
        let slot = &io.devices[device];
        let (topic, info, descriptor) = (slot.topic, slot.opened.device.info(), slot.opened.descriptor.clone());
        Self {
            reactor: reactor.clone(),
            device,
            topic,
            info,
            description,
            descriptor,
            signal: None,
            poller: OnceLock::new(),
            linger: Duration::ZERO,
        }
    }

    /// Answers repeats of the last requests, in case their ACKs were lost.
    fn linger(&self, state: &mut Guard<'_>) {
        // A peer that never stops must not keep the program from exiting.
        let give_up = now() + self.linger.saturating_mul(4);
        while let Some(last_request) = state.io.devices[self.device].opened.device.last_request() {
            let timeout = give_up.min(last_request + self.linger).since(now());
            let wait = Wait { topic: self.topic, timeout, cancel: None, is_event_loop: false };
            _ = state.wait::<(), ()>(wait, |_, _| Ok(None.into()));
            if timeout.is_zero() {
                return;
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Ok(mut state) = self.reactor.lock() else { return };
        if state.io.devices[self.device].users == 1 {
            self.linger(&mut state);
        }
        state.io.release_device(self.device);
        self.reactor.unlock_after_closing(state);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("device", &self.0.info.name).finish_non_exhaustive()
    }
}
