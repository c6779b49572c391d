//! What a transition sets.

use super::{Path, QpState};
use crate::types::{AckTimeout, Mtu, PortNumber, Psn, QKey, Qpn, RetryCount, RnrTimer};

flags! {
    /// What may be done to a region, or through a queue pair. The bits are libibverbs'.
    #[doc(alias = "ibv_access_flags")]
    pub struct Access: u32 {
        /// The device may write to the region: for receives, READs and atomics' results.
        const LOCAL_WRITE = 1;
        /// A peer may WRITE. A region with it needs `LOCAL_WRITE` too.
        const REMOTE_WRITE = 1 << 1;
        /// A peer may READ.
        const REMOTE_READ = 1 << 2;
        /// A peer may run atomics. A region with it needs `LOCAL_WRITE` too.
        const REMOTE_ATOMIC = 1 << 3;
    }
}

flags! {
    /// A set of queue-pair attributes. The names and bits are libibverbs'.
    pub struct AttrMask: u32 {
        /// [`QpAttrs::state`]
        const STATE = 1;
        /// [`QpAttrs::current_state`]
        const CUR_STATE = 1 << 1;
        /// [`QpAttrs::notify_drained`]
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        /// [`QpAttrs::access`]
        const ACCESS_FLAGS = 1 << 3;
        /// [`QpAttrs::pkey_index`]
        const PKEY_INDEX = 1 << 4;
        /// [`QpAttrs::port`]
        const PORT = 1 << 5;
        /// [`QpAttrs::qkey`]
        const QKEY = 1 << 6;
        /// [`QpAttrs::path`]
        const AV = 1 << 7;
        /// [`QpAttrs::path_mtu`]
        const PATH_MTU = 1 << 8;
        /// [`QpAttrs::timeout`]
        const TIMEOUT = 1 << 9;
        /// [`QpAttrs::retry_count`]
        const RETRY_CNT = 1 << 10;
        /// [`QpAttrs::rnr_retry`]
        const RNR_RETRY = 1 << 11;
        /// [`QpAttrs::rq_psn`]
        const RQ_PSN = 1 << 12;
        /// [`QpAttrs::max_rd_atomic`]
        const MAX_QP_RD_ATOMIC = 1 << 13;
        /// [`QpAttrs::alternate_path`]
        const ALT_PATH = 1 << 14;
        /// [`QpAttrs::min_rnr_timer`]
        const MIN_RNR_TIMER = 1 << 15;
        /// [`QpAttrs::sq_psn`]
        const SQ_PSN = 1 << 16;
        /// [`QpAttrs::max_dest_rd_atomic`]
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        /// [`QpAttrs::migration_state`]
        const PATH_MIG_STATE = 1 << 18;
        /// [`QpAttrs::dest_qpn`]
        const DEST_QPN = 1 << 20;
    }
}

/// How far a queue pair is on its way to its alternate path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum MigrationState {
    /// No alternate path is armed.
    Migrated,
    /// An alternate path is loaded, and waits for the peer's.
    Rearm,
    /// The alternate path takes over on a failure.
    Armed,
}

/// One step of a queue pair. What is `None` stays as it is.
///
/// The constructors give the usual three steps with all that they require.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[doc(alias = "ibv_qp_attr")]
pub struct QpAttrs {
    /// The state to go to.
    pub state: Option<QpState>,
    /// The state that the caller believes it is in. The step is refused if that is wrong.
    pub current_state: Option<QpState>,
    /// Whether to raise an event when the send queue has drained.
    pub notify_drained: Option<bool>,
    /// What the peer may do through this queue pair.
    pub access: Option<Access>,
    /// The slot in the port's partition table.
    pub pkey_index: Option<u16>,
    /// The local port.
    pub port: Option<PortNumber>,
    /// The key that datagrams must present.
    pub qkey: Option<QKey>,
    /// The way to the peer.
    pub path: Option<Path>,
    /// The most payload in a packet. Both ends need the same.
    pub path_mtu: Option<Mtu>,
    /// How long to wait for an answer.
    pub timeout: Option<AckTimeout>,
    /// How often to retry after silence or a sequence NAK.
    pub retry_count: Option<RetryCount>,
    /// How often to retry when the peer has no receive posted. 7 is endless.
    pub rnr_retry: Option<RetryCount>,
    /// The first PSN to expect.
    pub rq_psn: Option<Psn>,
    /// How many READs and atomics may be outstanding: at most the peer's `max_dest_rd_atomic`.
    pub max_rd_atomic: Option<u8>,
    /// The path to migrate to.
    pub alternate_path: Option<Path>,
    /// How long the peer should wait when no receive is posted here.
    pub min_rnr_timer: Option<RnrTimer>,
    /// The first PSN to send.
    pub sq_psn: Option<Psn>,
    /// How many of the peer's READs and atomics may be outstanding.
    pub max_dest_rd_atomic: Option<u8>,
    /// Arms or triggers path migration.
    pub migration_state: Option<MigrationState>,
    /// The peer's queue pair.
    pub dest_qpn: Option<Qpn>,
}

