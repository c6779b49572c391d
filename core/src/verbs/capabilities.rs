//! What a device is, and what it can do.

use crate::types::{Name, Transport};

flags! {
    /// The optional parts of verbs. Every device can SEND on the transports that it has.
    pub struct Features: u32 {
        /// Reliable connections.
        const RC = 1;
        /// Unreliable connections.
        const UC = 1 << 1;
        /// Unreliable datagrams.
        const UD = 1 << 2;
        /// RDMA WRITE.
        const WRITE = 1 << 3;
        /// RDMA READ.
        const READ = 1 << 4;
        /// Fetch-and-add and compare-and-swap.
        const ATOMICS = 1 << 5;
        /// Immediate data.
        const IMMEDIATE = 1 << 6;
        /// Messages of no bytes.
        const EMPTY_MESSAGES = 1 << 7;
        /// Shared receive queues.
        const SRQ = 1 << 8;
        /// The application may create QP1.
        const MANAGEMENT_QP = 1 << 9;
        /// It reaches peers on any UDP port, not only 4791.
        const ANY_UDP_PORT = 1 << 10;
        /// A queue pair that has connected or failed can go back to RESET, and connect again.
        const RECONNECT = 1 << 11;
    }
}

flags! {
    /// What a device can do with regions, beyond registering a [`Memory`](super::Memory) and copying.
    pub struct RegionFeatures: u32 {
        /// It takes a [`RegionSpec::iova`](super::RegionSpec::iova).
        const IOVA = 1;
        /// It registers [foreign](super::RegionSource::foreign) memory.
        const FOREIGN = 1 << 1;
        /// It registers [read-only](super::RegionSource::read_only) memory.
        const READ_ONLY = 1 << 2;
        /// It registers [shared](super::RegionSource::shared) memory.
        const SHARED = 1 << 3;
        /// It registers a [dmabuf](super::RegionSource::dmabuf).
        const DMABUF = 1 << 4;
        /// It has [`Device::borrow_region`](super::Device::borrow_region).
        const BORROW = 1 << 5;
        /// It registers [peer memory](super::RegionSource::peer), if the kernel has a module that knows the address.
        const PEER_MEMORY = 1 << 6;
    }
}

/// What a device can do, and its limits. The default can do nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_device_attr")]
pub struct Capabilities {
    /// Its transports and operations.
    pub features: Features,
    /// Its kinds of region.
    pub region_features: RegionFeatures,
    /// Protection domains.
    pub max_pds: u32,
    /// Memory regions.
    pub max_regions: u32,
    /// Completion queues.
    pub max_cqs: u32,
    /// Shared receive queues.
    pub max_srqs: u32,
    /// Queue pairs.
    pub max_qps: u32,
    /// Address handles.
    pub max_ahs: u32,
    /// Memory windows.
    pub max_windows: u32,
    /// Attachments of queue pairs to multicast groups.
    pub max_attachments: u32,
    /// The depth of one send or receive queue.
    pub max_queue_depth: u32,
    /// The depth of one completion queue.
    pub max_cq_depth: u32,
    /// The entries in one scatter list.
    pub max_sges: u32,
    /// The bytes of one inline send.
    pub max_inline: u32,
    /// The bytes of one message.
    pub max_message: u32,
    /// The READs and atomics that a queue pair may have outstanding.
    pub max_rd_atomic: u8,
    /// The READs and atomics that a queue pair's peer may have outstanding.
    pub max_dest_rd_atomic: u8,
    /// If queue depths count frames instead of requests, the bytes in a frame. A send and its receive
    /// must then span the same number of frames, and more than one is not sure to work.
    pub frame_size: Option<u32>,
    /// If memory must be aligned to be registered, to how many bytes.
    pub region_alignment: Option<u32>,
    /// Whether a READ can fill only a region that allows remote writes, as on iWARP.
    pub read_needs_remote_write: bool,
    /// Whether it follows [`Path::fixed_ipv4_id`](crate::qp::Path::fixed_ipv4_id), as only the software device does.
    pub fixed_ipv4_id: bool,
}

impl Capabilities {
    /// Whether the device has this kind of queue pair.
    pub const fn supports(&self, transport: Transport) -> bool {
        self.features.contains(match transport {
            Transport::Rc => Features::RC,
            Transport::Uc => Features::UC,
            Transport::Ud => Features::UD,
        })
    }
}

/// What a device is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Such as `soft` or `mlx5_0`.
    pub name: Name,
    /// Tells this device from all others.
    pub node_guid: u64,
    /// How many ports it has.
    pub ports: u8,
    /// What it can do.
    pub capabilities: Capabilities,
}
