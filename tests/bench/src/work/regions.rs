//! Many regions: each is registered, written to one of the peer's, and deregistered.

use std::time::Instant;

use anyhow::{Result, ensure};
use verbcore::{Device, SendRequest};

use super::meeting::{Meeting, options};
use super::pair::{SENT, Side};
use super::usage::{Cost, Meter};

const SIZE: u32 = 4096;
const WRITES: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long)]
    count: usize,
}

/// The side that connects returns its cost, without the time to swap the addresses.
pub fn run(arguments: &Arguments) -> Result<Cost> {
    let (meter, mut peer) = (Meter::start()?, arguments.meeting.meet(&options())?);
    let mut side = Side::new(peer.open_device()?)?;
    let ((qp, _), fill) = (side.connect(&mut peer)?, if arguments.meeting.listen { !SENT } else { SENT });

    let start = Instant::now();
    let ours = (0..arguments.count).map(|_| side.register(SIZE as usize, fill)).collect::<Result<Vec<_>>>()?;
    let registering = start.elapsed();
    let theirs = side.swap_addresses(&mut peer, &ours)?;
    if arguments.meeting.listen {
        side.serve_until_told(&mut peer, |_, _| Ok(()))?;
        for mr in ours {
            ensure!(side.holds_only(mr, SENT)?, "a region was not written");
        }
        return Ok(Cost::default());
    }

    let start = Instant::now();
    let writes = ours.iter().zip(&theirs).map(|(from, to)| (qp, SendRequest::write(0, from.slice(0, SIZE), *to)));
    side.complete_all(writes.cycle().take(WRITES * ours.len()))?;
    ours.iter().try_for_each(|mr| side.host.deregister(*mr).map(drop))?;
    let cost = meter.cost((registering + start.elapsed()).as_secs_f64())?;
    peer.send(b"done")?;
    Ok(cost)
}
