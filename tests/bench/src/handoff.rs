//! How far apart the two CPUs are.
//!
//! A hypervisor moves them every few seconds. Between cores that share a cache and cores that do not, a
//! contender's figure changes severalfold, so a ratio is only true of runs at one distance.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::statistics::Sample;

/// How long a run waits for its distance.
const PATIENCE: Duration = Duration::from_secs(120);
/// CPUs that sleep are placed anew.
const PAUSE: Duration = Duration::from_millis(20);

/// The nanoseconds in which a cache line passes from one CPU to the other.
#[derive(Clone, Copy, Debug)]
pub struct Handoff(pub f64);

impl Handoff {
    /// It takes both CPUs for about 3 ms.
    pub fn measure() -> Result<Self> {
        #[repr(align(128))]
        struct Line(AtomicU64);
        let line = Line(AtomicU64::new(0));
        let [first, second] = thread::scope(|scope| {
            let line = &line.0;
            [0, 1].map(|cpu| scope.spawn(move || pass_back_and_forth(line, cpu))).map(|side| side.join().ok())
        });
        match (first.context("a probe panicked")?, second.context("a probe panicked")?) {
            (Ok(_), Ok(passes)) => Ok(Self(passes.summary().median)),
            (Err(first), Err(second)) => bail!("{first:#}; {second:#}"),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// The median over two seconds. One probe that was disturbed would fit no distance, or two.
    pub fn usual() -> Result<Self> {
        let probe = |_| Self::measure().map(|handoff| handoff.0).inspect(|_| thread::sleep(5 * PAUSE));
        Ok(Self((0..21).map(probe).collect::<Result<Sample>>()?.summary().median))
    }

    /// The kinds of distance are about five times apart.
    fn is_like(self, other: Self) -> bool {
        (0.5..2.0).contains(&(self.0 / other.0))
    }

    /// Repeats `run` until `measure` finds this distance both before and after it. No failure is repeated.
    pub fn keep<T>(self, measure: impl Fn() -> Result<Self>, run: impl Fn() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            let before = measure()?;
            if before.is_like(self) {
                let result = run()?;
                if measure()?.is_like(self) {
                    return Ok(result);
                }
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the CPUs do not stay at a hand-off of {self}; it was last {before}. Try another --handoff"
            );
            thread::sleep(PAUSE);
        }
    }
}

/// CPU 0 makes the count odd, and CPU 1 even. Returns the time of one pass in each burst.
fn pass_back_and_forth(line: &AtomicU64, cpu: usize) -> Result<Sample> {
    const BURSTS: u64 = 41;
    const TRIPS: u64 = 200;
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot run on CPU {cpu}"))?;
    let (began, mut turn) = (Instant::now(), cpu as u64);
    let burst = |_| {
        let start = Instant::now();
        for _ in 0..TRIPS {
            while !(0..100_000).any(|_| line.load(Ordering::Acquire) == turn) {
                ensure!(began.elapsed() < Duration::from_secs(10), "the probe's other CPU does not answer");
            }
            line.store(turn + 1, Ordering::Release);
            turn += 2;
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / (2 * TRIPS) as f64)
    };
    (0..BURSTS).map(burst).collect()
}

impl fmt::Display for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} ns", self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    #[test]
    fn a_run_counts_only_if_the_distance_held_on_both_sides_of_it() {
        let (seen, runs) = (RefCell::new([170.0, 30.0, 160.0, 45.0, 28.0].into_iter()), Cell::new(0));
        let measure = || Ok(Handoff(seen.borrow_mut().next().unwrap()));
        assert_eq!(Handoff(35.0).keep(measure, || Ok(runs.replace(runs.get() + 1))).unwrap(), 1);
        assert_eq!(seen.borrow().len(), 0);
    }

    #[test]
    fn a_failure_is_not_repeated() {
        let outcome = Handoff(35.0).keep(|| Ok(Handoff(35.0)), || -> Result<()> { anyhow::bail!("broken") });
        assert_eq!(outcome.unwrap_err().to_string(), "broken");
    }
}
