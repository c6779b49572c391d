//! The `verbcore` command.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Load, Pattern};
use crate::process::{Cpus, Job, beside_this_program};

pub fn bench(device: &str, op: &str, Load { pattern, size, seconds }: Load) -> Result<f64> {
    let (mode, field) = match pattern {
        Pattern::PingPong => ("latency", "latency_us_p50"),
        Pattern::Stream => ("bandwidth", "messages_per_second"),
    };
    let job = Job::new(beside_this_program("verbcore")?, Cpus::Both).words("bench --pin 0,1 --json");
    let job = job.words(format!("--device {device} --op {op} --mode {mode} --size {size} --seconds {seconds}"));
    verified_figure(&job.output()?, field)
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
