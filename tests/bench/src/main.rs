//! Runs verbcore and its peers in interleaved rounds, and prints the ratios of their medians.
//!
//! Figures that cross cores drift severalfold within minutes, so only a ratio from one run counts.

mod contenders;

use anyhow::{Context, Result, ensure};
use contenders::{Measure, ucx, verbcore};

struct Comparison {
    title: &'static str,
    measure: Measure,
    /// verbcore's operation.
    op: &'static str,
    size: u32,
    /// About a second's worth, for a peer that counts messages instead of time.
    messages: u32,
    /// The worst ratio of verbcore's figure to the peer's that is good enough.
    target: f64,
}

const COMPARISONS: [Comparison; 2] = [
    Comparison {
        title: "64 B send latency, µs",
        measure: Measure::Latency,
        op: "send",
        size: 64,
        messages: 100_000,
        target: 1.0,
    },
    Comparison {
        title: "1 MiB WRITE bandwidth, GB/s",
        measure: Measure::Bandwidth,
        op: "write",
        size: 1 << 20,
        messages: 4000,
        target: 0.5,
    },
];

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let program = arguments.next().context("usage: verbcore-compare VERBCORE ROUNDS")?;
    let rounds = arguments.next().and_then(|text| text.parse().ok()).filter(|rounds| *rounds > 0);
    let rounds: u32 = rounds.context("the number of rounds must be above 0")?;

    let mut figures = COMPARISONS.map(|_| (Vec::new(), Vec::new()));
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for (comparison, (ours, theirs)) in COMPARISONS.iter().zip(&mut figures) {
            ours.push(verbcore(&program, comparison.measure, comparison.op, comparison.size)?);
            theirs.push(ucx(comparison.measure, comparison.size, comparison.messages)?);
        }
    }

    println!("| Work | verbcore | UCX over TCP | Ratio | Target |\n|---|---|---|---|---|");
    let mut all_met = true;
    for (Comparison { title, measure, target, .. }, (ours, theirs)) in COMPARISONS.iter().zip(figures) {
        let ((ours, our_text), (theirs, their_text)) = (summarise(ours), summarise(theirs));
        let ratio = ours / theirs;
        let (bound, met) = match measure {
            Measure::Latency => ("at most", ratio <= *target),
            Measure::Bandwidth => ("at least", ratio >= *target),
        };
        let verdict = if met { "met" } else { "MISSED" };
        println!("| {title} | {our_text} | {their_text} | {ratio:.2} | {bound} {target:.1}: {verdict} |");
        all_met &= met;
    }
    ensure!(all_met, "a target was missed");
    Ok(())
}

/// The median, and it with the range as text.
fn summarise(mut figures: Vec<f64>) -> (f64, String) {
    figures.sort_by(f64::total_cmp);
    let last = figures.len() - 1;
    let median = f64::midpoint(figures[last / 2], figures[last.div_ceil(2)]);
    (median, format!("{median:.2} ({:.2} to {:.2})", figures[0], figures[last]))
}
