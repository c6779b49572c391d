//! verbcore against other users of sockets on loopback, and against itself.

use anyhow::Result;

use super::{BARE_UDP, KIB, MIB, SECONDS, UCX, gigabytes, millions};
use crate::contenders::all_reduce::{AllReduce, MpiProgram, Waiting};
use crate::contenders::ucx::{self, Settings};
use crate::contenders::{Load, Pattern, callgrind, command, libfabric, perftest, worker};
use crate::place::Place;
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};
use crate::work::Cost;

/// It bears two costs that RoCEv2 cannot avoid, so it shows how much of a gap is verbcore's own.
const BURDENED_UDP: &str = "bare UDP, unconnected, with a CRC";

pub fn latency(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::PingPong, size: 64, seconds: SECONDS };
    let [ours, ucx, bare, burdened] = rounds.sample([
        &|| command::bench("soft", "send", load),
        &|| ucx::run(Settings::best_for(load), load),
        &|| worker::bare_udp(load, ""),
        &|| worker::bare_udp(load, "--unconnected --crc"),
    ])?;
    let row = |against, target| Row::ratio("64 B send latency, µs", &ours, against, target);
    Ok(vec![
        row((UCX, &ucx), Target::AtMost(0.85)),
        row((BARE_UDP, &bare), Target::AtMost(1.25)),
        row((BURDENED_UDP, &burdened), Target::None),
    ])
}

pub fn bandwidth(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::Stream, size: MIB, seconds: SECONDS };
    let rates = rounds.sample([
        &|| command::bench("soft", "write", load),
        &|| ucx::run(Settings::best_for(load), load),
        &|| ucx::run(Settings::DEFAULT, load),
        &|| worker::bare_udp(load, ""),
        &|| worker::bare_udp(load, "--unconnected --crc"),
    ])?;
    let [ours, ucx, ucx_untouched, bare, burdened] = rates.map(|rate| gigabytes(&rate, MIB));
    let row = |against, target| Row::ratio("1 MiB WRITE bandwidth, GB/s", &ours, against, target);
    Ok(vec![
        row((UCX, &ucx), Target::AtLeast(1.0)),
        row(("UCX, from memory never written", &ucx_untouched), Target::None),
        row((BARE_UDP, &bare), Target::AtLeast(0.7)),
        row((BURDENED_UDP, &burdened), Target::None),
    ])
}

pub fn rate(rounds: Rounds) -> Result<Vec<Row>> {
    let load = Load { pattern: Pattern::Stream, size: 64, seconds: SECONDS };
    let rates = rounds.sample([
        &|| command::bench("soft", "send", load),
        &|| worker::pair(&format!("stream --send --singly --size 64 --seconds {SECONDS}")),
        &|| ucx::run(Settings::best_for(load), load),
        &|| ucx::run(Settings::DEFAULT, load),
    ])?;
    let [in_lists, singly, merged, unmerged] = rates.each_ref().map(millions);
    let (work, as_it_comes) = ("64 B messages, M/s", (UCX, &unmerged));
    Ok(vec![
        Row::ratio(work, &in_lists, ("UCX over TCP with Nagle", &merged), Target::AtLeast(5.0)),
        Row::ratio(work, &in_lists, as_it_comes, Target::None),
        Row::ratio("The same, one request a post", &singly, as_it_comes, Target::None),
    ])
}

pub fn drop_in(rounds: Rounds) -> Result<Vec<Row>> {
    let mut rows = Place::OneHost.run(|| drop_in_on(rounds, "shm", 10))?;
    rows.extend(drop_in_on(rounds, "udp", 1)?);
    Ok(rows)
}

/// perftest counts messages and not time, so a faster link needs `scale` times as many.
fn drop_in_on(rounds: Rounds, link: &str, scale: u32) -> Result<Vec<Row>> {
    let load = |pattern, size| Load { pattern, size, seconds: SECONDS };
    let [stream, own_stream, sends, own_sends, writes] = rounds.sample([
        &|| perftest::write_bandwidth(None, MIB, 2000 * scale),
        &|| command::bench("soft", "write", load(Pattern::Stream, MIB)),
        &|| perftest::latency("ib_send_lat", 64, 50_000 * scale),
        &|| command::bench("soft", "send", load(Pattern::PingPong, 64)),
        &|| perftest::latency("ib_write_lat", 64, 2000),
    ])?;
    let (own, [stream, own_stream]) = ("`verbcore bench`", [stream, own_stream].map(|rate| gigabytes(&rate, MIB)));
    Ok(vec![
        Row::ratio(&format!("{link}: `ib_write_bw`, 1 MiB, GB/s"), &stream, (own, &own_stream), Target::AtLeast(0.9)),
        Row::ratio(&format!("{link}: `ib_send_lat`, 64 B, µs"), &sends, (own, &own_sends), Target::AtMost(1.1)),
        Row::alone(&format!("{link}: `ib_write_lat`, 64 B, µs"), &writes, Target::None),
    ])
}

pub fn channel(rounds: Rounds) -> Result<Vec<Row>> {
    let rates = rounds.sample([
        &|| Ok(worker::pair::<Cost>(&format!("channel --size {MIB} --seconds {SECONDS}"))?.seconds.recip()),
        &|| libfabric::ping_pong(MIB, 100),
    ])?;
    let [ours, theirs] = rates.map(|rate| gigabytes(&rate, MIB));
    let against = ("libfabric's reliable UDP", &theirs);
    Ok(vec![Row::ratio("1 MiB ping-pong on a channel, GB/s", &ours, against, Target::AtLeast(5.0))])
}

pub fn all_reduce(rounds: Rounds) -> Result<Vec<Row>> {
    let program = MpiProgram::build()?;
    let row = |(size, name)| {
        let job = AllReduce { ranks: 2, size, seconds: SECONDS };
        let [ours, theirs] =
            rounds.sample([&|| Ok(job.verbcore()?.median), &|| Ok(job.open_mpi(&program, Waiting::Spin)?.median)])?;
        let work = format!("f32 all-reduce of {name} on two ranks, µs");
        Ok(Row::ratio(&work, &ours, ("Open MPI over TCP", &theirs), Target::AtMost(1.0)))
    };
    [(KIB, "1 KiB"), (16 * MIB, "16 MiB")].into_iter().map(row).collect()
}

/// The count is the same every time, so it takes no rounds.
pub fn engine(_: Rounds) -> Result<Vec<Row>> {
    let count = Sample::from_iter([callgrind::instructions()?]);
    Ok(vec![Row::alone("The engine alone, instructions for a 64 B message", &count, Target::AtMost(2000.0))])
}
