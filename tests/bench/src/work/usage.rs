//! The time and the memory that this process takes.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    /// How far resident memory rose above that of the program alone.
    pub peak_bytes: f64,
}

pub struct Meter {
    resident_at_start: f64,
}

impl Meter {
    pub fn start() -> Result<Self> {
        Ok(Self { resident_at_start: own_status("VmRSS")? })
    }

    pub fn cost(&self, seconds: f64) -> Result<Cost> {
        Ok(Cost { seconds, peak_bytes: own_status("VmHWM")? - self.resident_at_start })
    }
}

fn own_status(name: &str) -> Result<f64> {
    bytes(&std::fs::read_to_string("/proc/self/status")?, name).with_context(|| format!("/proc has no {name}"))
}

fn bytes(status: &str, name: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"))?;
    Some(value.trim().parse::<f64>().ok()? * 1024.0)
}

#[test]
fn a_size_is_found_by_its_whole_name() {
    let status = "Name:\tx\nVmHWM:\t    2048 kB\nVmRSS:\t       3 kB\n";
    assert_eq!(["VmHWM", "VmRSS", "Vm"].map(|name| bytes(status, name)), [Some(2_097_152.0), Some(3072.0), None]);
}
