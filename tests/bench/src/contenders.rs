//! Runs one contender once, on CPUs 0 and 1.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub enum Measure {
    /// The median of half a round trip, in microseconds.
    Latency,
    /// In GB/s.
    Bandwidth,
}

/// Nothing here may wait for ever.
fn bounded(program: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["60", program]);
    command
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn verbcore(program: &str, measure: Measure, op: &str, size: u32) -> Result<f64> {
    let (mode, field, scale) = match measure {
        Measure::Latency => ("latency", "latency_us_p50", 1.0),
        Measure::Bandwidth => ("bandwidth", "bytes_per_second", 1e9),
    };
    let mut command = bounded(program);
    command.args([
        "bench",
        "--device=soft",
        "--pin=0,1",
        "--json",
        "--op",
        op,
        "--mode",
        mode,
        "--size",
        &size.to_string(),
    ]);
    let result: serde_json::Value = serde_json::from_str(&output_of(&mut command)?)?;
    ensure!(result["verified"] == true, "the data was not verified: {result}");
    Ok(result[field].as_f64().context("no figure in the result")? / scale)
}

pub fn ucx(measure: Measure, size: u32, messages: u32) -> Result<f64> {
    // Its columns are iterations, three of latency (the median first), and two of MiB/s (the overall one last).
    let (test, column, scale) = match measure {
        Measure::Latency => ("tag_lat", 1, 1.0),
        Measure::Bandwidth => ("tag_bw", 5, 1e9 / f64::from(1 << 20)),
    };
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let side = |cpu: &str| {
        let mut command = bounded("ucx_perftest");
        command.env("UCX_NET_DEVICES", "lo").env("UCX_TLS", "tcp").args(["-p", &port, "-c", cpu]);
        command
    };
    let mut server = side("0").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // The client does not retry.
    std::thread::sleep(Duration::from_millis(500));
    let (size, warm_up, messages) = (size.to_string(), (messages / 20).to_string(), messages.to_string());
    let text =
        output_of(side("1").args(["127.0.0.1", "-f", "-v", "-t", test, "-s", &size, "-w", &warm_up, "-n", &messages]));
    server.wait()?;
    let text = text?;
    let figure = text.lines().last().and_then(|line| line.split(',').nth(column)?.trim().parse::<f64>().ok());
    Ok(figure.with_context(|| format!("no figure in: {text}"))? / scale)
}
