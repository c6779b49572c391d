//! `ibv_modify_qp`.

use std::ffi::c_uint;

use verbcore::Access;
use verbcore::qp::{AttrMask, MigrationState, QpAttrs, QpState};
use verbcore::types::{AckTimeout, Mtu, PortNumber, Psn, QKey, Qpn, RetryCount, RnrTimer};

use super::address::path_of;
use crate::abi::objects::QueuePair;
use crate::abi::sys::ibv_qp_attr;
use crate::boundary::{Code, Failure, Ptr, Result, call};
use crate::event_queue::lock;
use crate::process::{MAX_RD_ATOMIC, process};

/// With all retries, a second. A peer is a process, and may have to wait that long for a core.
const LEAST_TIMEOUT: u8 = 15;
/// perftest asks for as many READs as its peer can answer. To have fewer outstanding does no harm.
const SOFT_ROCE_RD_ATOMIC: u8 = 128;

/// `given` with the attributes of `mask` taken from `attr`.
fn merge(mut given: ibv_qp_attr, attr: &ibv_qp_attr, mask: AttrMask) -> ibv_qp_attr {
    macro_rules! take {
        ($($bit:ident: $field:ident,)*) => {$(
            if mask.contains(AttrMask::$bit) {
                given.$field = attr.$field;
            }
        )*};
    }
    take! {
        STATE: qp_state, CUR_STATE: cur_qp_state, EN_SQD_ASYNC_NOTIFY: en_sqd_async_notify, ACCESS_FLAGS: qp_access_flags,
        PKEY_INDEX: pkey_index, PORT: port_num, QKEY: qkey, AV: ah_attr, PATH_MTU: path_mtu, TIMEOUT: timeout,
        RETRY_CNT: retry_cnt, RNR_RETRY: rnr_retry, RQ_PSN: rq_psn, MAX_QP_RD_ATOMIC: max_rd_atomic,
        MIN_RNR_TIMER: min_rnr_timer, SQ_PSN: sq_psn, MAX_DEST_RD_ATOMIC: max_dest_rd_atomic,
        PATH_MIG_STATE: path_mig_state, DEST_QPN: dest_qp_num,
    }
    given
}

fn ranged<T>(what: &str, value: impl Into<u32>, convert: impl FnOnce(u8) -> Option<T>) -> Result<T> {
    let value = value.into();
    u8::try_from(value).ok().and_then(convert).ok_or_else(|| Failure::invalid(format!("{what} cannot be {value}")))
}

/// Programs count on a fabric that loses nothing, and a socket may. So the device has all retries, and they last
/// as long together as the program's would.
fn timeout_for(attr: &ibv_qp_attr) -> Result<AckTimeout> {
    let tries = ranged("retry_cnt", attr.retry_cnt, RetryCount::new)?.get() + 1;
    let timeout = ranged("timeout", attr.timeout, AckTimeout::new)?.get();
    let each = if timeout == 0 { 0 } else { timeout.saturating_sub((8 / tries).ilog2() as u8).max(LEAST_TIMEOUT) };
    ranged("timeout", each, AckTimeout::new)
}

