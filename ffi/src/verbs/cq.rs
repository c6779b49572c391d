//! Completion queues.

use core::mem::MaybeUninit;

use verbcore_core::verbs::{Completion, Notify, Status};

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;

use crate::boundary::Outcome;
use crate::boundary::result::VERBCORE_ERROR_DEVICE;
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::completion::verbcore_completion;
use crate::values::handles::verbcore_cq;

/// A microcontroller has little stack.
const BATCH: usize = if cfg!(feature = "hosted") { 16 } else { 1 };

/// Converts what `poll` gives, batch by batch. It learns whether the batch is the first.
#[inline]
pub fn take_completions(
    places: &mut [MaybeUninit<verbcore_completion>],
    mut poll: impl FnMut(&mut [Completion], bool) -> Outcome<usize>,
) -> Outcome<usize> {
    let (mut batch, mut total) = ([Completion::default(); BATCH], 0);
    loop {
        let wanted = (places.len() - total).min(BATCH);
        let count = match poll(&mut batch[..wanted], total == 0) {
            // The completions so far must not be lost. The next poll meets the failure again.
            Err(_) if total > 0 => 0,
            polled => polled?,
        };
        places[total..].iter_mut().zip(&batch[..count]).for_each(|(place, its)| _ = place.write(its.into()));
        total += count;
        if count < BATCH || total == places.len() {
            return Ok(total);
        }
    }
}

/// Creates a completion queue that holds at least `depth` completions.
///
/// Ownership: the device owns it until it is destroyed. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cq_create(
    device: *mut verbcore_device,
    depth: u32,
    cq: *mut verbcore_cq,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let cq = call.out(cq, "cq")?;
        call.verb(device, |device| device.create_cq(depth)).map(|its| cq.put(its.into()))
    })
}

/// Destroys a completion queue that no queue pair uses, with what it holds.
///
/// Ownership: the handle is stale afterwards. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cq_destroy(
    device: *mut verbcore_device,
    cq: verbcore_cq,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| call.verb(device, |device| device.destroy_cq(cq.into())))
}

/// Moves the oldest completions into `completions`. `count` gets how many, which may be 0.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cq_poll(
    device: *mut verbcore_device,
    cq: verbcore_cq,
    completions: *mut verbcore_completion,
    capacity: usize,
    count: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (places, count) = (call.out_list(completions, capacity, "completions")?, call.out(count, "count")?);
        let taken = call.with_device(device, |device| {
            take_completions(places, |batch, _| call.check(device.poll_cq(cq.into(), batch)))
        });
        taken.map(|taken| count.put(taken))
    })
}

/// Asks for one `VERBCORE_EVENT_COMPLETION`: for the next completion, or with `solicited_only` for the next
/// that failed or was solicited. Those already queued raise none, so poll afterwards.
///
/// Ownership: it keeps nothing. Threads: as the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cq_arm(
    device: *mut verbcore_device,
    cq: verbcore_cq,
    solicited_only: bool,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let notify = if solicited_only { Notify::Solicited } else { Notify::Any };
        call.verb(device, |device| device.arm_cq(cq.into(), notify))
    })
}

/// Turns a completion's status into a result. A failure is `VERBCORE_ERROR_DEVICE`, with its cause and its cure
/// in `error`.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_status_check(status: u8, error: *mut verbcore_error) -> verbcore_result {
    enter(error, |call| match Status::from_code(status) {
        Status::Success => Ok(()),
        failure => Err(call.refuse(VERBCORE_ERROR_DEVICE, &failure)),
    })
}
