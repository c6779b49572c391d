//! Loads Apple's library, lists its devices and opens one.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use verbcore_core::types::Name;

use crate::hardware::Hardware;
use crate::lease::{self, Lease};
use crate::sys::{LoadError, Symbols};
use crate::{OpenError, ThunderboltDevice, switch};

/// An umbrella in the system's cache, with no file on disk. The libraries inside it refuse other clients.
const APPLES: &str = "/usr/lib/librdma.dylib";
const APPLES_TOOL: &str = "/usr/bin/rdma_ctl";

#[derive(Debug)]
struct Loaded {
    path: PathBuf,
    symbols: Symbols,
    /// Only a restart changes it.
    is_on: OnceLock<Option<bool>>,
}

/// Apple's RDMA library. Once loaded, it stays for the life of the process.
#[derive(Clone, Copy, Debug)]
pub struct Library(&'static Loaded);

impl Library {
    /// Loads Apple's library, or the one at `path`. That runs its code, so name only one that you trust.
    pub fn load(path: Option<&Path>) -> Result<Self, OpenError> {
        static LOADED: Mutex<Vec<&Loaded>> = Mutex::new(Vec::new());
        if lease::is_forked() {
            return Err(OpenError::Forked);
        }
        let (path, mut all) =
            (path.unwrap_or(Path::new(APPLES)), LOADED.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(loaded) = all.iter().find(|loaded| loaded.path == path) {
            return Ok(Self(loaded));
        }
        let symbols = Symbols::load(path).map_err(|error| match error {
            LoadError::NotLoaded(reason) if path == Path::new(APPLES) => OpenError::OldSystem { reason },
            LoadError::NotLoaded(reason) => OpenError::BadLibrary { path: path.into(), reason },
            LoadError::Lacks(name) => OpenError::BadLibrary { path: path.into(), reason: format!("it has no {name}") },
        })?;
        let loaded = Box::leak(Box::new(Loaded { path: path.into(), symbols, is_on: OnceLock::new() }));
        all.push(loaded);
        Ok(Self(loaded))
    }

    /// The names of the devices, sorted: one for each port, with a cable or without.
    ///
    /// Having none is an error. To say why, it runs `rdma_ctl status` once: Apple's, or the one
    /// beside a library that was named.
    pub fn devices(&self) -> Result<Vec<Name>, OpenError> {
        let Loaded { path, symbols, is_on } = self.0;
        let mut names = symbols.names();
        names.sort();
        if !names.is_empty() {
            return Ok(names);
        }
        // Joining keeps a bare name from being looked up in PATH.
        let beside = || Path::new(".").join(path).with_file_name("rdma_ctl");
        let tool = if path == Path::new(APPLES) { APPLES_TOOL.into() } else { beside() };
        Err(match is_on.get_or_init(|| switch::is_on(&tool)) {
            Some(true) => OpenError::Unsupported,
            Some(false) => OpenError::Disabled,
            None => OpenError::NoDevices,
        })
    }

    /// Opens a device. It may be opened any number of times.
    pub fn open(&self, name: &Name) -> Result<ThunderboltDevice, OpenError> {
        let found = self.devices()?;
        if !found.contains(name) {
            return Err(OpenError::NoSuchDevice { wanted: name.clone(), found });
        }
        let lease = Lease::take(&self.0.path, name, || Hardware::open(&self.0.symbols, name))?;
        ThunderboltDevice::new(lease).map_err(OpenError::os("create a socket pair"))
    }
}
