//! Prints results, and shows progress on a terminal.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use verbcore::verbs::LinkKind;
use verbcore::{Context, Statistics};

use super::plan::{Case, Mode, Op, word};
use super::timed::Figures;
use crate::stdio::Output;
use crate::tell;
use crate::units::{show_rate, show_size};

/// One line of `--json`.
#[derive(Serialize)]
pub struct Outcome {
    pub op: Op,
    pub mode: Mode,
    pub size: u32,
    pub device: String,
    pub link: &'static str,
    pub mtu: u32,
    pub gid_index: u8,
    pub verified: bool,
    #[serde(flatten)]
    pub figures: Figures,
    /// Of both sides, during the timed run.
    pub retransmits: Option<u64>,
}

impl Outcome {
    pub fn new(
        Case { op, mode, size, .. }: Case,
        on: &Statistics,
        gid_index: u8,
        verified: bool,
        figures: Figures,
    ) -> Self {
        let (device, link, mtu) = (on.device.to_string(), on.link.name(), on.mtu.bytes());
        Self { op, mode, size, device, link, mtu, gid_index, verified, figures, retransmits: None }
    }
}

pub struct Report {
    json: bool,
    /// It draws only if standard error is a terminal.
    bar: ProgressBar,
}

impl Report {
    pub fn start(context: &Context, json: bool, cases: usize) -> Self {
        tell(format_args!("using {}", context.description()));
        let style = ProgressStyle::with_template("{spinner} [{bar:16}] {msg}, {elapsed}");
        let bar = ProgressBar::new(cases as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { json, bar }
    }

    pub fn begin(&self, case: &Case) {
        self.bar.set_message(case.to_string());
    }

    pub fn finish(&mut self, outcome: &Outcome) -> io::Result<()> {
        let text = match (self.json, self.bar.position()) {
            (true, _) => serde_json::to_string(outcome)?,
            (false, 0) => format!("{}\n{}", row(HEADINGS.map(String::from)), row(cells(outcome))),
            (false, _) => row(cells(outcome)),
        };
        if self.bar.position() == 0 && outcome.link == LinkKind::Tcp.name() {
            self.bar.suspend(|| tell(format_args!("the packets take the tcp link; VERBCORE_LOG=info says why")));
        }
        self.bar.inc(1);
        self.bar.suspend(|| writeln!(Output, "{text}"))
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

const HEADINGS: [&str; 9] = ["op", "mode", "size", "median", "p99", "bandwidth", "messages", "resent", "verified"];

fn row([op, mode, size, median, p99, bytes, messages, resent, verified]: [String; 9]) -> String {
    format!("{op:<7}{mode:<10}{size:>8} {median:>11} {p99:>11} {bytes:>12} {messages:>11} {resent:>7}  {verified}")
}

fn cells(outcome: &Outcome) -> [String; 9] {
    let Figures { latency_us_p50, latency_us_p99, bytes_per_second, messages_per_second } = outcome.figures;
    let micros = |figure: f64| format!("{figure:.2} µs");
    [
        Some(word(outcome.op)),
        Some(word(outcome.mode)),
        Some(show_size(outcome.size)),
        latency_us_p50.map(micros),
        latency_us_p99.map(micros),
        bytes_per_second.map(|rate| show_rate(rate, "B")),
        messages_per_second.map(|rate| show_rate(rate, "")),
        outcome.retransmits.map(|count| count.to_string()),
        Some(if outcome.verified { "yes" } else { "NO" }.into()),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}
