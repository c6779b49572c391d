//! verbcore against TCP CUBIC on ordinary networks. It needs root.

use anyhow::Result;

use crate::contenders::worker;
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};
use crate::work::Goodput;

/// Each run takes seconds, and the path decides its figure, not the processor.
const MOST_ROUNDS: usize = 3;
const TCP: &str = "TCP CUBIC";

fn few(rounds: Rounds) -> Rounds {
    Rounds::at_any_distance(rounds.count.min(MOST_ROUNDS))
}

fn sample(runs: &[Goodput], figure: impl Fn(&Goodput) -> f64) -> Sample {
    runs.iter().map(figure).collect()
}

/// The row of their goodputs, each alone on the path, and verbcore's runs. A stream that does not finish fails the trial.
fn compare(rounds: Rounds, work: &str, path: &str, streams: usize, target: Target) -> Result<(Row, Vec<Goodput>)> {
    let flow = |contender| worker::alone::<Goodput>(&format!("path {path} --{contender} {streams}"));
    let [ours, theirs] = few(rounds).collect([&|| flow("verbcore"), &|| flow("tcp")])?;
    let (work, theirs) = (format!("{work}, Mbit/s"), sample(&theirs, |run| run.tcp));
    Ok((Row::ratio(&work, &sample(&ours, |run| run.verbcore), (TCP, &theirs), target), ours))
}

pub fn obstacles(rounds: Rounds) -> Result<Vec<Row>> {
    const LAN: &str = "--rate 1000 --rtt 1 --queue 5 --seconds 2";
    let one = |work, path: &str| compare(rounds, work, path, 1, Target::None);
    let (hop, _) = one("MTU 9000, and a hop at 1500 with no ICMP", &format!("{LAN} --hop-mtu 1500"))?;
    let (firewall, runs) = one("A firewall that passes only TCP", &format!("{LAN} --drop-udp"))?;
    let to_connect =
        Row::alone("The time to connect there, s", &sample(&runs, |run| run.seconds_to_connect), Target::Under(2.0));
    let (slow, _) = one("500 kbit/s", "--rate 0.5 --rtt 20 --queue 200 --seconds 8")?;
    let (outage, _) =
        one("100 Mbit/s, with an outage for 10 s of 16", "--rate 100 --rtt 20 --queue 20 --outage 10 --seconds 16")?;
    Ok(vec![hop, firewall, to_connect, slow, outage])
}

pub fn congestion(rounds: Rounds) -> Result<Vec<Row>> {
    let crowd = "--rate 100 --rtt 1 --queue 40 --seconds 5";
    let (crowded, runs) = compare(rounds, "48 connections through 100 Mbit/s", crowd, 48, Target::AtLeast(0.8))?;
    let dropped =
        Row::alone("Their packets that are dropped, %", &sample(&runs, |run| 100.0 * run.dropped), Target::Under(5.0));
    let one = |work, path| compare(rounds, work, path, 1, Target::AtLeast(0.7)).map(|(row, _)| row);
    let late =
        one("100 Mbit/s at 20 ms, 1% of packets 1 ms late", "--rate 100 --rtt 20 --queue 24 --late 0.01 --seconds 5")?;
    let long = one("1 Gbit/s at 50 ms", "--rate 1000 --rtt 50 --queue 50 --seconds 8")?;
    Ok(vec![crowded, dropped, late, long])
}

pub fn fairness(rounds: Rounds) -> Result<Vec<Row>> {
    let beside_tcp = |(rtt, queue)| {
        let path = format!("path --rate 100 --rtt {rtt} --queue {queue} --seconds 15 --verbcore 1 --tcp 1");
        let [runs] = few(rounds).collect([&|| worker::alone::<Goodput>(&path)])?;
        let work = format!("Its share of 100 Mbit/s beside {TCP}, at {rtt} ms with a queue of {queue} ms");
        Ok(Row::alone(
            &work,
            &sample(&runs, |run| run.verbcore / (run.verbcore + run.tcp)),
            Target::Between(0.333, 0.667),
        ))
    };
    [(20, 24), (1, 24)].into_iter().map(beside_tcp).collect()
}
