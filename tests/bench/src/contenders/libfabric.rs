//! libfabric's reliable UDP, by `fi_pingpong`.

use anyhow::{Context, Result};

use crate::process::{Cpus, Job, free_port};

/// Returns the messages a second, counting both ways.
pub fn ping_pong(size: usize, round_trips: u32) -> Result<f64> {
    let port = free_port()?;
    let side = |cpus| {
        let job = Job::new("fi_pingpong", cpus).variables([("FI_UDP_IFACE", "lo")]);
        job.words(format!("-p udp;ofi_rxd -e rdm -d lo -S {size} -I {round_trips}"))
    };
    let server = side(Cpus::First).words(format!("-B {port}")).start()?.once_listening(port)?;
    let text = side(Cpus::Second).words(format!("-P {port} 127.0.0.1")).output()?;
    server.output()?;
    Ok(1e6 / micros_each(&text).with_context(|| format!("fi_pingpong gave no time: {text}"))?)
}

fn micros_each(table: &str) -> Option<f64> {
    let index = table.lines().find_map(|line| line.split_whitespace().position(|name| name == "usec/xfer"))?;
    table.lines().last()?.split_whitespace().nth(index)?.parse().ok()
}

#[test]
fn the_time_of_one_transfer_is_found() {
    let heading = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n";
    let table = format!("{heading}1m      50      =50      100m        0.35s    299.59    3500.04       0.00\n");
    assert_eq!((micros_each(&table), micros_each(heading)), (Some(3500.04), None));
}
