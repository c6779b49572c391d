//! A `Connection` that carries nothing but its keep-alives.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use verbcore::Connection;

use super::meeting::{Meeting, options, parse_seconds};
use super::sys::processor_time;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    meeting: Meeting,
    #[arg(long, value_parser = parse_seconds)]
    seconds: Duration,
}

/// One side waits in `receive`, and the other sleeps outside the library. The one that connects
/// returns the larger of their shares of a core.
pub fn run(arguments: &Arguments) -> Result<f64> {
    let connection = Connection::over(arguments.meeting.meet(&options())?)?;
    let (start, used) = (Instant::now(), processor_time()?);
    let share = || anyhow::Ok((processor_time()? - used).div_duration_f64(start.elapsed()));
    let largest = if arguments.meeting.listen {
        std::thread::sleep(arguments.seconds);
        let own = share()?;
        connection.send(&serde_json::to_vec(&own)?)?;
        own
    } else {
        let theirs = connection.receive()?.context("the peer sent no figure")?;
        share()?.max(serde_json::from_slice(&theirs)?)
    };
    connection.close()?;
    ensure!(largest > 0.0, "this system does not count processor time finely enough");
    Ok(largest)
}
