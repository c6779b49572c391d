//! Reads a host's GID tables from our JSON, or from pasted `show_gids` or `ibv_devinfo -v` output.

mod devinfo;
mod error;
pub mod json;
mod paste;
mod ports;
mod show_gids;

use std::io::Read;

pub use error::{Flaw, ReadError};
use verbcore::gid::PortTable;
use verbcore::types::GidEntry;

/// The most input that is read, in bytes.
pub const MAX_INPUT: usize = 16 << 20;

/// A port and its GID table.
pub type Port = PortTable<Vec<GidEntry>>;

/// What a file says about one host.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tables {
    /// The ports, sorted by device and number.
    pub ports: Vec<Port>,
    /// Signs that the file may not show the whole host.
    pub doubts: Vec<Flaw>,
}

/// What the readers notice that does not by itself spoil a table.
#[derive(Default)]
struct Notes {
    doubts: Vec<Flaw>,
    /// Too little of a table to tell from a quotation: a doubt beside a table, and an error without one.
    failed_starts: Vec<Flaw>,
}

impl Notes {
    fn prose(&mut self, line: usize) {
        self.doubts.push(Flaw::new(line, "words follow this GID, so the line is taken for prose and passed over"));
    }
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
    let text = paste::clean(bytes);
    let mut notes = Notes::default();
    // The first to give a fact wins, so those that know most come first.
    let found =
        [json::find(&text, &mut notes)?, devinfo::find(&text, &mut notes)?, show_gids::find(&text, &mut notes)?];
    let Notes { mut doubts, failed_starts } = notes;
    let mut found = found.into_iter().flatten();
    let Some(first) = found.next() else {
        return match failed_starts.into_iter().max_by_key(|flaw| flaw.line) {
            Some(flaw) => Err(flaw.into()),
            // Any program may print an empty list, so it means a host without ports only as a last resort.
            None if text.lines().any(|line| line == "[]") => Ok(Tables::default()),
            None => Err(ReadError::NoTable),
        };
    };
    let ports = found.try_fold(first, ports::Ports::merge)?;
    let passed_over = |flaw: Flaw| Flaw::new(flaw.line, "this looks like part of another table, and is passed over");
    doubts.extend(failed_starts.into_iter().map(passed_over));
    doubts.sort_by_key(|doubt| doubt.line);
    Ok(Tables { ports: ports.into_vec(), doubts })
}
