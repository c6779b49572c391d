//! Finds this host's devices, and chooses one.

use std::net::{Ipv4Addr, SocketAddr};

use verbcore_core::gid::{Filter, GidError, Reason, rank};
use verbcore_core::types::{Cidr, GidEntry, LinkLayer, Name, ROCE_UDP_PORT};

use super::ports::{self, PortInfo, Survey};
use super::rdma::Library;
use super::{Opened, named, soft};
use crate::{DeviceChoice, Error, Options, Result, logging};

/// Lists the ports of the devices that `options` names.
///
/// For [`DeviceChoice::Auto`] those are all RDMA ports, and the software device's too if none of
/// them is usable.
pub fn survey(options: &Options) -> Result<Survey> {
    let mut survey = Survey::default();
    match &options.device {
        DeviceChoice::Named(name) => survey.ports = named::ports(&Library::load(options)?, name.into())?,
        DeviceChoice::AnyOf(list) => survey = named::survey(&Library::load(options)?, list)?,
        DeviceChoice::Auto => {
            survey = survey_rdma(options);
            if let Err(error) = rank(&survey.ports, None, &Filter::default()) {
                // Every Mac lists ports with no cable, so that alone does not show what is wrong.
                if let GidError::NoUsableGid(_, Some(Reason::Unplugged)) = error {
                    survey.problems.push(error.into());
                }
                survey.ports.extend(soft::survey(options)?);
            }
        }
        _ => survey.ports = soft::survey(options)?,
    }
    Ok(survey)
}

pub(crate) fn survey_rdma(options: &Options) -> Survey {
    match Library::load(options) {
        Ok(library) => library.survey(),
        Err(problem) => Survey { ports: Vec::new(), problems: vec![problem] },
    }
}

/// The number that a launcher has given this process among those of its host. The innermost launcher comes first.
pub(crate) fn launchers_local_rank() -> Option<u16> {
    let names = ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];
    // These are other programs' variables, so one that makes no sense here is no error.
    names.into_iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// What a host would use before it knows its peer.
pub(crate) enum Preferred {
    Open(Box<Opened>),
    /// Any of these RDMA ports.
    AnyOf(Vec<PortInfo>),
}

impl Preferred {
    pub fn find(options: &Options) -> Result<Self> {
        logging::enable(options.log);
        let opened = match &options.device {
            DeviceChoice::Named(name) => open_rdma(&named::device(&Library::load(options)?, name)?, options),
            DeviceChoice::AnyOf(_) => return listed_ports(options).map(Self::AnyOf),
            DeviceChoice::Auto => {
                let Survey { ports, problems } = survey_rdma(options);
                match ports::offer(ports, &options.gid_filter) {
                    Ok(ports) => return Ok(Self::AnyOf(ports)),
                    Err(error) => soft::open(options, Some(&fall_back(error, problems.into_iter().next(), options)?)),
                }
            }
            _ => soft::open(options, None),
        };
        opened.map(|opened| Self::Open(opened.into()))
    }

    pub fn offer(&self, options: &Options) -> Result<Vec<PortInfo>> {
        match self {
            Self::Open(opened) => ports::offer(ports::of_device(&*opened.device)?, &options.filter()),
            Self::AnyOf(ports) => Ok(ports.clone()),
        }
    }

    /// The device of the best pair.
    pub fn open(self, peer: Option<&[PortInfo]>, options: &Options) -> Result<Opened> {
        let ports = match self {
            Self::Open(opened) => return Ok(*opened),
            Self::AnyOf(ports) => ports,
        };
        if let Some(because) = peer.and_then(|peer| why_software(&ports, peer, options)) {
            return soft::open(options, Some(&because));
        }
        let best = |peer| rank(&ports, peer, &Filter::default()).map(|ranking| ranking.best().local.port);
        // The handshake tells both sides why these ports have no pair.
        open_rdma(&ports[best(peer).or_else(|_| best(None))?].device, options)
    }
}

/// Why the software device takes the place of RDMA ports that are `unusable`, or the error if it may not.
pub(crate) fn fall_back(unusable: Error, problem: Option<Error>, options: &Options) -> Result<Error> {
    // Someone who names a GID means to use the RDMA port.
    if options.device != DeviceChoice::Auto || matches!(unusable, Error::Gid(GidError::FilterMatchesNothing(_))) {
        return Err(unusable);
    }
    // The software device has only slot 0, and would fail with a cause that hides this one.
    match (problem.unwrap_or(unusable), options.gid_filter.index) {
        (Error::Unavailable { missing, explanation }, Some(index @ 1..)) => {
            let cure = format!("or unset VERBCORE_GID_INDEX, because the software device has no GID {index}");
            Err(Error::Unavailable { missing, explanation: format!("{explanation}; {cure}") })
        }
        (cause, Some(1..)) => Err(cause),
        (cause, _) => Ok(cause),
    }
}

/// Two hosts that both have a choice rank the same tables, so both fall back or neither does.
pub(crate) fn why_software(ours: &[PortInfo], theirs: &[PortInfo], options: &Options) -> Option<String> {
    if options.device != DeviceChoice::Auto {
        None
    } else if theirs.iter().all(|port| is_for_software_only(port, ours)) {
        Some("no RDMA port is sure to reach the peer's software device".into())
    } else if is_same_mac(ours, theirs) {
        Some("Thunderbolt does not reach a peer on the same Mac".into())
    } else {
        rank(ours, Some(theirs), &Filter::default()).err().map(|error| error.to_string())
    }
}

