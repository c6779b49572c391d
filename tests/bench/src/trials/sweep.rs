//! Latency and bandwidth against size, as a picture. It has no target.

use std::path::Path;

use anyhow::Result;

use super::{BARE_UDP, UCX, gigabytes};
use crate::contenders::ucx::{self, Settings};
use crate::contenders::{Load, Pattern, command, worker};
use crate::plot::{self, Panel};
use crate::rounds::Rounds;
use crate::table::Row;

const SIZES: [usize; 8] = [64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];
/// Bare UDP has no flow control within a message, so a longer one may not fit its socket.
const PING_PONG_SIZES: &[usize] = SIZES.split_at(6).0;
const SECONDS: f64 = 0.1;

pub fn run(rounds: Rounds) -> Result<Vec<Row>> {
    let panels = [
        panel(rounds, "Send latency, µs (lower is better)", Pattern::PingPong, PING_PONG_SIZES)?,
        panel(rounds, "WRITE bandwidth, GB/s (higher is better)", Pattern::Stream, &SIZES)?,
    ];
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.svg");
    std::fs::write(&path, plot::draw(["verbcore", UCX, BARE_UDP], &panels)?)?;
    eprintln!("wrote {}", path.canonicalize()?.display());
    Ok(Vec::new())
}

fn panel(rounds: Rounds, title: &'static str, pattern: Pattern, sizes: &[usize]) -> Result<Panel> {
    let is_stream = matches!(pattern, Pattern::Stream);
    let point = |&size| {
        let load = Load { pattern, size, seconds: SECONDS };
        let samples = rounds.sample([
            &|| command::bench("soft", if is_stream { "write" } else { "send" }, load),
            &|| ucx::run(Settings::best_for(load), load),
            &|| worker::bare_udp(load, ""),
        ])?;
        Ok((size, samples.map(|sample| if is_stream { gigabytes(&sample, size) } else { sample }.summary())))
    };
    Ok(Panel { title, points: sizes.iter().map(point).collect::<Result<_>>()? })
}
