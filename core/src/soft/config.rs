//! What the caller chooses when it creates a software device.

use super::holes::SELECTIVE_REPEAT;
use crate::features::{ATOMICS, FETCHES, READ_REQUESTER, REPLIES, SCATTER, SRQ, UC, UD, require};
use crate::types::ProcessSlot;
use crate::verbs::{Capabilities, Cause, Features, RegionFeatures};
use crate::wire::{Crc32, portable_crc32};

pub(super) const WINDOWS: bool = cfg!(feature = "windows");
pub(super) const BATCHING: bool = cfg!(feature = "batching");
pub(super) const SHM: bool = cfg!(feature = "shm");
pub(super) const MULTICAST: bool = cfg!(feature = "multicast");
const NEEDS_SELECTIVE_REPEAT: Cause = Cause::Unsupported("early packets without the cargo feature `selective-repeat`");
pub(super) const NEEDS_WINDOWS: Cause = Cause::Unsupported("memory windows without the cargo feature `windows`");
pub(super) const NEEDS_MULTICAST: Cause = Cause::Unsupported("multicast without the cargo feature `multicast`");
pub(super) const NEEDS_SRQ: Cause = Cause::Unsupported("shared receive queues without the cargo feature `srq`");
pub(super) const NEEDS_UD: Cause = Cause::Unsupported("UD without the cargo feature `ud`");
pub(super) const NEEDS_IPV6: Cause = Cause::Unsupported("IPv6 without the cargo feature `ipv6`");
const FEATURES: Features = {
    const fn unless(is_built: bool, features: Features) -> Features {
        if is_built { Features::empty() } else { features }
    }
    let transports = unless(UC, Features::UC).union(unless(UD, Features::UD.union(Features::MANAGEMENT_QP)));
    let operations = unless(READ_REQUESTER, Features::READ).union(unless(ATOMICS, Features::ATOMICS));
    Features::all().difference(transports.union(operations).union(unless(SRQ, Features::SRQ)))
};
/// The most READs and atomics outstanding on one queue pair, in each direction.
pub(super) const MAX_RD_ATOMIC: u8 = 16;
/// The most that it can ask for.
pub(super) const MAX_FETCHES: u8 = if FETCHES { MAX_RD_ATOMIC } else { 0 };
/// The processor moves every byte, so it must be able to touch them.
pub(super) const REGION_FEATURES: RegionFeatures =
    RegionFeatures::all().difference(RegionFeatures::DMABUF.union(RegionFeatures::PEER_MEMORY));
/// Each packet for an unknown queue pair searches them.
const MAX_LAST_ACKS: u32 = 32;

/// How many of each thing a software device has room for.
///
/// The queues draw on shared totals: each takes its depth from them when it is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Limits {
    /// Protection domains.
    pub pds: u32,
    /// Memory regions. At most 2^20, because a key holds the slot beside its random bits.
    pub regions: u32,
    /// Completion queues.
    pub cqs: u32,
    /// Shared receive queues.
    pub srqs: u32,
    /// Queue pairs. At most 2^20, because a QPN holds the slot beside its random bits.
    pub qps: u32,
    /// Address handles.
    pub ahs: u32,
    /// Memory windows: none by default, and at most 2^20. Any need the cargo feature `windows`.
    pub windows: u32,
    /// Attachments to multicast groups: none by default, and at most 4,096. Any need the cargo feature `multicast`.
    pub attachments: u32,
    /// The depths of all send queues together.
    pub sends: u32,
    /// The depths of all receive queues together, shared ones included.
    pub receives: u32,
    /// The depths of all completion queues together.
    pub completions: u32,
    /// The `max_dest_rd_atomic` of all queue pairs together.
    pub reads: u32,
    /// How many destroyed queue pairs can still repeat their last ACK: at most 32.
    pub last_acks: u32,
    /// How many peers get a congestion window of their own. Further ones share those. There is at least one.
    pub peers: u32,
    /// How many packets can wait for an earlier one that is late or lost. Each takes 4.1 KiB. With none, which is the
    /// default, the device goes back N. Any need the cargo feature `selective-repeat`.
    pub early_packets: u32,
    /// The entries in one scatter list. At most 255.
    pub max_sges: u32,
    /// The bytes in one inline send. At most 4,096.
    pub max_inline: u32,
}

impl Limits {
    /// Room for `qps` queue pairs whose queues hold `depth` requests, with a completion for
    /// each, four regions and four reads each, a peer for every 32, two scatter entries and 64 bytes inline.
    pub const fn new(qps: u32, depth: u32) -> Self {
        let requests = qps.saturating_mul(depth);
        Self {
            pds: qps,
            regions: qps.saturating_mul(4),
            cqs: qps.saturating_mul(2),
            srqs: qps,
            qps,
            ahs: qps,
            windows: 0,
            attachments: 0,
            sends: requests,
            receives: requests,
            completions: requests.saturating_mul(2),
            reads: qps.saturating_mul(4),
            last_acks: if qps < MAX_LAST_ACKS { qps } else { MAX_LAST_ACKS },
            peers: qps / 32 + 1,
            early_packets: 0,
            max_sges: 2,
            max_inline: 64,
        }
    }

    /// A constant without the feature, so that firmware has no code for the table.
    pub(super) const fn attachment_slots(&self) -> usize {
        if MULTICAST { self.attachments as usize } else { 0 }
    }

