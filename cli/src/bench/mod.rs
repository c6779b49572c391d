//! `verbcore bench`: times an operation, and then checks a burst of the same.

mod control;
mod lane;
mod messages;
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
use verbcore::{Context, Device, Peer, Transport};

use crate::device_argument::DeviceArgument;
use crate::{Reported, host};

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
    #[command(flatten)]
    device: DeviceArgument,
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
    let options = arguments.device.options()?;
    arguments.choices.cases()?;
    let role = if arguments.connect.is_some() { Role::Initiator } else { Role::Target };
    if let Some(pins) = arguments.pin {
        pins.apply(role, arguments.listen.is_none() && role == Role::Target)?;
    }

    let (peer, other_end) = match (&arguments.listen, &arguments.connect) {
        (_, Some(address)) => (Peer::connect(address, &options)?, None),
        (Some(address), _) => (host::accept(address, &options)?, None),
        (None, None) => OtherEnd::start(arguments, &options).map(|(peer, child)| (peer, Some(child)))?,
    };
    let mut control = Control::new(peer, options.timeout);
    let outcome = run_cases(arguments, role, &mut control);
    // It goes before the stream closes, or it might add that as a second cause.
    drop(other_end);
    match outcome {
        Err(error) if control.give_up(&error) && arguments.second_process => Err(Reported.into()),
        outcome => outcome,
    }
}

fn run_cases(arguments: &Arguments, role: Role, control: &mut Control) -> Result<()> {
    let mut context = control.peer.open_device()?;
    let theirs = control.swap(&arguments.choices)?;
    let choices = if role == Role::Initiator { arguments.choices.or(theirs) } else { theirs.or(arguments.choices) };
    let has_rc = context.info().capabilities.supports(Transport::Rc);
    let choices = if has_rc { Some(choices) } else { choices.only_send() };
    let cases = choices.with_context(|| format!("{} has only SEND; use --op send", context.info().name))?.cases()?;
    let run_case = if has_rc { run_case } else { messages::run };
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
    let figures = if role == Role::Initiator { figures } else { their_figures };
    let mut outcome = Outcome::new(case, &context.statistics(lane.qp)?, lane.gid_index, mismatch.is_none(), figures);
    outcome.retransmits = [ours, theirs].into_iter().flatten().reduce(u64::saturating_add);
    lane.close()?;
    Ok((outcome, mismatch))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use verbcore::Listener;

    use super::plan::{Mode, Op};
    use super::*;

    /// What the initiator and the target report, when the target expects messages of 61 bytes.
    fn verdicts(op: Op, size_moved: u32) -> [(bool, Option<String>); 2] {
        let side = move |mut peer: Peer, role, size| {
            let case = Case { op, mode: Mode::Bandwidth, size, seconds: Duration::from_millis(1) };
            let (mut context, mut control) = (peer.open_device().unwrap(), Control::new(peer, Duration::from_secs(30)));
            let (outcome, mismatch) = run_case(&mut context, &mut control, case, role).unwrap();
            (outcome.verified, mismatch)
        };
        let mut options = verbcore::Options::default();
        options.device = verbcore::DeviceChoice::Soft;
        let mut listener = Listener::bind("127.0.0.1:0", &options).unwrap();
        let address = listener.address().to_string();
        let initiator =
            std::thread::spawn(move || side(Peer::connect(&address, &options).unwrap(), Role::Initiator, size_moved));
        let target = side(listener.accept().unwrap(), Role::Target, 61);
        [initiator.join().unwrap(), target]
    }

    fn assert_both_find(op: Op, size_moved: u32, fault: &str) {
        for (verified, mismatch) in verdicts(op, size_moved) {
            assert!(!verified && mismatch.as_ref().unwrap().starts_with(fault), "{mismatch:?}");
        }
    }

    #[test]
    fn the_right_bytes_are_verified() {
        assert_eq!(verdicts(Op::Write, 61), [(true, None), (true, None)]);
    }

    #[test]
    fn one_missing_byte_is_not() {
        assert_both_find(Op::Write, 60, "byte 60 of message 0 is ");
    }

    #[test]
    fn one_byte_in_the_guard_is_not() {
        assert_both_find(Op::Write, 62, "byte 61 of message 0 is ");
    }

    #[test]
    fn one_wrong_byte_in_a_read_is_not() {
        assert_both_find(Op::Read, 62, "byte 61 of message 0 is ");
    }

    #[test]
    fn a_send_of_the_wrong_length_is_not() {
        assert_both_find(Op::Send, 60, "message 0 completed as ");
    }
}
