//! Runs both ends on one machine, and pins them.

use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use verbcore::{Listener, Options, Peer};

use super::{Arguments, Role};
use crate::Usage;

#[derive(Clone, Copy)]
pub struct Pins {
    target: usize,
    initiator: usize,
}

impl FromStr for Pins {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pins = text
            .split_once(',')
            .and_then(|(a, b)| Some(Self { target: a.trim().parse().ok()?, initiator: b.trim().parse().ok()? }));
        pins.ok_or("write two CPU numbers, such as 0,1")
    }
}

impl Pins {
    /// With `both_ends`, it first tries the other process's CPU, so that a wrong one is told at once.
    pub(super) fn apply(self, role: Role, both_ends: bool) -> Result<(), Usage> {
        if both_ends || role == Role::Initiator {
            pin(self.initiator)?;
        }
        if role == Role::Target { pin(self.target) } else { Ok(()) }
    }
}

#[cfg(target_os = "linux")]
fn pin(cpu: usize) -> Result<(), Usage> {
    use rustix::thread::{CpuSet, sched_setaffinity};
    let mut only = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        only.set(cpu);
    }
    sched_setaffinity(None, &only).map_err(|_| Usage(format!("--pin names CPU {cpu}, which this process cannot use")))
}

#[cfg(not(target_os = "linux"))]
fn pin(_cpu: usize) -> Result<(), Usage> {
    Err(Usage("this system cannot pin a process to a CPU; leave --pin out".into()))
}

/// The second process. It does not outlive this value.
pub struct OtherEnd(Child);

impl OtherEnd {
    pub(super) fn start(arguments: &Arguments, options: &Options) -> Result<(Peer, Self)> {
        let mut listener = Listener::bind("127.0.0.1:0", options)?;
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command.args(["bench", "--second-process", "--connect", &listener.address().to_string()]);
        command.args(arguments.device.device.iter().flat_map(|device| ["--device", device]));
        command.args(arguments.pin.map(|pins| format!("--pin={},{}", pins.target, pins.initiator)));
        // This process's capture already has every packet of both.
        command.env_remove("VERBCORE_PCAP").stdin(Stdio::null()).stdout(Stdio::null());
        let mut other = Self(command.spawn().context("cannot start the second process")?);

        let start = Instant::now();
        loop {
            match listener.accept_within(Duration::from_millis(50)) {
                Err(verbcore::Error::Timeout { .. }) => {}
                outcome => return Ok((outcome?, other)),
            }
            if let Some(status) = other.0.try_wait()? {
                bail!("the second process ended before it connected ({status})");
            }
            if start.elapsed() > options.timeout {
                bail!("the second process did not connect in {:?}", options.timeout);
            }
        }
    }
}

impl Drop for OtherEnd {
    fn drop(&mut self) {
        // It has nothing left to say, and either call fails only if it has already ended.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
