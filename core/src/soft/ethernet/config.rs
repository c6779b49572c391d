//! The link's addresses, and which neighbour a packet goes to.

use core::net::{IpAddr, Ipv4Addr};

use crate::features::{IPV6, require};
use crate::soft::config::NEEDS_IPV6;
use crate::types::{Cidr, Gid};
use crate::verbs::Cause;
use crate::wire::MacAddress;

const NO_ADDRESS: Cidr = Cidr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0).unwrap();

/// The addresses of an [`EthernetLink`](super::EthernetLink).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct EthernetConfig {
    /// The source of its frames.
    pub mac: MacAddress,
    /// GID 0. Another network stack may have this address only if the driver [is shared](super::Frames::is_shared).
    pub address: Cidr,
    /// GID 1, of the other IP family.
    pub second_address: Option<Cidr>,
    /// From 1 to 4094. The link tags its frames with it, and ignores all frames without it.
    pub vlan: Option<u16>,
    /// The router to other subnets of its IP family. Without one, every peer is sought on the link.
    pub gateway: Option<IpAddr>,
    /// Otherwise an address of zeros is a mistake.
    is_address_optional: bool,
}

impl EthernetConfig {
    /// One address, with no VLAN and no gateway.
    pub const fn new(mac: MacAddress, address: Cidr) -> Self {
        Self { mac, address, second_address: None, vlan: None, gateway: None, is_address_optional: false }
    }

    /// For a device that gets its address later, from [`set_addresses`](crate::soft::SoftDevice::set_addresses).
    pub const fn without_address(mac: MacAddress) -> Self {
        Self { is_address_optional: true, ..Self::new(mac, NO_ADDRESS) }
    }

    pub(super) fn with_addresses(&self, addresses: &[Cidr], gateway: Option<IpAddr>) -> Result<Self, Cause> {
        let config = match *addresses {
            [] => Self::without_address(self.mac),
            [address] => Self::new(self.mac, address),
            [address, second] => Self { second_address: Some(second), ..Self::new(self.mac, address) },
            _ => {
                return Err(Cause::Invalid(
                    "there are more than two addresses; give one IPv4 and one IPv6 address at most",
                ));
            }
        };
        let config = Self { vlan: self.vlan, gateway, ..config };
        config.check().map(|()| config)
    }

    pub(super) fn check(&self) -> Result<(), Cause> {
        let is_ipv4 = self.address.address().is_ipv4() && self.second_address.is_none();
        require(IPV6 || is_ipv4, NEEDS_IPV6)?;
        let require = |holds: bool, otherwise| require(holds, Cause::Invalid(otherwise));
        require(self.mac.is_unicast(), "the MAC address is zero or a group's; use the interface's own")?;
        require(
            self.addresses().all(is_host_of_its_subnet),
            "the IP address cannot be a host's; choose a free unicast address inside the subnet",
        )?;
        require(
            self.address_at(1).is_none_or(|second| second.address().is_ipv4() != self.address.address().is_ipv4()),
            "both IP addresses are of one family; give one IPv4 and one IPv6 address",
        )?;
        require(
            self.address_at(0).is_some() || self.address_at(1).is_none(),
            "there is a second address, but no first",
        )?;
        require(self.vlan.is_none_or(|id| matches!(id, 1..=4094)), "a VLAN id must be from 1 to 4094")?;
        require(
            self.gateway.map(Gid::from).is_none_or(|gateway| {
                is_host(gateway.to_ip()) && self.is_on_link(gateway) && !self.has_address(gateway)
            }),
            "the gateway must be another host in the link's subnet, or link-local in its IP family",
        )
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = Cidr> {
        (0..2).filter_map(|index| self.address_at(index))
    }

    /// The address in a slot of the GID table.
    #[inline]
    pub(super) fn address_at(&self, index: u8) -> Option<Cidr> {
        match index {
            0 if self.is_address_optional && self.address.address().is_unspecified() => None,
            0 => Some(self.address).filter(|own| IPV6 || own.address().is_ipv4()),
            1 if IPV6 => self.second_address,
            _ => None,
        }
    }

    /// The link's address in the family of `peer`.
    #[inline]
    pub(super) fn address_for(&self, peer: Gid) -> Option<Cidr> {
        let is_of_family = |own: &Cidr| own.address().is_ipv4() == peer.is_ipv4();
        self.address_at(0).filter(is_of_family).or_else(|| self.address_at(1).filter(is_of_family))
    }

    #[inline]
    pub(super) fn has_address(&self, address: Gid) -> bool {
        self.address_for(address).is_some_and(|own| own.address() == address.to_ip())
    }

    #[inline]
    pub(super) fn next_hop(&self, destination: Gid) -> Gid {
        match self.gateway.map(Gid::from) {
            Some(gateway) if gateway.is_ipv4() == destination.is_ipv4() && !self.is_on_link(destination) => gateway,
            _ => destination,
        }
    }

    fn is_on_link(&self, peer: Gid) -> bool {
        self.address_for(peer).is_some_and(|own| match peer.to_ip() {
            IpAddr::V4(address) => address.is_link_local() || own.contains(address.into()),
            IpAddr::V6(address) => IPV6 && (address.is_unicast_link_local() || own.contains(address.into())),
        })
    }
}

fn is_host(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => !IPV6 || address.to_ipv4_mapped().is_some(),
    };
    !(is_special || address.is_unspecified() || address.is_multicast() || address.is_loopback())
}

fn is_host_of_its_subnet(own: Cidr) -> bool {
    let is_reserved = match own.address() {
        // Longer prefixes have no network and broadcast addresses.
        IpAddr::V4(address) if own.prefix_length() <= 30 => {
            let host_bits = u32::MAX >> own.prefix_length();
            [0, host_bits].contains(&(address.to_bits() & host_bits))
        }
        _ => false,
    };
    is_host(own.address()) && !is_reserved
}
