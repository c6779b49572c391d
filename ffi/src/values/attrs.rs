//! Queue-pair states, and the attributes of a step.

use verbcore_core::qp::{Access, AttrMask, QpAttrs, QpState};
use verbcore_core::types::{AckTimeout, PortNumber, Psn, QKey, Qpn, RetryCount, RnrTimer};

use super::address::verbcore_path;
use super::port::mtu;
use super::{Converted, mistake};
use crate::boundary::{Call, Growing, Outcome};

/// New or cleared: it takes no requests. The states of a queue pair have libibverbs' numbers.
pub const VERBCORE_QP_RESET: u32 = 0;
/// It takes receives, but no packets.
pub const VERBCORE_QP_INIT: u32 = 1;
/// Ready to receive.
pub const VERBCORE_QP_RTR: u32 = 2;
/// Ready to send.
pub const VERBCORE_QP_RTS: u32 = 3;
/// Send queue drained: sends that have started finish, and the others wait.
pub const VERBCORE_QP_SQD: u32 = 4;
/// A UC or UD send failed. Sends are flushed, and receives still work.
pub const VERBCORE_QP_SQE: u32 = 5;
/// It has failed, and every request is flushed.
pub const VERBCORE_QP_ERROR: u32 = 6;
codes!(STATES: QpState, "a state is not a VERBCORE_QP_*";
    VERBCORE_QP_RESET = Reset, VERBCORE_QP_INIT = Init, VERBCORE_QP_RTR = Rtr, VERBCORE_QP_RTS = Rts,
    VERBCORE_QP_SQD = Sqd, VERBCORE_QP_SQE = Sqe, VERBCORE_QP_ERROR = Error);

/// The device may write to the region: for receives, READs and atomics' results.
pub const VERBCORE_ACCESS_LOCAL_WRITE: u32 = 0x1;
/// A peer may WRITE. A region with it needs `VERBCORE_ACCESS_LOCAL_WRITE` too.
pub const VERBCORE_ACCESS_REMOTE_WRITE: u32 = 0x2;
/// A peer may READ.
pub const VERBCORE_ACCESS_REMOTE_READ: u32 = 0x4;
/// A peer may run atomics. A region with it needs `VERBCORE_ACCESS_LOCAL_WRITE` too.
pub const VERBCORE_ACCESS_REMOTE_ATOMIC: u32 = 0x8;

/// In the mask of a `verbcore_qp_attrs`: `state` is set. These names and bits are libibverbs'.
pub const VERBCORE_ATTR_STATE: u32 = 0x1;
/// `current_state` is set.
pub const VERBCORE_ATTR_CUR_STATE: u32 = 0x2;
/// `notify_drained` is set.
pub const VERBCORE_ATTR_EN_SQD_ASYNC_NOTIFY: u32 = 0x4;
/// `access` is set.
pub const VERBCORE_ATTR_ACCESS_FLAGS: u32 = 0x8;
/// `pkey_index` is set.
pub const VERBCORE_ATTR_PKEY_INDEX: u32 = 0x10;
/// `port` is set.
pub const VERBCORE_ATTR_PORT: u32 = 0x20;
/// `qkey` is set.
pub const VERBCORE_ATTR_QKEY: u32 = 0x40;
/// `path` is set.
pub const VERBCORE_ATTR_AV: u32 = 0x80;
/// `path_mtu` is set.
pub const VERBCORE_ATTR_PATH_MTU: u32 = 0x100;
/// `timeout` is set.
pub const VERBCORE_ATTR_TIMEOUT: u32 = 0x200;
/// `retry_count` is set.
pub const VERBCORE_ATTR_RETRY_CNT: u32 = 0x400;
/// `rnr_retry` is set.
pub const VERBCORE_ATTR_RNR_RETRY: u32 = 0x800;
/// `rq_psn` is set.
pub const VERBCORE_ATTR_RQ_PSN: u32 = 0x1000;
/// `max_rd_atomic` is set.
pub const VERBCORE_ATTR_MAX_QP_RD_ATOMIC: u32 = 0x2000;
/// `min_rnr_timer` is set.
pub const VERBCORE_ATTR_MIN_RNR_TIMER: u32 = 0x8000;
/// `sq_psn` is set.
pub const VERBCORE_ATTR_SQ_PSN: u32 = 0x10000;
/// `max_dest_rd_atomic` is set.
pub const VERBCORE_ATTR_MAX_DEST_RD_ATOMIC: u32 = 0x20000;
/// `dest_qpn` is set.
pub const VERBCORE_ATTR_DEST_QPN: u32 = 0x100000;
same! {
    VERBCORE_ACCESS_LOCAL_WRITE = Access::LOCAL_WRITE.bits(),
    VERBCORE_ACCESS_REMOTE_WRITE = Access::REMOTE_WRITE.bits(),
    VERBCORE_ACCESS_REMOTE_READ = Access::REMOTE_READ.bits(),
    VERBCORE_ACCESS_REMOTE_ATOMIC = Access::REMOTE_ATOMIC.bits(),
    VERBCORE_ATTR_STATE = AttrMask::STATE.bits(),
    VERBCORE_ATTR_CUR_STATE = AttrMask::CUR_STATE.bits(),
    VERBCORE_ATTR_EN_SQD_ASYNC_NOTIFY = AttrMask::EN_SQD_ASYNC_NOTIFY.bits(),
    VERBCORE_ATTR_ACCESS_FLAGS = AttrMask::ACCESS_FLAGS.bits(),
    VERBCORE_ATTR_PKEY_INDEX = AttrMask::PKEY_INDEX.bits(),
    VERBCORE_ATTR_PORT = AttrMask::PORT.bits(),
    VERBCORE_ATTR_QKEY = AttrMask::QKEY.bits(),
    VERBCORE_ATTR_AV = AttrMask::AV.bits(),
    VERBCORE_ATTR_PATH_MTU = AttrMask::PATH_MTU.bits(),
    VERBCORE_ATTR_TIMEOUT = AttrMask::TIMEOUT.bits(),
    VERBCORE_ATTR_RETRY_CNT = AttrMask::RETRY_CNT.bits(),
    VERBCORE_ATTR_RNR_RETRY = AttrMask::RNR_RETRY.bits(),
    VERBCORE_ATTR_RQ_PSN = AttrMask::RQ_PSN.bits(),
    VERBCORE_ATTR_MAX_QP_RD_ATOMIC = AttrMask::MAX_QP_RD_ATOMIC.bits(),
    VERBCORE_ATTR_MIN_RNR_TIMER = AttrMask::MIN_RNR_TIMER.bits(),
    VERBCORE_ATTR_SQ_PSN = AttrMask::SQ_PSN.bits(),
    VERBCORE_ATTR_MAX_DEST_RD_ATOMIC = AttrMask::MAX_DEST_RD_ATOMIC.bits(),
    VERBCORE_ATTR_DEST_QPN = AttrMask::DEST_QPN.bits(),
}

