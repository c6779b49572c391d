//! The simulator's own tests, and a quick sample of its scenarios.

mod congestion;
mod drivers;
mod faulty_device;
mod faulty_link;
mod network;
mod paths;
mod peers;
mod prediction;
mod reduced;
mod sample;
mod statistics;

use std::fmt::Debug;

use verbcore_sim::arbitrary::Arbitrary;
use verbcore_sim::{Failure, Script, Simulator, Violation};

/// The first seed's failure whose message has `words`. The script must pass without the fault.
fn caught<Setup, Step, T>(
    words: &str,
    run: fn(&Script<Setup, Step>, &mut Simulator) -> Result<T, Violation>,
    plant: impl Fn(&mut Simulator),
) -> Failure<Setup, Step>
where
    Setup: for<'a> Arbitrary<'a> + Clone + Debug,
    Step: for<'a> Arbitrary<'a> + Clone + Debug,
{
    let with_fault = |script: &Script<Setup, Step>, sim: &mut Simulator| {
        plant(sim);
        run(script, sim).err().filter(|violation| violation.0.contains(words)).map_or(Ok(()), Err)
    };
    let failure = (0..2000).find_map(|seed| Script::from_seed(seed).unwrap().check(with_fault).err());
    let failure = *failure.unwrap_or_else(|| panic!("no oracle said {words:?}"));
    failure.script.check(run).map(drop).unwrap();
    assert!(failure.script.steps.len() <= 10, "it did not shrink: {failure}");
    failure
}
