//! Interleaves contenders, because figures that cross cores drift severalfold within minutes.

use std::cell::Cell;

use anyhow::Result;

use crate::handoff::Handoff;
use crate::statistics::Sample;

#[derive(Clone, Copy)]
pub struct Rounds {
    pub count: usize,
    /// If there is one, a run at another distance is repeated.
    pub handoff: Option<Handoff>,
}

/// Runs once, and returns its figure.
pub type Contender<'a, T = f64> = &'a dyn Fn() -> Result<T>;

impl Rounds {
    pub fn at_any_distance(count: usize) -> Self {
        Self { count, handoff: None }
    }

    /// What each contender returned in each round. They take turns at going first.
    pub fn collect<T, const N: usize>(self, contenders: [Contender<'_, T>; N]) -> Result<[Vec<T>; N]> {
        let mut results = [const { Vec::new() }; N];
        let runs = [const { Cell::new(0) }; N];
        for round in 0..self.count {
            for turn in (0..N).map(|turn| (round + turn) % N) {
                let run = || contenders[turn]().inspect(|_| runs[turn].update(|count| count + 1));
                results[turn].push(self.handoff.map_or_else(run, |handoff| handoff.keep(Handoff::measure, run))?);
            }
        }
        let repeats = runs.map(|runs| runs.get() - self.count);
        if repeats.iter().any(|count| *count > 0) {
            eprintln!("the CPUs moved, so the contenders ran again {repeats:?} times");
        }
        Ok(results)
    }

    pub fn sample<const N: usize>(self, contenders: [Contender<'_>; N]) -> Result<[Sample; N]> {
        Ok(self.collect(contenders)?.map(Sample::from_iter))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    #[test]
    fn each_contender_runs_once_a_round_and_the_first_place_moves_on() {
        let calls = Cell::new(0);
        let count = || Ok(calls.replace(calls.get() + 1));
        assert_eq!(
            super::Rounds::at_any_distance(3).collect([&count, &count, &count]).unwrap(),
            [[0, 5, 7], [1, 3, 8], [2, 4, 6]]
        );
    }
}
