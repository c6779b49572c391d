//! What creating a queue takes.

use verbcore_core::types::Transport;
use verbcore_core::verbs::{QpSpec, SrqSpec};

use super::handles::{verbcore_cq, verbcore_pd, verbcore_srq};
use super::{Converted, given, overlay};
use crate::boundary::Growing;

/// Reliable connection: every operation, exactly once and in order.
pub const VERBCORE_RC: u32 = 1;
/// Unreliable connection: SEND and WRITE. A message that loses a packet is dropped.
pub const VERBCORE_UC: u32 = 2;
/// Unreliable datagram: SENDs of one packet, to any peer.
pub const VERBCORE_UD: u32 = 3;
codes!(TRANSPORTS: Transport, "transport is not VERBCORE_RC, VERBCORE_UC or VERBCORE_UD";
    VERBCORE_RC = Rc, VERBCORE_UC = Uc, VERBCORE_UD = Ud);

/// A queue pair to create.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_qp_spec {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// `VERBCORE_RC`, `VERBCORE_UC` or `VERBCORE_UD`.
    pub transport: u32,
    /// The domain of the regions that its requests name.
    pub pd: verbcore_pd,
    /// Where its sends complete.
    pub send_cq: verbcore_cq,
    /// Default: `send_cq`.
    pub recv_cq: verbcore_cq,
    /// If it is set, receives come from there, and `recv_depth` and `max_recv_sges` are ignored.
    pub srq: verbcore_srq,
    /// A slot is free when its completion, or a later one, is polled.
    pub send_depth: u32,
    /// How many receives it holds.
    pub recv_depth: u32,
    /// Default: 1.
    pub max_send_sges: u32,
    /// Default: 1.
    pub max_recv_sges: u32,
    /// The most bytes in an inline send.
    pub max_inline: u32,
    /// If not 0, it is QP1, which must be UD.
    pub management: u8,
}

/// A shared receive queue to create.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_srq_spec {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// The domain of the regions that its receives name.
    pub pd: verbcore_pd,
    /// How many receives it holds.
    pub depth: u32,
    /// Default: 1.
    pub max_sges: u32,
}
growing!(verbcore_qp_spec: management, verbcore_srq_spec: max_sges);

impl verbcore_qp_spec {
    pub fn convert(&self) -> Converted<QpSpec> {
        let mut spec = QpSpec::new(TRANSPORTS.value(self.transport)?, self.pd.into(), self.send_cq.into(), 0);
        overlay(&mut spec.recv_cq, self.recv_cq.into());
        overlay(&mut spec.max_send_sges, self.max_send_sges);
        overlay(&mut spec.max_recv_sges, self.max_recv_sges);
        copy_fields!(spec, self; send_depth, recv_depth, max_inline);
        (spec.srq, spec.management) = (given(self.srq).map(Into::into), self.management != 0);
        Ok(spec)
    }
}

impl From<&QpSpec> for verbcore_qp_spec {
    fn from(spec: &QpSpec) -> Self {
        let mut own = Self { transport: TRANSPORTS.code(spec.transport), pd: spec.pd.into(), ..Self::blank() };
        (own.send_cq, own.recv_cq) = (spec.send_cq.into(), spec.recv_cq.into());
        (own.srq, own.management) = (spec.srq.unwrap_or_default().into(), spec.management.into());
        copy_fields!(own, spec; send_depth, recv_depth, max_send_sges, max_recv_sges, max_inline);
        own
    }
}

impl From<verbcore_srq_spec> for SrqSpec {
    fn from(own: verbcore_srq_spec) -> Self {
        let mut spec = Self::new(own.pd.into(), own.depth);
        overlay(&mut spec.max_sges, own.max_sges);
        spec
    }
}

impl From<&SrqSpec> for verbcore_srq_spec {
    fn from(spec: &SrqSpec) -> Self {
        Self { pd: spec.pd.into(), depth: spec.depth, max_sges: spec.max_sges, ..Self::blank() }
    }
}
