//! Finds the RDMA device that has an address.

use std::net::SocketAddr;
use std::time::Instant;

use verbcore_core::gid::Filter;
use verbcore_core::types::{LinkLayer, Name, PortNumber, PortState};
use verbcore_linux::cm::{CmError, RdmaCm};

use super::{MOST_UNFINISHED, RdmaManager, explain};
use crate::device::{ports, rdma, select};
use crate::fork::{CloseInChild, ForkGuard};
use crate::{Context, Device, DeviceChoice, Error, Missing, Options, PortInfo, Result, survey};

impl RdmaManager {
    /// `address` is one of this host's. [`Error::Unavailable`] means that no RDMA device can serve it.
    pub fn open(address: SocketAddr, listens: bool, options: &Options) -> Result<(Self, Context)> {
        // Without any device, this has the better explanation.
        let wanted = match &options.device {
            DeviceChoice::Named(_) | DeviceChoice::AnyOf(_) => Some(survey(options)?.ports),
            _ => rdma::names().map(|_| None)?,
        };
        let mut kernel = RdmaCm::open().map_err(explain)?;
        let id = kernel.new_id();
        let binding = kernel.bind(id, address).map_err(|error| match error {
            CmError::Os { source, .. } => Error::io(format_args!("bind {address} through rdma_cm"))(source),
            other => explain(other),
        })?;
        let no_device = || explain(CmError::NoDevice(address.ip()));
        let name = match (binding.device, wanted) {
            (Some((found, _)), Some(ports)) if ports.iter().all(|port| port.device != found) => {
                let (ip, wanted) = (address.ip(), ports::devices_best_first(&ports, &Filter::default()));
                let wanted = wanted.iter().map(Name::as_str).collect::<Vec<_>>().join(" or ");
                let explanation = format!("{ip} is an address of {found}, not of {wanted}; leave the device on auto");
                return Err(Error::Unavailable { missing: Missing::Device, explanation });
            }
            (Some((found, _)), _) => found,
            (None, _) if !address.ip().is_unspecified() => return Err(no_device()),
            (None, Some(ports)) => best_device(&ports).unwrap_or_else(|| ports[0].device.clone()),
            (None, None) => best_device(&select::survey_rdma(options).ports).ok_or_else(no_device)?,
        };
        let context = Context::open(&Options { device: DeviceChoice::Named(name.clone()), ..options.clone() })?;
        let mut address = address;
        if listens {
            kernel.listen(id, MOST_UNFINISHED).map_err(explain)?;
            address.set_port(binding.local.map_or(address.port(), |bound| bound.port()));
        } else {
            kernel.destroy(id);
        }
        let manager = Self {
            _inherited: CloseInChild::new(kernel.descriptor()),
            kernel,
            address,
            is_iwarp: context.port(PortNumber::FIRST)?.link_layer == LinkLayer::Iwarp,
            device: name,
            links: Default::default(),
            timers: Default::default(),
            unfinished: Default::default(),
            events: Default::default(),
            epoch: Instant::now(),
            timeout: options.timeout,
            fork_guard: ForkGuard::new(),
        };
        Ok((manager, context))
    }
}

/// For a wildcard address. Callers come by IP, so a port that has a network interface goes first.
fn best_device(ports: &[PortInfo]) -> Option<Name> {
    let active = ports.iter().filter(|port| port.state == PortState::Active && port.link_layer != LinkLayer::Efa);
    let (with_interface, without): (Vec<_>, Vec<_>) =
        active.cloned().partition(|port| port.gids.iter().any(|entry| entry.interface.is_some()));
    [with_interface, without].iter().flat_map(|ports| ports::devices_best_first(ports, &Filter::default())).next()
}
