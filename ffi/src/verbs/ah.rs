//! Address handles.

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::address::verbcore_path;
use crate::values::handles::{verbcore_ah, verbcore_pd};

/// Creates an address handle.
///
/// Ownership: the device owns it until it is destroyed. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_ah_create(
    device: *mut verbcore_device,
    pd: verbcore_pd,
    path: *const verbcore_path,
    ah: *mut verbcore_ah,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (path, ah) = (call.check(call.growing(path, "path")?.convert())?, call.out(ah, "ah")?);
        call.verb(device, |device| device.create_ah(pd.into(), &path)).map(|its| ah.put(its.into()))
    })
}

/// Destroys an address handle. Wait for the sends that name it to complete first.
///
/// Ownership: the handle is stale afterwards. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_ah_destroy(
    device: *mut verbcore_device,
    ah: verbcore_ah,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.destroy_ah(ah.into())))
}
