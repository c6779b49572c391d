//! The ports that the plugin offers, and the settings of their connections.

mod adapter;
mod interface;
mod variables;

use std::ffi::c_int;
use std::net::IpAddr;
use std::time::Duration;

pub use adapter::Adapter;
use variables::NameList;
use verbcore::channel::ChannelOptions;
use verbcore::gid::{Filter, rank, usable};
use verbcore::types::{AckTimeout, LinkLayer};
use verbcore::{DeviceChoice, Error, Options, PortInfo, survey};

use crate::failure::{Failure, Result, Status};
use crate::logger::AT_INIT;
use crate::rendezvous::Secret;

const SOFT: &str = "soft";
/// A channel copies what fits one frame, so frames are as small as can be: 96 bytes of a message.
const CHANNEL: ChannelOptions = ChannelOptions::new(128, 128);
/// However short `NCCL_IB_TIMEOUT` is, keep-alives may go unanswered for this long.
const SHORTEST_SILENCE: Duration = Duration::from_millis(3500);

pub struct Network {
    pub adapters: Vec<Adapter>,
    /// Where listeners wait for their callers.
    pub address: IpAddr,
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
        let common = common_options(address, &wanted)?;
        let found = survey(&common)?;
        let mut objections: Vec<_> = found.problems.iter().map(Error::to_string).collect();
        let adapters = choose(&found.ports, &wanted, slot, &common, &mut objections);
        if adapters.is_empty() {
            if common.device == DeviceChoice::Auto {
                objections.push("VERBCORE_DEVICE=soft asks for the software device".into());
            }
            return Err(Failure::new(Status::SystemError, objections.join("; ")).of("no device is usable"));
        }
        objections.iter().for_each(|objection| log::info!(target: AT_INIT, "{objection}"));
        log::info!(target: AT_INIT, "peers call {address} on {interface}");
        Ok(Self { adapters, address, traffic_class })
    }

    pub fn adapter(&self, device: c_int) -> Result<&Adapter> {
        usize::try_from(device).ok().and_then(|index| self.adapters.get(index)).ok_or_else(|| {
            Failure::argument(format_args!("there is no device {device}; they are 0 to {}", self.adapters.len() - 1))
        })
    }

    /// For one end of a connection. `traffic_class` is its communicator's.
    pub fn options(&self, device: c_int, traffic_class: Option<u8>, secret: &Secret) -> Result<Options> {
        let adapter = self.adapter(device)?;
        let mut options = adapter.options.clone();
        options.reactor = Some(adapter.reactor.get()?);
        options.connect.traffic_class = self.traffic_class.or(traffic_class).unwrap_or(options.connect.traffic_class);
        options.key.extend(secret);
        Ok(options)
    }
}

fn is_soft(port: &PortInfo) -> bool {
    port.device.as_str() == SOFT
}

fn common_options(address: IpAddr, wanted: &NameList) -> Result<Options> {
    let mut options = Options::from_env()?;
    match options.device {
        DeviceChoice::Auto if wanted.names(SOFT) => options.device = DeviceChoice::Soft,
        DeviceChoice::Auto | DeviceChoice::Named(_) | DeviceChoice::AnyOf(_)
            if variables::number("NCCL_IB_DISABLE", "0 or 1")?.is_some_and(|flag: i64| flag != 0) =>
        {
            return Err(Failure::new(Status::SystemError, "NCCL_IB_DISABLE turns the RDMA devices off"));
        }
        _ => {}
    }
    options.address.set_ip(address);
    // NCCL hands out a handle only when its listener exists, so a refusal means that it has gone.
    options.waits_for_listener = false;
    // A rank may end by `_exit`, which sends no ACK that is held.
    options.hold_acks = false;
    // Each listener's secret has one caller, and room for more would cost each connection 60 MiB of address space.
    options.max_connections = 2;
    options.channel = CHANNEL;
    // Under LL and LL128 the GPU polls flags in the receive buffer, and does not wait for `test`.
    options.channel.in_order = true;
    // Without it the peer timeout holds, whose default gives NCCL's own of 20.
    if let Some(code) = variables::number("NCCL_IB_TIMEOUT", "a number from 0 to 31")? {
        set_patience(&mut options, code);
    }
    Ok(options)
}

/// As in NCCL, 0 and anything above 31 mean for ever.
fn set_patience(options: &mut Options, code: u32) {
    let timeout = code.try_into().ok().and_then(AckTimeout::new).unwrap_or_default();
    let tries = u32::from(options.connect.retry_count.get()) + 1;
    (options.connect.timeout, options.keeps_timeouts) = (timeout, true);
    // The keep-alives must not give up while the queue pair still tries.
    options.channel.timeout = timeout.duration().map_or(Duration::MAX, |each| each * tries).max(SHORTEST_SILENCE);
}

