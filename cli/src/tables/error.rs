//! Why a file gives no tables, and what is doubtful in one that does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::{MAX_HOSTS, MAX_INPUT};

/// A file cannot be used. The message holds no control characters from it.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file could not be opened or read.
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    /// The file passes [`MAX_INPUT`] or [`MAX_HOSTS`], with each range of hosts written out.
    #[error("it has more than {} MiB or {MAX_HOSTS} hosts; save only the GID tables, of fewer hosts", MAX_INPUT >> 20)]
    TooLarge,
    /// Nothing looks like a table.
    #[error(
        "it holds no GID table; run `ibv_devinfo -v` (with the -v), `show_gids` or `verbcore devices --json` on that \
         host, and save the whole output"
    )]
    NoTable,
    /// A table is damaged or ambiguous.
    #[error("line {line}: {message}")]
    BadTable {
        /// The line, counted from 1.
        line: usize,
        /// What is wrong, and what to do.
        message: String,
    },
}

impl ReadError {
    /// A name for programs, which does not change.
    pub const fn code(&self) -> &'static str {
        match self {
            Self::Io(_) => "unreadable-input",
            Self::TooLarge => "input-too-large",
            Self::NoTable => "no-gid-table",
            Self::BadTable { .. } => "bad-gid-table",
        }
    }

    pub(super) fn damaged(line: usize, sign: &str) -> Self {
        Self::BadTable { line, message: format!("{sign}; save the whole output again, as it is printed") }
    }
}

/// The lines that each note is about, counted from 1.
pub type Notes = BTreeMap<Note, BTreeSet<usize>>;

/// A reason to doubt that the tables show the whole host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Note {
    /// The line holds a GID, and is not in the tables.
    #[error("not read: it holds a GID, but not as a whole row of a table")]
    NotRead,
    /// The line holds a GID that no queue pair can use.
    #[error("not read: a queue pair cannot name a GID index above 255")]
    IndexTooHigh,
    /// The line names a fact about a port, such as its state or rate, that is not in the tables.
    #[error("not read: it seems to describe a port, so a dead or slow one may pass for a good one")]
    FactNotRead,
    /// Rows may be missing.
    #[error("the table may be cut short or filtered here, so the host may have better GIDs than it shows")]
    Partial,
    /// A port is described, but not its table.
    #[error("this port is active, but the text shows none of its GIDs, so it cannot be chosen")]
    NoGids,
    /// The rows belong to a device that [`is_unnamed`](super::is_unnamed).
    #[error("the text does not say which device these GIDs belong to; keep the `hca_id` lines")]
    NoDeviceName,
    /// The rows may be another host's.
    #[error("a second table is taken for the same host's; if it is another's, put it in its own file")]
    SecondTable,
    /// The line starts as the hosts' lines do, but its label is unlike their names.
    #[error("the label is not taken for a host; if it is one, that host has no table")]
    NotAHost,
}

impl Note {
    /// A name for programs, which does not change.
    pub const fn code(self) -> &'static str {
        match self {
            Self::NotRead => "line-not-read",
            Self::IndexTooHigh => "index-too-high",
            Self::FactNotRead => "fact-not-read",
            Self::Partial => "partial-table",
            Self::NoGids => "no-gids-shown",
            Self::NoDeviceName => "no-device-name",
            Self::SecondTable => "second-table",
            Self::NotAHost => "not-a-host",
        }
    }
}
