//! What `verbcore run` has chosen, and the device's limits.

use std::io::{self, Write};
use std::sync::OnceLock;

use verbcore::internal::{HostAddresses, RunSettings, Site};
use verbcore::types::ProcessSlot;
use verbcore::{DeviceChoice, Limits, LogLevel, Options};

use crate::boundary::{Failure, Result, start_explaining};

pub const MAX_WR: u32 = 1 << 15;
pub const MAX_CQE: u32 = (1 << 20) - 1;
pub const MAX_SGE: u32 = 16;
pub const MAX_INLINE: u32 = 512;
pub const MAX_RD_ATOMIC: u8 = 16;

pub struct Settings {
    pub name: String,
    pub site: Site,
    pub host: HostAddresses,
    pub options: Options,
}

pub fn settings() -> Result<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    let settings = SETTINGS.get_or_init(|| read().map_err(|error| complain(&error)).ok());
    settings.as_ref().ok_or_else(|| Failure::new(libc::ENODEV, "a setting is wrong"))
}

/// The user has asked for this device, and the program would say only that there is none.
pub(super) fn complain(error: &verbcore::Error) -> Failure {
    _ = io::stderr().write_all(format!("verbcore: {error}\n").as_bytes());
    Failure::usual(libc::ENODEV)
}

fn read() -> verbcore::Result<Settings> {
    let (RunSettings { name, site, explains }, mut options) = (RunSettings::from_env()?, Options::from_env()?);
    if explains {
        start_explaining();
        options.log = options.log.max(LogLevel::Info);
    }
    (options.device, options.links.udp, options.limits) = (DeviceChoice::Soft, true, limits());
    Ok(Settings { name, site, host: HostAddresses::read(), options })
}

/// They take address space, and memory only as they are used.
fn limits() -> Limits {
    let mut limits = Limits::new(ProcessSlot::MOST_QPS, 64);
    (limits.max_sges, limits.max_inline, limits.reads) = (MAX_SGE, MAX_INLINE, u32::from(MAX_RD_ATOMIC) * limits.qps);
    (limits.regions, limits.ahs, limits.completions) = (1 << 18, 1 << 18, 1 << 24);
    (limits.windows, limits.attachments) = (1 << 16, 1024);
    limits
}
