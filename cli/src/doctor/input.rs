//! The files that are named on the command line.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use serde_json::{Value, json};
use verbcore::gid::GidError;
use verbcore::types::Name;
use verbcore_cli::tables::{self, Host, Note, ReadError};

use crate::{stdio, tell};

pub const STANDARD_INPUT: &str = "-";

/// The JSON lists every line of a note.
const MAX_LINES_SHOWN: usize = 20;

/// A failure that `--json` reports on standard output too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
}

impl From<GidError> for Failure {
    fn from(error: GidError) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

pub struct FileNote {
    file: String,
    note: Note,
    lines: BTreeSet<usize>,
}

/// The file's hosts. One that the text does not name is called after the file.
pub fn load(path: &Path, notes: &mut Vec<FileNote>) -> Result<Vec<Host>, Failure> {
    let (file, tables) = if path == Path::new(STANDARD_INPUT) {
        if io::stdin().is_terminal() {
            tell(format_args!("paste the table, then press Ctrl-D"));
        }
        ("standard input".into(), stdio::input().map_err(ReadError::from).and_then(tables::read))
    } else {
        let printable: String = path.to_string_lossy().chars().map(Name::printable).collect();
        (printable, File::open(path).map_err(ReadError::from).and_then(tables::read))
    };
    let mut tables = tables.map_err(|error| Failure { code: error.code(), message: format!("{file}: {error}") })?;
    notes.extend(tables.notes.into_iter().map(|(note, lines)| FileNote { file: file.clone(), note, lines }));
    for host in tables.hosts.iter_mut().filter(|host| host.name.as_str().is_empty()) {
        // A long path would be cut to the same name for each file.
        host.name = Name::new(file.rsplit('/').next().filter(|_| file.len() > 63).unwrap_or(&file));
    }
    Ok(tables.hosts)
}

impl FileNote {
    pub fn to_json(&self) -> Value {
        json!({ "file": self.file, "code": self.note.code(), "lines": self.lines, "message": self.note.to_string() })
    }
}

impl fmt::Display for FileNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.lines.iter().take(MAX_LINES_SHOWN).map(|line| format!("line {line}")).collect();
        write!(f, "{}: {}", self.file, shown.join(", "))?;
        if self.lines.len() > shown.len() {
            write!(f, " and {} more, which --json lists", self.lines.len() - shown.len())?;
        }
        write!(f, ": {}", self.note)
    }
}
