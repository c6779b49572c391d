//! Drives the core's group on this host's devices, and explains its faults.

use std::time::Duration;

use verbcore_core::group::{self, Advance, Cause, DataType, Fault, GroupError, Neighbour, Operation, Shape, Trouble};
use verbcore_core::types::Instant;

use super::cabling::Cable;
use super::fabric::{self, Fabric};
use crate::spin::{self, YIELD};
use crate::{Canceller, Context, Error, Options, Result};

/// A wait looks this often whether it was cancelled.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// How long a rank goes on after a fault, so that the news leaves even if the program exits at once.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) type Core = group::Group<Vec<Neighbour>, Vec<u8>>;

pub(super) struct Engine {
    fabric: Fabric,
    core: Core,
    /// Those of all ranks, to name the one that fails.
    cables: Vec<Cable>,
    close_timeout: Duration,
    /// After this long, a silent rank is dead.
    silence: Duration,
    /// When this process last came back from a long stop, and how long that was.
    stop: Option<(Instant, Duration)>,
    /// When the core next needs `progress`.
    due: Option<Instant>,
    has_said_last_words: bool,
}

/// Why a wait was cut short.
enum Interruption {
    TimedOut,
    Cancelled,
    Failed(GroupError),
}

impl Engine {
    pub fn new(fabric: Fabric, core: Core, cables: Vec<Cable>, options: &Options) -> Self {
        let (close_timeout, silence, due) = (options.timeout, options.channel.timeout, Some(fabric.now()));
        Self { fabric, core, cables, close_timeout, silence, stop: None, due, has_said_last_words: false }
    }

    pub fn shape(&self) -> &Shape {
        self.core.shape()
    }

    pub fn contexts(&self) -> &[Context] {
        &self.fabric.contexts
    }

    pub fn run(
        &mut self,
        operation: Operation,
        data_type: DataType,
        (input, output): (Option<&[u8]>, &mut [u8]),
        timeout: Duration,
        canceller: &Canceller,
    ) -> Result<()> {
        let lengths = (input.map(<[u8]>::len), output.len());
        let started = self.core.start(&mut self.fabric, operation, data_type, lengths);
        let outcome = started
            .map_err(Interruption::Failed)
            .and_then(|()| self.wait(timeout, Some(canceller), |core, devices| core.advance(devices, input, output)));
        match outcome {
            Ok(()) => self.fabric.flush(),
            Err(interruption) => return Err(self.fail(interruption)),
        }
        Ok(())
    }

    pub fn refuse(&mut self) {
        self.core.refuse(&mut self.fabric);
        self.say_last_words();
    }

    pub fn leave(&mut self, gives_up: bool) -> Result<()> {
        if gives_up {
            self.core.cancel(&mut self.fabric);
        }
        self.core.leave(&mut self.fabric);
        self.wait_until_closed(self.close_timeout, true).map_err(|interruption| self.fail(interruption))
    }

    /// Does what is due between calls, and says how long the thread may sleep.
    pub fn tend(&mut self) -> Duration {
        self.fabric.arm();
        let now = self.fabric.now();
        let has_news = self.turn(now);
        self.due = self.core.progress(&mut self.fabric, now);
        if has_news { Duration::ZERO } else { self.sleep_limit(now) }
    }

    /// Moves packets and hands out completions. Returns whether there were any.
    #[inline]
    fn turn(&mut self, now: Instant) -> bool {
        let core = &mut self.core;
        let polled = self.fabric.poll(|devices, device, completion| core.handle(devices, device, completion));
        let has_news = polled.unwrap_or_else(|(device, error)| {
            core.fail_device(&mut self.fabric, device, error);
            false
        });
        if let Some(due) = self.due.filter(|due| *due <= now) {
            self.look_for_stop(now, now.since(due));
            self.due = self.core.progress(&mut self.fabric, now);
        }
        has_news
    }

    /// Neighbours that gave this process up may have exited without a word, and then they look dead in turn.
    fn look_for_stop(&mut self, now: Instant, lateness: Duration) {
        if self.core.fault().is_none() {
            let recent = self.stop.filter(|(end, _)| now.since(*end) / 2 <= self.silence);
            self.stop = (lateness >= self.silence / 2).then_some((now, lateness)).or(recent);
        }
    }

