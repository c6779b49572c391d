//! Runs verbcore and its peers in interleaved rounds, and prints the ratios of their medians.
//!
//! A trial starts contenders, each as processes of its own. Those that no stock tool can play are
//! this program again, as `work`. It expects the `verbcore` command beside itself.

mod contenders;
mod disturbance;
mod handoff;
mod place;
mod plot;
mod process;
mod rounds;
mod statistics;
mod table;
mod trials;
mod work;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use disturbance::Ticks;
use handoff::Handoff;
use rounds::Rounds;
use table::{Row, Table};
use trials::TRIALS;

/// Compares verbcore with its peers on CPUs 0 and 1, and fails if it misses a target
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Arguments {
    /// How often each contender runs
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Count only runs in which a cache line passes between the CPUs in about this time [default: as at the start]
    #[arg(long, value_name = "NS", value_parser = clap::value_parser!(u16).range(1..))]
    handoff: Option<u16>,
    /// Show each command that it runs, and what that prints
    #[arg(long)]
    verbose: bool,
    /// The default is all
    #[arg(value_name = "TRIAL", value_parser = PossibleValuesParser::new(TRIALS.iter().map(|trial| trial.name)))]
    trials: Vec<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Be one process of a contender, for instance under a profiler
    #[command(subcommand)]
    Work(work::Work),
    /// The part of the trial `guest` that runs inside it
    #[command(hide = true)]
    InGuest { rounds: usize },
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    match arguments.command {
        Some(Command::Work(work)) => work.run()?,
        Some(Command::InGuest { rounds }) => trials::guest::inside(Rounds::at_any_distance(rounds))?,
        None => return compare(&arguments),
    }
    Ok(ExitCode::SUCCESS)
}

fn compare(arguments: &Arguments) -> Result<ExitCode> {
    process::set_verbose(arguments.verbose);
    let is_chosen = |name| arguments.trials.is_empty() || arguments.trials.iter().any(|chosen| chosen == name);
    let handoff = arguments.handoff.map_or_else(Handoff::usual, |nanos| Ok(Handoff(nanos.into())))?;
    let (rounds, mut table) = (Rounds { count: arguments.rounds.into(), handoff: Some(handoff) }, Table::default());
    for trial in TRIALS.iter().filter(|trial| is_chosen(trial.name)) {
        let (start, ticks) = (Instant::now(), Ticks::now()?);
        // One that breaks does not cost the figures of the others.
        table.extend((trial.run)(rounds).unwrap_or_else(|error| {
            eprintln!("{} failed: {error:#}", trial.name);
            vec![Row::failed(trial.name)]
        }));
        eprintln!("{} took {:.0} s", trial.name, start.elapsed().as_secs_f64());
        let others = Ticks::now()?.share_of_others(ticks);
        if others > 0.05 {
            eprintln!("warning: other programs took {:.0}% of the two CPUs, so do not trust its times", 100.0 * others);
        }
    }
    println!(
        "{table}\nRuns count at a hand-off of about {handoff}, and those of `guest`, `idle` and the paths at any."
    );
    Ok(if table.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
