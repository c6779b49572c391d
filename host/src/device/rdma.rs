//! This system's RDMA library.

use verbcore_core::types::Name;
use verbcore_macos::OpenError;

use super::backend::{Backend, Opened};
use super::ports::{self, PortInfo, Survey};
use crate::{Error, Missing, Options, Result};

pub(crate) enum Library {
    #[cfg(target_os = "linux")]
    Verbs(Box<verbcore_linux::Library>),
    Thunderbolt(verbcore_macos::Library),
}

impl Library {
    pub fn load(options: &Options) -> Result<Self> {
        match options.thunderbolt_library.as_deref() {
            #[cfg(target_os = "linux")]
            None => Ok(Self::Verbs(verbcore_linux::Library::load().map_err(explain_verbs)?.into())),
            path => verbcore_macos::Library::load(path).map(Self::Thunderbolt).map_err(explain_thunderbolt),
        }
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Verbs(library) => library.devices().map_err(explain_verbs),
            Self::Thunderbolt(library) => library.devices().map_err(explain_thunderbolt),
        }
    }

    pub fn ports(&self, device: &Name) -> Result<Vec<PortInfo>> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Verbs(library) => ports::of_device(&library.open_to_query(device).map_err(explain_verbs)?),
            Self::Thunderbolt(_) => ports::of_device(&*self.open(device)?.device),
        }
    }

    /// The ports of every device.
    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        for name in self.names().map_err(|problem| survey.problems.push(problem)).unwrap_or_default() {
            match self.ports(&name) {
                Ok(ports) => survey.ports.extend(ports),
                Err(problem) => survey.problems.push(problem),
            }
        }
        survey
    }

    pub fn open(&self, name: &Name) -> Result<Opened> {
        let (descriptor, device) = match self {
            #[cfg(target_os = "linux")]
            Self::Verbs(library) => {
                let device = library.open(name).map_err(explain_verbs)?;
                (device.descriptor().try_clone_to_owned(), Backend::Verbs(device))
            }
            Self::Thunderbolt(library) => {
                let device = library.open(name).map_err(explain_thunderbolt)?;
                (device.descriptor().try_clone_to_owned(), Backend::Thunderbolt(device))
            }
        };
        Ok(Opened::new(
            device,
            descriptor.map_err(Error::io("copy a descriptor"))?,
            format!("the RDMA device {name}"),
            None,
        ))
    }
}

/// The devices that the kernel's connection manager can use.
#[cfg(target_os = "linux")]
pub(crate) fn names() -> Result<Vec<Name>> {
    Library::load(&Options::default())?.names()
}

#[cfg(target_os = "linux")]
fn explain_verbs(error: verbcore_linux::OpenError) -> Error {
    use verbcore_linux::OpenError;
    let missing = match error {
        OpenError::Device(error) => return error.into(),
        OpenError::NoLibrary { .. } => Missing::Library,
        OpenError::NoPermission { .. } => Missing::Permission,
        _ => Missing::Device,
    };
    Error::Unavailable { missing, explanation: error.to_string() }
}

fn explain_thunderbolt(error: OpenError) -> Error {
    let missing = match error {
        OpenError::Device(error) => return error.into(),
        OpenError::OldSystem { .. } | OpenError::BadLibrary { .. } => Missing::Library,
        OpenError::Disabled => Missing::Switch,
        OpenError::Unsupported => Missing::Hardware,
        _ => Missing::Device,
    };
    Error::Unavailable { missing, explanation: error.to_string() }
}
