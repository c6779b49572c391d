//! Time and memory at ten times the usual work.

use anyhow::Result;

use super::{MIB, SECONDS};
use crate::contenders::worker;
use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::{Row, Target};
use crate::work::Cost;

/// Growth in proportion would be 10, on which noise alone would decide. Quadratic growth would be 100.
const TIME: Target = Target::AtMost(12.0);
const MEMORY: Target = Target::AtMost(10.0);

pub fn run(rounds: Rounds) -> Result<Vec<Row>> {
    let channel = format!("channel --seconds {} --size", SECONDS / 2.0);
    let mut rows = Vec::new();
    for (work, usual, [ten_times_name, usual_name]) in [
        (&*channel, MIB, ["A 10 MiB message", "1 MiB"]),
        // Ten would still be awake when their turn comes again, and a hundred would not.
        ("peers --count", 30, ["300 peers", "30"]),
        ("regions --count", 1000, ["10,000 regions", "1,000"]),
    ] {
        let cost = |amount| worker::pair::<Cost>(&format!("{work} {amount}"));
        let costs = rounds.collect([&|| cost(10 * usual), &|| cost(usual)])?;
        let row = |unit, figure: fn(&Cost) -> f64, target| {
            let [ten_times, usual] = costs.each_ref().map(|costs| costs.iter().map(figure).collect::<Sample>());
            Row::ratio(&format!("{ten_times_name}, {unit}"), &ten_times, (usual_name, &usual), target)
        };
        rows.push(row("ms", |cost| cost.seconds * 1e3, TIME));
        rows.push(row("peak MiB", |cost| cost.peak_bytes / MIB as f64, MEMORY));
    }
    Ok(rows)
}
