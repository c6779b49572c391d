//! verbcore in hard conditions, mostly against itself in easy ones.

use anyhow::{Result, ensure};

use super::{KIB, MIB, SECONDS, gigabytes, millions};
use crate::contenders::all_reduce::{AllReduce, MpiProgram, Waiting};
use crate::contenders::worker;
use crate::place::Place;
use crate::rounds::Rounds;
use crate::statistics::{Sample, rounded};
use crate::table::{Row, Target};
use crate::work::Outcome;

/// The rates of a stream with each of two sets of options.
fn streams(rounds: Rounds, size: usize, [hard, easy]: [&str; 2]) -> Result<[Sample; 2]> {
    let stream = |options| worker::pair(&format!("stream --size {size} --seconds {SECONDS} {options}"));
    rounds.sample([&|| stream(hard), &|| stream(easy)])
}

pub fn loss(rounds: Rounds) -> Result<Vec<Row>> {
    let [lossy, whole] = streams(rounds, MIB, ["--loss 0.01", "--loss 0"])?.map(|rate| gigabytes(&rate, MIB));
    Ok(vec![Row::ratio("1 MiB WRITE at 1% loss, GB/s", &lossy, ("no loss", &whole), Target::AtLeast(0.6))])
}

pub fn idle_pairs(rounds: Rounds) -> Result<Vec<Row>> {
    let [many, one] = streams(rounds, 64, ["--send --idle-pairs 10000", "--send"])?.each_ref().map(millions);
    let work = "64 B messages beside 10,000 idle queue pairs, M/s";
    Ok(vec![Row::ratio(work, &many, ("one queue pair", &one), Target::AtLeast(0.9))])
}

/// The kernel treats a request for this much as it does a larger one under this cap.
pub fn small_buffer(rounds: Rounds) -> Result<Vec<Row>> {
    const SMALL: usize = 212_992;
    let cap: usize = std::fs::read_to_string("/proc/sys/net/core/rmem_max")?.trim().parse()?;
    let usual = cap.min(verbcore::Options::default().socket_buffer);
    ensure!(usual > SMALL, "there is no larger buffer to compare with; raise net.core.rmem_max and wmem_max");
    let rates = streams(rounds, MIB, [&format!("--socket-buffer {SMALL}"), ""])?;
    let [small, large] = rates.map(|rate| gigabytes(&rate, MIB));
    let (work, against) = ("1 MiB WRITE with a socket buffer of 212,992 B, GB/s", format!("{} KiB", usual / KIB));
    Ok(vec![Row::ratio(work, &small, (&against, &large), Target::AtLeast(0.5))])
}

/// A sender that fails or does not finish, in any round, fails the trial.
pub fn incast(rounds: Rounds) -> Result<Vec<Row>> {
    const SENDERS: usize = 8;
    let work = format!("incast --senders {SENDERS} --seconds 1");
    let [outcomes] = rounds.collect([&|| worker::many_to_one::<Vec<Outcome>>(&work, SENDERS)])?;
    let total = |round: &[Outcome]| round.iter().map(|sender| sender.bytes_per_second).sum::<f64>();
    let percentages = |round: &[Outcome]| {
        let mut shares: Vec<_> = round.iter().map(|sender| 100.0 * sender.bytes_per_second / total(round)).collect();
        shares.sort_by(f64::total_cmp);
        shares
    };
    let sample = |figure: &dyn Fn(&[Outcome]) -> f64| outcomes.iter().map(|round| figure(round)).collect::<Sample>();
    let share = |place: usize| sample(&|round| percentages(round)[place]);
    let shares: Vec<_> = (0..SENDERS).map(|place| rounded(share(place).summary().median)).collect();
    let resent = sample(&|round| 100.0 * round.iter().map(|sender| sender.resent).sum::<f64>() / SENDERS as f64);
    Ok(vec![
        Row::alone("Eight senders to one: the smallest share, %", &share(0), Target::AtLeast(50.0 / SENDERS as f64)),
        Row::remark("Their shares in order, %", &shares.join(", ")),
        Row::alone("Their bandwidth together, GB/s", &sample(&|round| total(round) / 1e9), Target::None),
        Row::alone("Their packets that were resent, %", &resent, Target::None),
    ])
}

/// It lasts for two keep-alives.
pub fn idle(rounds: Rounds) -> Result<Vec<Row>> {
    let idle = || worker::pair("idle --seconds 2.1");
    let [udp, shm] = Rounds::at_any_distance(rounds.count).sample([&idle, &|| Place::OneHost.run(idle)])?;
    let row = |work, share: Sample| Row::alone(work, &share.scaled(100.0), Target::Under(1.0));
    Ok(vec![row("An idle connection on UDP, % of a core", udp), row("The same on shared memory", shm)])
}

/// A rank that spins keeps the others from its core for a time slice. The mean shows that even if it is rare.
pub fn crowd(rounds: Rounds) -> Result<Vec<Row>> {
    let (job, program) = (AllReduce { ranks: 8, size: KIB, seconds: SECONDS }, MpiProgram::build()?);
    let mpi = |waiting| Ok(job.open_mpi(&program, waiting)?.mean);
    let [ours, yielding, spinning] = Place::OneHost
        .run(|| rounds.sample([&|| Ok(job.verbcore()?.mean), &|| mpi(Waiting::Yield), &|| mpi(Waiting::Spin)]))?;
    let row = |against, target| Row::ratio("1 KiB all-reduce, eight ranks on two cores, µs", &ours, against, target);
    Ok(vec![
        row(("Open MPI, spinning", &spinning), Target::AtMost(0.1)),
        row(("Open MPI, yielding", &yielding), Target::AtMost(1.0)),
    ])
}
