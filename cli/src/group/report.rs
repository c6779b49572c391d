//! Prints results.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;
use verbcore::Group;

use super::case::Op;
use crate::stdio::Output;
use crate::units::{show_rate, show_size};

/// One line of `--json`.
#[derive(Serialize)]
pub struct Outcome {
    pub op: Op,
    pub dtype: Option<&'static str>,
    pub size: usize,
    pub ranks: usize,
    pub topology: String,
    pub verified: bool,
    pub latency_us_p50: f64,
    pub latency_us_p99: f64,
    pub bytes_per_second: Option<f64>,
    pub links: Vec<Link>,
}

/// One of rank 0's links.
#[derive(Serialize)]
pub struct Link {
    rank: usize,
    device: String,
    link: &'static str,
}

impl Link {
    pub fn all_of(group: &Group) -> verbcore::Result<Vec<Self>> {
        let statistics = group.statistics()?.into_iter();
        Ok(statistics.map(|(rank, it)| Self { rank, device: it.device.to_string(), link: it.link.name() }).collect())
    }
}

const HEADINGS: [&str; 8] = ["op", "dtype", "size", "ranks", "median", "p99", "bandwidth", "verified"];

pub fn print(outcome: &Outcome, json: bool, is_first: bool) -> io::Result<()> {
    let mut output = Output;
    if json {
        return writeln!(output, "{}", serde_json::to_string(outcome)?);
    }
    if is_first {
        writeln!(output, "{}", row(HEADINGS.map(String::from)))?;
    }
    let cells = [
        outcome.op.to_possible_value().map(|value| value.get_name().into()),
        outcome.dtype.map(String::from),
        Some(show_size(outcome.size as u32)),
        Some(outcome.ranks.to_string()),
        Some(format!("{:.2} µs", outcome.latency_us_p50)),
        Some(format!("{:.2} µs", outcome.latency_us_p99)),
        outcome.bytes_per_second.map(|rate| show_rate(rate, "B")),
        Some(if outcome.verified { "yes" } else { "NO" }.into()),
    ];
    writeln!(output, "{}", row(cells.map(|cell| cell.unwrap_or("-".into()))))
}

fn row([op, dtype, size, ranks, median, p99, bytes, verified]: [String; 8]) -> String {
    format!("{op:<15}{dtype:<10}{size:>8} {ranks:>5} {median:>13} {p99:>13} {bytes:>12}  {verified}")
}
