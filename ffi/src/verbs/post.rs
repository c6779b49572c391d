//! Posts requests.

#[cfg(not(feature = "drivers"))]
use verbcore_core::verbs::Device;
use verbcore_core::verbs::{Payload, PostError, RecvRequest, SendRequest};

use crate::boundary::{Call, Outcome};
use crate::boundary::{enter, verbcore_error, verbcore_result};
use crate::device::{Verbs, verbcore_device};
use crate::values::handles::{verbcore_qp, verbcore_srq};
use crate::values::request::{verbcore_recv, verbcore_send};

/// A hosted device sends each batch with one system call. A microcontroller has little stack.
const BATCH: usize = if cfg!(feature = "hosted") { 16 } else { 1 };

/// Posts every request before the first that is wrong.
#[inline]
fn post<'c, C: 'c, R: Copy>(
    call: Call<'c>,
    device: *mut verbcore_device,
    (requests, count, posted): (*const C, usize, *mut usize),
    (blank, read): (R, impl Fn(&C, Call<'c>) -> Outcome<R>),
    verb: impl Fn(&mut Verbs<'_>, &[R]) -> Result<(), PostError>,
) -> Outcome {
    let (posted, mut done, mut batch) = (call.optional_out(posted, "posted")?, 0, [blank; BATCH]);
    let outcome = call.list(requests, count, "requests").and_then(|requests| {
        call.with_device(device, |device| {
            requests.chunks(BATCH).try_for_each(|chunk| {
                let mut ready = 0;
                let all_read = chunk.iter().try_for_each(|request| {
                    batch[ready] = read(request, call)?;
                    ready += 1;
                    Ok(())
                });
                let taken = verb(device, &batch[..ready]);
                done += taken.map_or_else(|refused| refused.posted, |()| ready);
                call.check(taken).and(all_read)
            })
        })
    });
    posted.put(done);
    outcome
}

/// Posts sends, in order. `posted`, unless it is NULL, gets how many will run, even after an error.
///
/// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
/// device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_post_send(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    requests: *const verbcore_send,
    count: usize,
    posted: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let kind = (SendRequest::send(0, Payload::EMPTY), verbcore_send::read);
        post(call, device, (requests, count, posted), kind, |device, batch| device.post_send(qp.into(), batch))
    })
}

/// Posts receives, in order. `posted`, unless it is NULL, gets how many will run, even after an error.
///
/// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
/// device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_qp_post_recv(
    device: *mut verbcore_device,
    qp: verbcore_qp,
    requests: *const verbcore_recv,
    count: usize,
    posted: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let kind = (RecvRequest::new(0, Payload::EMPTY), verbcore_recv::read);
        post(call, device, (requests, count, posted), kind, |device, batch| device.post_recv(qp.into(), batch))
    })
}

/// Posts receives to a shared queue, in order. `posted`, unless it is NULL, gets how many will run, even after
/// an error.
///
/// Ownership: it copies the requests, and uses their regions' bytes until they complete. Threads: as the
/// device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_srq_post_recv(
    device: *mut verbcore_device,
    srq: verbcore_srq,
    requests: *const verbcore_recv,
    count: usize,
    posted: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let kind = (RecvRequest::new(0, Payload::EMPTY), verbcore_recv::read);
        post(call, device, (requests, count, posted), kind, |device, batch| device.post_srq_recv(srq.into(), batch))
    })
}
