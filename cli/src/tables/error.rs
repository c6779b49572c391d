//! Why a file gives no tables.

use std::io;

/// A file cannot be used. The message holds no control characters from it.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It could not be opened or read.
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    /// It is longer than [`MAX_INPUT`](super::MAX_INPUT).
    #[error("it is larger than 16 MiB, which no GID table is; save only the output of `ibv_devinfo -v`")]
    TooLarge,
    /// Nothing in it looks like a table.
    #[error(
        "it holds no GID table; run `ibv_devinfo -v` (with the -v), `show_gids` or `verbcore devices --json` on that \
         host, and save the whole output"
    )]
    NoTable,
    /// A table is cut short, damaged or ambiguous.
    #[error(transparent)]
    BadTable(#[from] Flaw),
}

impl ReadError {
    /// A name for programs, which does not change.
    pub const fn code(&self) -> &'static str {
        match self {
            Self::Io(_) => "unreadable-input",
            Self::TooLarge => "input-too-large",
            Self::NoTable => "no-gid-table",
            Self::BadTable(_) => "bad-gid-table",
        }
    }
}

/// Something wrong at one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Flaw {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Flaw {
    pub(super) fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub(super) fn cut_short(line: usize, sign: impl AsRef<str>) -> Self {
        Self::new(line, format!("the table is cut short or damaged: {}; save the whole output again", sign.as_ref()))
    }

    pub(super) fn ambiguous(line: usize, sign: impl AsRef<str>) -> Self {
        Self::new(line, format!("the table is ambiguous: {}; put each host's output in its own file", sign.as_ref()))
    }
}
