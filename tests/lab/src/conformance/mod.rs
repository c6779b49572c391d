//! The conformance suite on rxe0. Exactly the known differences may fail.

mod differences;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use differences::Tally;
use verbcore::types::PortNumber;
use verbcore::{Context, Device, Options, allocate};
use verbcore_conformance::{End, IoStream, StdHost, Suite, Turn};

use crate::guest;

/// Some checks wait this out on rxe, so it is shorter than the other checks' patience.
const PATIENCE: Duration = Duration::from_secs(4);
const MEMORY: usize = 256 << 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Ends {
    /// Both ends in this process
    OneProcess,
    /// This process and a child, each tested in turn
    TwoProcesses,
    /// That child, whose standard input is a socket to its parent
    #[value(hide = true)]
    SecondProcess,
}

pub fn run(ends: Ends, only: &str) -> Result<()> {
    let mut options = Options::default();
    options.device = guest::DEVICE.parse()?;
    let mut device = Context::open(&options)?;
    let (mut near, mut host, mut tally) = (end(&device)?, StdHost::default(), Tally::default());
    let mut suite = Suite::new(&mut host);
    (suite.patience, suite.only) = (PATIENCE, only);

    let mut with_peer = |socket: UnixStream, turn| -> Result<_> {
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        Ok(suite.with_peer(&mut device, &mut near, &mut IoStream(socket), turn, &mut |report| tally.add(report))?)
    };
    let summary = match ends {
        Ends::OneProcess => {
            let mut far = end(&device)?;
            suite.on_one_device(&mut device, [&mut near, &mut far], &mut |report| tally.add(report))
        }
        Ends::TwoProcesses => {
            let (socket, childs) = UnixStream::pair()?;
            let mut child = Command::new(std::env::current_exe()?)
                .args(["conformance", "second-process", "--only", only])
                .stdin(OwnedFd::from(childs))
                .spawn()?;
            // The socket closes with the run, which ends the child even after a failure.
            let (summary, status) = (with_peer(socket, Turn::First), child.wait()?);
            let summary = summary?;
            ensure!(status.success(), "the second process failed");
            summary
        }
        Ends::SecondProcess => with_peer(std::io::stdin().as_fd().try_clone_to_owned()?.into(), Turn::Second)?,
    };
    println!("{summary}");
    tally.verdict(only)
}

fn end(device: &Context) -> Result<End> {
    let mut table = (0..=u8::MAX).filter_map(|index| device.gid(PortNumber::FIRST, index).ok().flatten());
    let source = table.find(|entry| entry.slot.gid.is_ipv4()).context("the port has no IPv4 address")?.slot;
    Ok(End::new(allocate(MEMORY)?, PortNumber::FIRST, source))
}
