//! The calls that move data.

use std::ffi::c_int;

use super::memory::region_of;
use super::{Out, Unused, enter, required};
use crate::comm::{Comm, Span, no_request};
use crate::failure::{Failure, Result, Status};
use crate::link::{Direction, MOST_PARTS};
use crate::plugin::with_comm;
use crate::table::{Handle, Key};

/// A size is an `int` in version 8, and a `size_t` since.
pub trait Size: Copy + TryInto<usize> {
    const IS_VERSION_8: bool;
}

impl Size for c_int {
    const IS_VERSION_8: bool = true;
}

impl Size for usize {
    const IS_VERSION_8: bool = false;
}

fn span(comm: Key, data: *mut u8, size: impl Size, tag: c_int, region: Handle) -> Result<Span> {
    let length = size.try_into().map_err(|_| Failure::argument("a size is negative"))?;
    Ok(Span { address: data.addr(), length, tag, region: region_of(comm, region) })
}

/// # Safety
///
/// Each array is null, or has `count` elements.
unsafe fn spans<S: Size>(
    comm: Key,
    count: c_int,
    data: *const *mut u8,
    sizes: *const S,
    tags: Option<*const c_int>,
    regions: *const Handle,
) -> Result<Vec<Span>> {
    let Ok(count @ 1..=MOST_PARTS) = usize::try_from(count) else {
        return Err(Failure::argument(format_args!("a receive has 1 to {MOST_PARTS} buffers, and not {count}")));
    };
    if data.is_null() || sizes.is_null() || tags.is_some_and(<*const _>::is_null) || regions.is_null() {
        return Err(Failure::argument("one of data, sizes, tags and mhandles is null"));
    }
    // SAFETY: none is null, and the index is below `count`.
    let read = |at| unsafe {
        span(comm, *data.add(at), *sizes.add(at), tags.map_or(0, |tags| *tags.add(at)), *regions.add(at))
    };
    (0..count).map(read).collect()
}

/// Runs `start` on a connection, and gives NCCL its request, or null if it must call again.
fn post(
    comm: Handle,
    direction: Direction,
    request: Out<'_, Handle>,
    start: impl FnOnce(&mut Comm, Key) -> Result<Option<Key>>,
) -> Result<()> {
    // NCCL may have put a hint here, that it does not need the completion. It still tests the request.
    let request = required(request, "request")?.write(Handle::NULL);
    with_comm(comm.object(), Some(direction), |comm, key| {
        *request = start(comm, key)?.map_or(Handle::NULL, |started| Handle::of_part(key, started));
        Ok(())
    })
}

pub extern "C" fn isend<S: Size>(
    comm: Handle,
    data: *mut u8,
    size: S,
    tag: c_int,
    region: Handle,
    request: Out<'_, Handle>,
) -> Status {
    // With version 8, NCCL offers a user's registered buffer whole, however little the receive takes. It learns from
    // `test` how much has gone, and sends the rest next.
    let start = |comm: &mut Comm, key| comm.send(span(key, data, size, tag, region)?, S::IS_VERSION_8);
    enter("isend", || post(comm, Direction::Send, request, start))
}

pub extern "C" fn isend_v10(
    comm: Handle,
    data: *mut u8,
    size: usize,
    tag: c_int,
    region: Handle,
    _profiled: Unused,
    request: Out<'_, Handle>,
) -> Status {
    isend(comm, data, size, tag, region, request)
}

/// # Safety
///
/// Each array is null, or has `count` elements.
pub unsafe extern "C" fn irecv<S: Size>(
    comm: Handle,
    count: c_int,
    data: *const *mut u8,
    sizes: *const S,
    tags: *const c_int,
    regions: *const Handle,
    request: Out<'_, Handle>,
) -> Status {
    // SAFETY: the caller's promise.
    let start = |comm: &mut Comm, key| comm.receive(&unsafe { spans(key, count, data, sizes, Some(tags), regions) }?);
    enter("irecv", || post(comm, Direction::Receive, request, start))
}

pub unsafe extern "C" fn irecv_v10(
    comm: Handle,
    count: c_int,
    data: *const *mut u8,
    sizes: *const usize,
    tags: *const c_int,
    regions: *const Handle,
    _profiled: Unused,
    request: Out<'_, Handle>,
) -> Status {
    // SAFETY: the arrays are the same.
    unsafe { irecv(comm, count, data, sizes, tags, regions, request) }
}

/// A null request says that the bytes are up to date already, as those in host memory are.
///
/// # Safety
///
/// As for [`irecv`].
pub unsafe extern "C" fn iflush(
    comm: Handle,
    count: c_int,
    data: *const *mut u8,
    sizes: *const c_int,
    regions: *const Handle,
    request: Out<'_, Handle>,
) -> Status {
    // SAFETY: the caller's promise.
    let start = |comm: &mut Comm, key| comm.flush(&unsafe { spans(key, count, data, sizes, None, regions) }?);
    enter("iflush", || post(comm, Direction::Receive, request, start))
}

/// # Safety
///
/// `sizes` is null, or has an element for each buffer of the request.
pub unsafe extern "C" fn test(request: Handle, done: Out<'_, c_int>, sizes: *mut c_int) -> Status {
    enter("test", || {
        let (done, (comm, key)) = (required(done, "done")?.write(0), request.split());
        let outcome = with_comm(Some(comm), None, |comm, _| Ok(comm.test(key))).map_err(|_| no_request())?;
        let Some(moved) = outcome? else { return Ok(()) };
        *done = 1;
        for (index, size) in moved.enumerate().filter(|_| !sizes.is_null()) {
            // SAFETY: there is one size for each buffer.
            unsafe { sizes.add(index).write(size.try_into().unwrap_or(c_int::MAX)) };
        }
        Ok(())
    })
}
