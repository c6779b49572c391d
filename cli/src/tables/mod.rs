//! Reads a host's GID tables from our JSON, or from pasted `show_gids` or `ibv_devinfo -v` output.

mod devinfo;
mod error;
pub mod json;
mod paste;
mod ports;
mod show_gids;

use std::io::Read;

pub use error::{Flaw, ReadError};
use verbcore_core::gid::PortTable;
use verbcore_core::types::GidEntry;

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
    let mut doubts = Vec::new();
    // The first to give a fact wins, so those that know most come first.
    let found = [json::find(&text)?, devinfo::find(&text, &mut doubts)?, show_gids::find(&text, &mut doubts)?];
    let mut found = found.into_iter().flatten();
    let first = found.next().ok_or(ReadError::NoTable)?;
    let ports = found.try_fold(first, ports::Ports::merge)?;
    Ok(Tables { ports: ports.into_vec(), doubts })
}
