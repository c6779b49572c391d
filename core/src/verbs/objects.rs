//! What creating an object takes, and what querying one gives.

use super::{Cq, MemoryKind, Pd, RegionSource, Srq};
use crate::qp::{Access, QpSettings, QpState};
use crate::types::{Qpn, RemoteAddress, Transport};

/// A region to register.
#[derive(Debug)]
#[non_exhaustive]
pub struct RegionSpec {
    /// Its bytes.
    pub source: RegionSource,
    /// What may be done to it.
    pub access: Access,
    /// What a peer calls its first byte. By default the device chooses. A NIC needs it to have the same
    /// offset in its page as that byte.
    #[doc(alias = "ibv_reg_mr_iova")]
    pub iova: Option<u64>,
    /// Whether memory windows may be bound to it. They may grant rights that it lacks itself.
    #[doc(alias = "IBV_ACCESS_MW_BIND")]
    pub allows_windows: bool,
    /// Lets a NIC reorder its PCIe writes to the region, which is much faster on some hosts. Its bytes are then whole
    /// only at a completion, so do not poll them. A device that cannot do this ignores it.
    #[doc(alias = "IBV_ACCESS_RELAXED_ORDERING")]
    pub relaxed_ordering: bool,
}

impl RegionSpec {
    /// A region at an address of the device's choice.
    pub fn new(source: impl Into<RegionSource>, access: Access) -> Self {
        Self { source: source.into(), access, iova: None, allows_windows: false, relaxed_ordering: false }
    }
}

/// A registered region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RegionInfo {
    /// Its length in bytes.
    pub length: usize,
    /// What a peer calls its first byte. Give this to the peer.
    pub remote: RemoteAddress,
    /// What may be done to it.
    pub access: Access,
    /// What kind of memory it has.
    pub kind: MemoryKind,
}

/// The two types of memory window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(alias = "ibv_mw_type")]
pub enum WindowKind {
    /// Its key works on every queue pair of its domain. It can be bound again at any time, and a length of 0 unbinds it.
    One,
    /// Its key works only on the queue pair that has bound it. It must be invalidated before it is bound again.
    Two,
}

/// A shared receive queue to create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_srq_init_attr")]
pub struct SrqSpec {
    /// The domain of the regions that its receives name.
    pub pd: Pd,
    /// How many receives it holds.
    pub depth: u32,
    /// The most entries in a receive's scatter list.
    pub max_sges: u32,
}

impl SrqSpec {
    /// A queue whose receives have one entry.
    pub const fn new(pd: Pd, depth: u32) -> Self {
        Self { pd, depth, max_sges: 1 }
    }
}

/// A queue pair to create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias("ibv_qp_init_attr", "ibv_qp_cap"))]
pub struct QpSpec {
    /// Its service.
    pub transport: Transport,
    /// The domain of the regions that it may use.
    pub pd: Pd,
    /// Where sends complete.
    pub send_cq: Cq,
    /// Where receives complete.
    pub recv_cq: Cq,
    /// Takes receives from here instead of from a queue of its own.
    pub srq: Option<Srq>,
    /// How many sends it holds. A slot is free when its completion, or a later one, is polled.
    pub send_depth: u32,
    /// How many receives it holds. Ignored with a shared receive queue.
    pub recv_depth: u32,
    /// The most entries in a send's gather list.
    pub max_send_sges: u32,
    /// The most entries in a receive's scatter list. Ignored with a shared receive queue.
    pub max_recv_sges: u32,
    /// The most bytes in an inline send.
    pub max_inline: u32,
    /// Makes it [`Qpn::MANAGEMENT`], which must be UD.
    pub management: bool,
}

impl QpSpec {
    /// Both queues hold `depth` requests of one entry each, and complete on `cq`.
    pub const fn new(transport: Transport, pd: Pd, cq: Cq, depth: u32) -> Self {
        Self {
            transport,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            send_depth: depth,
            recv_depth: depth,
            max_send_sges: 1,
            max_recv_sges: 1,
            max_inline: 0,
            management: false,
        }
    }
}

/// A queue pair as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct QpInfo {
    /// Its number, which a peer needs.
    pub qpn: Qpn,
    /// Its state.
    pub state: QpState,
    /// How it was created, with the depths that the device granted.
    pub spec: QpSpec,
    /// The attributes that it was given.
    pub settings: QpSettings,
}

impl QpInfo {
    /// For implementors of a device.
    pub const fn new(qpn: Qpn, state: QpState, spec: QpSpec, settings: QpSettings) -> Self {
        Self { qpn, state, spec, settings }
    }
}
