//! Starts the command, and never leaves it running.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const QUICK_CASE: &str = "--op write --mode latency --size 64 --seconds 0.01";

pub fn verbcore(arguments: &str) -> Command {
    isolated(env!("CARGO_BIN_EXE_verbcore"), arguments)
}

/// `arguments` are split at spaces. No setting is inherited.
pub fn isolated(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"VERBCORE_")) {
        command.env_remove(name);
    }
    // `auto` would send from an RDMA port, on a machine that has one.
    command.env("VERBCORE_DEVICE", "soft");
    command.args(arguments.split_whitespace()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(command: &mut Command) -> Ended {
    Running::start(command).finish()
}

pub struct Running {
    pub child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Starts a side that listens on port 0, and returns the address that it got.
    pub fn listening(command: &mut Command) -> (Self, String) {
        let mut running = Self::start(command);
        let address = running.skip_past("listening on ");
        (running, address)
    }

    /// Reads standard error up to a line that holds `text`, and returns the rest of that line.
    pub fn skip_past(&mut self, text: &str) -> String {
        let mut lines = (&mut self.stderr).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(text)?.1.into())).unwrap_or_else(|| panic!("it never said {text:?}"))
    }

    /// Its standard error is small enough to wait in the pipe.
    pub fn finish(mut self) -> Ended {
        let (start, mut stderr) = (Instant::now(), String::new());
        let reader = self.child.stdout.take().map(|pipe| std::thread::spawn(|| std::io::read_to_string(pipe).unwrap()));
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "it hangs");
            std::thread::sleep(Duration::from_millis(5));
        }
        let stdout = reader.map_or_else(String::new, |reader| reader.join().unwrap());
        self.stderr.read_to_string(&mut stderr).unwrap();
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// The JSON of a run that succeeded, and verified all that it moved.
    #[track_caller]
    pub fn results(&self) -> Vec<Value> {
        assert_eq!(self.status, Some(0), "{self:?}");
        let results: Vec<Value> = self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(!results.is_empty() && results.iter().all(|result| result["verified"] == true), "{self:?}");
        results
    }

    /// There is no result, and beyond the name of the device, one line that gives the cause.
    #[track_caller]
    pub fn assert_failed(&self, status: i32, cause: &str) {
        let remarks = ["verbcore: using the ", "verbcore: dropped a packet ", "packets were retransmissions: "];
        let is_no_remark = |line: &&str| !remarks.iter().any(|remark| line.contains(remark));
        let lines: Vec<_> = self.stderr.lines().filter(is_no_remark).collect();
        let gives_cause = matches!(lines[..], [line] if line.starts_with("verbcore: ") && line.contains(cause));
        assert!(self.status == Some(status) && gives_cause && self.stdout.is_empty(), "not {cause:?}: {self:?}");
    }
}
