//! One `Node` that meets many, and swaps messages with each.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use verbcore::Node;

use super::meeting::{Meeting, options, swap};
use super::usage::{Cost, Meter};

const MESSAGE: [u8; 4096] = [1; 4096];
const ROUND_TRIPS: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long)]
    count: u32,
}

/// The side that listens holds the many. The other returns what the one has cost, connecting included.
pub fn run(arguments: &Arguments) -> Result<Cost> {
    let (meter, mut control) = (Meter::start()?, arguments.meeting.meet(&options())?);
    let bind = |number: u32| Ok(Node::bind("127.0.0.1:0", number.into(), &options())?);
    if arguments.meeting.listen {
        let nodes = (0..arguments.count).map(bind).collect::<Result<Vec<_>>>()?;
        swap(&mut control, &nodes.iter().map(Node::address).collect::<Vec<_>>())?;
        for node in (0..ROUND_TRIPS).flat_map(|_| &nodes) {
            let (from, message) = node.receive()?;
            node.send(from, &message)?;
        }
        return swap(&mut control, &Cost::default());
    }
    let node = bind(arguments.count)?;
    let addresses = swap(&mut control, &Vec::<SocketAddr>::new())?;
    let start = Instant::now();
    (0u32..).zip(addresses).try_for_each(|(number, address)| node.add_peer(number.into(), address))?;
    for number in (0..ROUND_TRIPS).flat_map(|_| 0..arguments.count) {
        node.send(number.into(), &MESSAGE)?;
        ensure!(node.receive()? == (number.into(), MESSAGE.into()), "peer {number} gave a wrong answer");
    }
    let cost = meter.cost(start.elapsed().as_secs_f64())?;
    swap(&mut control, &cost).map(|_| cost)
}
