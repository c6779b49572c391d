//! Finds this host's devices, and chooses one.

use verbcore_core::gid::{Filter, GidError, rank};
use verbcore_core::types::{Name, ROCE_UDP_PORT};

use crate::context::Backend;
use crate::{Context, DeviceChoice, Error, Options, PortInfo, Result, logging, ports, rdma, soft};

/// The ports of this host.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Each port, whatever its state.
    pub ports: Vec<PortInfo>,
    /// Why there is no RDMA port, or why some are missing.
    pub problems: Vec<Error>,
}

/// Lists the ports of the device that `options` names.
///
/// For [`DeviceChoice::Auto`] those are all RDMA ports, and the software device's too if none of
/// them is usable.
pub fn survey(options: &Options) -> Result<Survey> {
    let mut survey = Survey::default();
    match &options.device {
        DeviceChoice::Named(name) => survey.ports = ports::of_device(&rdma::open(name)?)?,
        DeviceChoice::Auto => {
            survey = survey_rdma();
            if rank(&survey.ports, None, &Filter::default()).is_err() {
                survey.ports.extend(soft::survey(options)?);
            }
        }
        _ => survey.ports = soft::survey(options)?,
    }
    Ok(survey)
}

fn survey_rdma() -> Survey {
    let mut survey = Survey::default();
    let names = rdma::names().map_err(|problem| survey.problems.push(problem)).unwrap_or_default();
    for name in names {
        match rdma::open(&name).and_then(|device| ports::of_device(&device)) {
            Ok(ports) => survey.ports.extend(ports),
            Err(problem) => survey.problems.push(problem),
        }
    }
    survey
}

/// What a host would use before it knows its peer.
pub(crate) enum Preferred {
    Open(Context),
    /// Any of these RDMA ports.
    AnyOf(Vec<PortInfo>),
}

impl Preferred {
    pub fn find(options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let context = match &options.device {
            DeviceChoice::Named(name) => open_rdma(name, options),
            DeviceChoice::Auto => {
                let Survey { ports, problems } = survey_rdma();
                match (ports::offer(ports, &options.gid), problems.into_iter().next()) {
                    (Ok(ports), _) => return Ok(Self::AnyOf(ports)),
                    // Someone who names a GID means to use the RDMA port.
                    (Err(error @ Error::Gid(GidError::FilterMatchesNothing(_))), _) => Err(error),
                    (Err(_), Some(problem)) => open_soft(options, Some(&problem)),
                    (Err(unusable), None) => open_soft(options, Some(&unusable)),
                }
            }
            _ => open_soft(options, None),
        };
        context.map(Self::Open)
    }

    pub fn offer(&self, options: &Options) -> Result<Vec<PortInfo>> {
        match self {
            Self::Open(context) => ports::offer(context.ports()?, &options.gid),
            Self::AnyOf(ports) => Ok(ports.clone()),
        }
    }

    /// Two hosts that both have a choice rank the same tables, so both fall back or neither does.
    pub fn open(self, peer: Option<&[PortInfo]>, options: &Options) -> Result<Context> {
        let ports = match self {
            Self::Open(context) => return Ok(context),
            Self::AnyOf(ports) => ports,
        };
        if peer.is_some_and(|peer| peer.iter().all(is_for_software_only)) {
            return open_soft(options, Some(&"an RDMA port cannot reach the peer's software device"));
        }
        match rank(&ports, peer, &Filter::default()) {
            Ok(ranking) => open_rdma(&ports[ranking.best().local.port].device, options),
            Err(error) => open_soft(options, Some(&error)),
        }
    }
}

fn is_for_software_only(port: &PortInfo) -> bool {
    port.udp_port != ROCE_UDP_PORT || port.gids.iter().all(|entry| entry.slot.gid.to_ip().is_loopback())
}

fn open_rdma(name: &Name, options: &Options) -> Result<Context> {
    let device = rdma::open(name)?;
    let descriptor = device.descriptor().try_clone_to_owned().map_err(Error::io("copy a descriptor"))?;
    Context::new(Backend::Rdma(device), descriptor, format!("the RDMA device {name}"), options)
}

fn open_soft(options: &Options, because: Option<&dyn std::fmt::Display>) -> Result<Context> {
    let (device, descriptor) = soft::open(options)?;
    let address = ports::of_device(&device)?.into_iter().flat_map(|port| port.gids).next();
    let address = address.map(|entry| format!(" on {}", entry.slot.gid.to_ip())).unwrap_or_default();
    let because = because.map(|reason| format!(" ({reason})")).unwrap_or_default();
    Context::new(Backend::Soft(device), descriptor, format!("the software device{address}{because}"), options)
}
