//! The `verbcore` command.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Load, Pattern};
use crate::place::Place;
use crate::process::{Cpus, Job, beside_this_program, free_port};

pub fn bench(device: &str, op: &str, Load { pattern, size, seconds }: Load) -> Result<f64> {
    let (mode, field) = match pattern {
        Pattern::PingPong => ("latency", "latency_us_p50"),
        Pattern::Stream => ("bandwidth", "messages_per_second"),
    };
    let flags = format!("bench --json --device {device} --op {op} --mode {mode} --size {size} --seconds {seconds}");
    let (program, place) = (beside_this_program("verbcore")?, Place::current());
    let side = |cpus| Job::new(&program, cpus).words(&flags);
    let line = if let Place::TwoHosts(_) = place {
        let (host, port) = (place.address(), free_port()?);
        let listener = side(Cpus::First).words(format!("--listen {host}:{port}")).start()?.once_listening(port)?;
        side(Cpus::Second).words(format!("--connect {host}:{port}")).output().and(listener.output())?
    } else {
        side(Cpus::Both).words("--pin 0,1").output()?
    };
    ensure!(line.contains(r#""link":"shm""#) == (place == Place::OneHost), "it has taken the wrong link: {line}");
    verified_figure(&line, field)
}

pub fn verified_figure(line: &str, field: &str) -> Result<f64> {
    let result: Value = serde_json::from_str(line).with_context(|| format!("this is no result: {line}"))?;
    ensure!(result["verified"] == true, "the data was not verified: {result}");
    result[field].as_f64().with_context(|| format!("{result} has no {field}"))
}

#[test]
fn only_a_verified_figure_counts() {
    assert_eq!(verified_figure(r#"{"verified":true,"rate":2.5}"#, "rate").unwrap(), 2.5);
    assert!(verified_figure(r#"{"verified":false,"rate":2.5}"#, "rate").is_err());
    assert!(verified_figure(r#"{"verified":true,"rate":null}"#, "rate").is_err());
}
