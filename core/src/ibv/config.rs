//! What a shim chooses when it creates a device, and what the device can then do.

use super::raw::MAX_SGES;
use super::sys;
use super::tables::Tables;
use crate::mem::InStorage;
use crate::types::MAX_MESSAGE;
use crate::verbs::{Capabilities, Features, RegionFeatures};

/// How many of each thing a device has room for, if the hardware has too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Limits {
    /// Protection domains.
    pub pds: u32,
    /// Memory regions.
    pub regions: u32,
    /// Completion queues.
    pub cqs: u32,
    /// Shared receive queues.
    pub srqs: u32,
    /// Queue pairs.
    pub qps: u32,
    /// Address handles.
    pub ahs: u32,
    /// Requests outstanding on all queues together. One that names several regions counts once for each.
    pub requests: u32,
}

impl Limits {
    /// Room for `objects` of every kind, and for `requests` outstanding requests.
    pub const fn new(objects: u32, requests: u32) -> Self {
        Self { pds: objects, regions: objects, cqs: objects, srqs: objects, qps: objects, ahs: objects, requests }
    }

    /// The bytes of storage that a device with these limits needs, at any alignment.
    pub const fn storage_size(&self) -> usize {
        InStorage::<Tables>::footprint(Tables::footprint(self)).bytes()
    }

    /// Verbs cannot be asked for transports, inline bytes or dmabufs, so those are left to a probe.
    pub(super) fn capabilities(&self, device: &sys::ibv_device_attr, max_message: u32) -> Capabilities {
        let within = |reported: i32, limit: u32| u32::try_from(reported).unwrap_or(0).min(limit);
        let mut features = Features::all() - Features::MANAGEMENT_QP - Features::ANY_UDP_PORT;
        features.set(Features::READ, device.max_qp_init_rd_atom > 0);
        features.set(Features::ATOMICS, device.atomic_cap != 0);
        features.set(Features::SRQ, device.max_srq > 0);
        Capabilities {
            features,
            region_features: RegionFeatures::all() - RegionFeatures::DMABUF,
            max_pds: within(device.max_pd, self.pds),
            max_regions: within(device.max_mr, self.regions),
            max_cqs: within(device.max_cq, self.cqs),
            max_srqs: within(device.max_srq, self.srqs),
            max_qps: within(device.max_qp, self.qps),
            max_ahs: within(device.max_ah, self.ahs),
            max_windows: 0,
            max_attachments: 0,
            max_queue_depth: within(device.max_qp_wr, self.requests),
            max_cq_depth: within(device.max_cqe, u32::MAX),
            max_sges: within(device.max_sge, MAX_SGES as u32),
            max_inline: 0,
            max_message: if max_message == 0 { MAX_MESSAGE } else { max_message.min(MAX_MESSAGE) },
            max_rd_atomic: within(device.max_qp_init_rd_atom, u8::MAX.into()) as u8,
            max_dest_rd_atomic: within(device.max_qp_rd_atom, u8::MAX.into()) as u8,
            frame_size: None,
            region_alignment: None,
            read_needs_remote_write: false,
            fixed_ipv4_id: false,
        }
    }
}

/// The settings of a device over libibverbs.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct IbvConfig {
    /// How much it has room for.
    pub limits: Limits,
    /// A random number, which makes the handles of other devices stale on this one.
    pub seed: u32,
}

impl IbvConfig {
    /// The default settings.
    pub const fn new(limits: Limits, seed: u32) -> Self {
        Self { limits, seed }
    }
}
