//! A rank's way to its driver: runs operations, and explains their faults.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use verbcore_core::channel::ChannelError;
use verbcore_core::group::{Advance, Cause, DataType, Fault, GroupError, Operation, Trouble};
use verbcore_core::types::Instant;

use super::cabling::Cable;
use super::driver::{Core, GroupDevices, GroupDriver};
use super::monitor::Monitor;
#[cfg(target_os = "linux")]
use super::slots::Slots;
use crate::link::LinkSelector;
use crate::reactor::{DriverId, Handle, Io, Outcome, State, Step};
use crate::signal::Signal;
use crate::{Context, Error, Reactor, Result, time};

/// How long a rank goes on after a fault, so that the news leaves even if the program exits at once.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How many turns an operation that is done spends on what its device has yet to send.
const FLUSHES: usize = 64;

pub(super) struct GroupHandle {
    pub handle: Handle,
    driver: DriverId,
    monitor: Monitor,
    pub contexts: Vec<Context>,
    /// Those of all ranks, to name the one that fails.
    pub cables: Vec<Cable>,
    /// The size of the group, if the driver has slots.
    #[cfg(target_os = "linux")]
    ranks_with_slots: Option<usize>,
    has_said_last_words: bool,
    ended: OnceLock<Arc<Signal>>,
}

impl GroupHandle {
    /// The contexts are on this reactor.
    pub fn new(reactor: &Reactor, contexts: Vec<Context>, silence: Duration) -> Result<Self> {
        let handle = Handle::new(reactor, Duration::ZERO)?;
        let (devices, topic) = (contexts.iter().map(Context::id).collect(), Some(handle.topic));
        let mut state = reactor.lock()?;
        reactor.start_thread(&mut state)?;
        let driver = state.add_driver(|io| {
            contexts.iter().for_each(|context| io.adopt(context.id(), false));
            Ok(GroupDriver { devices, topic, silence, ..GroupDriver::default() })
        })?;
        let monitor = state
            .with_driver(driver, |own: &mut GroupDriver, _| Monitor::new(reactor, own.id.insert(Arc::new(driver))));
        drop(state);
        Ok(Self {
            handle,
            driver,
            monitor,
            contexts,
            cables: Vec::new(),
            #[cfg(target_os = "linux")]
            ranks_with_slots: None,
            has_said_last_words: false,
            ended: OnceLock::new(),
        })
    }

