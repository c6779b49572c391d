//! One `Node` that meets many, and swaps messages with each in turn.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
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

/// The side that listens holds the many, each with a thread that waits as a program of its own would.
/// The other returns what the one has cost, connecting included.
pub fn run(arguments: &Arguments) -> Result<Cost> {
    let (meter, mut control) = (Meter::start()?, arguments.meeting.meet(&options())?);
    let bind = |number: u32| Ok(Node::bind("127.0.0.1:0", number.into(), &options())?);
    if arguments.meeting.listen {
        let nodes = (0..arguments.count).map(bind).collect::<Result<Vec<_>>>()?;
        swap(&mut control, &nodes.iter().map(Node::address).collect::<Vec<_>>())?;
        std::thread::scope(|scope| {
            let threads: Vec<_> = nodes.iter().map(|node| scope.spawn(|| echo(node))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a peer panicked"))?)
        })?;
        return swap(&mut control, &Cost::default());
    }
    let node = bind(arguments.count)?;
    let addresses = swap(&mut control, &Vec::<SocketAddr>::new())?;
    let start = Instant::now();
    (0u32..).zip(addresses).try_for_each(|(number, address)| node.add_peer(number.into(), address))?;
    for _ in 0..ROUND_TRIPS {
        for number in 0..arguments.count {
            node.send(number.into(), &MESSAGE)?;
            ensure!(node.receive()?.1 == MESSAGE, "a peer gave a wrong answer");
        }
    }
    let cost = meter.cost(start.elapsed().as_secs_f64())?;
    swap(&mut control, &cost).map(|_| cost)
}

fn echo(node: &Node) -> Result<()> {
    for _ in 0..ROUND_TRIPS {
        let (from, message) = node.receive()?;
        node.send(from, &message)?;
    }
    Ok(())
}
