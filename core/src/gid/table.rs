//! A port as the policy sees it.

use crate::types::{Lid, LinkLayer, LinkRate, Mtu, Name, Port, PortNumber, PortState, ROCE_UDP_PORT};

/// A port and its GID table, which `G` holds as [`GidEntry`](crate::types::GidEntry) values.
/// What is not known is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PortTable<G> {
    /// The device that has the port.
    pub device: Name,
    /// Which of its ports this is.
    pub number: PortNumber,
    /// Identifies the device. Without it, two tables are never taken for the same port.
    pub node_guid: Option<u64>,
    /// What the port is plugged into.
    pub link_layer: LinkLayer,
    /// Whether it can carry traffic.
    pub state: PortState,
    /// Its address in an InfiniBand subnet.
    pub lid: Option<Lid>,
    /// The largest path MTU that it can use now.
    pub mtu: Option<Mtu>,
    /// How fast its link is.
    pub rate: Option<LinkRate>,
    /// The UDP port on which it receives RoCEv2.
    pub udp_port: u16,
    /// The entries, in any order. Empty slots may be listed or not.
    pub gids: G,
}

impl<G> PortTable<G> {
    /// An active port on the standard UDP port, of which nothing else is known.
    pub const fn new(device: Name, number: PortNumber, link_layer: LinkLayer, gids: G) -> Self {
        Self {
            device,
            number,
            node_guid: None,
            link_layer,
            state: PortState::Active,
            lid: None,
            mtu: None,
            rate: None,
            udp_port: ROCE_UDP_PORT,
            gids,
        }
    }

    /// The table of a port as its device describes it. A `node_guid` of 0 is not known.
    pub fn of(device: Name, node_guid: u64, number: PortNumber, port: &Port, gids: G) -> Self {
        Self {
            node_guid: Some(node_guid).filter(|guid| *guid != 0),
            state: port.state,
            lid: Some(port.lid),
            mtu: Some(port.mtu),
            rate: port.rate,
            udp_port: port.udp_port,
            ..Self::new(device, number, port.link_layer, gids)
        }
    }
}
