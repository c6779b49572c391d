//! What a device is, what it can do, and what it has counted.

use core::ffi::c_char;

use verbcore_core::types::Name;
use verbcore_core::verbs::{Counters, DeviceInfo, DropReason, Features, RegionFeatures};

use super::given;
use super::port::VERBCORE_NAME_SIZE;
use crate::boundary::{Growing, from_chars, to_chars};

/// Reliable connections. Every device can SEND on the transports that it has.
pub const VERBCORE_FEATURE_RC: u32 = 0x1;
/// Unreliable connections.
pub const VERBCORE_FEATURE_UC: u32 = 0x2;
/// Unreliable datagrams.
pub const VERBCORE_FEATURE_UD: u32 = 0x4;
/// RDMA WRITE.
pub const VERBCORE_FEATURE_WRITE: u32 = 0x8;
/// RDMA READ.
pub const VERBCORE_FEATURE_READ: u32 = 0x10;
/// Fetch-and-add and compare-and-swap.
pub const VERBCORE_FEATURE_ATOMICS: u32 = 0x20;
/// Immediate data.
pub const VERBCORE_FEATURE_IMMEDIATE: u32 = 0x40;
/// Messages of no bytes.
pub const VERBCORE_FEATURE_EMPTY_MESSAGES: u32 = 0x80;
/// Shared receive queues.
pub const VERBCORE_FEATURE_SRQ: u32 = 0x100;
/// The program may create QP1.
pub const VERBCORE_FEATURE_MANAGEMENT_QP: u32 = 0x200;
/// It reaches peers on any UDP port, not only 4791.
pub const VERBCORE_FEATURE_ANY_UDP_PORT: u32 = 0x400;
/// A queue pair that has connected or failed can go back to RESET, and connect again.
pub const VERBCORE_FEATURE_RECONNECT: u32 = 0x800;
same! {
    VERBCORE_FEATURE_RC = Features::RC.bits(),
    VERBCORE_FEATURE_UC = Features::UC.bits(),
    VERBCORE_FEATURE_UD = Features::UD.bits(),
    VERBCORE_FEATURE_WRITE = Features::WRITE.bits(),
    VERBCORE_FEATURE_READ = Features::READ.bits(),
    VERBCORE_FEATURE_ATOMICS = Features::ATOMICS.bits(),
    VERBCORE_FEATURE_IMMEDIATE = Features::IMMEDIATE.bits(),
    VERBCORE_FEATURE_EMPTY_MESSAGES = Features::EMPTY_MESSAGES.bits(),
    VERBCORE_FEATURE_SRQ = Features::SRQ.bits(),
    VERBCORE_FEATURE_MANAGEMENT_QP = Features::MANAGEMENT_QP.bits(),
    VERBCORE_FEATURE_ANY_UDP_PORT = Features::ANY_UDP_PORT.bits(),
    VERBCORE_FEATURE_RECONNECT = Features::RECONNECT.bits(),
}

/// A region can have an `iova`.
pub const VERBCORE_REGION_IOVA: u32 = 0x1;
/// The device registers `VERBCORE_MEMORY_FOREIGN`.
pub const VERBCORE_REGION_FOREIGN: u32 = 0x2;
/// The device registers `VERBCORE_MEMORY_READ_ONLY`.
pub const VERBCORE_REGION_READ_ONLY: u32 = 0x4;
/// The device registers `VERBCORE_MEMORY_SHARED`.
pub const VERBCORE_REGION_SHARED: u32 = 0x8;
/// The device registers `VERBCORE_MEMORY_DMABUF`.
pub const VERBCORE_REGION_DMABUF: u32 = 0x10;
/// The device registers `VERBCORE_MEMORY_PEER`, if the kernel has a module that knows the address.
pub const VERBCORE_REGION_PEER_MEMORY: u32 = 0x40;
same! {
    VERBCORE_REGION_IOVA = RegionFeatures::IOVA.bits(),
    VERBCORE_REGION_FOREIGN = RegionFeatures::FOREIGN.bits(),
    VERBCORE_REGION_READ_ONLY = RegionFeatures::READ_ONLY.bits(),
    VERBCORE_REGION_SHARED = RegionFeatures::SHARED.bits(),
    VERBCORE_REGION_DMABUF = RegionFeatures::DMABUF.bits(),
    VERBCORE_REGION_PEER_MEMORY = RegionFeatures::PEER_MEMORY.bits(),
}

/// What a C driver's `mr_register` can express.
const DRIVERS_REGIONS: RegionFeatures =
    RegionFeatures::FOREIGN.union(RegionFeatures::READ_ONLY).union(RegionFeatures::SHARED);

