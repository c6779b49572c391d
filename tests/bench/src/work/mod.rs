//! The contenders that no stock tool can play. Each process prints its result as JSON.

mod bare_udp;
mod batches;
mod channel;
mod engine;
mod hosted;
mod idle;
mod incast;
mod lossy;
mod meeting;
mod pair;
mod path;
mod peers;
mod regions;
mod stream;
mod sys;
mod usage;
mod wire;

use anyhow::Result;
pub use incast::Outcome;
pub use path::Goodput;
use serde::Serialize;
pub use usage::Cost;

#[derive(clap::Subcommand)]
pub enum Work {
    /// Two engines that are joined in memory
    Engine(engine::Arguments),
    /// UDP with no protocol
    BareUdp(bare_udp::Arguments),
    /// A stream on one queue pair
    Stream(stream::Arguments),
    /// A ping-pong on a connection
    Channel(channel::Arguments),
    /// READs of scattered pages
    Batches(batches::Arguments),
    /// Many senders to one receiver
    Incast(incast::Arguments),
    /// A connection that carries nothing
    Idle(idle::Arguments),
    /// A node with many peers
    Peers(peers::Arguments),
    /// A device with many regions
    Regions(regions::Arguments),
    /// Streams between two network namespaces, by verbcore and by TCP
    Path(path::Arguments),
}

impl Work {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Engine(arguments) => print(engine::run(&arguments)?),
            Self::BareUdp(arguments) => print(bare_udp::run(&arguments)?),
            Self::Stream(arguments) => print(stream::run(&arguments)?),
            Self::Channel(arguments) => print(channel::run(&arguments)?),
            Self::Batches(arguments) => print(batches::run(&arguments)?),
            Self::Incast(arguments) => print(incast::run(&arguments)?),
            Self::Idle(arguments) => print(idle::run(&arguments)?),
            Self::Peers(arguments) => print(peers::run(&arguments)?),
            Self::Path(arguments) => print(path::run(&arguments)?),
            Self::Regions(arguments) => print(regions::run(&arguments)?),
        }
    }
}

fn print(result: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&result)?);
    Ok(())
}
