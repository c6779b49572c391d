//! `verbcore doctor`: which port and GID would be used, and why.

mod diagnosis;
mod json;
mod settings;
mod text;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use diagnosis::Diagnosis;
use verbcore_cli::tables::{self, Port, ReadError};

use crate::device_argument::DeviceArgument;
use crate::stdio::{self, Output};
use crate::{Usage, host, tell};

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct Arguments {
    /// A file with the output of `verbcore devices --json`, `show_gids` or `ibv_devinfo -v`; - is standard input
    /// [default: this host]
    local: Option<PathBuf>,
    /// The same for the other end
    peer: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgument,
}

/// A failure that `--json` reports on standard output too.
#[derive(Debug, serde::Serialize, thiserror::Error)]
#[error("{message}")]
struct Failure {
    #[serde(rename = "error")]
    code: &'static str,
    message: String,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let outcome = examine(arguments);
    if let Some(failure) =
        outcome.as_ref().err().and_then(anyhow::Error::downcast_ref::<Failure>).filter(|_| arguments.json)
    {
        writeln!(Output, "{}", serde_json::to_string(failure)?)?;
    }
    outcome
}

fn examine(arguments: &Arguments) -> Result<()> {
    if [&arguments.local, &arguments.peer].iter().all(|path| path.as_deref() == Some(Path::new(STANDARD_INPUT))) {
        return Err(Usage("standard input can hold only one end's table; name a file for the other".into()).into());
    }
    let options = arguments.device.options()?;
    let (local, filter) = match &arguments.local {
        Some(path) => (load(path)?, host::filter_for_file(&options)),
        None => {
            let unavailable =
                |error: verbcore::Error| Failure { code: "device-unavailable", message: error.to_string() };
            (host::ports(&options).map_err(unavailable)?, options.filter())
        }
    };
    let peer = arguments.peer.as_deref().map(load).transpose()?;

    let diagnosis = Diagnosis::new(&local, peer.as_deref(), &filter);
    let mut out = Output;
    match &diagnosis.choices {
        Ok(choices) if arguments.json => writeln!(out, "{}", json::report(choices, &diagnosis.left_out))?,
        Ok(choices) => text::write_choices(&mut out, choices, &diagnosis.left_out)?,
        Err(error) => {
            if !arguments.json {
                text::write_left_out(&mut out, &diagnosis.left_out)?;
            }
            return Err(Failure { code: error.code(), message: error.to_string() }.into());
        }
    }
    Ok(())
}

fn load(path: &Path) -> Result<Vec<Port>, Failure> {
    let (name, tables) = if path == Path::new(STANDARD_INPUT) {
        if io::stdin().is_terminal() {
            tell(format_args!("paste the table, then press Ctrl-D"));
        }
        ("standard input".into(), stdio::input().map_err(ReadError::from).and_then(tables::read))
    } else {
        let printable = path.to_string_lossy().replace(char::is_control, "?");
        (printable, File::open(path).map_err(ReadError::from).and_then(tables::read))
    };
    let tables = tables.map_err(|error| Failure { code: error.code(), message: format!("{name}: {error}") })?;
    for doubt in &tables.doubts {
        tell(format_args!("{name}: {doubt}"));
    }
    Ok(tables.ports)
}
