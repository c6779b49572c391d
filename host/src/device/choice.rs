//! The name of a device, as people write it.

use std::net::IpAddr;
use std::str::FromStr;

use verbcore_core::gid::DeviceList;
use verbcore_core::types::{Cidr, Name};

use crate::{Error, Result};

pub(crate) const EXPECTED: &str = "auto, soft, soft:ip=ADDRESS, soft:eth=IFACE,ip=CIDR, or names such as \
    mlx5_0,mlx5_1:1,eth4, in at most 255 bytes";

/// Which device to open. It parses from the text that each variant names, in any letter case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// `auto`: the best RDMA port, and else the software device. Only with this choice do a group's ranks on one
    /// Linux host share memory in place of their NICs.
    #[default]
    Auto,
    /// `soft`: the software device, over UDP.
    Soft,
    /// `soft:ip=ADDRESS`: the same, on this address whichever way the peer is met.
    SoftAt(IpAddr),
    /// `soft:eth=IFACE,ip=CIDR`: the software device, over raw Ethernet frames. A second `ip`,
    /// a `vlan` and a `gateway` may follow.
    #[non_exhaustive]
    SoftEthernet {
        /// The network interface.
        interface: Name,
        /// An address that the kernel does not have.
        address: Cidr,
        /// One of the other family.
        second_address: Option<Cidr>,
        /// The VLAN id.
        vlan: Option<u16>,
        /// The router to other subnets.
        gateway: Option<IpAddr>,
    },
    /// An RDMA device, such as `mlx5_0`, or the one that has a network interface, such as `eth2`.
    Named(Name),
    /// `mlx5_1:1` or `mlx5_0,eth4`: the best of these RDMA ports, and never the software device.
    AnyOf(DeviceList),
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let choice = match trimmed.split_once(':') {
            Some((kind, settings)) if kind.eq_ignore_ascii_case("soft") => parse_soft(settings),
            _ => trimmed.parse().ok().and_then(of_list),
        };
        choice.ok_or_else(|| Error::Setting { name: "the device", value: text.into(), expected: EXPECTED })
    }
}

fn of_list(list: DeviceList) -> Option<DeviceChoice> {
    let keyword = |name: &str| {
        let keywords = [("auto", DeviceChoice::Auto), ("soft", DeviceChoice::Soft)];
        keywords.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(name)).map(|(_, choice)| choice)
    };
    match only_name(&list) {
        Some(name) => keyword(name.as_str()).or(Some(DeviceChoice::Named(name))),
        None if list.iter().any(|item| keyword(item.name).is_some()) => None,
        None => Some(DeviceChoice::AnyOf(list)),
    }
}

fn only_name(list: &DeviceList) -> Option<Name> {
    let mut items = list.iter();
    items.next().filter(|item| item.port.is_none() && items.next().is_none()).map(|item| Name::new(item.name))
}

fn parse_soft(settings: &str) -> Option<DeviceChoice> {
    let settings = settings.split(',').map(|setting| {
        let (key, value) = setting.split_once('=')?;
        Some((key.trim().to_ascii_lowercase(), value.trim()))
    });
    let settings: Vec<_> = settings.collect::<Option<_>>()?;
    if let [(key, value)] = &settings[..]
        && key == "ip"
    {
        return value.parse().ok().map(DeviceChoice::SoftAt);
    }
    let (mut interface, mut address, mut second_address, mut vlan, mut gateway) = (None, None, None, None, None);
    for (key, value) in settings {
        let is_repeated = match (key.as_str(), value) {
            ("eth", value) => interface.replace(only_name(&value.parse().ok()?)?).is_some(),
            ("ip", value) if address.is_none() => address.replace(value.parse().ok()?).is_some(),
            ("ip", value) => second_address.replace(value.parse().ok()?).is_some(),
            ("vlan", value) => vlan.replace(value.parse().ok()?).is_some(),
            ("gateway", value) => gateway.replace(value.parse().ok()?).is_some(),
            _ => return None,
        };
        if is_repeated {
            return None;
        }
    }
    Some(DeviceChoice::SoftEthernet { interface: interface?, address: address?, second_address, vlan, gateway })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let parse = |text: &str| text.parse::<DeviceChoice>().unwrap();
        assert_eq!([parse("auto"), parse("soft")], [DeviceChoice::Auto, DeviceChoice::Soft]);
        assert_eq!(parse("mlx5_0"), DeviceChoice::Named(Name::new("mlx5_0")));
        assert_eq!(parse("soft:ip=::1"), DeviceChoice::SoftAt("::1".parse().unwrap()));
        let expected = DeviceChoice::SoftEthernet {
            interface: Name::new("eth0.5"),
            address: "10.0.0.7/24".parse().unwrap(),
            second_address: "fd00::7/64".parse().ok(),
            vlan: Some(5),
            gateway: "10.0.0.1".parse().ok(),
        };
        assert_eq!(parse("soft:ip=10.0.0.7/24,eth=eth0.5,vlan=5,ip=fd00::7/64,gateway=10.0.0.1"), expected);
    }

    #[test]
    fn takes_names_as_people_type_them() {
        let parse = |text: &str| text.parse::<DeviceChoice>().unwrap();
        assert_eq!([parse("AUTO"), parse(" Soft ")], [DeviceChoice::Auto, DeviceChoice::Soft]);
        assert_eq!(parse("SOFT:IP=::1"), parse("soft:ip=::1"));
        assert_eq!(parse("Soft:ETH=enP2p1, IP=10.0.0.7/24"), parse("soft:eth=enP2p1,ip=10.0.0.7/24"));
        assert_eq!(parse("mlx5_0,"), parse("mlx5_0"));
        for (text, list) in [("mlx5_1:1", "mlx5_1:1"), ("mlx5_0, eth4", "mlx5_0,eth4")] {
            assert_eq!(parse(text), DeviceChoice::AnyOf(list.parse().unwrap()));
        }
    }

    #[test]
    fn refuses_what_is_incomplete_or_repeated() {
        let long = "x".repeat(64);
        let ethernet =
            ["soft:eth=a", "soft:ip=10.0.0.7/24", "soft:eth=a,ip=10.0.0.7", "soft:eth=a,eth=b,ip=10.0.0.7/8"];
        for text in ["", "soft:", "a/b", "a:0", "a,soft", "auto:1", "soft:x=1", &long].into_iter().chain(ethernet) {
            assert!(text.parse::<DeviceChoice>().is_err(), "{text}");
        }
    }
}
