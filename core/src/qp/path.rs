//! The way to a peer.

use crate::types::{Gid, GidSlot, Lid, PortNumber, ROCE_UDP_PORT};

/// The way to a peer: what verbs calls an address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_ah_attr")]
pub struct Path {
    /// The local port.
    pub port: PortNumber,
    /// The local address. The device looks it up again, in case its slot has moved.
    pub source: GidSlot,
    /// The peer's address.
    pub destination: Gid,
    /// The peer's address in an InfiniBand subnet.
    pub lid: Lid,
    /// The peer's UDP port. Only the software device can use any but 4791.
    pub udp_port: u16,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The IPv6 flow label, in 20 bits.
    pub flow_label: u32,
    /// The InfiniBand service level, in four bits.
    pub service_level: u8,
    /// The peer's [`receive_buffer`](crate::types::Port::receive_buffer), to which the software
    /// device fits its send window.
    pub receive_buffer: Option<u32>,
    /// Whether both ends compute the ICRC for the IPv4 ID 0, whatever ID a packet has. That is not
    /// standard, so a handshake sets it where both devices [can](crate::verbs::Capabilities::fixed_ipv4_id).
    /// Such ends also resend selectively, and may pad a WRITE's packets. It counts in the step to RTR.
    pub fixed_ipv4_id: bool,
}

impl Path {
    /// From the first port to the standard UDP port, with a hop limit of 64.
    pub const fn new(source: GidSlot, destination: Gid) -> Self {
        Self {
            port: PortNumber::FIRST,
            source,
            destination,
            lid: Lid(0),
            udp_port: ROCE_UDP_PORT,
            hop_limit: 64,
            traffic_class: 0,
            flow_label: 0,
            service_level: 0,
            receive_buffer: None,
            fixed_ipv4_id: false,
        }
    }
}

impl Default for Path {
    fn default() -> Self {
        Self::new(GidSlot::default(), Gid::default())
    }
}
