//! The calls that register memory and move data.

use std::ffi::c_int;
use std::ptr::NonNull;

use verbcore::verbs::Memory;

use super::properties::HOST_MEMORY;
use super::{Out, Unused, enter, required};
use crate::comm::{Comm, Direction, MOST_PARTS, Span, no_region, no_request};
use crate::failure::{Failure, Result, Status};
use crate::plugin::with_comm;
use crate::table::{Handle, Key};

/// A size is an `int` in version 8, and a `size_t` since.
pub trait Size: Copy + TryInto<usize> {}

impl Size for c_int {}

impl Size for usize {}

fn region_of(comm: Key, region: Handle) -> Option<Key> {
    let (owner, key) = region.split();
    (owner == comm).then_some(key)
}

fn span(comm: Key, data: *mut u8, size: impl Size, tag: c_int, region: Handle) -> Result<Span> {
    let length = size.try_into().map_err(|_| Failure::argument("a size is negative"))?;
    Ok(Span { address: data.addr(), length, tag, region: region_of(comm, region) })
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

/// # Safety
///
/// The bytes stay valid until they are deregistered or the connection is closed, and the program
/// leaves alone those of a request in flight.
pub unsafe extern "C" fn reg_mr(
    comm: Handle,
    data: *mut u8,
    size: usize,
    kind: c_int,
    region: Out<'_, Handle>,
) -> Status {
    enter("regMr", || {
        let region = required(region, "mhandle")?.write(Handle::NULL);
        if kind != HOST_MEMORY {
            return Err(Failure::argument(format_args!(
                "the memory has type {kind}, and only host memory is supported"
            )));
        }
        if isize::try_from(size).is_err() || data.addr().checked_add(size).is_none() {
            return Err(Failure::argument(format_args!("{size} bytes at {data:p} do not fit the address space")));
        }
        let start = (size > 0).then(|| required(NonNull::new(data), "data")).transpose()?;
        // SAFETY: the caller vouches for the bytes. Nothing here makes a slice of them, or frees them.
        let memory = start.map(|start| unsafe { Memory::from_raw(start, size, None) });
        with_comm(comm.object(), None, |comm, key| {
            comm.register(memory).map(|part| *region = Handle::of_part(key, part))
        })
    })
}

pub extern "C" fn dereg_mr(comm: Handle, region: Handle) -> Status {
    enter("deregMr", || {
        with_comm(comm.object(), None, |comm, key| comm.deregister(region_of(key, region).ok_or_else(no_region)?))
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
    enter("isend", || post(comm, Direction::Send, request, |comm, key| comm.send(span(key, data, size, tag, region)?)))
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
    let start = |comm: &mut Comm, key| {
        let Ok(count @ 1..=MOST_PARTS) = usize::try_from(count) else {
            return Err(Failure::argument(format_args!("a receive has 1 to {MOST_PARTS} buffers, and not {count}")));
        };
        if data.is_null() || sizes.is_null() || tags.is_null() || regions.is_null() {
            return Err(Failure::argument("one of data, sizes, tags and mhandles is null"));
        }
        // SAFETY: none is null, and the index is below `count`.
        let read = |at| unsafe { span(key, *data.add(at), *sizes.add(at), *tags.add(at), *regions.add(at)) };
        comm.receive(&(0..count).map(read).collect::<Result<Vec<_>>>()?)
    };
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

/// Host memory is up to date when a receive completes, and a null request says so.
pub extern "C" fn iflush(comm: Handle, _: c_int, _: Unused, _: Unused, _: Unused, request: Out<'_, Handle>) -> Status {
    enter("iflush", || post(comm, Direction::Receive, request, |_, _| Ok(None)))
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
