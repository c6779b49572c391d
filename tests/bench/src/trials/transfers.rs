//! A batch of scattered pages against the same READs on plain verbs.

use anyhow::Result;

use super::SECONDS;
use crate::contenders::worker;
use crate::place::{Place, on_two_hosts};
use crate::rounds::Rounds;
use crate::table::{Row, Target};

fn row(rounds: Rounds, place: &str) -> Result<Row> {
    let work = |flags| worker::pair::<f64>(&format!("batches {flags} --seconds {SECONDS}"));
    let [ours, plain] = rounds.sample([&|| work(""), &|| work("--plain")])?.map(|rate| rate.scaled(1e-9));
    let title = format!("{place}: READ of 400 scattered 64 KiB pages with a notice, GB/s");
    Ok(Row::ratio(&title, &ours, ("plain READs", &plain), Target::AtLeast(0.9)))
}

pub fn run(rounds: Rounds) -> Result<Vec<Row>> {
    Ok(vec![Place::OneHost.run(|| row(rounds, "One host"))?, on_two_hosts(9000, || row(rounds, "MTU 9000"))?])
}