    fn sleep_limit(&self, now: Instant) -> Duration {
        self.fabric.sleep_limit().min(self.due.map_or(Duration::MAX, |due| due.since(now)))
    }

    /// Calls `step` until it is done. `timeout` counts from the last time that it moved.
    #[inline]
    fn wait(
        &mut self,
        timeout: Duration,
        canceller: Option<&Canceller>,
        mut step: impl FnMut(&mut Core, &mut Fabric) -> Result<Advance, GroupError>,
    ) -> Result<(), Interruption> {
        let (mut times, mut has_news) = (None, true);
        loop {
            let advance = step(&mut self.core, &mut self.fabric).map_err(Interruption::Failed)?;
            if advance == Advance::Done {
                return Ok(());
            }
            let now = self.fabric.now();
            let (moved_at, busy_at) = times.get_or_insert((now, now));
            if advance == Advance::Moved {
                (*moved_at, *busy_at) = (now, now);
            } else if has_news {
                *busy_at = now;
            }
            if canceller.is_some_and(Canceller::take) {
                return Err(Interruption::Cancelled);
            }
            let (idle, left) = (now.since(*busy_at), timeout.checked_sub(now.since(*moved_at)));
            let left = left.ok_or(Interruption::TimedOut)?;
            if idle >= YIELD {
                // Before the last look, or a completion could slip between the two.
                self.fabric.arm();
            }
            let had_fault = self.core.fault().is_some();
            has_news = self.turn(now) || had_fault != self.core.fault().is_some();
            if !has_news && idle >= YIELD {
                fabric::sleep(&self.fabric.contexts, None, self.sleep_limit(now).min(left).min(LONGEST_SLEEP));
            } else if !has_news {
                spin::pause(idle);
            }
        }
    }

    fn wait_until_closed(&mut self, timeout: Duration, stops_at_fault: bool) -> Result<(), Interruption> {
        self.wait(timeout, None, |core, fabric| {
            let now = fabric.now();
            core.progress(fabric, now);
            match core.fault() {
                Some(fault) if stops_at_fault => Err(fault.into()),
                _ => Ok(if core.is_closed() { Advance::Done } else { Advance::Waiting }),
            }
        })
    }

    #[cold]
    fn fail(&mut self, interruption: Interruption) -> Error {
        match interruption {
            Interruption::TimedOut => self.core.time_out(&mut self.fabric),
            Interruption::Cancelled => self.core.cancel(&mut self.fabric),
            Interruption::Failed(_) => {}
        }
        self.say_last_words();
        let fault = self.core.fault();
        let explanation = match interruption {
            Interruption::Failed(GroupError::Misuse(mistake)) => mistake.into(),
            _ => fault.map(|fault| self.explain(fault)).unwrap_or_default(),
        };
        Error::Group { fault, explanation }
    }

    fn say_last_words(&mut self) {
        if !std::mem::replace(&mut self.has_said_last_words, true) {
            // A dead neighbour takes none, and the thread goes on with the rest.
            _ = self.wait_until_closed(LAST_WORDS, false);
        }
    }

    fn explain(&self, fault: Fault) -> String {
        let Cause::Link { peer, cable, trouble } = fault.cause else { return fault.to_string() };
        let mut between = self.cables.iter().filter(|cable| cable.joins(fault.rank, peer));
        let link = between.nth(cable).map(|cable| format!(" (that link joins {cable})")).unwrap_or_default();
        let detail =
            self.core.detail().filter(|_| matches!(trouble, Trouble::Device | Trouble::Protocol | Trouble::Loss));
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        let stop = self.stop.filter(|_| trouble == Trouble::Silent).map(|(_, length)| {
            let rank = self.shape().rank();
            format!(
                "; rank {rank} had itself been stopped for at least {length:.1?}, so the others may have given it up"
            )
        });
        format!("{fault}{link}{detail}{}", stop.unwrap_or_default())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // A software device sends the ACK that a queue pair owes when it is destroyed.
        _ = self.core.release(&mut self.fabric);
    }
}
