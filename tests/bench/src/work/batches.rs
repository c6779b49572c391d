//! READs of a KV cache's scattered pages: as batches on a `Connection`, or as one unbroken stream on plain verbs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use verbcore::transfer::{Batch, Piece, Region};
use verbcore::{Access, Connection, Peer, SendRequest, allocate};

use super::meeting::{Meeting, options, parse_seconds, warm_up};
use super::pair::{SENT, Side};

const PAGE: u64 = 64 << 10;
const CACHED: u64 = 500;
const BATCH: u64 = 400;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
    /// Post the READs on a queue pair
    #[arg(long)]
    plain: bool,
}

/// No two of them are neighbours in the cache.
fn pieces() -> Vec<Piece> {
    (0..BATCH).map(|page| Piece { local: page * PAGE, remote: page * 137 % CACHED * PAGE, length: PAGE }).collect()
}

/// The side that connects returns its bytes a second.
pub fn run(arguments: &Arguments) -> Result<f64> {
    let (peer, listens) = (arguments.meeting.meet(&options())?, arguments.meeting.listen);
    let (pages, fill) = if listens { (CACHED, SENT) } else { (BATCH, !SENT) };
    let play = if arguments.plain { plain } else { batches };
    Ok(play(peer, (pages * PAGE) as usize, fill, (!listens).then_some(arguments.seconds))? * PAGE as f64)
}

/// Each returns its pages a second. The cache's side has no `time`.
fn batches(peer: Peer, size: usize, fill: u8, time: Option<Duration>) -> Result<f64> {
    let (connection, mut memory) = (Connection::over(peer)?, allocate(size)?);
    memory.as_mut_slice().fill(fill);
    let own = connection.expose(memory, Access::REMOTE_READ)?;
    let Some(time) = time else {
        connection.send(&own.to_bytes())?;
        while connection.next_notice()? != b"done" {}
        return Ok(connection.close().map(|()| 0.0)?);
    };
    let (cache, pieces) =
        (Region::from_bytes(&connection.receive()?.context("the peer sent no description")?)?, pieces());
    let mut rate = 0.0;
    for time in [warm_up(time), time] {
        let (start, mut pages) = (Instant::now(), 0);
        while pages == 0 || start.elapsed() < time {
            connection.start_transfer(&Batch::read(own, cache, &pieces).with_notice(b"read"))?.wait()?;
            pages += BATCH;
        }
        rate = pages as f64 / start.elapsed().as_secs_f64();
    }
    connection.start_transfer(&Batch::read(own, cache, &[]).with_notice(b"done"))?.wait()?;
    ensure!(connection.withdraw(own)?.as_slice().iter().all(|byte| *byte == SENT), "the pages did not arrive");
    Ok(connection.close().map(|()| rate)?)
}

fn plain(mut peer: Peer, size: usize, fill: u8, time: Option<Duration>) -> Result<f64> {
    let mut side = Side::new(peer.open_device()?)?;
    let ((qp, _), own) = (side.connect(&mut peer)?, side.register(size, fill)?);
    let theirs = side.swap_addresses(&mut peer, &[own])?[0];
    let Some(time) = time else { return side.serve_until_told(&mut peer, |_, _| Ok(())).map(|_| 0.0) };
    let read =
        |piece: &Piece| SendRequest::read(0, own.slice(piece.local as usize, PAGE as u32), theirs.plus(piece.remote));
    let requests: Vec<_> = pieces().iter().map(read).collect();
    side.cycle(qp, &requests, warm_up(time))?;
    let rate = side.cycle(qp, &requests, time)?;
    ensure!(side.holds_only(own, SENT)?, "the pages did not arrive");
    peer.send(b"done")?;
    Ok(rate)
}