    pub(super) const fn srq_slots(&self) -> u32 {
        if SRQ { self.srqs } else { 0 }
    }

    pub(super) const fn ah_slots(&self) -> u32 {
        if UD { self.ahs } else { 0 }
    }

    pub(super) const fn sges(&self) -> u32 {
        if SCATTER || self.max_sges == 0 { self.max_sges } else { 1 }
    }

    pub(super) const fn inline_bytes(&self) -> u32 {
        if SCATTER { self.max_inline } else { 0 }
    }

    pub(super) const fn read_slots(&self) -> u32 {
        if REPLIES { self.reads } else { 0 }
    }

    /// How many queue pairs need the state of selective repeat.
    pub(super) const fn selective_qps(&self) -> usize {
        if self.early_packets > 0 { self.qps as usize } else { 0 }
    }

    pub(super) fn check(&self) -> Result<(), Cause> {
        Cause::at_most("the limit on queue pairs", self.qps, 1u32 << 20)?;
        Cause::at_most("the limit on regions", self.regions, 1u32 << 20)?;
        Cause::at_most("the limit on scatter entries", self.max_sges, u8::MAX)?;
        Cause::at_most("the limit on inline bytes", self.max_inline, 4096u32)?;
        Cause::at_most("the limit on last ACKs", self.last_acks, MAX_LAST_ACKS)?;
        Cause::at_most("the limit on peers", self.peers, 1u32 << 20)?;
        require(SELECTIVE_REPEAT || self.early_packets == 0, NEEDS_SELECTIVE_REPEAT)?;
        require(WINDOWS || self.windows == 0, NEEDS_WINDOWS)?;
        require(MULTICAST || self.attachments == 0, NEEDS_MULTICAST)?;
        if SELECTIVE_REPEAT || WINDOWS || MULTICAST {
            Cause::at_most("the limit on early packets", self.early_packets, u16::MAX)?;
            Cause::at_most("the limit on windows", self.windows, 1u32 << 20)?;
            Cause::at_most("the limit on attachments", self.attachments, 1u32 << 12)?;
        }
        let counts = [self.pds, self.cqs, self.srqs, self.ahs, self.sends, self.receives, self.completions, self.reads];
        counts.into_iter().try_for_each(|count| Cause::at_most("a limit", count, 1u32 << 28))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        Capabilities {
            features: FEATURES,
            region_features: REGION_FEATURES,
            max_pds: self.pds,
            max_regions: self.regions,
            max_cqs: self.cqs,
            max_srqs: self.srq_slots(),
            max_qps: self.qps,
            max_ahs: self.ah_slots(),
            max_windows: self.windows,
            max_attachments: self.attachments,
            max_queue_depth: self.sends.min(self.receives),
            max_cq_depth: self.completions,
            max_sges: self.sges(),
            max_inline: self.inline_bytes(),
            max_message: crate::types::MAX_MESSAGE,
            max_rd_atomic: MAX_FETCHES,
            // An even share, so that asking for the maximum works on every queue pair.
            max_dest_rd_atomic: (self.reads / self.qps.max(1)).max(1).min(self.read_slots()).min(MAX_RD_ATOMIC.into())
                as u8,
            frame_size: None,
            region_alignment: None,
            read_needs_remote_write: false,
            fixed_ipv4_id: true,
        }
    }
}

/// The settings of a software device.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SoftConfig {
    /// How much it has room for.
    pub limits: Limits,
    /// Random bytes, from which keys, addresses and QPNs come. A peer must not be able to guess them.
    pub seed: [u8; 16],
    /// The CRC behind the ICRC. The default is portable and slow.
    pub crc: Crc32,
    /// Whether to resend after a few round trips of silence, without spending a retry. It is on by
    /// default. Without it a lost last packet is only repaired after the ACK timeout.
    pub early_resend: bool,
    /// Whether an ACK may wait 25 µs for the next message of a ping-pong. It is on by
    /// default. Turn it off if a receive's completion may not be followed by another `progress`.
    pub hold_acks: bool,
    /// Whether a short post behind many others may wait 25 µs for the next. Something must then call `progress` in time.
    #[doc(hidden)]
    pub hold_posts: bool,
    /// Whether the commonest packets take a short path. Only a test turns it off.
    #[doc(hidden)]
    pub predicts: bool,
    /// The top byte of its QPNs, where processes share an address.
    #[doc(hidden)]
    pub process_slot: Option<ProcessSlot>,
    /// Whether a UC or UD message that is longer than its receive fails the queue pair, and whether one that is
    /// reset or destroyed takes its completions with it.
    #[doc(hidden)]
    pub acts_as_nic: bool,
}

impl SoftConfig {
    /// The default settings.
    pub const fn new(limits: Limits, seed: [u8; 16]) -> Self {
        Self {
            limits,
            seed,
            crc: portable_crc32,
            early_resend: true,
            hold_acks: true,
            hold_posts: false,
            predicts: true,
            process_slot: None,
            acts_as_nic: false,
        }
    }
}

/// It leaves the seed out, because every key comes from that.
impl core::fmt::Debug for SoftConfig {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("SoftConfig").field("limits", &self.limits).finish_non_exhaustive()
    }
}
