//! The ports that the plugin offers, and the settings of their connections.

mod adapter;
mod interface;
mod options;
mod variables;

use std::ffi::c_int;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Once;

pub use adapter::Adapter;
use adapter::Candidate;
use variables::NameList;
use verbcore::gid::{Filter, rank, usable};
use verbcore::types::LinkLayer;
use verbcore::{ConnectOptions, DeviceChoice, Error, Options, PortInfo, survey};

use crate::failure::{Failure, Result, Status};
use crate::logger::AT_INIT;
use crate::pairing::{Call, Listener};
use crate::rendezvous::Rendezvous;

const SOFT: &str = "soft";

pub struct Network {
    pub adapters: Vec<Adapter>,
    /// Where listeners wait for their callers.
    address: IpAddr,
    /// `NCCL_IB_TC`, which overrides a communicator's.
    traffic_class: Option<u8>,
}

impl Network {
    /// It has at least one adapter.
    pub fn discover() -> Result<Self> {
        let (interface, address) = interface::find()?;
        let wanted = NameList::of("NCCL_IB_HCA")?.unwrap_or_default();
        let traffic_class = variables::number("NCCL_IB_TC", "a number from 0 to 255")?;
        let slot = variables::number("NCCL_IB_GID_INDEX", "a number from 0 to 255")?;
        let partition = variables::number("NCCL_IB_PKEY", "a slot of the port's P_Key table")?;
        // As in NCCL, a key wins over a slot.
        let (key, wishes) = (options::partition_key()?, options::wishes()?);
        let (common, partition) = (options::common(address, &wanted, key)?, partition.filter(|_| key.is_none()));
        let found = survey(&common)?;
        let mut objections: Vec<_> = found.problems.iter().map(Error::to_string).collect();
        let mut adapters = Vec::new();
        for candidate in choose(&found.ports, &wanted, slot, &common, &mut objections) {
            let Candidate { port: port @ PortInfo { device, number, .. }, source, .. } = &candidate;
            match Adapter::probe(&candidate, partition, wishes) {
                Ok(adapter) => {
                    let (place, index, gid) = (adapters.len(), source.index, source.gid);
                    log::info!(target: AT_INIT, "device {place} is {device}:{number}, and prefers GID index {index} ({gid})");
                    log::info!(target: AT_INIT, "device {place} {}", adapter.nic.settings.abilities.describe());
                    adapters.push(adapter);
                }
                Err(failure) => objections.push(left_out(port, failure)),
            }
        }
        if adapters.is_empty() {
            if common.device == DeviceChoice::Auto {
                objections.push("VERBCORE_DEVICE=soft asks for the software device".into());
            }
            return Err(Failure::new(Status::SystemError, objections.join("; ")).of("no device is usable"));
        }
        objections.iter().for_each(|objection| log::info!(target: AT_INIT, "{objection}"));
        log::info!(target: AT_INIT, "peers call {address} on {interface}");
        warn_of_ignored_variables();
        Ok(Self { adapters, address, traffic_class })
    }

    pub fn adapter(&self, device: c_int) -> Result<&Adapter> {
        usize::try_from(device).ok().and_then(|index| self.adapters.get(index)).ok_or_else(|| {
            Failure::argument(format_args!("there is no device {device}; they are 0 to {}", self.adapters.len() - 1))
        })
    }

    /// `traffic_class` is the communicator's.
    pub fn listen(&self, device: c_int, traffic_class: Option<u8>) -> Result<Listener> {
        let adapter = self.adapter(device)?;
        adapter.server.listen(adapter.nic.get()?, self.address, self.connect_options(adapter, traffic_class))
    }

    pub fn call(&self, device: c_int, traffic_class: Option<u8>, to: Rendezvous) -> Result<Call> {
        let adapter = self.adapter(device)?;
        Call::start(adapter.nic.get()?, to, self.connect_options(adapter, traffic_class))
    }

    fn connect_options(&self, adapter: &Adapter, traffic_class: Option<u8>) -> ConnectOptions {
        let mut connect = adapter.nic.settings.connect;
        connect.traffic_class = self.traffic_class.or(traffic_class).unwrap_or(connect.traffic_class);
        connect
    }
}

/// NCCL calls `init` for each communicator, and once is enough.
fn warn_of_ignored_variables() {
    static WARNED: Once = Once::new();
    WARNED
        .call_once(|| variables::ignored().iter().for_each(|name| log::warn!("{name} is set, and has no effect here")));
}

fn left_out(port: &PortInfo, why: impl Display) -> String {
    format!("{}:{} is left out: {why}", port.device, port.number)
}

fn is_soft(port: &PortInfo) -> bool {
    port.device.as_str() == SOFT
}

