//! Shared receive queues.

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::handles::verbcore_srq;
use crate::values::spec::verbcore_srq_spec;

/// Creates a shared receive queue.
///
/// Ownership: the device owns it until it is destroyed. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_srq_create(
    device: *mut verbcore_device,
    spec: *const verbcore_srq_spec,
    srq: *mut verbcore_srq,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (spec, srq) = (call.growing(spec, "spec")?.into(), call.out(srq, "srq")?);
        call.verb(device, |device| device.create_srq(&spec)).map(|its| srq.put(its.into()))
    })
}

/// Destroys a shared receive queue that no queue pair uses. Its receives do not complete.
///
/// Ownership: the handle is stale afterwards. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_srq_destroy(
    device: *mut verbcore_device,
    srq: verbcore_srq,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.destroy_srq(srq.into())))
}

/// Asks for one `VERBCORE_EVENT_SRQ_LIMIT` when a message leaves fewer than `limit` receives.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_srq_arm(
    device: *mut verbcore_device,
    srq: verbcore_srq,
    limit: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.arm_srq(srq.into(), limit)))
}
