//! This system's RDMA library.

use verbcore_core::types::Name;
pub(crate) use verbcore_linux::VerbsDevice as RdmaDevice;
use verbcore_linux::{Library, OpenError};

use crate::{Error, Missing, Result};

pub(crate) fn names() -> Result<Vec<Name>> {
    Library::load().and_then(|library| library.devices()).map_err(explain)
}

pub(crate) fn open(name: &Name) -> Result<RdmaDevice> {
    Library::load().and_then(|library| library.open(name)).map_err(explain)
}

fn explain(error: OpenError) -> Error {
    let missing = match error {
        OpenError::Device(error) => return error.into(),
        OpenError::NoLibrary { .. } => Missing::Library,
        OpenError::NoPermission { .. } => Missing::Permission,
        _ => Missing::Device,
    };
    Error::Unavailable { missing, explanation: error.to_string() }
}
