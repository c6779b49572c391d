//! A ping-pong or a stream on a `Connection`, between registered buffers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbcore::channel::Buffer;
use verbcore::{Connection, Device, Mr, allocate};

use super::meeting::{Meeting, options, parse_seconds, warm_up};
use super::usage::{Cost, Meter};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long)]
    size: usize,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
    /// Send no answers
    #[arg(long)]
    one_way: bool,
    /// Take the buffers from the heap, and not from `allocate`
    #[arg(long)]
    heap: bool,
}

/// The side that connects returns the mean time of one message.
pub fn run(arguments: &Arguments) -> Result<Cost> {
    let (meter, size, listens) = (Meter::start()?, arguments.size, arguments.meeting.listen);
    let connection = Connection::over(arguments.meeting.meet(&options())?)?;
    let register = |fill| -> Result<Mr> {
        let mut memory = if arguments.heap { vec![0; size].leak().into() } else { allocate(size)? };
        memory.as_mut_slice().fill(fill);
        Ok(connection.register(memory)?)
    };
    let regions = [register(1)?, register(2)?];
    let [source, sink] = regions.map(|mr| Buffer::new(mr, 0, size));

    let mut seconds = 0.0;
    if listens {
        while connection.receive_into(sink)?.is_some() {
            if !arguments.one_way {
                connection.send_from(source)?;
            }
        }
    } else {
        for time in [warm_up(arguments.seconds), arguments.seconds] {
            let (start, mut messages) = (Instant::now(), 0);
            while messages == 0 || start.elapsed() < time {
                connection.send_from(source)?;
                messages += 1;
                if !arguments.one_way {
                    ensure!(connection.receive_into(sink)? == Some(size), "the answer has another length");
                    messages += 1;
                }
            }
            seconds = start.elapsed().as_secs_f64() / f64::from(messages);
        }
    }
    let cost = meter.cost(seconds)?;
    let mut arrived = vec![0; size];
    connection.context().read_region(regions[1], 0, &mut arrived)?;
    ensure!((arguments.one_way && !listens) || arrived.iter().all(|byte| *byte == 1), "the message did not arrive");
    connection.close()?;
    Ok(cost)
}
