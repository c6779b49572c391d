//! Why an entry is in no pair, or a pair is not the best.

use core::fmt;

use super::FilterPart;

/// Why an entry is left out. A later variant means that the entry passed more of the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// The port is not active.
    #[error("the port is down")]
    PortDown,
    /// The port is Thunderbolt, and not active.
    #[error("the port has no link")]
    Unplugged,
    /// The port is an EFA.
    #[error("EFA has no RC queue pairs")]
    Efa,
    /// The port is iWARP.
    #[error("iWARP has no GID to choose")]
    Iwarp,
    /// The InfiniBand port has a link, but is not configured.
    #[error("no subnet manager has given the port a LID")]
    NoLid,
    /// The slot holds `::`, or a prefix alone.
    #[error("the slot is empty")]
    EmptySlot,
    /// The override excludes it.
    #[error("the override asks for something else ({0})")]
    Filtered(FilterPart),
    /// It has no network interface, and others of its port have.
    #[error("its interface is in another network namespace")]
    NoInterface,
    /// The InfiniBand port has a GID in a lower slot.
    #[error("InfiniBand uses the port's lowest slot")]
    LowerSlotExists,
    /// The other end has no usable entry at all.
    #[error("the other end has no usable GID")]
    NoPartner,
    /// The other end has no usable entry on this link layer.
    #[error("the other end has nothing on this link layer")]
    LinkLayer,
    /// The other end has no usable entry of this RoCE version.
    #[error("the other end lacks this RoCE version")]
    Version,
    /// The other end has no usable entry of this version, family and scope.
    #[error("the other end has no address of this version, family and scope")]
    Family,
    /// Its only partner is the same address on another port.
    #[error("the other end has the same address")]
    SameAddress,
}

impl Reason {
    /// A name for programs, which does not change.
    pub const fn code(self) -> &'static str {
        match self {
            Self::PortDown | Self::Unplugged => "port-down",
            Self::Efa => "no-rc",
            Self::Iwarp => "needs-rdma-cm",
            Self::NoLid => "no-lid",
            Self::EmptySlot => "empty-slot",
            Self::Filtered(_) => "overridden",
            Self::NoInterface => "no-interface",
            Self::LowerSlotExists => "lower-slot-exists",
            Self::NoPartner => "no-partner",
            Self::LinkLayer => "link-layer-mismatch",
            Self::Version => "no-common-roce-version",
            Self::Family => "no-common-address-family",
            Self::SameAddress => "same-address",
        }
    }
}

/// The first rule by which a pair ranks below the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Setback {
    /// It is not InfiniBand, and the best is.
    InfiniBand,
    /// It is link-local.
    LinkLocal,
    /// It is Thunderbolt's slot 0.
    SlotZero,
    /// It is RoCE v1, or of no known version.
    Version,
    /// Its slower end is slower than the best pair's.
    Rate,
    /// Its ends are not known to share a subnet.
    Subnet,
    /// It is IPv6.
    Family,
    /// It has a loopback address.
    Loopback,
    /// Its addresses have fewer leading bits in common.
    CommonPrefix,
    /// It is as good.
    Tie,
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand comes first",
            Self::LinkLocal => "link-local addresses do not cross routers",
            Self::SlotZero => "slot 0 is Thunderbolt's last resort",
            Self::Version => "RoCE v2 comes first",
            Self::Rate => "a faster link comes first",
            Self::Subnet => "a shared subnet comes first",
            Self::Family => "IPv4 comes first",
            Self::Loopback => "loopback reaches no other host",
            Self::CommonPrefix => "the addresses have a shorter common prefix",
            Self::Tie => "equally good",
        })
    }
}