/// The ports that the user names, and else those that are as good as the best. NCCL spreads its
/// traffic over all that it is given, so a management port would slow the job down.
fn choose(
    ports: &[PortInfo],
    wanted: &NameList,
    slot: Option<u8>,
    common: &Options,
    objections: &mut Vec<String>,
) -> Vec<Candidate> {
    let (is_auto, mut tables, mut candidates) = (common.device == DeviceChoice::Auto, Vec::new(), Vec::new());
    // A survey adds the software device where no RDMA port works.
    for port in ports.iter().filter(|port| !is_auto || !is_soft(port)) {
        match adapt(port, wanted, slot, common.clone()) {
            Ok(candidate) => {
                let mut table = port.clone();
                table.gids = usable(port, &candidate.options.gid_filter).cloned().collect();
                tables.push(table);
                candidates.push(candidate);
            }
            Err(objection) => objections.push(left_out(port, objection)),
        }
    }
    let filter = Filter::default();
    let ranking = rank(&tables, None, &filter).ok().filter(|_| is_auto && !wanted.chooses());
    let best: Option<Vec<_>> = ranking.map(|ranking| ranking.equally_good().map(|pair| pair.local.port).collect());
    let mut chosen = Vec::new();
    // They stay in the order of their names, which is the same on like hosts.
    for (place, candidate) in candidates.into_iter().enumerate() {
        if best.as_ref().is_none_or(|best| best.contains(&place)) {
            chosen.push(candidate);
        } else {
            objections.push(left_out(&candidate.port, "another port ranks higher; name it in NCCL_IB_HCA to use it"));
        }
    }
    chosen
}

/// The error is why the port is left out.
fn adapt(
    port: &PortInfo,
    wanted: &NameList,
    slot: Option<u8>,
    mut options: Options,
) -> std::result::Result<Candidate, String> {
    let item = wanted.admit(port).ok_or("NCCL_IB_HCA does not choose it")?;
    options.gid_filter = options.filter();
    options.gid_filter.interface = item.interface_of(port);
    match port.link_layer {
        LinkLayer::Ethernet => options.gid_filter.index = slot.or(options.gid_filter.index),
        // NCCL applies its index only to RoCE.
        LinkLayer::InfiniBand => {}
        // The ranking refuses it, and says what to use.
        LinkLayer::Efa => {}
        _ => return Err("it is neither RoCE nor InfiniBand".into()),
    }
    if !is_soft(port) {
        options.device = DeviceChoice::Named(port.device.clone());
    }
    options.gid_filter.port = Some(port.number);
    let best = rank(std::slice::from_ref(port), None, &options.gid_filter).map_err(|error| error.to_string())?.best();
    Ok(Candidate { port: port.clone(), item, source: best.local.slot, options })
}

#[cfg(test)]
mod tests {
    use verbcore::types::{GidEntry, LinkRate, Name, PortNumber, PortState, RoceVersion};

    use super::*;

    #[test]
    fn a_port_is_offered_only_if_it_can_connect_and_only_roce_takes_the_index() {
        let offer = |link_layer, state, slot| {
            let gids =
                vec![GidEntry::new(0, "fe80::1".parse().unwrap()), GidEntry::new(2, "192.0.2.1".parse().unwrap())];
            let mut port = PortInfo::new(Name::new("nic0"), PortNumber(2), link_layer, gids);
            port.state = state;
            let Candidate { options, .. } = adapt(&port, &NameList::default(), slot, Options::default()).ok()?;
            assert_eq!(
                (options.device, options.gid_filter.port),
                (DeviceChoice::Named(port.device), Some(port.number))
            );
            Some(options.gid_filter.index)
        };
        assert_eq!([1, 2].map(|number| adapter::name("nic0", number)), ["nic0", "nic0:2"]);
        assert_eq!(offer(LinkLayer::Ethernet, PortState::Active, Some(2)), Some(Some(2)));
        assert_eq!(offer(LinkLayer::Ethernet, PortState::Active, Some(3)), None);
        assert_eq!(offer(LinkLayer::InfiniBand, PortState::Active, Some(3)), Some(None));
        assert_eq!(offer(LinkLayer::Ethernet, PortState::Down, None), None);
        assert_eq!(offer(LinkLayer::Iwarp, PortState::Active, None), None);
    }

    #[test]
    fn only_the_best_ports_are_offered_unless_the_user_names_others() {
        let port = |device, link_layer, gid: &str, megabits| {
            let mut entry = GidEntry::new(0, gid.parse().unwrap());
            entry.slot.version = (link_layer == LinkLayer::Ethernet).then_some(RoceVersion::V2);
            let mut port = PortInfo::new(Name::new(device), PortNumber::FIRST, link_layer, vec![entry]);
            port.rate = LinkRate::from_megabits(megabits);
            port
        };
        let ports = [
            port("mlx5_0", LinkLayer::Ethernet, "192.0.2.1", 25_000),
            port("mlx5_1", LinkLayer::InfiniBand, "fe80::9", 400_000),
            port("mlx5_2", LinkLayer::InfiniBand, "fe80::1", 400_000),
        ];
        let offered = |list, device: &str| {
            let mut options = Options::default();
            options.device = device.parse().unwrap();
            let chosen = choose(&ports, &NameList::parse(list).unwrap(), None, &options, &mut Vec::new());
            chosen.iter().map(|candidate| candidate.port.device.to_string()).collect::<Vec<_>>()
        };
        let all = ["mlx5_0", "mlx5_1", "mlx5_2"];
        assert_eq!(offered("", "auto"), all[1..]);
        assert_eq!(offered("^mlx5_1", "auto"), all[2..]);
        assert_eq!(offered("^mlx5_1,mlx5_2", "auto"), all[..1]);
        assert_eq!(offered("MLX5", "auto"), all);
        assert_eq!(offered("", "MLX5_0,mlx5_1:1"), all[..2]);
    }
}
