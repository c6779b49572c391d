//! Counts the engine's instructions.

use anyhow::{Context, Result};

use crate::process::{Cpus, Job, beside_this_program};

/// For one message. The two runs have the same set-up, so it cancels.
///
/// The longer run's profile stays beside this program, for `callgrind_annotate`.
pub fn instructions() -> Result<f64> {
    const FEW: u32 = 1_000;
    const MANY: u32 = 21_000;
    let few = count(FEW)?;
    Ok((count(MANY)? - few) / f64::from(MANY - FEW))
}

fn count(messages: u32) -> Result<f64> {
    let profile = beside_this_program("engine.callgrind")?;
    let job = Job::new("valgrind", Cpus::Both).words("--tool=callgrind");
    let job = job.argument(format!("--callgrind-out-file={}", profile.display())).argument(std::env::current_exe()?);
    job.words(format!("work engine --messages {messages}")).output()?;
    total(&std::fs::read_to_string(&profile)?).with_context(|| format!("{} has no total", profile.display()))
}

fn total(profile: &str) -> Option<f64> {
    profile.lines().find_map(|line| line.strip_prefix("totals:")?.trim().parse().ok())
}

#[test]
fn the_total_is_found() {
    assert_eq!(total("events: Ir\nfn=(1) main\n0 12\n\ntotals: 4711\n"), Some(4711.0));
    assert_eq!(total("events: Ir\n"), None);
}