impl QpAttrs {
    /// Only a state: enough for RESET, ERR and SQD, for RTR on UD, and to return to RTS.
    #[inline(never)]
    pub fn to(state: QpState) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    /// RESET to INIT, for RC and UC.
    pub fn init(port: PortNumber, pkey_index: u16, access: Access) -> Self {
        let mut attrs = Self::to(QpState::Init);
        (attrs.port, attrs.pkey_index, attrs.access) = (Some(port), Some(pkey_index), Some(access));
        attrs
    }

    /// RESET to INIT, for UD.
    pub fn init_ud(port: PortNumber, pkey_index: u16, qkey: QKey) -> Self {
        let mut attrs = Self::to(QpState::Init);
        (attrs.port, attrs.pkey_index, attrs.qkey) = (Some(port), Some(pkey_index), Some(qkey));
        attrs
    }

    /// INIT to RTR, for UC.
    pub fn rtr_uc(path: Path, path_mtu: Mtu, dest_qpn: Qpn, rq_psn: Psn) -> Self {
        let mut attrs = Self::to(QpState::Rtr);
        (attrs.path, attrs.path_mtu) = (Some(path), Some(path_mtu));
        (attrs.dest_qpn, attrs.rq_psn) = (Some(dest_qpn), Some(rq_psn));
        attrs
    }

    /// INIT to RTR, for RC.
    pub fn rtr_rc(
        path: Path,
        path_mtu: Mtu,
        dest_qpn: Qpn,
        rq_psn: Psn,
        max_dest_rd_atomic: u8,
        min_rnr_timer: RnrTimer,
    ) -> Self {
        let mut attrs = Self::rtr_uc(path, path_mtu, dest_qpn, rq_psn);
        (attrs.max_dest_rd_atomic, attrs.min_rnr_timer) = (Some(max_dest_rd_atomic), Some(min_rnr_timer));
        attrs
    }

    /// RTR to RTS, for UC and UD.
    pub fn rts(sq_psn: Psn) -> Self {
        let mut attrs = Self::to(QpState::Rts);
        attrs.sq_psn = Some(sq_psn);
        attrs
    }

    /// RTR to RTS, for RC.
    pub fn rts_rc(
        sq_psn: Psn,
        timeout: AckTimeout,
        retry_count: RetryCount,
        rnr_retry: RetryCount,
        max_rd_atomic: u8,
    ) -> Self {
        let mut attrs = Self::rts(sq_psn);
        (attrs.timeout, attrs.retry_count) = (Some(timeout), Some(retry_count));
        (attrs.rnr_retry, attrs.max_rd_atomic) = (Some(rnr_retry), Some(max_rd_atomic));
        attrs
    }

    /// The attributes that are set.
    #[inline(never)]
    pub fn mask(&self) -> AttrMask {
        let mut mask = AttrMask::empty();
        mask.set(AttrMask::STATE, self.state.is_some());
        mask.set(AttrMask::CUR_STATE, self.current_state.is_some());
        mask.set(AttrMask::EN_SQD_ASYNC_NOTIFY, self.notify_drained.is_some());
        mask.set(AttrMask::ACCESS_FLAGS, self.access.is_some());
        mask.set(AttrMask::PKEY_INDEX, self.pkey_index.is_some());
        mask.set(AttrMask::PORT, self.port.is_some());
        mask.set(AttrMask::QKEY, self.qkey.is_some());
        mask.set(AttrMask::AV, self.path.is_some());
        mask.set(AttrMask::PATH_MTU, self.path_mtu.is_some());
        mask.set(AttrMask::TIMEOUT, self.timeout.is_some());
        mask.set(AttrMask::RETRY_CNT, self.retry_count.is_some());
        mask.set(AttrMask::RNR_RETRY, self.rnr_retry.is_some());
        mask.set(AttrMask::RQ_PSN, self.rq_psn.is_some());
        mask.set(AttrMask::MAX_QP_RD_ATOMIC, self.max_rd_atomic.is_some());
        mask.set(AttrMask::ALT_PATH, self.alternate_path.is_some());
        mask.set(AttrMask::MIN_RNR_TIMER, self.min_rnr_timer.is_some());
        mask.set(AttrMask::SQ_PSN, self.sq_psn.is_some());
        mask.set(AttrMask::MAX_DEST_RD_ATOMIC, self.max_dest_rd_atomic.is_some());
        mask.set(AttrMask::PATH_MIG_STATE, self.migration_state.is_some());
        mask.set(AttrMask::DEST_QPN, self.dest_qpn.is_some());
        mask
    }
}
