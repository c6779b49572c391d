//! Reasons to doubt a pair.

use core::fmt;

use crate::types::Mtu;

/// A reason to doubt a pair. The message gives the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Warning {
    /// A Thunderbolt pair that is not IPv4.
    NoIpv4Address,
    /// A RoCE pair of link-local addresses.
    LinkLocal,
    /// The pair works only if its ports share a link, and the addresses fit another port as well.
    CableGuessed,
    /// The two ports have different MTUs.
    #[non_exhaustive]
    UnequalMtus {
        /// This end's.
        local: Mtu,
        /// The other end's.
        peer: Mtu,
    },
}

impl Warning {
    /// A name for programs, which does not change.
    pub const fn code(self) -> &'static str {
        match self {
            Self::NoIpv4Address => "no-ipv4-address",
            Self::LinkLocal => "link-local",
            Self::CableGuessed => "cable-guessed",
            Self::UnequalMtus { .. } => "unequal-mtus",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoIpv4Address => f.write_str(
                "the Thunderbolt link has no pair of IPv4 addresses, and may not connect without; give each end one \
                 in the same subnet, as in `sudo ifconfig en2 inet 192.168.100.1/30` for rdma_en2",
            ),
            Self::LinkLocal => f.write_str(
                "this falls back to link-local addresses, which do not cross a router; unless the hosts share a cable \
                 or a switch, give both interfaces a routable address of one family (`ip address add`)",
            ),
            Self::CableGuessed => f.write_str(
                "the addresses do not show which ports a cable joins, so this pair is a guess; give each cable a \
                 subnet of its own, such as 192.168.100.0/30 and 192.168.100.4/30",
            ),
            Self::UnequalMtus { local, peer } => write!(
                f,
                "the MTU is {local} on this host and {peer} on the peer; verbcore uses the smaller, but a program that \
                 does not loses its large packets; give both interfaces one MTU (`ip link set mtu`)"
            ),
        }
    }
}
