//! `verbcore run`: becomes a program, with our libibverbs and librdmacm in place of the system's.

#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod start_state;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(target_os = "linux")]
pub use launch::run;
use verbcore::internal::{SHARE_FORMS, parse_delay, parse_share};

#[derive(clap::Args)]
pub struct Arguments {
    /// Open the device to the network of this interface, given by its name or its address. By default only this host can reach it
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The device's name [default: verbcore0]
    #[arg(long)]
    name: Option<String>,
    /// Capture packets. Further processes add their id to the file's name
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Print why each refused call and each failed completion happened
    #[arg(long)]
    explain: bool,
    /// Lose this share of the packets that arrive, such as 0.05 or 5%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    loss: Option<f64>,
    /// Hold each packet that arrives for this long, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = delay)]
    delay: Option<Duration>,
    /// Hold this share of them 1 ms longer, so that later ones pass them
    #[arg(long, value_name = "SHARE", value_parser = share)]
    reorder: Option<f64>,
    /// Choose the same packets for --loss and --reorder in each run
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn share(text: &str) -> Result<f64, String> {
    parse_share(text).ok_or(format!("it must be {SHARE_FORMS}"))
}

/// A bare number would be seconds, where most who type one mean milliseconds.
fn delay(text: &str) -> Result<Duration, &'static str> {
    let has_unit = |time: &Duration| time.is_zero() || text.trim().parse::<f64>().is_err();
    parse_delay(text).filter(has_unit).ok_or("it must be a time with its unit, such as 10ms or 500us")
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: &Arguments) -> anyhow::Result<()> {
    anyhow::bail!("`verbcore run` needs Linux")
}
