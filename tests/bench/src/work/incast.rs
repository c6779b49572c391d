//! Several processes that WRITE to one device at once.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use verbcore::{Device, Listener, Peer, SendRequest};

use super::meeting::{Meeting, options, parse_seconds};
use super::pair::{QUEUE_DEPTH, SENT, Side};

const SIZE: u32 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long)]
    senders: usize,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
}

/// One sender's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub bytes_per_second: f64,
    /// The share of its packets that it had sent before.
    pub resent: f64,
}

/// The receiver returns every sender's outcome.
pub fn run(arguments: &Arguments) -> Result<Vec<Outcome>> {
    if arguments.meeting.listen { receive(arguments) } else { send(arguments).map(|outcome| vec![outcome]) }
}

fn send(arguments: &Arguments) -> Result<Outcome> {
    let mut side = Side::new(verbcore::Context::open(&options())?)?;
    let mut peer = arguments.meeting.meet(&options())?;
    let ((qp, _), mr) = (side.connect(&mut peer)?, side.register(SIZE as usize, SENT)?);
    let request = SendRequest::write(0, mr.slice(0, SIZE), side.swap_addresses(&mut peer, &[mr])?[0]);
    peer.receive()?;
    let rate = side.stream(qp, request, QUEUE_DEPTH, arguments.seconds)?;
    let counters = side.host.counters().context("the device has no counters")?;
    let resent = counters.retransmits as f64 / counters.packets_sent as f64;
    let outcome = Outcome { bytes_per_second: rate * f64::from(SIZE), resent };
    peer.send(&serde_json::to_vec(&outcome)?)?;
    Ok(outcome)
}

fn receive(arguments: &Arguments) -> Result<Vec<Outcome>> {
    let mut side = Side::new(verbcore::Context::open(&options())?)?;
    let mut listener = Listener::bind(&arguments.meeting.address(), &options())?;
    let (mut peers, mut regions) = (Vec::<Peer>::new(), Vec::new());
    for _ in 0..arguments.senders {
        let (mut peer, mr) = (listener.accept()?, side.register(SIZE as usize, !SENT)?);
        side.connect(&mut peer)?;
        side.swap_addresses(&mut peer, &[mr])?;
        peers.push(peer);
        regions.push(mr);
    }
    peers.iter_mut().try_for_each(|peer| peer.send(b"go"))?;

    let mut outcomes = Vec::new();
    for peer in &mut peers {
        outcomes.push(serde_json::from_slice(&side.serve_until_told(peer, |_, _| Ok(()))?)?);
    }
    for mr in regions {
        ensure!(side.holds_only(mr, SENT)?, "a sender's data did not arrive");
    }
    Ok(outcomes)
}
