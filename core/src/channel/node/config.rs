//! The settings of a node.

use crate::channel::ChannelOptions;
use crate::connect::{ConnectOptions, TableConfig};
use crate::gid::Filter;

/// The settings of a [`Node`](super::Node).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct NodeConfig {
    /// Its identity, the job's key, how many peers it can know, and the handshake's deadlines.
    pub table: TableConfig,
    /// How many peers can be connected or connecting at once. A device's limits may lower it.
    pub connections: u32,
    /// How many messages can wait for their outcome, to all peers together.
    pub messages: u32,
    /// How many devices it spans: 1 by default. It uses RC where a device has it, and else UC.
    pub devices: u8,
    /// The most ports that it considers on each host, with 16 usable GIDs each: 4 by default.
    pub ports: u8,
    /// The size and the keep-alives of each channel.
    pub channel: ChannelOptions,
    /// The settings of each queue pair.
    pub connect: ConnectOptions,
    /// Narrows the GID policy's choice.
    pub gid_filter: Filter,
    /// Whether a connection manager connects the queue pairs, all on the first device. Calls, answers
    /// and rejections are then its private data, and [`Node::ready`](super::Node::ready) stands for the other steps.
    pub uses_manager: bool,
    /// Whether each channel starts with a small block, and gets a second from [`Environment::allocate`](super::Environment::allocate)
    /// when its traffic asks for the whole window. Off by default. It has no effect on Thunderbolt.
    pub grows_windows: bool,
    /// Whether such a channel asks for up to 16 times its frames on a long path.
    #[doc(hidden)]
    pub widens_windows: bool,
    /// Whether each connection gets a protection domain of its own, while the device has one to give. A buffer
    /// then serves one connection, and hardware keeps the other peers from it. See [`Node::own_domain`](super::Node::own_domain).
    #[doc(hidden)]
    pub separates_domains: bool,
    /// Whether completion queues are added as connections come, so that a few pin little memory. See [`Node::queues`](super::Node::queues).
    #[doc(hidden)]
    pub adds_queues: bool,
    /// Whether its channels have [room for transfers](crate::channel::Layout::with_transfers). The owner must then take their sideband frames.
    #[doc(hidden)]
    pub has_transfers: bool,
    /// Its number among the processes of its host, which then take turns on ports that are equally good. None by default.
    pub local_rank: Option<u16>,
}

impl NodeConfig {
    /// The default settings.
    pub fn new(table: TableConfig, connections: u32, messages: u32) -> Self {
        Self {
            table,
            connections,
            messages,
            devices: 1,
            ports: 4,
            channel: ChannelOptions::default(),
            connect: ConnectOptions::default(),
            gid_filter: Filter::default(),
            uses_manager: false,
            grows_windows: false,
            widens_windows: false,
            separates_domains: false,
            adds_queues: false,
            has_transfers: false,
            local_rank: None,
        }
    }
}
