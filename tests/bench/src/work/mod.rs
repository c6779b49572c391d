//! The contenders that no stock tool can play. Each process prints its result as JSON.

mod bare_udp;
mod engine;
mod hosted;
mod lossy;
mod meeting;
mod pair;
mod stream;
mod sys;

use anyhow::Result;
use serde::Serialize;

#[derive(clap::Subcommand)]
pub enum Work {
    /// Two engines that are joined in memory
    Engine(engine::Arguments),
    /// UDP with no protocol
    BareUdp(bare_udp::Arguments),
    /// A stream on one queue pair
    Stream(stream::Arguments),
}

impl Work {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Engine(arguments) => print(engine::run(&arguments)?),
            Self::BareUdp(arguments) => print(bare_udp::run(&arguments)?),
            Self::Stream(arguments) => print(stream::run(&arguments)?),
        }
    }
}

fn print(result: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&result)?);
    Ok(())
}
