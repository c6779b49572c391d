//! PyTorch's all-reduce on verbcore and on Gloo. One pair of processes has both, and makes the rounds itself.

use std::time::Duration;

use anyhow::Result;

use super::{KIB, MIB, SECONDS};
use crate::place::{Place, on_two_hosts};
use crate::process::{Cpus, Job, beside_this_program, free_port};
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};

const SIZES: [(usize, &str); 2] = [(KIB, "1 KiB"), (16 * MIB, "16 MiB")];

fn rows(rounds: Rounds, title: &str, targets: [f64; 2]) -> Result<Vec<Row>> {
    let (place, port) = (Place::current(), free_port()?.to_string());
    let start = |rank, cpus| {
        let deadline = Duration::from_secs(60 + 10 * rounds.count as u64);
        Job::within(deadline, beside_this_program("python/venv/bin/python")?, cpus)
            .variables([("RANK", rank), ("WORLD_SIZE", "2"), ("GLOO_SOCKET_IFNAME", place.interface())])
            .variables([("MASTER_ADDR", place.address()), ("MASTER_PORT", &port)])
            .argument(concat!(env!("CARGO_MANIFEST_DIR"), "/torch_all_reduce.py"))
            .words(format!("{} {SECONDS} {} {}", rounds.count, SIZES[0].0, SIZES[1].0))
            .start()
    };
    let (first, second) = (start("0", Cpus::First)?, start("1", Cpus::Second)?);
    let samples: [[Sample; 2]; 2] = serde_json::from_str(&(first.output()? + &second.output()?))?;
    let row = |at: usize| {
        let ([ours, gloo], work) = (&samples[at], format!("{title}: f32 all-reduce of {}, µs", SIZES[at].1));
        Row::ratio(&work, ours, ("Gloo", gloo), Target::AtMost(targets[at]))
    };
    Ok(vec![row(0), row(1)])
}

pub fn run(rounds: Rounds) -> Result<Vec<Row>> {
    let mut all = Place::OneHost.run(|| rows(rounds, "One host", [0.2, 0.6]))?;
    for mtu in [1500, 9000] {
        all.extend(on_two_hosts(mtu, || rows(rounds, &format!("MTU {mtu}"), [1.0, 1.0]))?);
    }
    Ok(all)
}
