//! `--local`: this process is rank 0, and starts the others.

use std::ffi::OsString;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use verbcore::group::Launch;
use verbcore::{Listener, Options};

/// No other variable of a launcher counts, because it would be that of an enclosing job.
const VARIABLES: [&str; 7] = [
    "RANK",
    "WORLD_SIZE",
    "VERBCORE_COORDINATOR",
    "JACCL_IBV_DEVICES",
    "MLX_IBV_DEVICES",
    "JACCL_RING",
    "MLX_JACCL_RING",
];

pub fn launch(lookup: impl Fn(&str) -> Option<OsString>) -> verbcore::Result<Launch> {
    Launch::from_variables(|name| match name {
        // The port is this group's alone, so any name will do.
        "VERBCORE_JOB" => Some("local".into()),
        _ => lookup(name).filter(|_| VARIABLES.contains(&name)),
    })
}

/// The processes of ranks 1 and up. They do not outlive this value.
pub struct OtherRanks(Vec<Child>);

impl OtherRanks {
    pub fn start(size: usize, options: &Options) -> Result<(Listener, Launch, Self)> {
        let listener = Listener::bind("127.0.0.1:0", options)?;
        let variables = |rank: usize| {
            let address = listener.address().to_string();
            [("RANK", rank.to_string()), ("WORLD_SIZE", size.to_string()), ("VERBCORE_COORDINATOR", address)]
        };
        let launch = launch(|name| match variables(0).into_iter().find(|(own, _)| *own == name) {
            Some((_, value)) => Some(value.into()),
            None => std::env::var_os(name),
        })?;
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command.args(std::env::args_os().skip(1).chain([OsString::from("--started-locally")]));
        // Two captures in one file would garble it.
        command.env_remove("VERBCORE_PCAP");
        let mut others = Self(Vec::new());
        for rank in 1..size {
            let child = command.envs(variables(rank)).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
            others.0.push(child.with_context(|| format!("cannot start the process of rank {rank}"))?);
        }
        Ok((listener, launch, others))
    }

    /// Waits for them to exit, which they must do with success.
    pub fn finish(mut self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        for (child, rank) in self.0.iter_mut().zip(1..) {
            loop {
                match child.try_wait()? {
                    Some(status) if status.success() => break,
                    Some(status) => bail!("rank {rank} failed at its end ({status})"),
                    None if start.elapsed() > timeout => bail!("rank {rank} did not exit in {timeout:?}"),
                    None => std::thread::sleep(Duration::from_millis(2)),
                }
            }
        }
        Ok(())
    }
}

impl Drop for OtherRanks {
    fn drop(&mut self) {
        for child in &mut self.0 {
            // Either call fails only if it has already ended.
            _ = (child.kill(), child.wait());
        }
    }
}
