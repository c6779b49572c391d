//! `verbcore bench`: times an operation, and then checks a burst of the same.

mod control;
mod lane;
mod pattern;
mod plan;
mod processes;
mod report;
mod timed;
mod verify;

use anyhow::{Context as _, Result, bail};
use control::Control;
use lane::Lane;
use plan::{Case, Choices};
use processes::{OtherEnd, Pins};
use report::{Outcome, Report};
use verbcore::{Context, Device, DeviceChoice, Listener, Options, Peer};

use crate::{Reported, tell};

#[derive(clap::Args)]
#[command(after_help = "With no address it runs both ends. With no options it runs a short sweep.\n\
    Where the two sides choose differently, the connecting side wins.")]
pub struct Arguments {
    /// Wait for the other side at HOST[:PORT]
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<String>,
    /// Call the other side at HOST[:PORT]
    #[arg(long, value_name = "ADDR")]
    connect: Option<String>,
    #[command(flatten)]
    choices: Choices,
    /// Pin the listening side to CPU A, and the connecting side to CPU B
    #[arg(long, value_name = "A,B")]
    pin: Option<Pins>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// auto or soft [default: VERBCORE_DEVICE, or auto]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// This is the second process of a run on one machine, for which the first speaks.
    #[arg(long, hide = true, requires = "connect")]
    second_process: bool,
}

/// The side that connects starts every operation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Initiator,
    Target,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = Options::from_env()?;
    if let Some(device) = &arguments.device {
        options.device = device.parse::<DeviceChoice>()?;
    }
    arguments.choices.cases()?;
    let role = if arguments.connect.is_some() { Role::Initiator } else { Role::Target };
    if let Some(pins) = arguments.pin {
        pins.apply(role, arguments.listen.is_none() && role == Role::Target)?;
    }

    let (peer, _other_end) = match (&arguments.listen, &arguments.connect) {
        (_, Some(address)) => (Peer::connect(address, &options)?, None),
        (Some(address), _) => {
            let mut listener = Listener::bind(address, &options)?;
            if address.ends_with(":0") || std::io::IsTerminal::is_terminal(&std::io::stderr()) {
                tell(format_args!("listening on {}", listener.address()));
            }
            (listener.accept()?, None)
        }
        (None, None) => OtherEnd::start(arguments, &options).map(|(peer, child)| (peer, Some(child)))?,
    };
    let mut control = Control::new(peer, options.timeout);
    match run_cases(arguments, role, &mut control) {
        Err(error) if control.give_up(&error) && arguments.second_process => Err(Reported.into()),
        outcome => outcome,
    }
}

fn run_cases(arguments: &Arguments, role: Role, control: &mut Control) -> Result<()> {
    let mut context = control.peer.open()?;
    let theirs = control.swap(&arguments.choices)?;
    let cases = match role {
        Role::Initiator => arguments.choices.or(theirs).cases()?,
        Role::Target => theirs.or(arguments.choices).cases()?,
    };
    let mut report = (!arguments.second_process).then(|| Report::start(&context, arguments.json, cases.len()));
    for case in cases {
        if let Some(report) = &report {
            report.begin(&case);
        }
        let (outcome, mismatch) = run_case(&mut context, control, case, role).with_context(|| case.to_string())?;
        if let Some(report) = &mut report {
            report.finish(&outcome).context("cannot write the result")?;
        }
        if let Some(mismatch) = mismatch {
            bail!("{case}: the data is wrong: {mismatch}");
        }
    }
    Ok(())
}

/// Also returns what the check found to be wrong.
fn run_case(context: &mut Context, control: &mut Control, case: Case, role: Role) -> Result<(Outcome, Option<String>)> {
    let retransmits = |context: &Context| context.counters().map(|counters| counters.retransmits);
    let before = retransmits(context);
    let mut lane = Lane::open(context.clone(), control, case, role)?;
    let figures = timed::run(&mut lane)?;
    let ours = retransmits(context).zip(before).map(|(after, before)| after - before);
    let (their_figures, theirs): (_, Option<u64>) = lane.control.swap(&(figures, ours))?;
    let mismatch = verify::run(&mut lane)?;
    let outcome = Outcome {
        op: case.op,
        mode: case.mode,
        size: case.size,
        device: context.info().name.to_string(),
        gid_index: lane.gid_index,
        verified: mismatch.is_none(),
        figures: if role == Role::Initiator { figures } else { their_figures },
        retransmits: [ours, theirs].into_iter().flatten().reduce(u64::saturating_add),
    };
    lane.close()?;
    Ok((outcome, mismatch))
}
