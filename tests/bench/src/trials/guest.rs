//! The software device and Soft-RoCE, in one emulated guest.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::MIB;
use crate::contenders::{Load, Pattern, command, perftest, worker};
use crate::process::{Cpus, Job};
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};

const RXE: &str = "rxe0";

pub fn run(rounds: Rounds) -> Result<Vec<Row>> {
    // The first boot also fetches the kernel.
    let seconds = 180 + 30 * rounds.count as u64;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lab/rxe-vm");
    let job = Job::within(Duration::from_secs(seconds), script, Cpus::Both).words(format!("--timeout {seconds}"));
    let program = std::env::current_exe()?;
    let job = job.argument(format!("{} in-guest {}", shlex::try_quote(&program.to_string_lossy())?, rounds.count));
    let rates: [Sample; 3] = worker::parse(&job.output()?)?;
    let [soft, on_rxe, stock] = rates.map(|rate| rate.scaled(MIB as f64 / 1e6));
    let row = |work, ours, target| Row::ratio(work, ours, ("`ib_write_bw` on rxe", &stock), Target::AtLeast(target));
    Ok(vec![
        row("In a guest, 1 MiB WRITE on the software device, MB/s", &soft, 1.0),
        row("In a guest, 1 MiB WRITE on rxe, MB/s", &on_rxe, 0.95),
    ])
}

/// Prints the rates for `run`.
pub fn inside(rounds: Rounds) -> Result<()> {
    let load = Load { pattern: Pattern::Stream, size: MIB, seconds: 1.0 };
    let rates =
        rounds.sample([&|| command::bench("soft", "write", load), &|| command::bench(RXE, "write", load), &|| {
            perftest::write_bandwidth(Some(RXE), MIB, 100)
        }])?;
    println!("{}", serde_json::to_string(&rates)?);
    Ok(())
}
