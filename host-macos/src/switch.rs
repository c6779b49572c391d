//! Asks `rdma_ctl` whether RDMA is on. The library's empty list looks the same either way.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 256;

/// `None` if the tool is missing, silent, or says something else.
pub(crate) fn is_on(tool: &Path) -> Option<bool> {
    // A pipe has no timeout.
    let (ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut child = Command::new(tool)
        .arg("status")
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let mut answer = Vec::new();
    // What came before a timeout still counts, and either of the others fails only if it has ended.
    _ = (ours.take(LONGEST_ANSWER).read_to_end(&mut answer), child.kill(), child.wait());
    let answer = String::from_utf8_lossy(&answer).to_lowercase();
    if answer.contains("disabled") || answer.contains("not enabled") {
        Some(false)
    } else {
        answer.contains("enabled").then_some(true)
    }
}
