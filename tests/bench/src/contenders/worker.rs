//! This program's own `work`.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::{Load, Pattern};
use crate::place::Place;
use crate::process::{Cpus, Job, beside_this_program, free_port};

fn job(cpus: Cpus, work: &str) -> Result<Job> {
    let job = Job::new(beside_this_program("verbcore-compare")?, cpus).words("work").words(work);
    Ok(if let place @ Place::TwoHosts(_) = Place::current() { job.words("--host").words(place.address()) } else { job })
}

pub fn parse<T: DeserializeOwned>(output: &str) -> Result<T> {
    serde_json::from_str(output).with_context(|| format!("this is no result: {output}"))
}

/// For work that is its own two ends.
pub fn alone<T: DeserializeOwned>(work: &str) -> Result<T> {
    parse(&job(Cpus::Both, work)?.output()?)
}

/// Runs both ends of `work`, and returns what the one that connects has printed.
pub fn pair<T: DeserializeOwned>(work: &str) -> Result<T> {
    both_ends(job(Cpus::First, work)?, job(Cpus::Second, work)?)
}

/// The messages a second of `verbcore-messages`.
pub fn messages(flags: &str, threads: usize) -> Result<f64> {
    let end = |own| {
        let job = Job::new(beside_this_program("verbcore-messages")?, if threads == 1 { own } else { Cpus::Both });
        anyhow::Ok(job.words(format!("{flags} --threads {threads}")))
    };
    both_ends(end(Cpus::First)?, end(Cpus::Second)?)
}

fn both_ends<T: DeserializeOwned>(listener: Job, caller: Job) -> Result<T> {
    let port = free_port()?;
    let listener = listener.words(format!("--port {port} --listen")).start()?.once_listening(port)?;
    let output = caller.words(format!("--port {port}")).output();
    // Where one end fails, the other says only that it has gone.
    match (output, listener.output()) {
        (Err(error), Err(other)) => Err(error.context(other)),
        (output, other) => parse(&other.and(output)?),
    }
}

pub fn bare_udp(Load { pattern, size, seconds }: Load, flags: &str) -> Result<f64> {
    let pattern = match pattern {
        Pattern::PingPong => "--ping-pong",
        Pattern::Stream => "",
    };
    pair(&format!("bare-udp {pattern} {flags} --size {size} --seconds {seconds}"))
}

/// Runs one listener and `count` of the other end, and returns what the listener has printed.
pub fn many_to_one<T: DeserializeOwned>(work: &str, count: usize) -> Result<T> {
    let port = free_port()?;
    let listener = job(Cpus::First, work)?.words(format!("--port {port} --listen")).start()?.once_listening(port)?;
    let start = |_| job(Cpus::Both, work)?.words(format!("--port {port}")).start();
    (0..count).map(start).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|other| other.output().map(drop))?;
    parse(&listener.output()?)
}
