//! `verbcore group`: checks and times collectives.

mod case;
mod local;
mod reference;
mod report;
mod types;

use std::time::Duration;

use anyhow::{Result, bail};
use verbcore::Group;
use verbcore::group::{Launch, MAX_RANKS, Topology};

use crate::device_argument::DeviceArgument;
use crate::units::{parse_size, parse_time};
use crate::{Reported, Usage, tell};
use case::{Case, Op};
use local::OtherRanks;
use types::Types;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    Mesh,
    Ring,
    Switched,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: DeviceArgument,
    /// Run this many ranks as processes on this host, instead of one under a launcher
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_RANKS as i64))]
    local: Option<u16>,
    /// How the ranks are joined [default: a mesh if the cables allow one, and there are at most 64]
    #[arg(long, value_enum)]
    topology: Option<Layout>,
    /// What to run
    #[arg(long, value_name = "NAME", value_enum, default_value = "all-reduce")]
    op: Op,
    /// bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, complex64, or all. Names such as float32, int8 and half work too
    #[arg(long, value_name = "NAME", value_parser = Types::parse, default_value = "f32")]
    dtype: Types,
    /// The bytes a rank: of its buffer, or of its block where the buffer has one for each rank
    #[arg(long, value_name = "N", value_parser = parse_size, default_value = "1MiB")]
    size: u32,
    /// How long each case is timed, such as 2, 30s or 500ms [default: 1s, shared between the cases]
    #[arg(long, value_name = "S", value_parser = parse_time)]
    seconds: Option<Duration>,
    /// Print one JSON object for each result
    #[arg(long)]
    json: bool,
    /// A process that `--local` started
    #[arg(long, hide = true)]
    started_locally: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (mut options, cases) = (arguments.device.options()?, cases(arguments)?);
    if arguments.local.is_some() {
        // These ranks start together, so one that is late has failed.
        options.set_timeout(options.timeout);
    }
    let with_topology = |mut launch: Launch| {
        let wanted = arguments.topology.map(|layout| match layout {
            Layout::Mesh => Topology::Mesh,
            Layout::Ring => Topology::Ring,
            Layout::Switched => Topology::Switched,
        });
        launch.topology = wanted.or(launch.topology);
        launch
    };
    let Some(size) = arguments.local.filter(|_| !arguments.started_locally) else {
        let launch =
            if arguments.started_locally { local::launch(|name| std::env::var_os(name)) } else { Launch::from_env() };
        let joined = Group::join_reporting(&with_topology(launch?), &options, |line| {
            if !arguments.started_locally {
                tell(format_args!("{line}"));
            }
        });
        let outcome = joined.map_err(Into::into).and_then(|it| run_cases(it, &cases, arguments));
        // Rank 0 is told the cause, and says it once.
        let is_told = |error: &anyhow::Error| arguments.started_locally && error.is::<verbcore::Error>();
        return outcome.map_err(|error| if is_told(&error) { Reported.into() } else { error });
    };
    let (listener, launch, others) = OtherRanks::start(size.into(), &options)?;
    run_cases(Group::lead(listener, &with_topology(launch), &options)?, &cases, arguments)?;
    others.finish(options.timeout)
}

fn cases(arguments: &Arguments) -> Result<Vec<Case>, Usage> {
    let Arguments { op, dtype: Types(types), size, .. } = *arguments;
    if let [only] = types
        && !(size as usize).is_multiple_of(only.size())
        && op != Op::Barrier
    {
        return Err(Usage(format!("--size must be a multiple of {}, the bytes of one {only}", only.size())));
    }
    let of_op = |op: Op| {
        let (types, size) = if op == Op::Barrier { (&types[..1], 0) } else { (types, size as usize) };
        types.iter().map(move |&data_type| Case { op, data_type, size: size - size % data_type.size() })
    };
    Ok(op.each().flat_map(of_op).collect())
}

fn run_cases(mut group: Group, cases: &[Case], arguments: &Arguments) -> Result<()> {
    if !arguments.started_locally {
        tell(format_args!("this is {}", group.description()));
    }
    let (time, mut wrong) = (arguments.seconds.unwrap_or(Duration::from_secs(1) / cases.len() as u32), 0);
    for (number, case) in cases.iter().enumerate() {
        let outcome = case.run(&mut group, time)?;
        wrong += usize::from(!outcome.verified);
        if group.rank() == 0 {
            report::print(&outcome, arguments.json, number == 0)?;
        }
    }
    group.close()?;
    if wrong > 0 {
        bail!("{wrong} of {} cases gave wrong data", cases.len());
    }
    Ok(())
}
