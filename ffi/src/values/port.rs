//! Ports and their GID tables.

use core::ffi::c_char;

use verbcore_core::types::{GidEntry, Lid, LinkLayer, LinkRate, Mtu, Name, Port, PortState};

use super::address::verbcore_gid_slot;
use super::{Converted, given, mistake, overlay};
use crate::boundary::{Growing, from_chars, to_chars};

/// The bytes of a device's or an interface's name, with its NUL.
pub const VERBCORE_NAME_SIZE: usize = 64;

/// There is no link.
pub const VERBCORE_PORT_DOWN: u32 = 1;
/// No subnet manager has configured the port.
pub const VERBCORE_PORT_INIT: u32 = 2;
/// The port is about to become active.
pub const VERBCORE_PORT_ARMED: u32 = 3;
/// The port carries traffic.
pub const VERBCORE_PORT_ACTIVE: u32 = 4;
codes!(STATES: PortState, "a port's state is not a VERBCORE_PORT_*";
    VERBCORE_PORT_DOWN = Down, VERBCORE_PORT_INIT = Init, VERBCORE_PORT_ARMED = Armed, VERBCORE_PORT_ACTIVE = Active);

/// RoCE.
pub const VERBCORE_LINK_ETHERNET: u32 = 1;
/// An InfiniBand fabric.
pub const VERBCORE_LINK_INFINIBAND: u32 = 2;
/// RDMA over TCP.
pub const VERBCORE_LINK_IWARP: u32 = 3;
/// A Thunderbolt cable.
pub const VERBCORE_LINK_THUNDERBOLT: u32 = 4;
/// Amazon's Elastic Fabric Adapter, which has no RC or UC queue pairs.
pub const VERBCORE_LINK_EFA: u32 = 5;
codes!(LINK_LAYERS: LinkLayer, "a port's link_layer is not a VERBCORE_LINK_*";
    VERBCORE_LINK_ETHERNET = Ethernet, VERBCORE_LINK_INFINIBAND = InfiniBand, VERBCORE_LINK_IWARP = Iwarp,
    VERBCORE_LINK_THUNDERBOLT = Thunderbolt, VERBCORE_LINK_EFA = Efa);

pub fn mtu(bytes: u32) -> Converted<Mtu> {
    Mtu::from_bytes(bytes).ok_or(mistake("an MTU is not 256, 512, 1024, 2048 or 4096"))
}

/// The state of a port.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_port {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// A `VERBCORE_PORT_*`.
    pub state: u32,
    /// A `VERBCORE_LINK_*`.
    pub link_layer: u32,
    /// The largest path MTU that it can use now, in bytes.
    pub mtu: u32,
    /// How many bytes of packets it holds before it drops some, or 0 if it has no such limit.
    pub receive_buffer: u32,
    /// Its address in an InfiniBand subnet.
    pub lid: u16,
    /// The length of its GID table, empty slots included: at most 256. Default: 1.
    pub gid_slots: u16,
    /// The length of its partition table. Default: 1.
    pub pkey_slots: u16,
    /// Where it receives RoCEv2. Default: 4791.
    pub udp_port: u16,
    /// How fast its link is, in Mb/s, or 0 if that is not known.
    pub rate_megabits: u32,
}
growing!(verbcore_port: udp_port);

impl verbcore_port {
    pub fn convert(&self) -> Converted<Port> {
        let mut port = Port::new(LINK_LAYERS.value(self.link_layer)?, mtu(self.mtu)?);
        (port.state, port.lid) = (STATES.value(self.state)?, Lid(self.lid));
        port.receive_buffer = given(self.receive_buffer);
        port.rate = LinkRate::from_megabits(self.rate_megabits);
        overlay(&mut port.gid_slots, self.gid_slots.min(256));
        overlay(&mut port.pkey_slots, self.pkey_slots);
        overlay(&mut port.udp_port, self.udp_port);
        Ok(port)
    }
}

impl From<Port> for verbcore_port {
    fn from(port: Port) -> Self {
        Self {
            state: STATES.code(port.state),
            link_layer: LINK_LAYERS.code(port.link_layer),
            mtu: port.mtu.bytes(),
            receive_buffer: port.receive_buffer.unwrap_or(0),
            lid: port.lid.0,
            gid_slots: port.gid_slots,
            pkey_slots: port.pkey_slots,
            udp_port: port.udp_port,
            rate_megabits: port.rate.map_or(0, LinkRate::megabits),
            ..Self::blank()
        }
    }
}

/// One entry of a port's GID table.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_gid_entry {
    /// The address, its index and its RoCE version.
    pub slot: verbcore_gid_slot,
    /// As in `verbcore_cidr`, or 0 if it is not known.
    pub prefix_length: u8,
    /// The network interface that has the address, or empty.
    pub netdev: [c_char; VERBCORE_NAME_SIZE],
    /// Zeros. A later release may give them a meaning.
    pub reserved: [u8; 13],
}

impl verbcore_gid_entry {
    pub fn blank() -> Self {
        Self { slot: verbcore_gid_slot::default(), prefix_length: 0, netdev: [0; VERBCORE_NAME_SIZE], reserved: [0; _] }
    }

    pub fn convert(&self) -> Converted<GidEntry> {
        let mut entry = GidEntry::new(0, self.slot.gid.into());
        (entry.slot, entry.prefix_length) = (self.slot.convert()?, given(self.prefix_length));
        entry.interface = given(from_chars(&self.netdev)).map(Name::new);
        Ok(entry)
    }
}

impl From<GidEntry> for verbcore_gid_entry {
    fn from(entry: GidEntry) -> Self {
        let mut own =
            Self { slot: entry.slot.into(), prefix_length: entry.prefix_length.unwrap_or(0), ..Self::blank() };
        to_chars(&entry.interface.unwrap_or_default(), &mut own.netdev);
        own
    }
}
