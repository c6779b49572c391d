//! A rank's way to its driver, which all its groups share: waits for operations, and explains their faults.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use verbcore_core::channel::ChannelError;
use verbcore_core::group::{Advance, Cause, Fault, GroupError, Trouble};
use verbcore_core::types::Instant;
#[cfg(target_os = "linux")]
use {
    super::slots::Slots,
    verbcore_core::group::{Blocks, DataType, Operation, Request},
};

use super::cabling::Cable;
use super::driver::{Equipment, GroupDriver, GroupNetwork};
use super::monitor::Monitor;
use super::router::{GroupId, Router};
use crate::link::LinkSelector;
use crate::reactor::{DriverId, Handle, Io, Outcome, State, Step};
use crate::signal::Signal;
use crate::time::Deadline;
use crate::{Context, Error, Reactor, Result, interrupt, time};

/// How long a rank goes on after a fault, so that the news leaves even if the program exits at once.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How many turns an operation that is done spends on what its device has yet to send.
const FLUSHES: usize = 64;

/// This rank in one group.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub id: GroupId,
    /// How long an operation waits while no byte moves.
    pub timeout: Duration,
}

pub(super) struct GroupHandle {
    pub handle: Handle,
    driver: DriverId,
    monitor: Monitor,
    pub contexts: Vec<Context>,
    /// Those of all ranks, to name the one that fails.
    pub cables: Vec<Cable>,
    /// The size of the group, if the driver has slots.
    #[cfg(target_os = "linux")]
    pub ranks_with_slots: Option<usize>,
    has_said_last_words: AtomicBool,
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
            Ok(GroupDriver {
                equipment: Equipment { devices, ..Equipment::default() },
                topic,
                silence,
                ..GroupDriver::default()
            })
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
            has_said_last_words: AtomicBool::new(false),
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

