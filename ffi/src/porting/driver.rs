//! A device over a vendor's table of verbs.

use core::ffi::{c_char, c_void};

use verbcore_core::vendor::{self, Hardware, VendorDevice};
use verbcore_core::verbs::Features;

use super::hardware::CHardware;
use crate::boundary::{Call, Lent, Outcome, Storage, enter, verbcore_error, verbcore_result};
use crate::device::{LentDevice, verbcore_device};
use crate::values::address::{verbcore_path, verbcore_remote};
use crate::values::attrs::verbcore_qp_attrs;
use crate::values::completion::verbcore_completion;
use crate::values::event::verbcore_event;
use crate::values::handles::{verbcore_ah, verbcore_cq, verbcore_mr, verbcore_pd, verbcore_qp, verbcore_srq};
use crate::values::info::verbcore_device_info;
use crate::values::port::{verbcore_gid_entry, verbcore_port};
use crate::values::request::{verbcore_recv, verbcore_send, verbcore_sge};
use crate::values::spec::{verbcore_qp_spec, verbcore_srq_spec};

type Vendor = VendorDevice<'static, CHardware>;

/// The driver of an RDMA device. No callback may block, and one that fails must change nothing. Pointers
/// that it is given are valid only during the call, except for registered memory. Any result but `VERBCORE_OK` is a
/// failure, except `VERBCORE_NOTHING` from the three that look for something.
///
/// Each object comes with its handle, whose `index` is below the limit in `info`, so a driver can keep its
/// objects in arrays. It never sees a stale handle, a range outside its region, a missing local right, a
/// size above its limits or an illegal transition, and it is never asked to destroy an object that another
/// object uses. The peers' keys and ranges are the hardware's to check.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_driver {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// Passed to each callback.
    pub context: *mut c_void,
    /// What the device is. Its limits size the storage.
    pub info: *const verbcore_device_info,
    /// If it differs between devices, the handles of one are stale on the other. It need not be secret.
    pub seed: u32,
    /// The state of a port now. `port->size` is set, and the rest is 0.
    pub query_port:
        Option<unsafe extern "C" fn(context: *mut c_void, number: u8, port: *mut verbcore_port) -> verbcore_result>,
    /// One slot of a port's GID table, or `VERBCORE_NOTHING`. `entry` is all 0, but for its index.
    pub query_gid: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            port: u8,
            index: u8,
            entry: *mut verbcore_gid_entry,
        ) -> verbcore_result,
    >,
    /// Optional.
    pub pd_create: Option<unsafe extern "C" fn(context: *mut c_void, pd: verbcore_pd) -> verbcore_result>,
    /// Optional.
    pub pd_destroy: Option<unsafe extern "C" fn(context: *mut c_void, pd: verbcore_pd) -> verbcore_result>,
    /// Maps the memory, and says what a peer calls its first byte.
    pub mr_register: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            mr: verbcore_mr,
            pd: verbcore_pd,
            start: *mut c_void,
            length: usize,
            access: u32,
            remote: *mut verbcore_remote,
        ) -> verbcore_result,
    >,
    /// Requests may still name the region. Either they fail without touching it, or this returns
    /// `VERBCORE_ERROR_IN_USE`.
    pub mr_deregister: Option<unsafe extern "C" fn(context: *mut c_void, mr: verbcore_mr) -> verbcore_result>,
    /// Creates a queue that holds at least `depth` completions.
    pub cq_create: Option<unsafe extern "C" fn(context: *mut c_void, cq: verbcore_cq, depth: u32) -> verbcore_result>,
    /// Optional.
    pub cq_destroy: Option<unsafe extern "C" fn(context: *mut c_void, cq: verbcore_cq) -> verbcore_result>,
    /// Takes the oldest completion, or returns `VERBCORE_NOTHING`. `completion` is all 0. After an overflow,
    /// once the queue is empty, it returns `VERBCORE_ERROR_OVERRUN`.
    pub cq_poll: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            cq: verbcore_cq,
            completion: *mut verbcore_completion,
        ) -> verbcore_result,
    >,
    /// Optional.
    pub cq_arm:
        Option<unsafe extern "C" fn(context: *mut c_void, cq: verbcore_cq, solicited_only: bool) -> verbcore_result>,
    /// It comes with `VERBCORE_FEATURE_SRQ`.
    pub srq_create: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            srq: verbcore_srq,
            spec: *const verbcore_srq_spec,
        ) -> verbcore_result,
    >,
    /// It comes with `VERBCORE_FEATURE_SRQ`.
    pub srq_destroy: Option<unsafe extern "C" fn(context: *mut c_void, srq: verbcore_srq) -> verbcore_result>,
    /// Queues a receive, or returns `VERBCORE_ERROR_FULL`. It comes with `VERBCORE_FEATURE_SRQ`.
    pub srq_post_recv: Option<
        unsafe extern "C" fn(context: *mut c_void, srq: verbcore_srq, request: *const verbcore_recv) -> verbcore_result,
    >,
    /// Optional.
    pub srq_arm: Option<unsafe extern "C" fn(context: *mut c_void, srq: verbcore_srq, limit: u32) -> verbcore_result>,
    /// It comes with `VERBCORE_FEATURE_UD`.
    pub ah_create: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            ah: verbcore_ah,
            pd: verbcore_pd,
            path: *const verbcore_path,
        ) -> verbcore_result,
    >,
    /// Optional. A queued send may still name it, so copy its path when the send is posted.
    pub ah_destroy: Option<unsafe extern "C" fn(context: *mut c_void, ah: verbcore_ah) -> verbcore_result>,
    /// Creates a queue pair in RESET, and gives it a number of 24 bits. The defaults in `spec` are filled in.
    /// It has no shared queue if `spec->srq.generation` is 0.
    pub qp_create: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            qp: verbcore_qp,
            spec: *const verbcore_qp_spec,
            qpn: *mut u32,
        ) -> verbcore_result,
    >,
    /// Its requests do not complete.
    pub qp_destroy: Option<unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp) -> verbcore_result>,
    /// Takes a legal step. `attrs->state` is always set.
    pub qp_modify: Option<
        unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp, attrs: *const verbcore_qp_attrs) -> verbcore_result,
    >,
    /// The `VERBCORE_QP_*` now, which a failure may have changed.
    pub qp_state:
        Option<unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp, state: *mut u32) -> verbcore_result>,
    /// Queues a send, or returns `VERBCORE_ERROR_FULL`. In SQE and ERR it completes as flushed.
    pub qp_post_send: Option<
        unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp, request: *const verbcore_send) -> verbcore_result,
    >,
    /// Queues a receive, or returns `VERBCORE_ERROR_FULL`. In ERR it completes as flushed.
    pub qp_post_recv: Option<
        unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp, request: *const verbcore_recv) -> verbcore_result,
    >,
    /// Takes the next event, or returns `VERBCORE_NOTHING`. `event->size` is set, and the rest is 0. It comes with
    /// `cq_arm`, with shared queues and with SQD.
    pub poll_event: Option<unsafe extern "C" fn(context: *mut c_void, event: *mut verbcore_event) -> verbcore_result>,
    /// Optional. It follows each batch of sends, for a driver that rings its doorbell once.
    pub qp_start_sends: Option<unsafe extern "C" fn(context: *mut c_void, qp: verbcore_qp)>,
    /// Optional. It runs in `verbcore_device_progress`, and returns that call's deadline.
    pub progress: Option<unsafe extern "C" fn(context: *mut c_void, now: u64) -> u64>,
    /// Optional, for hardware whose DMA does not see the cache. It comes before each copy out of a region, to
    /// invalidate, and with `for_hardware` after each copy into one, to clean.
    pub synchronise: Option<unsafe extern "C" fn(context: *mut c_void, range: *const verbcore_sge, for_hardware: bool)>,
    /// Optional. It follows a failure, and returns static UTF-8 with the cause and the cure, or NULL.
    pub explain: Option<unsafe extern "C" fn(context: *mut c_void, code: verbcore_result) -> *const c_char>,
}
growing!(verbcore_driver: explain);

