//! This checkout against the last release, in the work of the other trials and in plain `send` and `receive`.

use anyhow::Result;

use super::{KIB, MIB, SECONDS};
use crate::contenders::all_reduce::AllReduce;
use crate::contenders::{Load, Pattern, command, worker};
use crate::process::as_released;
use crate::rounds::{Contender, Rounds};
use crate::table::{Row, Target};
use crate::work::{Cost, Outcome};

/// It allows a twentieth for noise.
const NO_SLOWER: Target = Target::AtLeast(0.95);

/// `rate` is higher for the faster.
fn compare(rounds: Rounds, (work, target, rate): (&str, Target, Contender<'_>)) -> Result<Row> {
    let [ours, theirs] = rounds.sample([rate, &|| as_released(rate)])?;
    Ok(Row::ratio(work, &ours, ("the release", &theirs), target))
}

pub fn messages(rounds: Rounds) -> Result<Vec<Row>> {
    let rate = |size: usize, flags| worker::messages(&format!("--size {size} --seconds {SECONDS} {flags}"), 1);
    let two_threads = |size: usize, flags| worker::messages(&format!("--size {size} --seconds {SECONDS} {flags}"), 2);
    let works: [(_, _, Contender<'_>); 6] = [
        ("1 MiB `send` and `receive`, a stream, 1/s", Target::AtLeast(1.3), &|| rate(MIB, "")),
        ("The same, a ping-pong, 1/s", Target::AtLeast(1.3), &|| rate(MIB, "--ping-pong")),
        ("64 B `send` and `receive`, a stream, 1/s", NO_SLOWER, &|| rate(64, "")),
        ("The same, a ping-pong, 1/s", NO_SLOWER, &|| rate(64, "--ping-pong")),
        ("Two threads on two connections, 1 MiB streams, 1/s", NO_SLOWER, &|| two_threads(MIB, "")),
        ("The same, 64 B ping-pongs, 1/s", NO_SLOWER, &|| two_threads(64, "--ping-pong")),
    ];
    works.into_iter().map(|work| compare(rounds, work)).collect()
}

pub fn others(rounds: Rounds) -> Result<Vec<Row>> {
    let bench = |op, pattern, size| command::bench("soft", op, Load { pattern, size, seconds: SECONDS });
    let stream = |flags: &str| worker::pair(&format!("stream --seconds {SECONDS} {flags}"));
    let cost = |work: &str| Ok(worker::pair::<Cost>(work)?.seconds.recip());
    let all_reduce = |ranks, size| AllReduce { ranks, size, seconds: SECONDS }.verbcore();
    let incast = || {
        let senders = worker::many_to_one::<Vec<Outcome>>("incast --senders 8 --seconds 1", 8)?;
        Ok(senders.iter().map(|sender| sender.bytes_per_second / MIB as f64).sum())
    };
    let works: [(_, Contender<'_>); 14] = [
        ("`latency`", &|| Ok(1e6 / bench("send", Pattern::PingPong, 64)?)),
        ("`bandwidth`", &|| bench("write", Pattern::Stream, MIB)),
        ("`rate`", &|| bench("send", Pattern::Stream, 64)),
        ("`rate`, one request a post", &|| stream("--send --singly --size 64")),
        ("`channel`", &|| cost(&format!("channel --size {MIB} --seconds {SECONDS}"))),
        ("`allreduce`, 1 KiB", &|| Ok(1e6 / all_reduce(2, KIB)?.median)),
        ("`allreduce`, 16 MiB", &|| Ok(1e6 / all_reduce(2, 16 * MIB)?.median)),
        ("`loss`", &|| stream(&format!("--size {MIB} --loss 0.01"))),
        ("`idle-pairs`", &|| stream("--size 64 --send --idle-pairs 10000")),
        ("`small-buffer`", &|| stream(&format!("--size {MIB} --socket-buffer 212992"))),
        ("`incast`", &incast),
        ("`crowd`", &|| Ok(1e6 / all_reduce(8, KIB)?.mean)),
        ("`scale`, 300 peers", &|| cost("peers --count 300")),
        ("`scale`, 10,000 regions", &|| cost("regions --count 10000")),
    ];
    works.into_iter().map(|(work, rate)| compare(rounds, (&format!("{work}, 1/s"), NO_SLOWER, rate))).collect()
}
