//! Finds the RDMA ports that a user's names stand for.

use verbcore_core::gid::{DeviceList, PortName};
use verbcore_core::types::Name;

use super::ports::{PortInfo, Survey};
use super::rdma::Library;
use crate::{Error, Missing, Result};

/// The device that has this name in any letter case, or this network interface.
pub(crate) fn device(library: &Library, name: &Name) -> Result<Name> {
    match spelled(library, name.into()) {
        Some(device) => Ok(device),
        None => Ok(ports(library, name.into())?.swap_remove(0).device),
    }
}

/// At least one port.
pub(crate) fn ports(library: &Library, name: PortName<'_>) -> Result<Vec<PortInfo>> {
    let mut ports = match spelled(library, name) {
        Some(device) => library.ports(&device)?,
        None => library.survey().ports,
    };
    ports.retain(|port| name.matches(port));
    if ports.is_empty() {
        // The library knows best why a device is missing, and lists the others.
        let numbers = library.ports(&spelled(library, name).unwrap_or(Name::new(name.name)))?.len();
        let explanation = format!("there is no port {name}; that device has {numbers}, and they count from 1");
        return Err(Error::Unavailable { missing: Missing::Device, explanation });
    }
    Ok(ports)
}

/// One list may serve hosts that differ, so a name that is missing is only a problem, unless all are.
pub(crate) fn survey(library: &Library, list: &DeviceList) -> Result<Survey> {
    let mut survey = Survey::default();
    for name in list.iter() {
        match ports(library, name) {
            Ok(ports) => survey.ports.extend(ports),
            Err(problem) => survey.problems.push(problem),
        }
    }
    survey.ports.sort_by_key(|port| (port.device.clone(), port.number));
    survey.ports.dedup_by_key(|port| (port.device.clone(), port.number));
    if survey.ports.is_empty() { Err(survey.problems.swap_remove(0)) } else { Ok(survey) }
}

/// The device's name as the library spells it.
fn spelled(library: &Library, name: PortName<'_>) -> Option<Name> {
    let alike = library.names().ok()?.into_iter().filter(|device| device.as_str().eq_ignore_ascii_case(name.name));
    alike.min_by_key(|device| device.as_str() != name.name)
}
