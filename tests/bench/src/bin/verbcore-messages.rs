//! Plain `send` and `receive` on connections. The side that connects prints the messages a second.
//!
//! `tests/bench/run` builds this file against the last release too, without the lines that name a `Reactor`.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use verbcore::{Connection, DeviceChoice, Listener, Options, Peer};

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    listen: bool,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    seconds: f64,
    /// Each has a connection and a reactor of its own
    #[arg(long, default_value_t = 1)]
    threads: u16,
    /// Answer each message, and not only the last
    #[arg(long)]
    ping_pong: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (address, mut options) = (format!("127.0.0.1:{}", arguments.port), Options::from_env()?);
    options.device = DeviceChoice::Soft;
    let mut connections = Vec::new();
    for _ in 0..arguments.threads {
        options.reactor = Some(verbcore::Reactor::new()?);
        let met = if arguments.listen {
            Listener::bind(&address, &options)?.accept()?
        } else {
            Peer::connect(&address, &options)?
        };
        connections.push(Connection::over(met)?);
    }
    let work = if arguments.listen { answer } else { ask };
    let rates = thread::scope(|scope| {
        let threads: Vec<_> =
            connections.iter().map(|connection| scope.spawn(|| work(connection, &arguments))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a thread has panicked"))?)
            .sum::<Result<f64>>()
    });
    println!("{}", rates?);
    Ok(())
}

fn answer(connection: &Connection, arguments: &Arguments) -> Result<f64> {
    while let Some(message) = connection.receive()? {
        ensure!(message.len() == arguments.size && message.last() == Some(&1), "a message is wrong");
        if arguments.ping_pong {
            connection.send(&message)?;
        }
    }
    Ok(connection.close().map(|()| 0.0)?)
}

fn ask(connection: &Connection, arguments: &Arguments) -> Result<f64> {
    let (message, mut rate) = (vec![1; arguments.size], 0.0);
    // The first run warms up.
    for seconds in [arguments.seconds / 10.0, arguments.seconds] {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < Duration::try_from_secs_f64(seconds)? {
            connection.send(&message)?;
            count += 1;
            if arguments.ping_pong {
                ensure!(
                    connection.receive()?.is_some_and(|answer| answer.len() == message.len()),
                    "an answer is wrong"
                );
                count += 1;
            }
        }
        connection.drain()?;
        rate = f64::from(count) / start.elapsed().as_secs_f64();
    }
    Ok(connection.close().map(|()| rate)?)
}
