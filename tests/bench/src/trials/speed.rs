//! verbcore against its peers, on loopback.

use anyhow::Result;

use super::{MIB, SECONDS, gigabytes, millions};
use crate::contenders::ucx::{self, Source};
use crate::contenders::{Load, Pattern, callgrind, command, worker};
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};

const UCX: &str = "UCX over TCP";
const BARE_UDP: &str = "bare UDP";

pub fn latency(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::PingPong, size: 64, seconds: SECONDS };
    let [ours, ucx, bare] =
        rounds.sample([&|| command::bench("soft", "send", load), &|| ucx::run(Source::Untouched, load), &|| {
            worker::bare_udp(load)
        }])?;
    let row = |against, target| Row::ratio("64 B send latency, µs", &ours, against, target);
    Ok(vec![row((UCX, &ucx), Target::AtMost(0.85)), row((BARE_UDP, &bare), Target::AtMost(1.25))])
}

pub fn bandwidth(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::Stream, size: MIB, seconds: SECONDS };
    let rates = rounds.sample([
        &|| command::bench("soft", "write", load),
        &|| ucx::run(Source::Written, load),
        &|| ucx::run(Source::Untouched, load),
        &|| worker::bare_udp(load),
    ])?;
    let [ours, ucx, ucx_untouched, bare] = rates.map(|rate| gigabytes(&rate, MIB));
    let row = |against, target| Row::ratio("1 MiB WRITE bandwidth, GB/s", &ours, against, target);
    Ok(vec![
        row((UCX, &ucx), Target::AtLeast(1.0)),
        row(("UCX, from memory never written", &ucx_untouched), Target::None),
        row((BARE_UDP, &bare), Target::AtLeast(0.7)),
    ])
}

pub fn rate(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::Stream, size: 64, seconds: SECONDS };
    let rates = rounds.sample([
        &|| command::bench("soft", "send", load),
        &|| worker::pair(&format!("stream --send --singly --size 64 --seconds {SECONDS}")),
        &|| ucx::run(Source::Untouched, load),
    ])?;
    let [in_lists, singly, ucx] = rates.each_ref().map(millions);
    Ok(vec![
        Row::ratio("64 B messages, M/s", &in_lists, (UCX, &ucx), Target::AtLeast(5.0)),
        Row::ratio("The same, one request a post", &singly, (UCX, &ucx), Target::None),
    ])
}

/// The count is the same every time, so it takes no rounds.
pub fn engine(_: Rounds) -> Result<Vec<Row>> {
    let count = Sample::from_iter([callgrind::instructions()?]);
    Ok(vec![Row::alone("The engine alone, instructions for a 64 B message", &count, Target::AtMost(1500.0))])
}
