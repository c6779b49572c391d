//! The `verbcore` command.

mod bench;
mod conformance;
mod device_argument;
mod devices;
mod doctor;
mod explain;
mod group;
mod host;
mod pattern;
mod ping;
mod pipe;
mod run;
mod sink;
mod stdio;
mod units;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// RDMA that connects by itself, explains its failures, and runs without RDMA hardware.
#[derive(Parser)]
#[command(name = "verbcore", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Move checked data between two processes, and time it
    Bench(bench::Arguments),
    /// Run the conformance suite between two hosts
    #[command(hide = true)]
    Conformance(conformance::Arguments),
    /// List this host's ports and their GID tables
    Devices(devices::Arguments),
    /// Explain which port and GID would be used, for this host or for saved tables
    Doctor(doctor::Arguments),
    /// Name the faults in a capture of RoCEv2, and summarise its flows
    Explain(explain::Arguments),
    /// Check and time collectives, as one rank under a launcher or as several local processes
    Group(group::Arguments),
    /// Be the other end of ibv_rc_pingpong, ibv_uc_pingpong, ibv_ud_pingpong or rping
    Ping(ping::Arguments),
    /// Copy one side's standard input to the other's standard output
    Pipe(pipe::Arguments),
    /// Run an unmodified RDMA program on a software device, with no hardware, module or root
    Run(run::Arguments),
    /// Receive from a sender that is configured by hand, and say what arrives and why packets are dropped
    Sink(sink::Arguments),
}

/// A mistake in the command line that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// A failure that the user has already been told about.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.is::<Reported>() {
                tell(format_args!("{error:#}"));
            }
            let is_usage = error.is::<Usage>()
                || matches!(
                    error.downcast_ref(),
                    Some(verbcore::Error::Setting { .. } | verbcore::Error::Launch { .. })
                );
            ExitCode::from(if is_usage { WRONG_USAGE } else { FAILED })
        }
    }
}

fn run() -> anyhow::Result<()> {
    let arguments = match parse_arguments() {
        Ok(arguments) => arguments,
        // Help and the version are results like any other.
        Err(text) if !text.use_stderr() => return stdio::check_output().and_then(|()| Ok(text.print()?)),
        Err(help) if help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => help.exit(),
        Err(error) => return Err(Usage(one_line(&error)).into()),
    };
    if !matches!(&arguments.command, Command::Pipe(pipe) if pipe.is_sender())
        && !matches!(arguments.command, Command::Run(_))
    {
        stdio::check_output()?;
    }
    match arguments.command {
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Conformance(arguments) => conformance::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Group(arguments) => group::run(&arguments),
        Command::Ping(arguments) => ping::run(&arguments),
        Command::Pipe(arguments) => pipe::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Sink(arguments) => sink::run(&arguments),
    }
}

/// Every word that a flag takes may be in any letter case.
fn parse_arguments() -> Result<Arguments, clap::Error> {
    let in_any_case = |flag: clap::Arg| {
        let takes_value = flag.get_action().takes_values();
        flag.ignore_case(takes_value)
    };
    let parser = Arguments::command().mut_subcommands(|command| command.mut_args(in_any_case));
    Arguments::from_arg_matches(&parser.try_get_matches()?)
}

/// The cause and any tip, without the usage text that follows them.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_cause = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more information");
    let words: Vec<_> = text.lines().take_while(is_cause).flat_map(str::split_whitespace).skip(1).collect();
    format!("{}; see --help", words.join(" ").replace(" tip:", ";"))
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives that being closed, and makes
/// one write, so that another process's line cannot land inside it.
fn tell(message: std::fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("verbcore: {message}\n").as_bytes());
}
