//! Finds the libraries, and replaces this process, so that signals and the exit status are the program's own.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, path};

use anyhow::{Context, Result, ensure};
use verbcore::Options;
use verbcore::internal::RunSettings;

use super::{Arguments, files, start_state};
use crate::tell;

const LIBRARIES: [&str; 3] = ["libibverbs.so.1", "librdmacm.so.1", "libverbcore-paths.so"];
/// As shells have them.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// That is so both in an installation and in a checkout's target folder.
fn find_libraries() -> Result<PathBuf> {
    let own = env::current_exe().context("cannot find this program's own file")?;
    let folder = own.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/verbcore");
    ensure!(
        LIBRARIES.iter().all(|name| folder.join(name).is_file()),
        "its libraries are not in {folder:?}; in verbcore's source, build them with `make -C ffi drop-in`, or install \
         everything with `make -C ffi install PREFIX=$HOME/.local` or `pip install ./ffi/python`, and use the \
         `verbcore` that this installs"
    );
    Ok(folder)
}

/// The loader's lists have no way to quote these.
fn suits_loader(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte))
}

/// A list with what the variable has already at this place among `ours`.
fn extend(variable: &str, place: usize, ours: impl IntoIterator<Item = impl Into<OsString>>) -> OsString {
    let mut all: Vec<OsString> = ours.into_iter().map(Into::into).collect();
    all.splice(place..place, env::var_os(variable).filter(|value| !value.is_empty()));
    all.join(OsStr::new(":"))
}

fn load_libraries(command: &mut Command, settings: &RunSettings) -> Result<()> {
    let mut folder = find_libraries()?;
    match files::describe_device(settings) {
        Ok(root) => _ = command.env("VERBCORE_RUN_FILES", root),
        Err(error) => {
            tell(format_args!("UCX and others that read /sys will not find the device: {error:#}; set TMPDIR"))
        }
    }
    if !suits_loader(&folder) {
        folder = files::link_to(&folder)?;
        ensure!(suits_loader(&folder), "the loader cannot take the path {folder:?}; set TMPDIR to a plainer one");
    }
    // Only a preload wins over a program's own search path, and only the search path serves `dlopen`.
    command.env("LD_PRELOAD", extend("LD_PRELOAD", 0, LIBRARIES.map(|name| folder.join(name))));
    command.env("LD_LIBRARY_PATH", extend("LD_LIBRARY_PATH", 1, [&folder]));
    // AddressSanitizer would refuse to start behind a preload.
    command.env("ASAN_OPTIONS", extend("ASAN_OPTIONS", 1, ["verify_asan_link_order=0"]));
    Ok(())
}

fn pass_options(command: &mut Command, arguments: &Arguments) -> Result<()> {
    let texts = [
        (RunSettings::NAME, arguments.name.clone()),
        (RunSettings::INTERFACE, arguments.interface.clone()),
        (RunSettings::EXPLAIN, arguments.explain.then(|| "1".into())),
        ("VERBCORE_LOSS", arguments.loss.map(|share| share.to_string())),
        ("VERBCORE_DELAY", arguments.delay.map(|time| time.as_secs_f64().to_string())),
        ("VERBCORE_REORDER", arguments.reorder.map(|share| share.to_string())),
        ("VERBCORE_SEED", arguments.seed.map(|seed| seed.to_string())),
    ];
    command.envs(texts.into_iter().filter_map(|(variable, text)| Some((variable, text?))));
    if let Some(file) = &arguments.pcap {
        // The program may change its folder.
        let file = path::absolute(file).with_context(|| format!("cannot capture to {file:?}"))?;
        ensure!(
            file.parent().is_some_and(Path::is_dir) && !file.is_dir(),
            "cannot capture to {file:?}; name a file in a folder that exists"
        );
        command.env("VERBCORE_PCAP", file);
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // A wrong variable is said here, because the program would say only that it finds no device.
    Options::from_env()?;
    let settings = RunSettings::with(arguments.name.as_deref(), arguments.interface.as_deref())?;
    let (program, rest) = arguments.command.split_first().context("name a program")?;
    let mut command = Command::new(program);
    pass_options(command.args(rest), arguments)?;
    load_libraries(&mut command, &settings)?;
    start_state::restore_for(&mut command);
    let error = command.exec();
    tell(format_args!("cannot run {program:?}: {error}"));
    std::process::exit(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE })
}
