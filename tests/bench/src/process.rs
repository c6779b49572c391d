//! Child processes, each pinned, with a deadline, and reaped.

use std::cell::Cell;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::place::Place;

const DEADLINE: Duration = Duration::from_secs(60);
/// The exit status of `timeout` when the time was up.
const TIMED_OUT: i32 = 124;

static VERBOSE: AtomicBool = AtomicBool::new(false);

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

fn trace(text: &str) {
    if VERBOSE.load(Ordering::Relaxed) && !text.is_empty() {
        eprintln!("{}", text.trim_end());
    }
}

#[derive(Clone, Copy)]
pub enum Cpus {
    /// Where the side that listens runs.
    First,
    /// Where the side that connects and sends runs.
    Second,
    Both,
}

impl Cpus {
    pub fn list(self) -> &'static str {
        match self {
            Self::First => "0",
            Self::Second => "1",
            Self::Both => "0,1",
        }
    }
}

/// A command to start.
pub struct Job(Command);

impl Job {
    pub fn new(program: impl AsRef<OsStr>, cpus: Cpus) -> Self {
        Self::within(DEADLINE, program, cpus)
    }

    pub fn within(deadline: Duration, program: impl AsRef<OsStr>, cpus: Cpus) -> Self {
        let place = Place::current();
        let job = Self::bounded(deadline).variables((place != Place::OneHost).then_some(("VERBCORE_LINKS", "udp")));
        job.words(place.enter(cpus)).words("taskset -c").words(cpus.list()).argument(program)
    }

    /// `timeout` keeps the deadline, so it holds for grandchildren too, and if this process is killed.
    fn bounded(deadline: Duration) -> Self {
        let mut command = Command::new("timeout");
        for (name, _) in std::env::vars_os().filter(|(name, _)| tunes_a_contender(name)) {
            command.env_remove(name);
        }
        Self(command).words(format!("-k 2 {}", deadline.as_secs()))
    }

    /// Adds each word of `words` as an argument.
    pub fn words(mut self, words: impl AsRef<str>) -> Self {
        self.0.args(words.as_ref().split_whitespace());
        self
    }

    pub fn argument(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn variables<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.0.envs(variables);
        self
    }

    pub fn start(mut self) -> Result<Running> {
        let command = format!("{:?}", self.0).replace('"', "");
        trace(&command);
        let child = self.0.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Ok(Running { child: Some(child.with_context(|| format!("cannot start `{command}`"))?), command })
    }

    pub fn output(self) -> Result<String> {
        self.start()?.output()
    }
}

/// It does not outlive this value.
pub struct Running {
    child: Option<Child>,
    command: String,
}

impl Running {
    /// Waits for it to succeed, and returns its standard output.
    pub fn output(mut self) -> Result<String> {
        let output = self.child.take().context("it was reaped already")?.wait_with_output()?;
        let [text, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        trace(&text);
        ensure!(output.status.code() != Some(TIMED_OUT), "`{}` ran out of time: {text}{errors}", self.command);
        ensure!(output.status.success(), "`{}` failed ({}): {text}{errors}", self.command, output.status);
        Ok(text.into())
    }

    /// For a server whose client does not retry. A probe would be taken for the client, so it asks the kernel.
    pub fn once_listening(mut self, port: u16) -> Result<Self> {
        let start = Instant::now();
        let host = if let Place::TwoHosts([first, _]) = Place::current() { first } else { std::process::id() };
        let read = |table| std::fs::read_to_string(format!("/proc/{host}/net/{table}"));
        let listens = |table| read(table).is_ok_and(|table| has_listener(&table, port));
        while !["tcp", "tcp6"].into_iter().any(listens) {
            if self.child.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None))) {
                let command = self.command.clone();
                anyhow::bail!("`{command}` ended without listening: {}", self.output()?);
            }
            ensure!(start.elapsed() < DEADLINE, "`{}` does not listen", self.command);
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(self)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child
            && matches!(child.try_wait(), Ok(None))
        {
            // `timeout` passes it on, and follows it with SIGKILL.
            _ = (kill_process(Pid::from_child(child), Signal::TERM), child.wait());
        }
    }
}

/// Such a variable in the caller's shell would change a figure unseen.
fn tunes_a_contender(name: &OsStr) -> bool {
    ["VERBCORE_", "UCX_", "OMPI_", "PMIX_", "FI_", "MALLOC_"]
        .iter()
        .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

fn has_listener(table: &str, port: u16) -> bool {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    table.lines().any(|line| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, LISTEN, ..] if local.ends_with(&suffix))
    })
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

thread_local! {
    static IS_RELEASE: Cell<bool> = const { Cell::new(false) };
}

/// A file in the folder of this program, or in that of the last release's build.
pub fn beside_this_program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(if IS_RELEASE.get() { "../released/release" } else { "." }).join(name))
}

/// Runs a contender with the last release's programs, which `tests/bench/run` builds.
pub fn as_released<T>(contender: impl FnOnce() -> T) -> T {
    IS_RELEASE.set(true);
    let outcome = contender();
    IS_RELEASE.set(false);
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listening_socket_on_that_port_counts() {
        let table = "  sl  local_address rem_address   st tx_queue\n\
            0: 00000000:3419 00000000:0000 0A 00000000:00000000\n\
            1: 0100007F:341A 0100007F:341B 01 00000000:00000000\n";
        assert_eq!([0x3419, 0x341a, 0x341b, 0].map(|port| has_listener(table, port)), [true, false, false, false]);
    }

    #[test]
    fn a_failure_and_a_missed_deadline_are_errors() {
        let shell = |script| Job::bounded(Duration::from_secs(1)).words("sh -c").argument(script).output();
        assert!(shell("echo cause >&2; exit 3").unwrap_err().to_string().ends_with("3): cause\n"));
        assert!(shell("sleep 30").unwrap_err().to_string().contains("ran out of time"));
    }
}