pub fn access(bits: u32) -> Converted<Access> {
    Access::from_bits(bits).ok_or(mistake("access has a bit that is not a VERBCORE_ACCESS_*"))
}

/// One step of a queue pair. Only the fields in `mask` are read, and 0 is a value like any other.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_qp_attrs {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// `VERBCORE_ATTR_*` bits.
    pub mask: u32,
    /// STATE: the `VERBCORE_QP_*` to go to.
    pub state: u32,
    /// CUR_STATE: the step is refused unless the queue pair is in this state.
    pub current_state: u32,
    /// ACCESS_FLAGS: what the peer may do, as `VERBCORE_ACCESS_*` bits.
    pub access: u32,
    /// AV: the way to the peer.
    pub path: *const verbcore_path,
    /// PATH_MTU: the most bytes of payload in a packet.
    pub path_mtu: u32,
    /// QKEY: the key that datagrams must present.
    pub qkey: u32,
    /// DEST_QPN: the peer's queue pair.
    pub dest_qpn: u32,
    /// RQ_PSN: the first PSN to expect.
    pub rq_psn: u32,
    /// SQ_PSN: the first PSN to send.
    pub sq_psn: u32,
    /// PKEY_INDEX: the slot in the port's partition table.
    pub pkey_index: u16,
    /// PORT: the local port, from 1.
    pub port: u8,
    /// EN_SQD_ASYNC_NOTIFY: if not 0, `VERBCORE_EVENT_DRAINED` follows.
    pub notify_drained: u8,
    /// TIMEOUT: 4.096 us times 2 to this power, up to 31. With 0 it waits for ever.
    pub timeout: u8,
    /// RETRY_CNT: how often to resend after a timeout, up to 7.
    pub retry_count: u8,
    /// RNR_RETRY: how often to resend when the peer has no receive posted, up to 7, which is endless.
    pub rnr_retry: u8,
    /// MIN_RNR_TIMER: how long the peer waits before such a resend, as InfiniBand's code, up to 31.
    pub min_rnr_timer: u8,
    /// MAX_QP_RD_ATOMIC: the READs and atomics that may be outstanding. At most the peer's `max_dest_rd_atomic`.
    pub max_rd_atomic: u8,
    /// MAX_DEST_RD_ATOMIC: those that the peer may have outstanding.
    pub max_dest_rd_atomic: u8,
}
growing!(verbcore_qp_attrs: max_dest_rd_atomic);

pub fn timeout(code: u8) -> Converted<AckTimeout> {
    AckTimeout::new(code).ok_or(mistake("timeout is above 31"))
}

pub fn retries(count: u8) -> Converted<RetryCount> {
    RetryCount::new(count).ok_or(mistake("a count of retries is above 7"))
}

pub fn rnr_timer(code: u8) -> Converted<RnrTimer> {
    RnrTimer::new(code).ok_or(mistake("min_rnr_timer is above 31"))
}

