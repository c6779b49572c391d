//! Two nodes call each other at once, swap copied and registered messages, and connect again.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use verbcore::channel::Buffer;
use verbcore::{Device, Identity, Node, Options, Via, allocate};

/// It takes two READs.
const LONGEST: usize = (1 << 20) + 5001;
/// The bytes of each round's messages. All exceed a frame.
const LENGTHS: [usize; 3] = [LONGEST, 40_001, 20_000];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where this side listens
    own: SocketAddr,
    /// Where the other does
    other: SocketAddr,
    /// Meet through the connection manager
    #[arg(long)]
    cm: bool,
}

fn identity(address: SocketAddr) -> Identity {
    Identity::new(address.ip().to_string().as_bytes()).unwrap_or_default()
}

fn message(from: Identity, round: u8) -> Vec<u8> {
    from.as_bytes().iter().copied().chain([round]).cycle().take(LENGTHS[usize::from(round)]).collect()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = Options::from_env()?;
    options.via = if arguments.cm { Via::Cm } else { Via::Tcp };
    // An emulated guest can be silent for seconds.
    options.channel.timeout = Duration::from_secs(30);
    let (own, other) = (identity(arguments.own), identity(arguments.other));
    let node = Node::bind(&arguments.own.to_string(), own, &options)?;
    node.add_peer(other, arguments.other)?;
    let mut device = node.connect(other)?.clone();
    let region = node.register(other, allocate(2 * LONGEST)?)?;

    for (round, length) in (0..).zip(LENGTHS) {
        let [source, target] = [0, LONGEST].map(|offset| Buffer::new(region, offset, length));
        let (ours, theirs, mut arrived) = (message(own, round), message(other, round), vec![0; length]);
        if own < other {
            node.send(other, &[round])?;
        } else {
            ensure!(node.receive()? == (other, vec![round]), "round {round} starts with another message");
        }
        device.write_region(region, source.offset, &ours)?;
        node.send_from(other, source)?;
        node.send_from(other, source)?;
        node.send(other, &ours)?;
        ensure!(node.receive_into(other, target)? == length, "a message of round {round} has another length");
        device.read_region(region, target.offset, &mut arrived)?;
        for (way, bytes) in [("read", arrived), ("staged", node.receive()?.1), ("copied", node.receive()?.1)] {
            ensure!(bytes == theirs, "the {way} message of round {round} differs");
        }
        node.drain()?;
        if own < other {
            node.disconnect(other)?;
        }
    }
    println!("{} rounds on {}", LENGTHS.len(), device.info().name);
    Ok(())
}
