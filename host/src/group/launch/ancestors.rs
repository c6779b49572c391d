//! This process and those above it, which show what variables cannot: who set each one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// No launcher is further up than this.
const MOST: usize = 64;

/// A process, as it was started.
pub(super) struct Process {
    pub id: u32,
    parent: u32,
    pub arguments: Vec<Vec<u8>>,
    /// Each is `NAME=value`.
    variables: Vec<Vec<u8>>,
}

impl Process {
    pub fn was_started_with(&self, name: &str, value: &OsStr) -> bool {
        self.variables.contains(&[name.as_bytes(), b"=", value.as_bytes()].concat())
    }
}

/// This process first. The list ends before one that is another user's, or is outside this container.
pub(super) fn list() -> Vec<Process> {
    std::iter::successors(read(std::process::id()), |child| read(child.parent)).take(MOST).collect()
}

fn words(bytes: &[u8]) -> Vec<Vec<u8>> {
    bytes.split(|byte| *byte == 0).map(Vec::from).collect()
}

#[cfg(not(target_os = "macos"))]
fn read(id: u32) -> Option<Process> {
    // In a container that shares the host's /proc, this process has another number there.
    let folder = if id == std::process::id() { "self".into() } else { id.to_string() };
    let file = |name| std::fs::read(format!("/proc/{folder}/{name}")).ok();
    let status = file("status")?;
    let parent =
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())?;
    Some(Process { id, parent, arguments: words(&file("cmdline")?), variables: words(&file("environ")?) })
}

#[cfg(target_os = "macos")]
fn read(id: u32) -> Option<Process> {
    let (parent, start) = crate::os::process_start(id)?;
    // The count of arguments, the program's path and its padding, the arguments, and the variables.
    let (count, rest) = start.split_first_chunk()?;
    let mut rest = words(rest).into_iter().skip(1).skip_while(Vec::is_empty);
    let arguments = rest.by_ref().take(u32::from_ne_bytes(*count) as usize).collect();
    Some(Process { id, parent, arguments, variables: rest.collect() })
}
