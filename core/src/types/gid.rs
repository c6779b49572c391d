//! Global identifiers: the addresses of RDMA ports.

use core::fmt;
use core::net::{AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr};
use core::str::FromStr;

use super::RoceVersion;

/// A port's address. On RoCEv2 it is an IPv6 address, or an IPv4 address as `::ffff:a.b.c.d`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ibv_gid")]
// A microcontroller then copies it in two instructions.
#[cfg_attr(target_os = "none", repr(align(4)))]
pub struct Gid([u8; 16]);

impl Gid {
    /// A GID from its bytes, in network order.
    pub const fn new(octets: [u8; 16]) -> Self {
        Self(octets)
    }

    /// The bytes, in network order.
    pub const fn octets(self) -> [u8; 16] {
        self.0
    }

    /// The IP address that this GID stands for.
    pub const fn to_ip(self) -> IpAddr {
        let [.., a, b, c, d] = self.0;
        if self.is_ipv4() { IpAddr::V4(Ipv4Addr::new(a, b, c, d)) } else { IpAddr::V6(self.to_ipv6()) }
    }

    /// Whether it holds an IPv4 address.
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub const fn is_ipv4(self) -> bool {
        // Every packet asks, and `to_ipv4_mapped` compares byte by byte.
        u128::from_le_bytes(self.0) << 32 == 0xffff << 112
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.to_ip().is_multicast()
    }

    pub(crate) const fn to_ipv6(self) -> Ipv6Addr {
        Ipv6Addr::from_bits(u128::from_be_bytes(self.0))
    }
}

impl From<Ipv4Addr> for Gid {
    fn from(address: Ipv4Addr) -> Self {
        let mut octets = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0];
        octets[12..].copy_from_slice(&address.octets());
        Self(octets)
    }
}

impl From<Ipv6Addr> for Gid {
    fn from(address: Ipv6Addr) -> Self {
        Self(address.octets())
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => address.into(),
            IpAddr::V6(address) => address.into(),
        }
    }
}

impl FromStr for Gid {
    type Err = AddrParseError;

    /// Reads an IPv6 or an IPv4 address.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<IpAddr>().map(Self::from)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_ipv6(), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A GID and the slot of the port's table that held it.
///
/// Slots move when a link flaps, so a device trusts the GID and takes the index as a hint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct GidSlot {
    /// What other tools call the GID index.
    pub index: u8,
    /// The address in that slot.
    pub gid: Gid,
    /// The encapsulation, on Ethernet, where a port lists each address for both RoCE versions. In a
    /// path, `None` means the one in the slot, or if that has moved, v2 before v1.
    pub version: Option<RoceVersion>,
}

impl GidSlot {
    /// A slot whose RoCE version is not known.
    pub const fn new(index: u8, gid: Gid) -> Self {
        Self { index, gid, version: None }
    }
}
