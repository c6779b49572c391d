//! The guest that `rxe-vm` boots.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub const DEVICE: &str = "rxe0";
pub const INTERFACE: &str = "eth0";
/// Emulation is slow, and shares its cores.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Runs `ip`. It refuses outside the guest, where it would change a real machine's network.
pub fn ip(arguments: &str) -> Result<()> {
    ensure!(Path::new("/run/job/started").exists(), "this check changes the network, so run it under rxe-vm");
    ensure!(Command::new("ip").args(arguments.split(' ')).status()?.success(), "`ip {arguments}` failed");
    Ok(())
}

/// Tries until `find` finds something.
pub fn eventually<T>(what: &str, mut find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find()? {
            return Ok(found);
        }
        ensure!(Instant::now() < give_up, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