fn convert(attr: &ibv_qp_attr, mask: AttrMask) -> Result<QpAttrs> {
    const MIGRATION: [MigrationState; 3] = [MigrationState::Migrated, MigrationState::Rearm, MigrationState::Armed];
    let (has, mut attrs) = (|bit| mask.contains(bit), QpAttrs::default());
    let state = |what, code: c_uint| ranged(what, code, |code| QpState::ALL.get(usize::from(code)).copied());
    if has(AttrMask::ALT_PATH) {
        return Err(Failure::unsupported("alternate paths"));
    }
    attrs.state = has(AttrMask::STATE).then(|| state("qp_state", attr.qp_state)).transpose()?;
    attrs.current_state = has(AttrMask::CUR_STATE).then(|| state("cur_qp_state", attr.cur_qp_state)).transpose()?;
    attrs.notify_drained = has(AttrMask::EN_SQD_ASYNC_NOTIFY).then_some(true);
    attrs.access = has(AttrMask::ACCESS_FLAGS).then(|| Access::from_bits_truncate(attr.qp_access_flags));
    attrs.pkey_index = has(AttrMask::PKEY_INDEX).then_some(attr.pkey_index);
    attrs.port = has(AttrMask::PORT).then_some(PortNumber(attr.port_num));
    attrs.qkey = has(AttrMask::QKEY).then_some(QKey(attr.qkey));
    attrs.path = has(AttrMask::AV).then(|| path_of(&attr.ah_attr)).transpose()?;
    let mtu = |code| Mtu::from_bytes(128u32.checked_shl(u32::from(code))?);
    attrs.path_mtu = has(AttrMask::PATH_MTU).then(|| ranged("path_mtu", attr.path_mtu, mtu)).transpose()?;
    attrs.timeout = has(AttrMask::TIMEOUT).then(|| timeout_for(attr)).transpose()?;
    attrs.retry_count = has(AttrMask::RETRY_CNT).then(|| timeout_for(attr).map(|_| RetryCount::MAX)).transpose()?;
    attrs.rnr_retry =
        has(AttrMask::RNR_RETRY).then(|| ranged("rnr_retry", attr.rnr_retry, RetryCount::new)).transpose()?;
    attrs.rq_psn = has(AttrMask::RQ_PSN).then(|| Psn::new(attr.rq_psn));
    attrs.sq_psn = has(AttrMask::SQ_PSN).then(|| Psn::new(attr.sq_psn));
    let reads = if attr.max_rd_atomic <= SOFT_ROCE_RD_ATOMIC {
        attr.max_rd_atomic.min(MAX_RD_ATOMIC)
    } else {
        attr.max_rd_atomic
    };
    attrs.max_rd_atomic = has(AttrMask::MAX_QP_RD_ATOMIC).then_some(reads);
    attrs.max_dest_rd_atomic = has(AttrMask::MAX_DEST_RD_ATOMIC).then_some(attr.max_dest_rd_atomic);
    attrs.min_rnr_timer =
        has(AttrMask::MIN_RNR_TIMER).then(|| ranged("min_rnr_timer", attr.min_rnr_timer, RnrTimer::new)).transpose()?;
    let migration = |code| MIGRATION.get(usize::from(code)).copied();
    attrs.migration_state =
        has(AttrMask::PATH_MIG_STATE).then(|| ranged("path_mig_state", attr.path_mig_state, migration)).transpose()?;
    attrs.dest_qpn = has(AttrMask::DEST_QPN).then(|| Qpn::new(attr.dest_qp_num));
    Ok(attrs)
}

pub fn modify(qp: &QueuePair, attr: &ibv_qp_attr, mask: AttrMask) -> Result<()> {
    process()?.call(|_, device| {
        let mut given = lock(&qp.attr);
        let mut merged = merge(*given, attr, mask);
        let mut attrs = convert(&merged, mask)?;
        let starts_draining = attrs.state == Some(QpState::Sqd) && device.query_qp(qp.qp)?.state == QpState::Rts;
        if starts_draining {
            // The device's event is what ends `sq_draining`, whether the program wants it or not.
            merged.en_sqd_async_notify *= u8::from(attrs.notify_drained.replace(true).is_some());
        }
        device.modify_qp(qp.qp, &attrs)?;
        let state = device.query_qp(qp.qp)?.state;
        merged.sq_draining = u8::from(starts_draining || (state == QpState::Sqd && merged.sq_draining != 0));
        *given = if state == QpState::Reset { ibv_qp_attr::default() } else { merged };
        qp.state.set(state as c_uint);
        Ok::<_, Failure>(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: Ptr<QueuePair>, attr: Ptr<ibv_qp_attr>, mask: u32) -> Code {
    call("ibv_modify_qp", || {
        let mask = AttrMask::from_bits(mask)
            .ok_or_else(|| Failure::unsupported("resizing a queue pair, or limiting its rate"))?;
        modify(qp.get()?, attr.get()?, mask)
    })
}
