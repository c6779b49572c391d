//! The size of a software device.

use verbcore_core::soft::Limits;

use crate::values::overlay;

/// How many of each thing a software device has room for. The queues draw their depths from shared totals.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_limits {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Queue pairs: at most 2^20. For `verbcore_soft_open`, this and `depth` have no default.
    pub qps: u32,
    /// The usual depth of a queue. It only sets the defaults below.
    pub depth: u32,
    /// Default: `qps`.
    pub pds: u32,
    /// At most 2^20. Default: four for each queue pair.
    pub regions: u32,
    /// Default: two for each queue pair.
    pub cqs: u32,
    /// Default: `qps`.
    pub srqs: u32,
    /// Default: `qps`.
    pub ahs: u32,
    /// The depths of all send queues together. Default: `qps` times `depth`.
    pub sends: u32,
    /// The same for all receive queues, shared ones included.
    pub receives: u32,
    /// The depths of all completion queues together. Default: twice `qps` times `depth`.
    pub completions: u32,
    /// The `max_dest_rd_atomic` of all queue pairs together. Default: four for each.
    pub reads: u32,
    /// How many destroyed queue pairs can still repeat their last ACK: at most 32. Default: `qps`, up to that.
    pub last_acks: u32,
    /// The entries in one scatter list: at most 255. Default: 2.
    pub max_sges: u32,
    /// The bytes in one inline send: at most 4,096. Default: 64.
    pub max_inline: u32,
}
growing!(verbcore_limits: max_inline);

impl From<verbcore_limits> for Limits {
    fn from(own: verbcore_limits) -> Self {
        let mut limits = Self::new(own.qps, own.depth);
        overlay(&mut limits.pds, own.pds);
        overlay(&mut limits.regions, own.regions);
        overlay(&mut limits.cqs, own.cqs);
        overlay(&mut limits.srqs, own.srqs);
        overlay(&mut limits.ahs, own.ahs);
        overlay(&mut limits.sends, own.sends);
        overlay(&mut limits.receives, own.receives);
        overlay(&mut limits.completions, own.completions);
        overlay(&mut limits.reads, own.reads);
        overlay(&mut limits.last_acks, own.last_acks);
        overlay(&mut limits.max_sges, own.max_sges);
        overlay(&mut limits.max_inline, own.max_inline);
        limits
    }
}
