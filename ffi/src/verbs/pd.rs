//! Protection domains.

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::handles::verbcore_pd;

/// Creates a protection domain.
///
/// Ownership: the device owns it until it is destroyed. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_pd_create(
    device: *mut verbcore_device,
    pd: *mut verbcore_pd,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let pd = call.out(pd, "pd")?;
        call.verb(device, |device| device.create_pd()).map(|its| pd.put(its.into()))
    })
}

/// Destroys a protection domain that holds no other object.
///
/// Ownership: the handle is stale afterwards. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_pd_destroy(
    device: *mut verbcore_device,
    pd: verbcore_pd,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.destroy_pd(pd.into())))
}
