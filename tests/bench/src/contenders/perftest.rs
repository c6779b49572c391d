//! `ib_write_bw`.

use anyhow::{Context, Result};

use crate::process::{Cpus, Job, free_port};

/// Returns the messages a second. GID 1 is the device's IPv4 address.
pub fn write_bandwidth(device: &str, size: usize, messages: u32) -> Result<f64> {
    let port = free_port()?;
    let side =
        |cpus| Job::new("ib_write_bw", cpus).words(format!("-d {device} -x 1 -F -p {port} -s {size} -n {messages}"));
    let server = side(Cpus::First).start()?.once_listening(port)?;
    let text = side(Cpus::Second).words("127.0.0.1").output()?;
    server.output()?;
    let mebibytes = mean_bandwidth(&text, size).with_context(|| format!("ib_write_bw gave no bandwidth: {text}"))?;
    Ok(mebibytes * f64::from(1 << 20) / size as f64)
}

/// In MiB/s, though its heading says MB. The columns are bytes, iterations, peak, mean and rate.
fn mean_bandwidth(report: &str, size: usize) -> Option<f64> {
    report.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [bytes, _, _, mean, _] if bytes.parse() == Ok(size) => mean.parse().ok(),
        _ => None,
    })
}

#[test]
fn the_mean_is_found_and_not_the_peak() {
    let report = " Mtu             : 4096[B]\n\
        #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n\
        1048576    40               91.50              88.25 \t\t   0.000088\n\
        ---------------\n";
    assert_eq!((mean_bandwidth(report, 1 << 20), mean_bandwidth(report, 64)), (Some(88.25), None));
}
