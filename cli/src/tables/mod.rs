//! Reads hosts' GID tables from our JSON, or from what people paste.
//!
//! `hosts` splits the text by host, with the help of `labels`. `json` and `lines` each turn a host's text into `facts`.
//! No line that holds a GID is dropped in silence: `lines` reads it, or names it in a note.

mod error;
mod facts;
mod host_list;
mod hosts;
pub mod json;
mod keys;
mod labels;
mod lines;
mod words;

use std::collections::HashSet;
use std::io::Read;

pub use error::{Note, Notes, ReadError};
pub use facts::is_unnamed;
use verbcore::gid::PortTable;
use verbcore::types::{GidEntry, Name};

/// The most input that is read, in bytes. `ibv_devinfo -v` prints about 50 KiB for a host with eight NICs.
pub const MAX_INPUT: usize = 64 << 20;

/// The most hosts in one input.
pub const MAX_HOSTS: usize = 4096;

/// A port and its GID table.
pub type Port = PortTable<Vec<GidEntry>>;

/// What a file says.
#[derive(Debug)]
pub struct Tables {
    /// The hosts. At least one has ports.
    pub hosts: Vec<Host>,
    /// The lines that were not read, and signs that a table is not whole.
    pub notes: Notes,
}

/// What a file says about one host.
#[derive(Debug)]
pub struct Host {
    /// Empty if the file gives none.
    pub name: Name,
    /// The ports, sorted by device and number.
    pub ports: Result<Vec<Port>, ReadError>,
}

/// Reads to the end, or until the input is too long.
pub fn read(input: impl Read) -> Result<Tables, ReadError> {
    let mut bytes = Vec::new();
    input.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes)?;
    parse(&bytes)
}

/// Finds the tables in `bytes`, whatever surrounds them.
pub fn parse(bytes: &[u8]) -> Result<Tables, ReadError> {
    if bytes.len() > MAX_INPUT {
        return Err(ReadError::TooLarge);
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let (mut hosts, mut notes) = (Vec::new(), Notes::default());
    for (name, output) in hosts::split(&text, &mut notes)? {
        let ports = read_host(&output, &mut notes);
        // A prompt may be a login node's, which nobody asked for a table.
        if output.was_asked || !matches!(ports, Err(ReadError::NoTable)) {
            hosts.push(Host { name, ports });
        }
    }
    if hosts.iter().all(|host| host.ports.is_err()) {
        return Err(hosts.into_iter().find_map(|host| host.ports.err()).unwrap_or(ReadError::NoTable));
    }
    // Prose around the hosts' tables may quote a GID, which has its note.
    let is_noted = |line| notes.get(&Note::NotRead).is_some_and(|lines| lines.contains(&line));
    hosts.retain(|host| {
        !(host.name.as_str().is_empty()
            && matches!(host.ports, Err(ReadError::BadTable { line, .. }) if is_noted(line)))
    });
    // A task's number is no host: several tasks on one node print the same table.
    let mut seen = HashSet::new();
    hosts.retain(|host| {
        let entries = host.ports.iter().flatten().flat_map(|port| &port.gids);
        let slots: Vec<_> = entries.map(|entry| entry.slot).collect();
        host.name.as_str().parse::<u32>().is_err() || slots.is_empty() || seen.insert(slots)
    });
    Ok(Tables { hosts, notes })
}

fn read_host(output: &hosts::Output, notes: &mut Notes) -> Result<Vec<Port>, ReadError> {
    let mut facts = facts::HostFacts::default();
    let rest = json::take(&output.text, &output.line_numbers, &mut facts)?;
    lines::read(output.line_numbers.iter().copied().zip(rest.lines()), &mut facts)?;
    facts.finish(notes)
}
