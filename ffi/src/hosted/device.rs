//! Opening a device, and waiting on it.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;

use verbcore::{Context, Device};

use super::handles::{Hosted, is_handle};
use super::options::verbcore_options;
use crate::boundary::result::{VERBCORE_ERROR_UNSUPPORTED, VERBCORE_NOTHING};
use crate::boundary::{Call, Outcome, enter, verbcore_error, verbcore_result};
use crate::device::verbcore_device;
use crate::values::completion::verbcore_completion;
use crate::values::event::verbcore_event;
use crate::values::handles::verbcore_cq;
use crate::verbs::cq::take_completions;

impl Hosted for Context {
    type Opaque = verbcore_device;
    const NAME: &str = "device";
}

impl Call<'_> {
    pub fn context(self, device: *mut verbcore_device) -> Outcome<Context> {
        if !device.is_null() && !is_handle(device) {
            return Err(
                self.refuse(VERBCORE_ERROR_UNSUPPORTED, &"a device in lent storage cannot be waited on; poll it")
            );
        }
        self.hosted::<Context>(device).map(|context| Context::clone(&context))
    }

    pub fn close_context(self, device: *mut verbcore_device) -> Outcome {
        self.take_back::<Context>(device).map(drop)
    }
}

/// Opens an RDMA NIC, a Thunderbolt port or the software device on a UDP socket. Posting a send starts it, and
/// polling moves packets. To meet a peer, `verbcore_peer_open_device` makes a better choice.
///
/// Ownership: the caller closes it with `verbcore_device_close`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_open(
    options: *const verbcore_options,
    device: *mut *mut verbcore_device,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (options, device) = (verbcore_options::read(call, options)?, call.out(device, "device")?);
        call.give(call.check(Context::open(&options))?).map(|handle| device.put(handle))
    })
}

/// Waits for completions. `count` gets how many it stored: 0 if `timeout` passed first. It spins for a moment,
/// and then sleeps.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_cq_wait(
    device: *mut verbcore_device,
    cq: verbcore_cq,
    timeout: u64,
    completions: *mut verbcore_completion,
    capacity: usize,
    count: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let (places, count) = (call.out_list(completions, capacity, "completions")?, call.out(count, "count")?);
        let (mut context, cq, timeout) = (call.context(device)?, cq.into(), Duration::from_nanos(timeout));
        let taken = take_completions(places, |batch, is_first| {
            if is_first { call.check(context.wait(cq, batch, timeout)) } else { call.check(context.poll_cq(cq, batch)) }
        });
        taken.map(|taken| count.put(taken))
    })
}

/// Waits for an asynchronous event, or returns `VERBCORE_NOTHING` after `timeout`.
///
/// Ownership: it keeps nothing. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_wait_event(
    device: *mut verbcore_device,
    timeout: u64,
    event: *mut verbcore_event,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let event = call.growing_out(event, "event")?;
        let found = call.check(call.context(device)?.wait_event(Duration::from_nanos(timeout)))?;
        found.map(|its| event.put(its.into())).ok_or(VERBCORE_NOTHING)
    })
}

/// For an event loop. It is readable when an event waits, so arm the queues.
///
/// On a software device with no thread it is readable when packets wait. Call `verbcore_device_progress` then, after
/// posting, and at its last deadline, and poll the queues after each call.
///
/// Ownership: the device owns the descriptor. Threads: any, and several at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_device_descriptor(
    device: *mut verbcore_device,
    descriptor: *mut c_int,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let descriptor = call.out(descriptor, "descriptor")?;
        call.context(device).map(|context| descriptor.put(context.descriptor().as_raw_fd()))
    })
}
