//! The software device of a program that verbcore knows nothing of, as under `verbcore run`.
//!
//! Such a program may poll memory, sleep on descriptors of its own, or exit at any moment.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

use verbcore_core::types::{Instant, ProcessSlot};
use verbcore_core::verbs::{self, Device};

use super::Context;
use crate::device::soft;
use crate::link::shared::Site;
use crate::reactor::{Agent, AgentSlot, FAREWELL, Io, Outcome, Slot, Wait, pause};
use crate::time::now;
use crate::{Options, Result};

/// How long a sign that the program waits without polling holds.
const ATTENTION: Duration = Duration::from_millis(200);

thread_local! {
    /// Since when this thread's polls have found nothing.
    static IDLE_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// A software device on an address that processes share, with an agent `A` beside it under its lock.
#[derive(Debug)]
pub struct SharedDevice<A> {
    context: Context,
    agent: PhantomData<fn(A)>,
}

#[inline]
fn parts<A: Agent>(slot: &mut Slot) -> (&mut A, &mut dyn Device) {
    let agent = slot.agent.as_mut().and_then(|slot| (&mut *slot.agent as &mut dyn Any).downcast_mut());
    (agent.expect("it was opened with this agent"), &mut *slot.opened.device)
}

impl<A: Agent> SharedDevice<A> {
    /// Takes a slot at `site`.
    pub fn open(
        options: &Options,
        site: &Site,
        create: impl FnOnce(&mut dyn Device, ProcessSlot) -> Result<A>,
    ) -> Result<Self> {
        crate::logging::enable(options.log);
        let (opened, slot) = soft::open_shared(options, site)?;
        let context = Context::new(opened, options)?;
        context.with_io(|io, device| {
            let agent = Box::new(create(io.device(device), slot)?);
            io.devices[device].agent =
                Some(AgentSlot { agent, due: Some(now()), needs_thread_until: None, accesses_seen: 0 });
            Ok(())
        })?;
        Ok(Self { context, agent: PhantomData })
    }

    #[inline]
    fn locked<T>(&self, work: impl FnOnce(&mut Slot) -> T) -> verbs::Result<T> {
        let mut state = self.context.0.reactor.lock()?;
        let Io { devices, waiters, .. } = &mut state.io;
        Ok(devices[self.context.0.device].watching(waiters, work))
    }

    /// For any verb. The agent runs afterwards. It fails only in a forked child.
    pub fn call<T>(&self, work: impl FnOnce(&mut A, &mut dyn Device) -> T) -> verbs::Result<T> {
        let mut state = self.context.0.reactor.lock()?;
        let Io { devices, waiters, .. } = &mut state.io;
        let slot = &mut devices[self.context.0.device];
        let descriptors = slot.opened.descriptors().count();
        let (agent, device) = parts(slot);
        let result = work(agent, device);
        slot.watching(waiters, |slot| slot.run_agent(now()));
        if slot.opened.descriptors().count() != descriptors {
            waiters.wake_leader();
        }
        Ok(result)
    }

    /// For posting sends, which start at once.
    #[inline]
    pub fn send<T>(&self, work: impl FnOnce(&mut A, &mut dyn Device) -> T) -> verbs::Result<T> {
        self.locked(|slot| {
            let (agent, device) = parts(slot);
            let result = work(agent, device);
            slot.deadline = slot.opened.device.transmit(now());
            result
        })
    }

    /// For posting receives.
    #[inline]
    pub fn receive<T>(&self, work: impl FnOnce(&mut A, &mut dyn Device) -> T) -> verbs::Result<T> {
        self.locked(|slot| {
            let (agent, device) = parts(slot);
            work(agent, device)
        })
    }

    /// For arming a queue, after which the program may sleep.
    pub fn arm<T>(&self, work: impl FnOnce(&mut A, &mut dyn Device) -> T) -> verbs::Result<T> {
        self.locked(|slot| {
            slot.agent.iter_mut().for_each(|agent| agent.needs_thread_until = Some(now() + ATTENTION));
            let (agent, device) = parts(slot);
            work(agent, device)
        })
    }

    /// Looks once, and if there is nothing, moves packets and looks again. A thread that keeps finding nothing yields its core.
    #[inline]
    pub fn poll<T>(&self, mut find: impl FnMut(&mut A, &mut dyn Device) -> Option<T>) -> verbs::Result<Option<T>> {
        let (mut state, id) = (self.context.0.reactor.lock()?, self.context.0.device);
        let slot = &mut state.io.devices[id];
        let (activity, is_event_loop) = (slot.opened.device.activity(), needs_thread(slot));
        let wait = Wait { topic: self.context.0.topic, timeout: Duration::ZERO, cancel: None, is_event_loop };
        let outcome = state.wait(wait, |state, _| {
            let (agent, device) = parts(&mut state.io.devices[id]);
            Ok::<_, verbs::Error>(find(agent, device).into())
        })?;
        let slot = &mut state.io.devices[id];
        let (accesses, has_moved) = (slot.opened.device.remote_accesses(), slot.opened.device.activity() != activity);
        slot.agent.iter_mut().for_each(|agent| agent.accesses_seen = accesses);
        drop(state);
        let found = if let Outcome::Done(found) = outcome { Some(found) } else { None };
        if found.is_some() || has_moved {
            IDLE_SINCE.set(None);
        } else {
            let now = now();
            let since = IDLE_SINCE.get().unwrap_or(now);
            IDLE_SINCE.set(Some(since));
            pause(Some(now.since(since)));
        }
        Ok(found)
    }

    /// For a process that is about to end. After `leave`, it turns the device until `has_left`, and then answers
    /// repeats of the last requests.
    pub fn prepare_exit(&self, leave: impl FnOnce(&mut A, &mut dyn Device), has_left: impl Fn(&A) -> bool) {
        let reactor = &self.context.0.reactor;
        if reactor.can_be_locked_soon() && self.call(leave).is_ok() {
            reactor.turn_until(FAREWELL / 2, |state| has_left(parts(&mut state.io.devices[self.context.0.device]).0));
            _ = reactor.lock().map(|mut state| self.context.0.linger(&mut state));
        }
    }
}

/// A peer's WRITE that the progress thread had to place shows a program that polls memory.
#[inline]
fn needs_thread(slot: &mut Slot) -> bool {
    let accesses = slot.opened.device.remote_accesses();
    let Some(agent) = &mut slot.agent else { return false };
    agent.needs_thread_until.take_if(|until| *until <= now());
    if agent.accesses_seen != accesses {
        agent.needs_thread_until.get_or_insert_with(|| now() + ATTENTION);
    }
    agent.needs_thread_until.is_some()
}
