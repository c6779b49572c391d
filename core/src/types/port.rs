//! What a device says about a port.

use core::fmt;

use super::{Gid, GidSlot, LinkRate, Mtu, Name};

/// A port of a device. They count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PortNumber(pub u8);

impl PortNumber {
    /// The only port of most devices.
    pub const FIRST: Self = Self(1);
}

impl Default for PortNumber {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for PortNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// A port's address inside an InfiniBand subnet. It is 0 on Ethernet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lid(pub u16);

/// Whether a port can carry traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is a link, but no subnet manager has configured it.
    Init,
    /// It is configured, and about to become active.
    Armed,
    /// It carries traffic.
    Active,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LinkLayer {
    /// RoCE.
    Ethernet,
    /// An InfiniBand fabric.
    InfiniBand,
    /// RDMA over TCP.
    Iwarp,
    /// A Thunderbolt cable.
    Thunderbolt,
    /// Amazon's Elastic Fabric Adapter, which has no RC or UC queue pairs.
    Efa,
}

/// The state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_port_attr")]
pub struct Port {
    /// Whether it can carry traffic.
    pub state: PortState,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// The largest path MTU that it can use now.
    pub mtu: Mtu,
    /// Its address in an InfiniBand subnet.
    pub lid: Lid,
    /// The length of its GID table, empty slots included. At most 256.
    pub gid_slots: u16,
    /// The length of its partition table.
    pub pkey_slots: u16,
    /// The UDP port on which it receives RoCEv2.
    pub udp_port: u16,
    /// How many bytes of packets it holds before it drops some, if it has such a limit.
    pub receive_buffer: Option<u32>,
    /// How fast its link is, if that is known.
    pub rate: Option<LinkRate>,
}

impl Port {
    /// An active port with one GID slot and one partition, on the standard UDP port.
    pub const fn new(link_layer: LinkLayer, mtu: Mtu) -> Self {
        Self {
            state: PortState::Active,
            link_layer,
            mtu,
            lid: Lid(0),
            gid_slots: 1,
            pkey_slots: 1,
            udp_port: super::ROCE_UDP_PORT,
            receive_buffer: None,
            rate: None,
        }
    }
}

/// The encapsulation that a GID table entry uses. The two cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RoceVersion {
    /// Straight on Ethernet. It does not cross routers.
    V1,
    /// In UDP.
    V2,
}

/// One entry of a port's GID table. What the device does not know is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct GidEntry {
    /// The address, and where in the table it is.
    pub slot: GidSlot,
    /// The network interface that has the address.
    pub interface: Option<Name>,
    /// The subnet's prefix length, counted in the address's own family: 24, not 120, for IPv4.
    pub prefix_length: Option<u8>,
}

impl GidEntry {
    /// An entry of which only the address is known.
    pub const fn new(index: u8, gid: Gid) -> Self {
        Self { slot: GidSlot::new(index, gid), interface: None, prefix_length: None }
    }
}