    /// Lets `work` change the router, and then does all that this has made possible.
    pub fn with_router<T>(&self, work: impl FnOnce(&mut Router, &mut GroupNetwork<'_>) -> T) -> Result<T> {
        self.call(|driver, io| {
            driver.work_due = Some(Instant::default());
            let (router, mut network) = driver.parts(io);
            Ok(work(router, &mut network))
        })
    }

    /// Returns false, and does nothing, if the call must be a job.
    ///
    /// It never ends at its first look, so the reactor turns when that is due, and hears of faults.
    #[cfg(target_os = "linux")]
    #[inline]
    pub fn run_on_slots(
        &self,
        member: Member,
        (operation, data_type): (Operation, DataType),
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<bool> {
        let suits = |size| member.id == super::router::WORLD && Slots::would_suit(size, operation, output.len());
        if !self.ranks_with_slots.is_some_and(suits) {
            return Ok(false);
        }
        let (mut call, mut is_pending) = (None, false);
        let outcome = self.handle.wait_with_notice(member.timeout, true, |state, may_sleep| {
            let (driver, io) = state.driver::<GroupDriver>(self.driver);
            let (router, mut network) = driver.parts(io);
            let advance = if let Some(call) = &mut call {
                router.advance_on_slots(&mut network, call, (input, output), may_sleep)
            } else {
                let (lengths, blocks) = ((input.map(<[u8]>::len), output.len()), Blocks::default());
                let request = Request { operation, data_type, lengths, blocks };
                router.start_on_slots(&mut network, &request, input.unwrap_or(output)).map(|started| {
                    call = started;
                    (if call.is_some() { Advance::Moved } else { Advance::Done }, false)
                })
            };
            if matches!(advance, Ok((_, true))) {
                let now = time::now();
                io.transmit(now);
                is_pending = self.has_unsent(state, now);
            }
            state.may_skip_turn = matches!(advance, Ok((Advance::Moved | Advance::Waiting, _)));
            Ok(step(advance.map(|(advance, _)| advance)))
        })?;
        self.conclude(member, outcome, call.as_ref().and_then(|call| call.awaited), is_pending).map(|()| call.is_some())
    }

    /// Turns the reactor until `look` is done. With `None`, it has given the router work.
    #[inline]
    pub fn drive(
        &self,
        member: Member,
        mut look: impl FnMut(&mut Router, &mut GroupNetwork<'_>) -> Result<Option<Advance>, GroupError>,
    ) -> Result<()> {
        let mut is_pending = false;
        let outcome = self.handle.wait(member.timeout, true, |state| {
            let (driver, io) = state.driver::<GroupDriver>(self.driver);
            let advance = loop {
                let (router, mut network) = driver.parts(io);
                if let Some(advance) = look(router, &mut network).transpose() {
                    break advance;
                }
                let now = time::now();
                driver.advance(io, now, false);
                io.transmit(now);
            };
            is_pending = advance == Ok(Advance::Done) && self.has_unsent(state, time::now());
            Ok(step(advance))
        })?;
        self.conclude(member, outcome, None, is_pending)
    }

    /// The same for work that the router has, but the end of `timeout` is no failure.
    pub fn watch(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut Router) -> Result<Advance, GroupError>,
    ) -> Result<Outcome<Result<(), GroupError>>> {
        let outcome = self.handle.wait(timeout, true, |state| {
            let (driver, io) = state.driver::<GroupDriver>(self.driver);
            Ok(step(look(driver.parts(io).0)))
        })?;
        if matches!(outcome, Outcome::Done(Ok(()))) {
            self.flush()?;
        }
        Ok(outcome)
    }

    #[inline]
    fn conclude(
        &self,
        member: Member,
        outcome: Outcome<Result<(), GroupError>>,
        awaited: Option<usize>,
        is_pending: bool,
    ) -> Result<()> {
        let failure = match outcome {
            Outcome::Done(Ok(())) => return if is_pending { self.flush() } else { Ok(()) },
            Outcome::Done(Err(error)) => Outcome::Done(error),
            Outcome::TimedOut => Outcome::TimedOut,
            Outcome::Cancelled => Outcome::Cancelled,
        };
        Err(self.fail(member, failure, awaited))
    }

    /// Otherwise a neighbour would wait for the progress thread's first turn.
    fn flush(&self) -> Result<()> {
        let mut turns = 0..FLUSHES;
        let flush = |state: &mut State| {
            Ok(if turns.next().is_some() && self.has_unsent(state, time::now()) { Step::Moved } else { Step::Done(()) })
        };
        self.handle.wait(Duration::ZERO, false, flush).map(drop)
    }

    fn has_unsent(&self, state: &State, now: Instant) -> bool {
        self.contexts
            .iter()
            .any(|context| state.io.devices[context.id()].deadline.is_some_and(|deadline| deadline <= now))
    }

    /// Ends every group of every rank.
    pub fn end(&self, cause: Cause) -> Result<()> {
        self.with_router(|router, network| router.links().end(network, cause))?;
        self.say_last_words();
        Ok(())
    }

    /// Closes the links, for which it waits `timeout`.
    pub fn leave(&self, member: Member, timeout: Duration) -> Result<()> {
        self.with_router(|router, network| router.leave(network))?;
        self.conclude(member, self.wait_until_closed(timeout, true)?, None, false)?;
        self.finish_relaying(member.timeout)
    }

    /// Ranks whose packets pass through this one can go on for as long as an operation may wait.
    fn finish_relaying(&self, patience: Duration) -> Result<()> {
        const REASON: &str = "rank 0 relays the tcp link for ranks that have not left the group; close it last";
        let (mut is_relaying, mut is_cancelled) = (false, false);
        let mut wait = |timeout| {
            let deadline = Deadline::after(timeout);
            while let Some(left) = deadline.left() {
                self.handle.reactor.turn_until(left.min(interrupt::PERIOD), |state| {
                    let selector = |context: &Context| state.io.devices[context.id()].opened.device.selector();
                    is_relaying = self.contexts.iter().filter_map(selector).any(LinkSelector::is_relaying);
                    !is_relaying
                });
                is_cancelled = is_relaying
                    && (self.handle.is_cancelled.swap(false, Ordering::Relaxed) || interrupt::check().is_err());
                if !is_relaying || is_cancelled {
                    return false;
                }
            }
            true
        };
        if wait(LAST_WORDS) {
            note!(Warn, "{REASON}");
            wait(patience.saturating_sub(LAST_WORDS));
        }
        match (is_cancelled, is_relaying) {
            (true, _) => Err(Error::Cancelled),
            (_, true) => Err(Error::Timeout { after: patience, reason: REASON.into() }),
            _ => Ok(()),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    fn wait_until_closed(&self, timeout: Duration, stops_at_fault: bool) -> Result<Outcome<Result<(), GroupError>>> {
        self.handle.wait(timeout, false, |state| {
            Ok(state.with_driver(self.driver, |driver: &mut GroupDriver, io| {
                let (router, mut network) = driver.parts(io);
                router.progress(&mut network, time::now());
                match router.fault() {
                    Some(fault) if stops_at_fault => Step::Done(Err(fault.into())),
                    _ => router.is_closed().then_some(Ok(())).into(),
                }
            }))
        })
    }

    /// Ends the group, unless it has ended, and says why. `awaited` is for an operation that the router does not know.
    #[cold]
    pub fn fail(&self, member: Member, outcome: Outcome<GroupError>, awaited: Option<usize>) -> Error {
        let ended = self.with_router(|router, network| match outcome {
            Outcome::TimedOut if awaited.is_some() => router.links().time_out(network, awaited),
            Outcome::TimedOut => router.time_out(network, member.id),
            Outcome::Cancelled => _ = router.links().end(network, Cause::Cancelled),
            Outcome::Done(_) => {}
        });
        self.say_last_words();
        let explained = ended.and_then(|()| {
            self.call(|driver, _| {
                let fault = driver.router.as_ref().and_then(Router::fault);
                let explanation = match outcome {
                    Outcome::Done(GroupError::Misuse(mistake)) => mistake.into(),
                    _ => fault.map(|fault| self.explain(driver, fault)).unwrap_or_default(),
                };
                Ok(Error::Group { fault, explanation })
            })
        });
        explained.unwrap_or_else(|error| error)
    }

    fn say_last_words(&self) {
        if !self.has_said_last_words.load(Ordering::Relaxed) {
            // A dead neighbour takes none, and the reactor goes on with the rest.
            _ = self.wait_until_closed(LAST_WORDS, false);
            self.has_said_last_words.store(true, Ordering::Relaxed);
        }
    }

    fn explain(&self, driver: &mut GroupDriver, fault: Fault) -> String {
        let (Cause::Link { peer, cable, trouble }, Some(router)) = (fault.cause, &mut driver.router) else {
            return fault.to_string();
        };
        let links = router.links();
        let mut between = self.cables.iter().filter(|cable| cable.joins(fault.rank, peer));
        let link = between.nth(cable).map(|cable| format!(" (that link joins {cable})")).unwrap_or_default();
        let says_more = matches!(trouble, Trouble::Device | Trouble::Protocol | Trouble::Loss);
        let detail = links.detail().filter(|detail| says_more || matches!(detail, ChannelError::Unanswered(_)));
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        let refusal = driver.equipment.refusal.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
        let stop = driver.stop.filter(|_| trouble == Trouble::Silent).map(|(_, length)| {
            let rank = links.shape().rank();
            format!(
                "; rank {rank} had itself been stopped for at least {length:.1?}, so the others may have given it up"
            )
        });
        format!("{fault}{link}{detail}{refusal}{}", stop.unwrap_or_default())
    }
}

#[inline]
fn step(advance: Result<Advance, GroupError>) -> Step<Result<(), GroupError>> {
    match advance {
        Ok(Advance::Moved) => Step::Moved,
        Ok(Advance::Waiting) => Step::Waiting,
        done => Step::Done(done.map(drop)),
    }
}

impl Drop for GroupHandle {
    fn drop(&mut self) {
        // It fails only in a forked child.
        _ = self.call(|driver, _| Ok(driver.topic.take()));
    }
}