/// A PSN is drawn at random, so any bits will do. A QPN with too many is a mistake.
pub fn qpn(number: u32) -> Converted<Qpn> {
    Some(Qpn::new(number)).filter(|qpn| qpn.get() == number).ok_or(mistake("a QPN has more than 24 bits"))
}

impl verbcore_qp_attrs {
    pub fn read(call: Call<'_>, pointer: *const Self) -> Outcome<QpAttrs> {
        let own = call.growing(pointer, "attrs")?;
        let mut attrs = QpAttrs::default();
        call.check(own.convert(&mut attrs))?;
        if own.mask & VERBCORE_ATTR_AV != 0 {
            attrs.path = Some(call.check(call.growing(own.path, "attrs->path")?.convert())?);
        }
        if attrs.mask().bits() != own.mask {
            return Err(call.report(&mistake("mask has a bit that is not a VERBCORE_ATTR_*")));
        }
        Ok(attrs)
    }

    fn convert(&self, attrs: &mut QpAttrs) -> Converted<()> {
        let has = |bit| self.mask & bit != 0;
        attrs.state = has(VERBCORE_ATTR_STATE).then(|| STATES.value(self.state)).transpose()?;
        attrs.current_state = has(VERBCORE_ATTR_CUR_STATE).then(|| STATES.value(self.current_state)).transpose()?;
        attrs.notify_drained = has(VERBCORE_ATTR_EN_SQD_ASYNC_NOTIFY).then_some(self.notify_drained != 0);
        attrs.access = has(VERBCORE_ATTR_ACCESS_FLAGS).then(|| access(self.access)).transpose()?;
        attrs.pkey_index = has(VERBCORE_ATTR_PKEY_INDEX).then_some(self.pkey_index);
        attrs.port = has(VERBCORE_ATTR_PORT).then_some(PortNumber(self.port));
        attrs.qkey = has(VERBCORE_ATTR_QKEY).then_some(QKey(self.qkey));
        attrs.path_mtu = has(VERBCORE_ATTR_PATH_MTU).then(|| mtu(self.path_mtu)).transpose()?;
        attrs.timeout = has(VERBCORE_ATTR_TIMEOUT).then(|| timeout(self.timeout)).transpose()?;
        attrs.retry_count = has(VERBCORE_ATTR_RETRY_CNT).then(|| retries(self.retry_count)).transpose()?;
        attrs.rnr_retry = has(VERBCORE_ATTR_RNR_RETRY).then(|| retries(self.rnr_retry)).transpose()?;
        attrs.rq_psn = has(VERBCORE_ATTR_RQ_PSN).then_some(Psn::new(self.rq_psn));
        attrs.max_rd_atomic = has(VERBCORE_ATTR_MAX_QP_RD_ATOMIC).then_some(self.max_rd_atomic);
        attrs.min_rnr_timer = has(VERBCORE_ATTR_MIN_RNR_TIMER).then(|| rnr_timer(self.min_rnr_timer)).transpose()?;
        attrs.sq_psn = has(VERBCORE_ATTR_SQ_PSN).then_some(Psn::new(self.sq_psn));
        attrs.max_dest_rd_atomic = has(VERBCORE_ATTR_MAX_DEST_RD_ATOMIC).then_some(self.max_dest_rd_atomic);
        attrs.dest_qpn = has(VERBCORE_ATTR_DEST_QPN).then(|| qpn(self.dest_qpn)).transpose()?;
        Ok(())
    }

    /// The result points to `path`.
    pub fn describe(attrs: &QpAttrs, path: Option<&verbcore_path>) -> Self {
        Self {
            mask: (attrs.mask() - AttrMask::PATH_MIG_STATE).bits(),
            state: attrs.state.map_or(0, |state| STATES.code(state)),
            access: attrs.access.unwrap_or_default().bits(),
            path: path.map_or(core::ptr::null(), core::ptr::from_ref),
            path_mtu: attrs.path_mtu.map_or(0, |mtu| mtu.bytes()),
            qkey: attrs.qkey.unwrap_or_default().0,
            dest_qpn: attrs.dest_qpn.unwrap_or_default().get(),
            rq_psn: attrs.rq_psn.unwrap_or_default().get(),
            sq_psn: attrs.sq_psn.unwrap_or_default().get(),
            pkey_index: attrs.pkey_index.unwrap_or(0),
            port: attrs.port.map_or(0, |port| port.0),
            notify_drained: attrs.notify_drained.unwrap_or(false).into(),
            timeout: attrs.timeout.unwrap_or_default().get(),
            retry_count: attrs.retry_count.unwrap_or_default().get(),
            rnr_retry: attrs.rnr_retry.unwrap_or_default().get(),
            min_rnr_timer: attrs.min_rnr_timer.unwrap_or_default().get(),
            max_rd_atomic: attrs.max_rd_atomic.unwrap_or(0),
            max_dest_rd_atomic: attrs.max_dest_rd_atomic.unwrap_or(0),
            ..Self::blank()
        }
    }
}
