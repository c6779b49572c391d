//! The name of a device, as people write it.

use std::net::IpAddr;
use std::str::FromStr;

use verbcore_core::types::{Cidr, Name};

use crate::{Error, Result};

pub(crate) const EXPECTED: &str = "auto, soft, soft:ip=ADDRESS, soft:eth=IFACE,ip=CIDR, or a name such as rxe0";

/// Which device to open. It parses from the text that each variant names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// `auto`: an active RDMA port, and else the software device.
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
    /// An RDMA device, such as `mlx5_0`.
    Named(Name),
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choice = match (text, text.strip_prefix("soft:")) {
            ("auto", _) => Some(Self::Auto),
            ("soft", _) => Some(Self::Soft),
            (_, Some(settings)) => parse_soft(settings),
            _ => name(text).map(Self::Named),
        };
        choice.ok_or_else(|| Error::Setting { name: "the device", value: text.into(), expected: EXPECTED })
    }
}

fn name(text: &str) -> Option<Name> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    Some(Name::new(text)).filter(|name| is_plain && name.as_str() == text)
}

fn parse_soft(settings: &str) -> Option<DeviceChoice> {
    if let Some(Ok(address)) = settings.strip_prefix("ip=").map(str::parse) {
        return Some(DeviceChoice::SoftAt(address));
    }
    let (mut interface, mut address, mut second_address, mut vlan, mut gateway) = (None, None, None, None, None);
    for setting in settings.split(',') {
        let is_repeated = match setting.split_once('=')? {
            ("eth", value) => interface.replace(name(value)?).is_some(),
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
    fn refuses_what_is_incomplete_or_repeated() {
        let long = "x".repeat(64);
        let ethernet =
            ["soft:eth=a", "soft:ip=10.0.0.7/24", "soft:eth=a,ip=10.0.0.7", "soft:eth=a,eth=b,ip=10.0.0.7/8"];
        for text in ["", "soft:", "a b", "soft:x=1", &long].into_iter().chain(ethernet) {
            assert!(text.parse::<DeviceChoice>().is_err(), "{text}");
        }
    }
}
