//! verbcore in hard conditions, mostly against itself in easy ones.

use anyhow::{Result, ensure};

use super::{MIB, SECONDS, gigabytes, millions};
use crate::contenders::worker;
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};

/// The rates of a stream with each of two sets of options.
fn streams(rounds: Rounds, size: usize, [hard, easy]: [&str; 2]) -> Result<[Sample; 2]> {
    let stream = |options| worker::pair(&format!("stream --size {size} --seconds {SECONDS} {options}"));
    rounds.sample([&|| stream(hard), &|| stream(easy)])
}

pub fn loss(rounds: Rounds) -> Result<Vec<Row>> {
    let [lossy, whole] = streams(rounds, MIB, ["--loss 0.01", "--loss 0"])?.map(|rate| gigabytes(&rate, MIB));
    Ok(vec![Row::ratio("1 MiB WRITE at 1% loss, GB/s", &lossy, ("no loss", &whole), Target::AtLeast(0.3))])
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
    let (work, against) =
        ("1 MiB WRITE with a socket buffer of 212,992 B, GB/s", format!("{} KiB", usual / super::KIB));
    Ok(vec![Row::ratio(work, &small, (&against, &large), Target::AtLeast(0.5))])
}
