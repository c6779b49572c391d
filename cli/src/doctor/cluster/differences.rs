//! How some hosts differ from the rest.

use std::collections::{BTreeMap, HashSet};
use std::net::Ipv4Addr;

use verbcore::gid::{self, Filter, FilterPart, GidError};
use verbcore::types::{LinkLayer, PortState};
use verbcore_cli::tables::json::{link_layer_name, state_name, type_name};
use verbcore_cli::tables::{Host, Port};

use super::Names;
use crate::doctor::diagnosis::address_kind;

const SUBNET: &str = "subnet";

/// At `port`, `hosts` have `value` where most have `usual`.
pub struct Difference<'a> {
    pub hosts: Names<'a>,
    pub port: &'a Port,
    pub what: &'static str,
    pub value: String,
    pub usual: String,
}

/// The hosts that have each value, in the order of the hosts.
type Tally<'a> = Vec<(String, Names<'a>)>;

pub fn find<'a>(hosts: &'a [Host], filter: &Filter) -> Vec<Difference<'a>> {
    let hosts: Vec<_> = hosts.iter().filter_map(|host| Some((host.name.as_str(), host.ports.as_ref().ok()?))).collect();
    let is_named = |port: &&Port| {
        let error = gid::rank(std::slice::from_ref(*port), None, filter).err();
        error != Some(GidError::FilterMatchesNothing(FilterPart::Device))
    };
    let mut by_port = BTreeMap::<_, Vec<_>>::new();
    for &(name, ports) in &hosts {
        for port in ports.iter().filter(is_named) {
            by_port.entry((&port.device, port.number)).or_default().push((name, port));
        }
    }

    let mut differences = Vec::new();
    for holders in by_port.values() {
        let mut report = |hosts, what, value: &str, usual: &str| {
            differences.push(Difference { hosts, port: holders[0].1, what, value: value.into(), usual: usual.into() });
        };
        if holders.len() * 2 < hosts.len() {
            report(holders.iter().map(|holder| holder.0).collect(), "port", "present", "missing");
        } else if holders.len() < hosts.len() {
            let holders: HashSet<_> = holders.iter().map(|holder| holder.0).collect();
            let others = hosts.iter().map(|host| host.0).filter(|name| !holders.contains(name));
            report(others.collect(), "port", "missing", "present");
        }
        let mut tallies = BTreeMap::<_, BTreeMap<String, Names<'a>>>::new();
        for &(name, port) in holders {
            for (what, value) in traits(port, filter) {
                tallies.entry(what).or_default().entry(value).or_default().push(name);
            }
        }
        for (what, tally) in tallies {
            let mut tally: Tally<'a> = tally.into_iter().collect();
            // Of two values that are as common, the first host's is the usual one.
            tally.sort_by_key(|(_, hosts)| (std::cmp::Reverse(hosts.len()), hosts[0]));
            let (usual, most) = tally.remove(0);
            // A routed fabric gives each host or rack a subnet of its own.
            if what != SUBNET || most.len() * 4 >= holders.len() * 3 {
                tally.into_iter().for_each(|(value, hosts)| report(hosts, what, &value, &usual));
            }
        }
    }
    differences
}

/// What is known of the port, and is the same on hosts that are set up alike.
fn traits(port: &Port, filter: &Filter) -> Vec<(&'static str, String)> {
    let mut traits = vec![("state", state_name(port.state).into())];
    // All else follows from a link that is down.
    if port.state != PortState::Active {
        return traits;
    }
    traits.push(("link-layer", link_layer_name(port.link_layer).into()));
    traits.extend(port.rate.map(|rate| ("rate", rate.to_string())));
    traits.extend(port.mtu.map(|mtu| ("mtu", mtu.to_string())));
    let best = gid::rank(std::slice::from_ref(port), None, filter).map(|ranking| ranking.best().local.slot);
    let Some(entry) = port.gids.iter().find(|entry| best == Ok(entry.slot)) else {
        traits.push(("address", "none that is usable".into()));
        return traits;
    };
    let (gid, bits) = (entry.slot.gid, u128::from_be_bytes(entry.slot.gid.octets()));
    traits.push(("gid-index", entry.slot.index.to_string()));
    if port.link_layer == LinkLayer::InfiniBand {
        traits.push(("address", "InfiniBand".into()));
        traits.push((SUBNET, format!("{:#018x}", bits >> 64)));
    } else {
        traits.push(("address", format!("{} ({})", address_kind(gid.to_ip()), type_name(port, entry))));
        // Most tables show no prefix length. A guess does no harm, as it counts only if most hosts fit it.
        let length = entry.prefix_length.unwrap_or(16);
        let network = bits as u32 & !u32::MAX.checked_shr(length.into()).unwrap_or_default();
        traits.extend(gid.is_ipv4().then(|| (SUBNET, format!("{}/{length}", Ipv4Addr::from_bits(network)))));
    }
    traits
}
