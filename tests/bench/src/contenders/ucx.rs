//! UCX over TCP, by `ucx_perftest`.

use anyhow::{Context, Result};

use super::{Load, Pattern};
use crate::process::{Cpus, Job, free_port};

/// What it sends from.
#[derive(Clone, Copy)]
pub enum Source {
    /// `ucx_perftest` never writes its buffer, so the kernel copies one page of zeros again and again.
    Untouched,
    /// The buffer comes from `malloc`, which is told to fill it.
    Written,
}

pub fn run(source: Source, Load { pattern, size, seconds }: Load) -> Result<f64> {
    let (test, column, seconds_each) = match pattern {
        Pattern::PingPong => ("tag_lat", "50.0_percentile_lat", 10e-6 + size as f64 / 1e9),
        Pattern::Stream => ("tag_bw", "overall_mr", 4e-6 + size as f64 / 4e9),
    };
    let memory: &[_] = match source {
        Source::Untouched => &[],
        Source::Written => &[("UCX_ALLOC_PRIO", "heap"), ("MALLOC_PERTURB_", "165")],
    };
    let port = free_port()?;
    let side = |cpus| {
        let job = Job::new("ucx_perftest", cpus).variables([("UCX_NET_DEVICES", "lo"), ("UCX_TLS", "tcp")]);
        job.variables(memory.iter().copied()).words(format!("-p {port}"))
    };
    // It counts messages, and not time.
    let messages = (seconds / seconds_each).ceil() as u64;
    let server = side(Cpus::First).start()?.once_listening(port)?;
    let client = side(Cpus::Second).words(format!("127.0.0.1 -f -v -t {test} -s {size}"));
    let text = client.words(format!("-w {} -n {messages}", messages / 10)).output()?;
    server.output()?;
    figure(&text, column).with_context(|| format!("ucx_perftest gave no {column}: {text}"))
}

/// The last line is the result, and one before it names the columns.
fn figure(csv: &str, column: &str) -> Option<f64> {
    let index = csv.lines().find_map(|line| line.split(',').position(|name| name == column))?;
    csv.lines().last()?.split(',').nth(index)?.trim().parse().ok()
}

#[test]
fn a_column_is_found_by_its_name() {
    let heading = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n";
    let csv = format!("a warning\n{heading}  30,7.787,1353.029,1353.029,472.99,472.99,738,739\n");
    assert_eq!(figure(&csv, "50.0_percentile_lat"), Some(7.787));
    assert_eq!(figure(&csv, "overall_mr"), Some(739.0));
    assert_eq!((figure(&csv, "absent"), figure(heading, "overall_mr")), (None, None));
}