fn read(call: Call<'_>, driver: *const verbcore_driver) -> Outcome<(CHardware, usize)> {
    let table = call.growing(driver, "driver")?;
    let hardware = CHardware { info: call.growing(table.info, "driver->info")?.into(), table, garbled: None };
    let capabilities = hardware.info().capabilities;
    macro_rules! require {
        ($is_needed:expr; $($name:ident),*) => {$(
            if $is_needed && table.$name.is_none() {
                return call.check(Err(concat!("driver->", stringify!($name), " is not set")));
            }
        )*};
    }
    require!(true; query_port, query_gid, mr_register, mr_deregister, cq_create, cq_poll);
    require!(true; qp_create, qp_destroy, qp_modify, qp_state, qp_post_send, qp_post_recv);
    require!(capabilities.features.contains(Features::SRQ); srq_create, srq_destroy, srq_post_recv);
    require!(capabilities.features.contains(Features::UD); ah_create);
    require!(table.cq_arm.is_some() || capabilities.features.contains(Features::SRQ); poll_event);
    let fixed = Storage::room_for::<Lent<LentDevice>>(1) + Storage::room_for::<Vendor>(1);
    Ok((hardware, Storage::total(&[fixed, vendor::storage_size(&capabilities)])))
}

/// The bytes of storage that `verbcore_driver_open` needs, at any alignment.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_driver_storage_size(
    driver: *const verbcore_driver,
    size: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let size = call.out(size, "size")?;
        read(call, driver).map(|(_, needed)| size.put(needed))
    })
}

/// Opens a device on a driver of your own.
///
/// Ownership: it copies `driver`. The caller lends the storage and the driver's context until
/// `verbcore_device_close`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_driver_open(
    storage: *mut c_void,
    storage_size: usize,
    driver: *const verbcore_driver,
    device: *mut *mut verbcore_device,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let ((hardware, needed), device) = (read(call, driver)?, call.out(device, "device")?);
        let mut storage = call.storage(storage, storage_size, needed)?;
        let (place, seed) = (storage.one()?, hardware.table.seed);
        let tables = storage.take(vendor::storage_size(&hardware.info.capabilities), 1)?;
        let vendor = storage.one()?.write(call.check(Vendor::new(tables, hardware, seed))?);
        device.put(Lent::open(place, LentDevice::new(vendor)));
        Ok(())
    })
}