/// The ports that the user names, and else those that are as good as the best. NCCL spreads its
/// traffic over all that it is given, so a management port would slow the job down.
fn choose(
    ports: &[PortInfo],
    wanted: &NameList,
    slot: Option<u8>,
    common: &Options,
    objections: &mut Vec<String>,
) -> Vec<Adapter> {
    let mut leave_out =
        |port: &PortInfo, why: &str| objections.push(format!("{}:{} is left out: {why}", port.device, port.number));
    let (is_auto, mut tables, mut adapters) = (common.device == DeviceChoice::Auto, Vec::new(), Vec::new());
    // A survey adds the software device where no RDMA port works.
    for port in ports.iter().filter(|port| !is_auto || !is_soft(port)) {
        match adapt(port, wanted, slot, common.clone()) {
            Ok((adapter, choice)) => {
                let mut table = port.clone();
                table.gids = usable(port, &adapter.options.gid_filter).cloned().collect();
                tables.push(table);
                adapters.push((adapter, choice));
            }
            Err(objection) => leave_out(port, &objection),
        }
    }
    let filter = Filter::default();
    let ranking = rank(&tables, None, &filter).ok().filter(|_| is_auto && !wanted.chooses());
    let best: Option<Vec<_>> = ranking.map(|ranking| ranking.equally_good().map(|pair| pair.local.port).collect());
    let mut chosen = Vec::new();
    // They stay in the order of their names, which is the same on like hosts.
    for (place, (port, (adapter, choice))) in tables.iter().zip(adapters).enumerate() {
        if best.as_ref().is_none_or(|best| best.contains(&place)) {
            log::info!(target: AT_INIT, "device {} is {}:{}, {choice}", chosen.len(), port.device, port.number);
            chosen.push(adapter);
        } else {
            leave_out(port, "another port ranks higher; name it in NCCL_IB_HCA to use it");
        }
    }
    chosen
}

/// Also says which GID the policy prefers. The error is why the port is left out.
fn adapt(
    port: &PortInfo,
    wanted: &NameList,
    slot: Option<u8>,
    mut options: Options,
) -> std::result::Result<(Adapter, String), String> {
    let item = wanted.admit(port).ok_or("NCCL_IB_HCA does not choose it")?;
    options.gid_filter = options.filter();
    options.gid_filter.interface = item.interface_of(port);
    match port.link_layer {
        LinkLayer::Ethernet => options.gid_filter.index = slot.or(options.gid_filter.index),
        // NCCL applies its index only to RoCE.
        LinkLayer::InfiniBand => {}
        _ => return Err("it is neither RoCE nor InfiniBand".into()),
    }
    if !is_soft(port) {
        options.device = DeviceChoice::Named(port.device.clone());
    }
    options.gid_filter.port = Some(port.number);
    let best = rank(std::slice::from_ref(port), None, &options.gid_filter).map_err(|error| error.to_string())?.best();
    let choice = format!("and prefers GID index {} ({})", best.local.slot.index, best.local.slot.gid);
    Ok((Adapter::new(port, &item, options), choice))
}

#[cfg(test)]
mod tests {
    use verbcore::types::{GidEntry, LinkRate, Name, PortNumber, PortState, RoceVersion};

    use super::*;

    #[test]
    fn the_keep_alives_outlast_the_queue_pairs_retries() {
        let patience = [10, 20, 0, 32].map(|code| {
            let mut options = Options::default();
            set_patience(&mut options, code);
            (options.connect.timeout.get(), options.channel.timeout.as_secs())
        });
        assert_eq!(patience, [(10, 3), (20, 30), (0, u64::MAX), (0, u64::MAX)]);
    }

    #[test]
    fn a_port_is_offered_only_if_it_can_connect_and_only_roce_takes_the_index() {
        let offer = |link_layer, state, slot| {
            let gids =
                vec![GidEntry::new(0, "fe80::1".parse().unwrap()), GidEntry::new(2, "192.0.2.1".parse().unwrap())];
            let mut port = PortInfo::new(Name::new("nic0"), PortNumber(2), link_layer, gids);
            port.state = state;
            let Adapter { name, options, .. } = adapt(&port, &NameList::default(), slot, Options::default()).ok()?.0;
            assert_eq!(name, c"nic0:2", "port 1 has the device's own name");
            assert_eq!(
                (options.device, options.gid_filter.port),
                (DeviceChoice::Named(port.device), Some(port.number))
            );
            Some(options.gid_filter.index)
        };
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
            let adapters = choose(&ports, &NameList::parse(list).unwrap(), None, &options, &mut Vec::new());
            adapters.iter().map(|adapter| (adapter.name, adapter.speed)).collect::<Vec<_>>()
        };
        let all = [(c"mlx5_0", 25_000), (c"mlx5_1", 400_000), (c"mlx5_2", 400_000)];
        assert_eq!(offered("", "auto"), all[1..]);
        assert_eq!(offered("^mlx5_1", "auto"), all[2..]);
        assert_eq!(offered("^mlx5_1,mlx5_2", "auto"), all[..1]);
        assert_eq!(offered("MLX5", "auto"), all);
        assert_eq!(offered("", "MLX5_0,mlx5_1:1"), all[..2]);
    }
}