    pub fn call<T>(&self, work: impl FnOnce(&mut GroupDriver, &mut Io) -> Result<T>) -> Result<T> {
        self.handle.reactor.lock()?.with_driver(self.driver, work)
    }

    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let signal =
            self.call(|driver, _| Ok(driver.ended.insert(driver.ended.clone().map_or_else(Signal::new, Ok)?).clone()))?;
        Ok(self.ended.get_or_init(|| signal).as_fd())
    }

    /// `None` means that `timeout` has passed.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut GroupDriver) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let outcome = self
            .handle
            .wait(timeout, false, |state| state.with_driver(self.driver, |driver, _| look(driver)).map(Step::from))?;
        Ok(if let Outcome::Done(found) = outcome { Some(found) } else { None })
    }

    #[inline]
    fn with_core<T>(&self, state: &mut State, work: impl FnOnce(&mut Core, &mut GroupDevices<'_>) -> T) -> T {
        state.with_driver(self.driver, |driver: &mut GroupDriver, io| {
            let core = driver.core.as_mut().expect("operations follow the set-up");
            work(core, &mut GroupDevices { ids: &driver.devices, io })
        })
    }

    pub fn run(
        &mut self,
        operation: Operation,
        data_type: DataType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        #[cfg(target_os = "linux")]
        if self.ranks_with_slots.is_some_and(|size| Slots::suits(size, operation, output.len())) {
            return self.run_on_slots(operation, data_type, input, output);
        }
        let mut to_start = Some((input.map(<[u8]>::len), output.len()));
        self.drive(true, |driver, io, _| {
            if !driver.may_advance && to_start.is_none() {
                return Ok(Advance::Waiting);
            }
            let core = driver.core.as_mut().expect("operations follow the set-up");
            let devices = &mut GroupDevices { ids: &driver.devices, io };
            to_start.take().map_or(Ok(()), |lengths| core.start(devices, operation, data_type, lengths))?;
            let advance = core.advance(devices, input, output)?;
            (driver.may_advance, driver.may_have_posted) = (advance != Advance::Waiting, true);
            Ok(advance)
        })
    }

    #[cfg(target_os = "linux")]
    pub fn use_slots(&mut self, slots: Option<Slots>) -> Result<()> {
        self.ranks_with_slots = slots.as_ref().map(Slots::ranks);
        self.call(|driver, _| {
            driver.slots = slots;
            Ok(())
        })
    }

    /// It never ends at its first look, so the reactor turns when that is due, and hears of faults.
    #[cfg(target_os = "linux")]
    fn run_on_slots(
        &mut self,
        operation: Operation,
        data_type: DataType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        let mut call = None;
        self.drive(false, |driver, io, may_sleep| {
            let (core, slots) = driver.core.as_mut().zip(driver.slots.as_mut()).expect("operations follow the set-up");
            let devices = &mut GroupDevices { ids: &driver.devices, io };
            let Some(call) = &call else {
                call = Some(slots.start((core, devices), operation, data_type, input, output)?);
                return Ok(Advance::Moved);
            };
            let advance = slots.advance((core, devices), call, input, output, may_sleep)?;
            driver.may_have_posted = slots.wake_sleepers(core, devices);
            Ok(advance)
        })
    }

    /// Turns the reactor until `advance` is done. Its flag says that a sleep may follow.
    #[inline]
    fn drive(
        &mut self,
        needs_packets: bool,
        mut advance: impl FnMut(&mut GroupDriver, &mut Io, bool) -> Result<Advance, GroupError>,
    ) -> Result<()> {
        let mut is_pending = false;
        let outcome = self.handle.wait_with_notice(self.handle.timeout, true, |state, may_sleep| {
            let (driver, io) = state.driver::<GroupDriver>(self.driver);
            let advance = advance(driver, io, may_sleep);
            if std::mem::take(&mut driver.may_have_posted) {
                let now = time::now();
                io.transmit(now);
                is_pending = self.has_unsent(state, now);
            }
            state.may_skip_turn = !needs_packets && matches!(advance, Ok(Advance::Moved | Advance::Waiting));
            Ok(match advance {
                Ok(Advance::Moved) => Step::Moved,
                Ok(Advance::Waiting) => Step::Waiting,
                done => Step::Done(done),
            })
        })?;
        if !matches!(outcome, Outcome::Done(Ok(_))) {
            return Err(self.fail(outcome));
        }
        if is_pending {
            // Otherwise a neighbour would wait for the progress thread's first turn.
            let mut turns = 0..FLUSHES;
            let flush = |state: &mut State| {
                Ok(if turns.next().is_some() && self.has_unsent(state, time::now()) {
                    Step::Moved
                } else {
                    Step::Done(())
                })
            };
            self.handle.wait(Duration::ZERO, false, flush)?;
        }
        Ok(())
    }

    fn has_unsent(&self, state: &State, now: Instant) -> bool {
        self.contexts
            .iter()
            .any(|context| state.io.devices[context.id()].deadline.is_some_and(|deadline| deadline <= now))
    }

    pub fn refuse(&mut self) -> Result<()> {
        self.with_core(&mut *self.handle.reactor.lock()?, |core, devices| core.refuse(devices));
        self.say_last_words();
        Ok(())
    }

    pub fn leave(&mut self, gives_up: bool, timeout: Duration) -> Result<()> {
        self.with_core(&mut *self.handle.reactor.lock()?, |core, devices| {
            if gives_up {
                core.cancel(devices);
            }
            core.leave(devices);
        });
        match self.wait_until_closed(timeout, true)? {
            Outcome::Done(Ok(_)) => self.finish_relaying(),
            outcome => Err(self.fail(outcome)),
        }
    }

    /// Ranks whose packets pass through this one can go on for as long as an operation may wait.
    fn finish_relaying(&self) -> Result<()> {
        const REASON: &str = "rank 0 relays the tcp link for ranks that have not left the group; close it last";
        let (mut is_relaying, mut is_cancelled) = (false, false);
        let mut wait = |timeout| {
            self.handle.reactor.turn_until(timeout, |state| {
                let selector = |context: &Context| state.io.devices[context.id()].opened.device.selector();
                is_relaying = self.contexts.iter().filter_map(selector).any(LinkSelector::is_relaying);
                is_cancelled = is_relaying && self.handle.is_cancelled.swap(false, Ordering::Relaxed);
                !is_relaying || is_cancelled
            });
            is_relaying && !is_cancelled
        };
        if wait(LAST_WORDS) {
            note!(Warn, "{REASON}");
            wait(self.handle.timeout.saturating_sub(LAST_WORDS));
        }
        match (is_cancelled, is_relaying) {
            (true, _) => Err(Error::Cancelled),
            (_, true) => Err(Error::Timeout { after: self.handle.timeout, reason: REASON.into() }),
            _ => Ok(()),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    fn wait_until_closed(
        &self,
        timeout: Duration,
        stops_at_fault: bool,
    ) -> Result<Outcome<Result<Advance, GroupError>>> {
        self.handle.wait(timeout, false, |state| {
            Ok(self.with_core(state, |core, devices| {
                core.progress(devices, time::now());
                match core.fault() {
                    Some(fault) if stops_at_fault => Step::Done(Err(fault.into())),
                    _ => core.is_closed().then_some(Ok(Advance::Done)).into(),
                }
            }))
        })
    }

    #[cold]
    fn fail(&mut self, outcome: Outcome<Result<Advance, GroupError>>) -> Error {
        let Ok(mut state) = self.handle.reactor.lock() else { return super::cannot_start(String::new()) };
        self.with_core(&mut state, |core, devices| match outcome {
            Outcome::TimedOut => core.time_out(devices),
            Outcome::Cancelled => core.cancel(devices),
            Outcome::Done(_) => {}
        });
        drop(state);
        self.say_last_words();
        let explained = self.call(|driver, _| {
            let fault = driver.core.as_ref().and_then(Core::fault);
            let explanation = match outcome {
                Outcome::Done(Err(GroupError::Misuse(mistake))) => mistake.into(),
                _ => fault.map(|fault| self.explain(driver, fault)).unwrap_or_default(),
            };
            Ok(Error::Group { fault, explanation })
        });
        explained.unwrap_or_else(|error| error)
    }

    fn say_last_words(&mut self) {
        if !std::mem::replace(&mut self.has_said_last_words, true) {
            // A dead neighbour takes none, and the reactor goes on with the rest.
            _ = self.wait_until_closed(LAST_WORDS, false);
        }
    }

    fn explain(&self, driver: &GroupDriver, fault: Fault) -> String {
        let (Cause::Link { peer, cable, trouble }, Some(core)) = (fault.cause, &driver.core) else {
            return fault.to_string();
        };
        let mut between = self.cables.iter().filter(|cable| cable.joins(fault.rank, peer));
        let link = between.nth(cable).map(|cable| format!(" (that link joins {cable})")).unwrap_or_default();
        let says_more = matches!(trouble, Trouble::Device | Trouble::Protocol | Trouble::Loss);
        let detail = core.detail().filter(|detail| says_more || matches!(detail, ChannelError::Unanswered(_)));
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        let stop = driver.stop.filter(|_| trouble == Trouble::Silent).map(|(_, length)| {
            let rank = core.shape().rank();
            format!(
                "; rank {rank} had itself been stopped for at least {length:.1?}, so the others may have given it up"
            )
        });
        format!("{fault}{link}{detail}{}", stop.unwrap_or_default())
    }
}

impl Drop for GroupHandle {
    fn drop(&mut self) {
        // It fails only in a forked child.
        _ = self.call(|driver, _| Ok(driver.topic.take()));
    }
}
