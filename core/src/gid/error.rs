//! Why no pair exists, and what to do about it.

use core::fmt;

use super::{FilterPart, MAX_ENTRIES, Reason};

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Side {
    /// The end that asks.
    Local,
    /// The other end.
    Peer,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "this host",
            Self::Peer => "the peer",
        })
    }
}

/// No pair of GIDs can connect the two ends. The message gives the cause and the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum GidError {
    /// One end has nothing to offer. The reason is that of the port that came closest, if it has a port.
    #[error("{0} has no usable GID: {advice}", advice = advice(*.1))]
    NoUsableGid(Side, Option<Reason>),
    /// The active ports of the two ends are on different kinds of network.
    #[error(
        "the two ends have no active ports on the same link layer, and InfiniBand, RoCE, iWARP and Thunderbolt \
         cannot reach each other; bring up a port of the same kind on both, or use the software device on both"
    )]
    LinkLayerMismatch,
    /// The only ports that could connect are iWARP.
    #[error("iWARP has no GID to choose; connect through the RDMA connection manager (rdma_cm)")]
    NeedsRdmaCm,
    /// One end has only RoCE v1, and the other only v2.
    #[error(
        "one end has only RoCE v1 and the other only RoCE v2; enable RoCE v2 on the older card, remove any GID \
         override, or use the software device on both"
    )]
    NoCommonRoceVersion,
    /// The ends have no addresses of the same family and scope.
    #[error(
        "the two ends have no addresses of the same family (IPv4 or IPv6) and scope (routable or link-local); \
         give both interfaces an address of one kind (`ip address add`), and remove any GID override"
    )]
    NoCommonAddressFamily,
    /// The only entries that match hold one address, on different ports.
    #[error("both ends have the same address and no other that matches; give each its own (`ip address add`)")]
    SameAddress,
    /// This part of the override left no local entry.
    #[error("no local GID matches the override's {0}; remove the override, or pick from `verbcore devices`")]
    FilterMatchesNothing(FilterPart),
    /// One end lists more than [`MAX_ENTRIES`] ports or entries.
    #[error("{0} lists more than {MAX_ENTRIES} ports or GIDs; name one device there")]
    TooManyGids(Side),
}

impl GidError {
    /// A name for programs, which does not change.
    pub const fn code(self) -> &'static str {
        match self {
            Self::NoUsableGid(Side::Local, _) => "no-usable-gid",
            Self::NoUsableGid(Side::Peer, _) => "peer-has-no-usable-gid",
            Self::LinkLayerMismatch => Reason::LinkLayer.code(),
            Self::NeedsRdmaCm => Reason::Iwarp.code(),
            Self::NoCommonRoceVersion => Reason::Version.code(),
            Self::NoCommonAddressFamily => Reason::Family.code(),
            Self::SameAddress => Reason::SameAddress.code(),
            Self::FilterMatchesNothing(_) => "override-matches-nothing",
            Self::TooManyGids(_) => "too-many-gids",
        }
    }
}

pub(crate) const UNPLUGGED: &str = "the Thunderbolt cable is unplugged, or the Mac at its other end is off or asleep; \
    join the two with a Thunderbolt 5 cable, or plug it in again";

const fn advice(reason: Option<Reason>) -> &'static str {
    match reason {
        None => {
            "it lists no RDMA port with a GID; a container sees only those whose interface is in its network \
             namespace; run `verbcore doctor` there, or use the software device"
        }
        Some(Reason::Efa) => {
            "the device is an EFA, which has no RC queue pairs; use the software device, or for NCCL and MPI, libfabric"
        }
        Some(Reason::PortDown) => "the port is down; check the cable, and bring the interface up (`ip link set up`)",
        Some(Reason::Unplugged) => UNPLUGGED,
        Some(Reason::NoLid) => "the InfiniBand port has no LID; start a subnet manager, such as opensm",
        Some(Reason::Filtered(_)) => "the override excludes every GID that could work; remove it",
        Some(Reason::NoInterface) => "the override names a GID of another network namespace; remove it",
        Some(_) => {
            "the GID table is empty; give the port's interface an address (`ip address add`), and in a container, \
             move an interface of that card into its network namespace"
        }
    }
}
