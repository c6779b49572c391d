//! perftest's `ib_write_bw`, `ib_send_lat` and their like.

use anyhow::{Context, Result};

use crate::process::{Cpus, Job, beside_this_program, free_port};

/// Without a device it runs under `verbcore run`. GID 1 is the device's IPv4 address.
fn run(test: &str, device: Option<&str>, size: usize, messages: u32) -> Result<String> {
    let (port, verbcore) = (free_port()?, beside_this_program("verbcore")?);
    let side = |cpus| {
        let job = match device {
            Some(device) => Job::new(test, cpus).words(format!("-d {device}")),
            None => Job::new(&verbcore, cpus).words(format!("run -- {test}")),
        };
        job.words(format!("-x 1 -F -p {port} -s {size} -n {messages}"))
    };
    let server = side(Cpus::First).start()?.once_listening(port)?;
    let text = side(Cpus::Second).words("127.0.0.1").output()?;
    server.output().map(|_| text)
}

/// Returns the messages a second.
pub fn write_bandwidth(device: Option<&str>, size: usize, messages: u32) -> Result<f64> {
    let text = run("ib_write_bw", device, size, messages)?;
    let mebibytes = mean_bandwidth(&text, size).with_context(|| format!("ib_write_bw gave no bandwidth: {text}"))?;
    Ok(mebibytes * f64::from(1 << 20) / size as f64)
}

pub fn latency(test: &str, size: usize, messages: u32) -> Result<f64> {
    /// After bytes, iterations, least and most.
    const MEDIAN: usize = 4;
    let text = run(test, None, size, messages)?;
    column(&text, size, MEDIAN).with_context(|| format!("{test} gave no latency: {text}"))
}

/// In MiB/s, though its heading says MB. The columns are bytes, iterations, peak, mean and rate.
fn mean_bandwidth(report: &str, size: usize) -> Option<f64> {
    column(report, size, 3)
}

fn column(report: &str, size: usize, index: usize) -> Option<f64> {
    let row = report.lines().find(|line| line.split_whitespace().next() == Some(&size.to_string()))?;
    row.split_whitespace().nth(index)?.parse().ok()
}

#[test]
fn the_mean_is_found_and_not_the_peak() {
    let report = " Mtu             : 4096[B]\n\
        #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n\
        1048576    40               91.50              88.25 \t\t   0.000088\n\
        ---------------\n";
    assert_eq!((mean_bandwidth(report, 1 << 20), mean_bandwidth(report, 64)), (Some(88.25), None));
}
