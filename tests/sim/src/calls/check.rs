//! Runs many scripts on a vendor's device, and shrinks the first that fails.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use verbcore_core::qp::QpState;
use verbcore_core::vendor::{Hardware, VendorDevice, storage_size};
use verbcore_core::verbs::Device;

use super::model::Model;
use super::{Call, Calls};
use crate::Failure;
use crate::violation::Verdict;

/// What the scripts made a device do. One that fails every request breaks no rule, so look at `successes`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reached {
    /// The states that queue pairs were seen in.
    pub states: HashSet<QpState>,
    /// How many requests completed with success.
    pub successes: usize,
    /// How many failed or were flushed.
    pub failures: usize,
}

type Outcome = Result<Reached, Box<Failure<(), Call>>>;

/// What to do with a new model.
type Trial<'a> = &'a dyn Fn(Model<'_>) -> Verdict<Reached>;

/// The random scripts that these seeds stand for.
pub fn seeded(seeds: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Calls> {
    seeds.into_iter().map(|seed| Calls::from_seed(seed).expect("any bytes are a script"))
}

/// [Runs](super::run) each script on a new device, and then tries each limit in the capabilities on one more.
///
/// The first script that fails or panics is shrunk, which takes some hundreds of devices. Only one exists at a time.
pub fn check<D: Device>(scripts: impl IntoIterator<Item = Calls>, new_device: impl Fn() -> D) -> Outcome {
    check_each(scripts, |trial| try_on(new_device(), trial))
}

/// [`check`], with each new driver in a [`VendorDevice`].
pub fn check_driver<H: Hardware>(scripts: impl IntoIterator<Item = Calls>, new_driver: impl Fn() -> H) -> Outcome {
    check_each(scripts, |trial| {
        let driver = new_driver();
        let mut storage = Box::new_uninit_slice(storage_size(&driver.info().capabilities));
        try_on(VendorDevice::new(&mut storage, driver, 1)?, trial)
    })
}

fn check_each(
    scripts: impl IntoIterator<Item = Calls>,
    on_new_device: impl Fn(Trial<'_>) -> Verdict<Reached>,
) -> Outcome {
    let run = |script: &Calls| script.check(|script, _| on_new_device(&|model| model.run(&script.steps)));
    let mut total = Reached::default();
    for script in scripts {
        let reached = run(&script).map_err(|mut failure| {
            while let Some(simpler) = simpler_scripts(&failure.script).iter().find_map(|script| run(script).err()) {
                failure = simpler;
            }
            failure
        })?;
        total.states.extend(reached.states);
        total.successes += reached.successes;
        total.failures += reached.failures;
    }
    // The limits come last, because their failure has no steps to show.
    let no_steps = Calls { seed: 0, setup: (), steps: Vec::new() };
    no_steps.check(|_, _| on_new_device(&|model| model.try_limits())).map(|_| total)
}

/// What dropping single steps misses: two that go together, as creating and destroying do, and one request of a list.
fn simpler_scripts(script: &Calls) -> Vec<Calls> {
    let mut scripts = Vec::new();
    for (step, call) in script.steps.iter().enumerate() {
        for earlier in 0..step {
            let mut simpler = script.clone();
            simpler.steps.remove(step);
            simpler.steps.remove(earlier);
            scripts.push(simpler);
        }
        if let Call::PostSend(qp, works) = call
            && works.len() > 1
        {
            for index in 0..works.len() {
                let mut simpler = script.clone();
                simpler.steps[step] = Call::PostSend(*qp, [&works[..index], &works[index + 1..]].concat());
                scripts.push(simpler);
            }
        }
    }
    scripts
}

/// A driver that has panicked may do so again when it is dropped. During unwinding, that would abort the process.
fn try_on(mut device: impl Device, trial: Trial<'_>) -> Verdict<Reached> {
    let outcome = catch_unwind(AssertUnwindSafe(|| trial(Model::new(&mut device)?)));
    let dropped = catch_unwind(AssertUnwindSafe(|| drop(device)));
    let reached = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    dropped.map_or_else(|panic| resume_unwind(panic), |()| Ok(reached))
}