/// What a device is, and what it can do.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_device_info {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Such as "mlx5_0".
    pub name: [c_char; VERBCORE_NAME_SIZE],
    /// Tells this device from all others.
    pub node_guid: u64,
    /// `VERBCORE_FEATURE_*` bits.
    pub features: u32,
    /// How many protection domains there can be.
    pub max_pds: u32,
    /// How many memory regions.
    pub max_regions: u32,
    /// How many completion queues.
    pub max_cqs: u32,
    /// How many shared receive queues.
    pub max_srqs: u32,
    /// How many queue pairs.
    pub max_qps: u32,
    /// How many address handles.
    pub max_ahs: u32,
    /// Of one send or receive queue.
    pub max_queue_depth: u32,
    /// The completions in one queue.
    pub max_cq_depth: u32,
    /// The entries in one scatter list.
    pub max_sges: u32,
    /// The bytes of one inline send.
    pub max_inline: u32,
    /// The bytes of one message.
    pub max_message: u32,
    /// If queue depths count frames instead of requests, as on Thunderbolt, the bytes in a frame. Else 0.
    pub frame_size: u32,
    /// If memory must be aligned to be registered, to how many bytes. Else 0.
    pub region_alignment: u32,
    /// How many ports it has. They count from 1.
    pub ports: u8,
    /// The READs and atomics that a queue pair may have outstanding.
    pub max_rd_atomic: u8,
    /// Those that its peer may.
    pub max_dest_rd_atomic: u8,
    /// `VERBCORE_REGION_*` bits. A driver can claim `FOREIGN`, `READ_ONLY` and `SHARED`, which reach its `mr_register`.
    pub region_features: u64,
}

/// Totals since the device was opened.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_counters {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Every packet, resends and ACKs included.
    pub packets_sent: u64,
    /// Every packet, dropped ones included.
    pub packets_received: u64,
    /// Request packets that were sent again.
    pub retransmits: u64,
    /// How often the early timer ran out, which spends no retry.
    pub early_resends: u64,
    /// How often the ACK timeout ran out.
    pub timeouts: u64,
    /// Request packets that came again.
    pub duplicates: u64,
    /// The NAKs that it sent, but for RNR NAKs.
    pub naks_sent: u64,
    /// The NAKs that it got, but for RNR NAKs.
    pub naks_received: u64,
    /// How often it had no receive posted, and said so.
    pub rnr_naks_sent: u64,
    /// How often a peer said so.
    pub rnr_naks_received: u64,
    /// Congestion notifications.
    pub cnps_received: u64,
    /// Packets that the link could not send, and failures to receive.
    pub link_errors: u64,
    /// Received packets that were dropped, for any reason.
    pub dropped: u64,
}
growing!(verbcore_device_info: max_dest_rd_atomic, verbcore_counters: dropped);

macro_rules! limits {
    ($to:expr, $from:expr) => {
        copy_fields!($to, $from; max_pds, max_regions, max_cqs, max_srqs, max_qps, max_ahs);
        copy_fields!($to, $from; max_queue_depth, max_cq_depth, max_sges, max_inline, max_message);
        copy_fields!($to, $from; max_rd_atomic, max_dest_rd_atomic);
    };
}

impl From<DeviceInfo> for verbcore_device_info {
    fn from(info: DeviceInfo) -> Self {
        let (mut own, capabilities) = (Self::blank(), info.capabilities);
        to_chars(&info.name, &mut own.name);
        (own.node_guid, own.ports, own.features) = (info.node_guid, info.ports, capabilities.features.bits());
        own.frame_size = capabilities.frame_size.unwrap_or(0);
        own.region_alignment = capabilities.region_alignment.unwrap_or(0);
        // C has its own pointers to the bytes, and borrows none.
        own.region_features = (capabilities.region_features - RegionFeatures::BORROW).bits().into();
        limits!(own, capabilities);
        own
    }
}

impl From<verbcore_device_info> for DeviceInfo {
    fn from(own: verbcore_device_info) -> Self {
        let mut info = Self::default();
        (info.name, info.node_guid, info.ports) = (Name::new(from_chars(&own.name)), own.node_guid, own.ports);
        let capabilities = &mut info.capabilities;
        capabilities.features = Features::from_bits_truncate(own.features);
        (capabilities.frame_size, capabilities.region_alignment) = (given(own.frame_size), given(own.region_alignment));
        capabilities.region_features = RegionFeatures::from_bits_retain(own.region_features as u32) & DRIVERS_REGIONS;
        limits!(capabilities, own);
        info
    }
}

impl From<Counters> for verbcore_counters {
    fn from(counters: Counters) -> Self {
        let mut own = Self::blank();
        copy_fields!(own, counters; packets_sent, packets_received, retransmits, early_resends, timeouts, duplicates);
        copy_fields!(own, counters; naks_sent, naks_received, rnr_naks_sent, rnr_naks_received, cnps_received, link_errors);
        own.dropped = DropReason::ALL.iter().map(|reason| counters.dropped(*reason)).sum();
        own
    }
}
