//! Memory regions.

use core::ffi::c_void;
use core::mem::offset_of;

use verbcore_core::verbs::{Mr, RegionSpec};

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::address::verbcore_remote;
use crate::values::attrs;
use crate::values::handles::{verbcore_mr, verbcore_pd};
use crate::values::region::verbcore_mr_spec;

/// Registers memory. `access` has `VERBCORE_ACCESS_*` bits.
///
/// The program may touch a byte directly while no request and no peer uses it. `verbcore_mr_read` and
/// `verbcore_mr_write` also work where the hardware's DMA does not see the cache.
///
/// Ownership: the caller lends the memory until it is deregistered or the device is closed. Threads: as the
/// device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_register(
    device: *mut verbcore_device,
    pd: verbcore_pd,
    start: *mut c_void,
    length: usize,
    access: u32,
    mr: *mut verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (memory, mr) = (call.memory(start, length, "start")?, call.out(mr, "mr")?);
        let access = call.check(attrs::access(access))?;
        let made =
            call.verb(device, |device| device.register(pd.into(), memory, access).map_err(|refused| refused.error));
        made.map(|its| mr.put(its.into()))
    })
}

/// Registers what `spec` describes. A device refuses what its `region_features` lack.
///
/// Ownership: as `verbcore_mr_register`. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_register_with(
    device: *mut verbcore_device,
    pd: verbcore_pd,
    spec: *const verbcore_mr_spec,
    mr: *mut verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (given, mr) = (call.growing(spec, "spec")?, call.out(mr, "mr")?);
        let source = call.region_source(call.check(given.memory_kind())?, given.start, given.length)?;
        let mut spec = RegionSpec::new(source, call.check(attrs::access(given.access))?);
        spec.iova = (given.has_iova != 0).then_some(given.iova);
        spec.relaxed_ordering = call.check(given.has_relaxed_ordering())?;
        let made = call.verb(device, |device| device.register_with(pd.into(), spec).map_err(|refused| refused.error));
        made.map(|its| mr.put(its.into()))
    })
}

/// Ends a registration. Requests that still name the region fail, or on a NIC this is refused.
///
/// Ownership: the caller has the memory back. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_deregister(
    device: *mut verbcore_device,
    mr: verbcore_mr,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.deregister(mr.into())).map(drop))
}

/// What a peer calls the region's first byte. Give this to the peer.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_remote(
    device: *mut verbcore_device,
    mr: verbcore_mr,
    remote: *mut verbcore_remote,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let remote = call.out(remote, "remote")?;
        let end = offset_of!(verbcore_remote, key) + size_of::<u32>();
        call.verb(device, |device| device.region(mr.into())).map(|its| remote.put_padded(its.remote.into(), end))
    })
}

/// Copies bytes out of a region.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_read(
    device: *mut verbcore_device,
    mr: verbcore_mr,
    offset: usize,
    into: *mut c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let into = call.buffer(into, length, "into")?;
        call.verb(device, |device| device.read_region(mr.into(), offset, into))
    })
}

/// Copies bytes into a region.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_write(
    device: *mut verbcore_device,
    mr: verbcore_mr,
    offset: usize,
    from: *const c_void,
    length: usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let from = call.bytes(from, length, "from")?;
        call.verb(device, |device| device.write_region(mr.into(), offset, from))
    })
}

/// Copies bytes from one region to another. They land in ascending order. Ranges that overlap are copied as by
/// `memmove`.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_mr_copy(
    device: *mut verbcore_device,
    from: verbcore_mr,
    from_offset: usize,
    to: verbcore_mr,
    to_offset: usize,
    length: u32,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        call.verb(device, |device| device.copy_region(Mr::from(from).slice(from_offset, length), to.into(), to_offset))
    })
}
