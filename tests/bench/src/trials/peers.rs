//! verbcore against what a user would otherwise run: on one host, and between two.

use anyhow::Result;

use super::{KIB, MIB, SECONDS, gigabytes, millions};
use crate::contenders::all_reduce::{AllReduce, MpiProgram, Waiting};
use crate::contenders::ucx::{self, Settings};
use crate::contenders::{Load, Pattern, command, worker};
use crate::place::{Place, on_two_hosts};
use crate::rounds::Rounds;
use crate::table::{Row, Target};
use crate::work::Cost;

fn load(pattern: Pattern, size: usize) -> Load {
    Load { pattern, size, seconds: SECONDS }
}

/// Its defaults, but from memory that has been written.
fn ucx(load: Load) -> Result<f64> {
    ucx::run(Settings { merges: false, ..Settings::best_for(load) }, load)
}

fn latency(rounds: Rounds, place: &str, target: Target) -> Result<Row> {
    let load = load(Pattern::PingPong, 64);
    let [ours, theirs] = rounds.sample([&|| command::bench("soft", "send", load), &|| ucx(load)])?;
    Ok(Row::ratio(&format!("{place}64 B send latency, µs"), &ours, ("UCX", &theirs), target))
}

fn singly() -> Result<f64> {
    worker::pair(&format!("stream --send --singly --size 64 --seconds {SECONDS}"))
}

fn all_reduce(rounds: Rounds, work: &str, size: usize, target: Target) -> Result<Row> {
    let (job, program) = (AllReduce { ranks: 2, size, seconds: SECONDS }, MpiProgram::build()?);
    let [ours, theirs] =
        rounds.sample([&|| Ok(job.verbcore()?.median), &|| Ok(job.open_mpi(&program, Waiting::Spin)?.median)])?;
    Ok(Row::ratio(work, &ours, ("Open MPI", &theirs), target))
}

pub fn one_host(rounds: Rounds) -> Result<Vec<Row>> {
    Place::OneHost.run(|| {
        let (long, short) = (load(Pattern::Stream, MIB), load(Pattern::Stream, 64));
        let channel =
            |flags| worker::pair::<Cost>(&format!("channel --one-way {flags} --size {MIB} --seconds {SECONDS}"));
        let rates = rounds.sample([
            &|| command::bench("soft", "write", long),
            &|| Ok(channel("")?.seconds.recip()),
            &|| Ok(channel("--heap")?.seconds.recip()),
            &|| worker::messages(&format!("--size {MIB} --seconds {SECONDS}"), 1),
            &|| ucx(long),
        ])?;
        let [write, allocated, heap, plain, theirs] = rates.map(|rate| gigabytes(&rate, MIB));
        let messages = rounds.sample([&|| command::bench("soft", "send", short), &singly, &|| ucx(short)])?;
        let ([in_lists, singly, their_messages], against) = (messages.each_ref().map(millions), ("UCX", &theirs));
        Ok(vec![
            latency(rounds, "", Target::AtMost(2.0))?,
            Row::ratio("1 MiB WRITE, GB/s", &write, against, Target::AtLeast(1.2)),
            Row::ratio("1 MiB on a `Connection`, buffers from `allocate`", &allocated, against, Target::None),
            Row::ratio("The same, the program's own, registered", &heap, against, Target::AtLeast(0.9)),
            Row::ratio("The same, plain `send` and `receive`", &plain, against, Target::AtLeast(0.9)),
            Row::ratio("64 B messages, M/s", &in_lists, ("UCX", &their_messages), Target::AtLeast(0.5)),
            Row::ratio("The same, posted one at a time", &singly, ("UCX", &their_messages), Target::None),
            all_reduce(rounds, "f32 all-reduce of 1 KiB, two ranks, µs", KIB, Target::AtMost(1.5))?,
            all_reduce(rounds, "The same, 16 MiB", 16 * MIB, Target::AtMost(0.9))?,
        ])
    })
}

pub fn two_hosts(rounds: Rounds) -> Result<Vec<Row>> {
    let at = |mtu| on_two_hosts(mtu, || between(rounds, &format!("MTU {mtu}: ")));
    Ok([at(1500)?, at(9000)?].into_iter().flatten().collect())
}

fn between(rounds: Rounds, place: &str) -> Result<Vec<Row>> {
    let write = |size, name| -> Result<Row> {
        let load = load(Pattern::Stream, size);
        let rates = rounds.sample([&|| command::bench("soft", "write", load), &|| ucx(load)])?;
        let [ours, theirs] = rates.map(|rate| gigabytes(&rate, size));
        Ok(Row::ratio(&format!("{place}{name} WRITE, GB/s"), &ours, ("UCX", &theirs), Target::AtLeast(1.0)))
    };
    let [ours, theirs] = rounds.sample([&singly, &|| ucx(load(Pattern::Stream, 64))])?.each_ref().map(millions);
    Ok(vec![
        latency(rounds, place, Target::AtMost(0.85))?,
        write(MIB, "1 MiB")?,
        write(16 * KIB, "16 KiB")?,
        Row::ratio(&format!("{place}64 B messages, one a post, M/s"), &ours, ("UCX", &theirs), Target::AtLeast(3.0)),
        all_reduce(rounds, &format!("{place}f32 all-reduce of 16 MiB, µs"), 16 * MIB, Target::AtMost(1.0))?,
    ])
}
