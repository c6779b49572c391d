//! Finds the RDMA device that has an address.

use std::net::SocketAddr;
use std::time::Instant;

use verbcore_core::types::{LinkLayer, Name, PortNumber, PortState};
use verbcore_linux::cm::{CmError, RdmaCm};

use super::{MOST_UNFINISHED, RdmaManager, explain};
use crate::os::Lineage;
use crate::{Context, Device, DeviceChoice, Error, Missing, Options, Result, rdma, survey};

impl RdmaManager {
    /// `address` is one of this host's. [`Error::Unavailable`] means that no RDMA device can serve it.
    pub fn open(address: SocketAddr, listens: bool, options: &Options) -> Result<Self> {
        // Without any device, this has the better explanation.
        let wanted = match &options.device {
            DeviceChoice::Named(name) => Some(open_device(name, options)?),
            _ => rdma::names().map(|_| None)?,
        };
        let mut kernel = RdmaCm::open().map_err(explain)?;
        let id = kernel.new_id();
        let binding = kernel.bind(id, address).map_err(|error| match error {
            CmError::Os { source, .. } => Error::io(format_args!("bind {address} through rdma_cm"))(source),
            other => explain(other),
        })?;
        let no_device = || explain(CmError::NoDevice(address.ip()));
        let context = match (binding.device, wanted) {
            (Some((found, _)), None) => open_device(&found, options)?,
            (Some((found, _)), Some(context)) if found == context.info().name => context,
            (Some((found, _)), Some(context)) => {
                let (ip, wanted) = (address.ip(), context.info().name);
                let explanation = format!("{ip} is an address of {found}, not of {wanted}; leave the device on auto");
                return Err(Error::Unavailable { missing: Missing::Device, explanation });
            }
            (None, _) if !address.ip().is_unspecified() => return Err(no_device()),
            (None, Some(context)) => context,
            (None, None) => open_device(&first_active_device(options)?.ok_or_else(no_device)?, options)?,
        };
        let mut address = address;
        if listens {
            kernel.listen(id, MOST_UNFINISHED).map_err(explain)?;
            address.set_port(binding.local.map_or(address.port(), |bound| bound.port()));
        } else {
            kernel.destroy(id);
        }
        Ok(Self {
            kernel,
            address,
            is_iwarp: context.port(PortNumber::FIRST)?.link_layer == LinkLayer::Iwarp,
            context,
            links: Default::default(),
            timers: Default::default(),
            unfinished: Default::default(),
            events: Default::default(),
            epoch: Instant::now(),
            timeout: options.timeout,
            lineage: Lineage::current(),
        })
    }
}

fn open_device(name: &Name, options: &Options) -> Result<Context> {
    Context::open(&Options { device: DeviceChoice::Named(name.clone()), ..options.clone() })
}

fn first_active_device(options: &Options) -> Result<Option<Name>> {
    let (names, ports) = (rdma::names()?, survey(options)?.ports);
    let mut active = ports.into_iter().filter(|port| port.state == PortState::Active).map(|port| port.device);
    Ok(active.find(|name| names.contains(name)))
}
