//! Queue pairs, and their state machine.

use verbcore_core::qp;

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::Growing;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::attrs::{STATES, verbcore_qp_attrs};
use crate::values::handles::verbcore_qp;
use crate::values::spec::{TRANSPORTS, verbcore_qp_spec};
use crate::values::statistics::verbcore_statistics;

/// A queue pair as it is now.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_qp_info {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Its number, which a peer needs.
    pub qpn: u32,
    /// A `VERBCORE_QP_*`.
    pub state: u32,
    /// In bytes. It is valid from RTR on.
    pub path_mtu: u32,
    /// It is valid from RTR on.
    pub dest_qpn: u32,
}
growing!(verbcore_qp_info: dest_qpn);

/// Creates a queue pair in RESET.
///
/// Ownership: the device owns it until it is destroyed. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_create(
    device: *mut verbcore_device,
    spec: *const verbcore_qp_spec,
    qp: *mut verbcore_qp,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (spec, qp) = (call.check(call.growing(spec, "spec")?.convert())?, call.out(qp, "qp")?);
        call.verb(device, |device| device.create_qp(&spec)).map(|its| qp.put(its.into()))
    })
}

/// Destroys a queue pair in any state. Its requests do not complete.
///
/// Ownership: the handle is stale afterwards. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_destroy(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.destroy_qp(qp.into())))
}

/// Takes one step of the state machine. A refusal names the missing and the forbidden attributes.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_modify(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    attrs: *const verbcore_qp_attrs,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let attrs = verbcore_qp_attrs::read(call, attrs)?;
        call.verb(device, |device| device.modify_qp(qp.into(), &attrs))
    })
}

/// How a queue pair is doing, as far as its device knows.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_statistics(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    statistics: *mut verbcore_statistics,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let statistics = call.growing_out(statistics, "statistics")?;
        call.verb(device, |device| device.statistics(qp.into())).map(|its| statistics.put(its.into()))
    })
}

/// A queue pair's number and state.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_query(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    info: *mut verbcore_qp_info,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let info = call.growing_out(info, "info")?;
        let its = call.verb(device, |device| device.query_qp(qp.into()))?;
        let (path_mtu, dest_qpn) = (its.settings.path_mtu.bytes(), its.settings.dest_qpn.get());
        info.put(verbcore_qp_info {
            qpn: its.qpn.get(),
            state: STATES.code(its.state),
            path_mtu,
            dest_qpn,
            ..Growing::blank()
        });
        Ok(())
    })
}

/// The state machine alone, with no device: checks a step from the state `from`. `to`, unless it is NULL, gets
/// the state that it leads to.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_check(
    transport: u32,
    from: u32,
    attrs: *const verbcore_qp_attrs,
    to: *mut u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (transport, from) = (call.check(TRANSPORTS.value(transport))?, call.check(STATES.value(from))?);
        let (attrs, to) = (verbcore_qp_attrs::read(call, attrs)?, call.optional_out(to, "to")?);
        call.check(qp::check(transport, from, &attrs)).map(|state| to.put(STATES.code(state)))
    })
}
