//! Who runs against whom, and the targets.

pub mod guest;
mod paths;
mod peers;
mod pressure;
mod pytorch;
mod release;
mod scale;
mod speed;
mod sweep;
mod transfers;

use anyhow::Result;

use crate::rounds::Rounds;
use crate::statistics::Sample;
use crate::table::Row;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// How long a contender is timed in each round.
const SECONDS: f64 = 0.5;
const UCX: &str = "UCX over TCP";
const BARE_UDP: &str = "bare UDP";

pub struct Trial {
    pub name: &'static str,
    pub run: fn(Rounds) -> Result<Vec<Row>>,
}

pub const TRIALS: &[Trial] = &[
    Trial { name: "one-host", run: peers::one_host },
    Trial { name: "two-hosts", run: peers::two_hosts },
    Trial { name: "latency", run: speed::latency },
    Trial { name: "bandwidth", run: speed::bandwidth },
    Trial { name: "rate", run: speed::rate },
    Trial { name: "channel", run: speed::channel },
    Trial { name: "transfers", run: transfers::run },
    Trial { name: "allreduce", run: speed::all_reduce },
    Trial { name: "pytorch", run: pytorch::run },
    Trial { name: "drop-in", run: speed::drop_in },
    Trial { name: "guest", run: guest::run },
    Trial { name: "engine", run: speed::engine },
    Trial { name: "loss", run: pressure::loss },
    Trial { name: "idle-pairs", run: pressure::idle_pairs },
    Trial { name: "small-buffer", run: pressure::small_buffer },
    Trial { name: "incast", run: pressure::incast },
    Trial { name: "idle", run: pressure::idle },
    Trial { name: "crowd", run: pressure::crowd },
    Trial { name: "obstacles", run: paths::obstacles },
    Trial { name: "congestion", run: paths::congestion },
    Trial { name: "fairness", run: paths::fairness },
    Trial { name: "scale", run: scale::run },
    Trial { name: "messages", run: release::messages },
    Trial { name: "release", run: release::others },
    Trial { name: "sweep", run: sweep::run },
];

/// From messages of `size` bytes a second.
fn gigabytes(rate: &Sample, size: usize) -> Sample {
    rate.scaled(size as f64 / 1e9)
}

fn millions(rate: &Sample) -> Sample {
    rate.scaled(1e-6)
}
