//! The interface and the address of a shared device.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use if_addrs::Interface;
use verbcore_core::types::Gid;

use crate::{Error, Result};

/// Who can reach a shared device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only the processes of this host.
    Host,
    /// Also its interface's network.
    Network,
}

/// Where a shared device is.
#[derive(Clone, Debug)]
pub struct Site {
    /// The name of the network interface.
    pub interface: String,
    /// Its address, which is the device's GID.
    pub address: IpAddr,
    /// Who can reach it.
    pub reach: Reach,
}

impl Site {
    /// Open to the network of `interface`, which may also be named by an address. With none it is closed, and
    /// on the interface of the default route or else on loopback.
    pub fn find(interface: Option<&str>) -> Result<Self> {
        let mut all = if_addrs::get_if_addrs().unwrap_or_default();
        all.retain(|interface| !matches!(interface.ip(), IpAddr::V6(address) if address.is_unicast_link_local()));
        all.sort_by_key(|interface| interface.ip().is_ipv6());
        let at = |found: &Interface, reach| Self { interface: found.name.clone(), address: found.ip(), reach };
        let Some(wanted) = interface.map(str::trim) else {
            let routed =
                default_routes().into_iter().find_map(|name| all.iter().find(|interface| interface.name == name));
            let loopback = Self { interface: "lo".into(), address: Ipv4Addr::LOCALHOST.into(), reach: Reach::Host };
            return Ok(routed.map_or(loopback, |found| at(found, Reach::Host)));
        };
        let found = all.iter().find(|interface| interface.name == wanted || wanted.parse() == Ok(interface.ip()));
        let expected = "an interface of this host that has an address, or that address; `ip -brief address` lists them";
        found.map(|found| at(found, Reach::Network)).ok_or(Error::Setting {
            name: "the interface",
            value: wanted.into(),
            expected,
        })
    }

    /// The same for every process on the address, and marked as locally administered.
    pub fn guid(&self) -> u64 {
        let address = u128::from_be_bytes(Gid::from(self.address).octets());
        0x02 << 56 | (address as u64 ^ (address >> 64) as u64) & !(0xff << 56)
    }
}

/// The interfaces of the default routes, IPv4's first and each family's by its metric.
fn default_routes() -> Vec<String> {
    let read = |table: &str| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let (ipv4, ipv6) = (read("route"), read("ipv6_route"));
    let route = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", _, _, _] => Some((4, metric.parse().ok()?, name.to_owned())),
        [_, "00", _, _, _, metric, _, _, _, name] if name != "lo" => {
            Some((6, u32::from_str_radix(metric, 16).ok()?, name.to_owned()))
        }
        _ => None,
    };
    let mut routes: Vec<_> = ipv4.lines().chain(ipv6.lines()).filter_map(route).collect();
    routes.sort();
    routes.into_iter().map(|(.., name)| name).collect()
}
