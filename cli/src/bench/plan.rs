//! Which cases to run.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use verbcore::types::MAX_MESSAGE;

use crate::Usage;
use crate::units::{parse_size, parse_time, show_size};

pub const ATOMIC_SIZE: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Send,
    Write,
    Read,
    Atomic,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Latency,
    Bandwidth,
}

/// The word that the command line uses.
pub fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

#[derive(Clone, Copy, clap::Args, Serialize, Deserialize)]
pub struct Choices {
    /// The operation [default: each]
    #[arg(long)]
    op: Option<Op>,
    /// What to measure [default: both]
    #[arg(long)]
    mode: Option<Mode>,
    /// Bytes in a message, such as 64, 4K or 1MiB [default: 64 for latency, 1MiB for bandwidth]
    #[arg(long, value_name = "N", value_parser = parse_size, allow_negative_numbers = true)]
    size: Option<u32>,
    /// How long to time each case, such as 2, 30s or 500ms [default: 1s, or 250ms in a sweep]
    #[arg(long, value_name = "S", value_parser = parse_time, allow_negative_numbers = true)]
    seconds: Option<Duration>,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub op: Op,
    pub mode: Mode,
    pub size: u32,
    pub seconds: Duration,
}

impl Choices {
    pub fn or(self, other: Self) -> Self {
        Self {
            op: self.op.or(other.op),
            mode: self.mode.or(other.mode),
            size: self.size.or(other.size),
            seconds: self.seconds.or(other.seconds),
        }
    }

    /// For a device that has no other operation.
    pub fn only_send(self) -> Option<Self> {
        self.op.is_none_or(|op| op == Op::Send).then_some(Self { op: Some(Op::Send), ..self })
    }

    pub fn cases(&self) -> Result<Vec<Case>, Usage> {
        // The other side's choices have not been through our parser.
        if self.size > Some(MAX_MESSAGE) {
            return Err(Usage("a message has at most 2 GiB".into()));
        }
        let fits = |op| op != Op::Atomic || self.size.is_none_or(|size| size == ATOMIC_SIZE);
        let ops = Op::value_variants().iter().filter(|op| self.op.is_none_or(|chosen| chosen == **op) && fits(**op));
        let modes = Mode::value_variants().iter().filter(|mode| self.mode.is_none_or(|chosen| chosen == **mode));
        let pairs: Vec<_> = modes.flat_map(|mode| ops.clone().map(move |op| (*op, *mode))).collect();
        if pairs.is_empty() {
            return Err(Usage("an atomic always has 8 bytes; use --size 8, or leave it out".into()));
        }
        let seconds = self.seconds.unwrap_or(Duration::from_millis(if pairs.len() == 1 { 1000 } else { 250 }));
        let usual_size = |op, mode| match (op, mode) {
            (Op::Atomic, _) => ATOMIC_SIZE,
            (_, Mode::Latency) => 64,
            (_, Mode::Bandwidth) => 1 << 20,
        };
        let case = |(op, mode)| Case { op, mode, size: self.size.unwrap_or(usual_size(op, mode)), seconds };
        Ok(pairs.into_iter().map(case).collect())
    }
}

impl Case {
    pub fn warm_up(&self) -> Duration {
        (self.seconds / 10).min(Duration::from_millis(50))
    }

    /// Whether each message is answered with one like it.
    pub fn is_ping_pong(&self) -> bool {
        self.mode == Mode::Latency && matches!(self.op, Op::Send | Op::Write)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} at {}", word(self.op), word(self.mode), show_size(self.size))
    }
}
