//! Finds this host's devices, and chooses one.

use verbcore_core::gid::{Filter, GidError, Reason, rank};
use verbcore_core::types::{Cidr, GidEntry, LinkLayer, Name, ROCE_UDP_PORT};

use crate::context::Backend;
use crate::rdma::Library;
use crate::{Context, DeviceChoice, Error, Options, PortInfo, Result, Survey, logging, named, ports, soft};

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

impl Context {
    /// Opens a device. Use [`Options::from_env`] to honour the `VERBCORE_*` variables.
    ///
    /// With a [`Peer`](crate::Peer), [`Peer::open_device`](crate::Peer::open_device) makes a better choice.
    #[doc(alias = "ibv_open_device")]
    pub fn open(options: &Options) -> Result<Self> {
        Preferred::find(options)?.open(None, options)
    }

    /// Opens the device that best reaches a peer whose ports came by some other way.
    pub fn open_towards(options: &Options, peer: &[PortInfo]) -> Result<Self> {
        Preferred::find(options)?.open(Some(peer), options)
    }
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
            DeviceChoice::Named(name) => open_rdma(&named::device(&Library::load(options)?, name)?, options),
            DeviceChoice::AnyOf(_) => return listed_ports(options).map(Self::AnyOf),
            DeviceChoice::Auto => {
                let Survey { ports, problems } = survey_rdma(options);
                match (ports::offer(ports, &options.gid_filter), problems.into_iter().next()) {
                    (Ok(ports), _) => return Ok(Self::AnyOf(ports)),
                    // Someone who names a GID means to use the RDMA port.
                    (Err(error @ Error::Gid(GidError::FilterMatchesNothing(_))), _) => Err(error),
                    // The software device has only slot 0, and would fail with a cause that hides this one.
                    (Err(unusable), problem) if options.gid_filter.index > Some(0) => Err(problem.unwrap_or(unusable)),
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
            Self::Open(context) => ports::offer(context.ports()?, &options.filter()),
            Self::AnyOf(ports) => Ok(ports.clone()),
        }
    }

    /// The device of the best pair.
    pub fn open(self, peer: Option<&[PortInfo]>, options: &Options) -> Result<Context> {
        self.open_for(1, peer, options).map(|mut devices| devices.swap_remove(0))
    }

    /// The devices of this many attempts, the best first.
    ///
    /// Two hosts that both have a choice rank the same tables, so both fall back or neither does.
    pub fn open_for(self, attempts: u8, peer: Option<&[PortInfo]>, options: &Options) -> Result<Vec<Context>> {
        let ports = match self {
            Self::Open(context) => return Ok(vec![context]),
            Self::AnyOf(ports) => ports,
        };
        let names = match (peer.and_then(|peer| why_software(&ports, peer)), devices_to_try(&ports, peer, attempts)) {
            (Some(because), _) if options.device == DeviceChoice::Auto => {
                return Ok(vec![open_soft(options, Some(&because))?]);
            }
            (_, Err(error)) if options.device == DeviceChoice::Auto => {
                return Ok(vec![open_soft(options, Some(&error))?]);
            }
            // The handshake then tells both sides why these ports have no pair.
            (_, names) => names.or_else(|_| devices_to_try(&ports, None, 1))?,
        };
        let best = open_rdma(&names[0], options)?;
        let spares = names[1..].iter().map(|name| open_rdma(name, options));
        let spares = spares.filter_map(|spare| spare.inspect_err(|error| note!(Warn, "{error}")).ok());
        Ok([best].into_iter().chain(spares).collect())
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

/// At least one.
fn devices_to_try(ports: &[PortInfo], peer: Option<&[PortInfo]>, attempts: u8) -> Result<Vec<Name>, GidError> {
    let (filter, mut names) = (Filter::default(), Vec::new());
    for pair in rank(ports, peer, &filter)?.attempts().take(attempts.max(1).into()) {
        let name = &ports[pair.local.port].device;
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    Ok(names)
}

fn why_software(ours: &[PortInfo], theirs: &[PortInfo]) -> Option<&'static str> {
    if theirs.iter().all(|port| is_for_software_only(port, ours)) {
        return Some("no RDMA port is sure to reach the peer's software device");
    }
    is_same_mac(ours, theirs).then_some("Thunderbolt does not reach a peer on the same Mac")
}

/// With a choice, every RDMA device that could ever connect, even one whose cable comes later.
pub(crate) fn open_all(options: &Options) -> Result<Vec<Context>> {
    if let Preferred::Open(device) = Preferred::find(options)? {
        return Ok(vec![device]);
    }
    let mut ports = survey(options)?.ports;
    ports.retain(|port| port.link_layer != LinkLayer::Efa);
    let names = ports::devices_best_first(&ports, &options.filter());
    names.iter().take(u8::MAX.into()).map(|name| open_rdma(name, options)).collect()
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

fn open_rdma(name: &Name, options: &Options) -> Result<Context> {
    let (device, descriptor) = Library::load(options)?.open(name)?;
    Context::new(device, descriptor, format!("the RDMA device {name}"), options)
}

pub(crate) fn open_soft(options: &Options, because: Option<&dyn std::fmt::Display>) -> Result<Context> {
    let (device, descriptor) = soft::open(options)?;
    let address = ports::of_device(&device)?.into_iter().flat_map(|port| port.gids).next();
    let address = address.map(|entry| format!(" on {}", entry.slot.gid.to_ip())).unwrap_or_default();
    let because = because.map(|reason| format!(" ({reason})")).unwrap_or_default();
    Context::new(Backend::Soft(device), descriptor, format!("the software device{address}{because}"), options)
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