/// The software device's address for a stream that has `local` at this end.
///
/// A proxy, such as Docker's for a published port, may join IPv6 to a peer that has only IPv4. Only the tcp link
/// passes there, and it takes any address of the peer's family.
pub(crate) fn address_towards(local: SocketAddr, theirs: &[PortInfo], options: &Options) -> SocketAddr {
    let mut gids = theirs.iter().flat_map(|port| &port.gids).peekable();
    let has_only_ipv4 = gids.peek().is_some() && gids.all(|entry| entry.slot.gid.is_ipv4());
    if local.is_ipv6() && has_only_ipv4 && options.links.tcp {
        (Ipv4Addr::LOCALHOST, local.port()).into()
    } else {
        local
    }
}

/// The usable ports of a [`DeviceChoice::AnyOf`].
pub(crate) fn listed_ports(options: &Options) -> Result<Vec<PortInfo>> {
    if let Some(list) = &options.gid_filter.devices {
        let expected = "unset while the device is a list too";
        return Err(Error::Setting { name: "the GID filter's list of devices", value: list.to_string(), expected });
    }
    let Survey { ports, problems } = survey(options)?;
    problems.iter().for_each(|problem| note!(Warn, "{problem}"));
    ports::offer(ports, &options.filter())
}

/// Every RDMA device that could ever connect, even one whose cable comes later, and why none can now.
pub(crate) fn rdma_names(options: &Options) -> Result<(Vec<Name>, Option<Error>)> {
    let (mut ports, because) = match &options.device {
        DeviceChoice::Named(name) => return Ok((vec![named::device(&Library::load(options)?, name)?], None)),
        DeviceChoice::AnyOf(_) => (listed_ports(options).and_then(|_| survey(options))?.ports, None),
        DeviceChoice::Auto => {
            let Survey { ports, problems } = survey_rdma(options);
            let unusable = ports::offer(ports.clone(), &options.gid_filter).err();
            (ports, unusable.map(|error| fall_back(error, problems.into_iter().next(), options)).transpose()?)
        }
        _ => return Ok(Default::default()),
    };
    ports.retain(|port| port.link_layer != LinkLayer::Efa);
    Ok((ports::devices_best_first(&ports, &options.filter()), because))
}

/// A port cannot reach itself, and two ports of one Mac are rarely cabled to each other.
pub(crate) fn is_same_mac(ours: &[PortInfo], theirs: &[PortInfo]) -> bool {
    let is_shared =
        |port: &PortInfo| theirs.iter().any(|other| (other.node_guid, &other.gids) == (port.node_guid, &port.gids));
    ours.iter().any(|port| port.link_layer == LinkLayer::Thunderbolt && is_shared(port))
}

/// A software device's address is the one that TCP reached, which an RDMA fabric may have no route to.
fn is_for_software_only(peer: &PortInfo, ours: &[PortInfo]) -> bool {
    let subnet = |entry: &GidEntry| Cidr::new(entry.slot.gid.to_ip(), entry.prefix_length?);
    let mut subnets = ours.iter().flat_map(|port| &port.gids).filter_map(subnet);
    let is_neighbour = subnets.any(|subnet| peer.gids.iter().any(|entry| subnet.contains(entry.slot.gid.to_ip())));
    peer.udp_port != ROCE_UDP_PORT || (peer.device.as_str() == "soft" && !is_neighbour)
}

pub(crate) fn open_rdma(name: &Name, options: &Options) -> Result<Opened> {
    Library::load(options)?.open(name)
}

#[cfg(test)]
mod tests {
    use verbcore_core::types::{LinkLayer, PortNumber};

    use super::*;

    fn port(device: &str, address: &str, udp_port: u16) -> PortInfo {
        let mut entry = GidEntry::new(0, address.parse().unwrap());
        entry.prefix_length = Some(24);
        let mut port = PortInfo::new(Name::new(device), PortNumber::FIRST, LinkLayer::Ethernet, vec![entry]);
        port.udp_port = udp_port;
        port
    }

    #[test]
    fn a_gid_index_that_forbids_the_software_device_is_named() {
        let none = || Error::Unavailable { missing: crate::Missing::Device, explanation: "no device".into() };
        let mut options = Options::default();
        assert_eq!(fall_back(none(), None, &options).unwrap().to_string(), "no device");
        options.gid_filter.index = Some(3);
        assert!(fall_back(none(), None, &options).unwrap_err().to_string().contains("unset VERBCORE_GID_INDEX"));
    }

    #[test]
    fn a_nic_is_used_towards_a_software_device_only_on_its_own_subnet_and_port() {
        let ours = [port("mlx5_0", "10.0.0.1", 4791)];
        for (peer, needs_software) in [
            (port("soft", "10.0.0.2", 4791), false),
            (port("soft", "10.0.0.2", 40_000), true),
            (port("soft", "192.168.1.7", 4791), true),
            (port("soft", "127.0.0.1", 4791), true),
            (port("mlx5_1", "192.168.1.7", 4791), false),
        ] {
            assert_eq!(is_for_software_only(&peer, &ours), needs_software, "{peer:?}");
        }
    }
}
