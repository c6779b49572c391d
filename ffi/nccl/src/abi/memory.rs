//! The calls that register memory.

use std::ffi::c_int;
use std::ptr::NonNull;

use verbcore::verbs::{FileOffset, RegionSource};

use super::{Out, enter, required};
use crate::comm::no_region;
use crate::failure::{Failure, Result, Status};
use crate::nic::{Abilities, Range};
use crate::plugin::with_comm;
use crate::table::{Handle, Key};

/// `NCCL_PTR_HOST`, `NCCL_PTR_CUDA` and `NCCL_PTR_DMABUF`.
const HOST: c_int = 1;
const CUDA: c_int = 2;
const DMABUF: c_int = 4;
const NO_DESCRIPTOR: c_int = -1;

pub fn pointer_support(abilities: Abilities) -> c_int {
    HOST | if abilities.peer_memory { CUDA } else { 0 } | if abilities.dmabufs { DMABUF } else { 0 }
}

pub fn region_of(comm: Key, region: Handle) -> Option<Key> {
    let (owner, key) = region.split();
    (owner == comm).then_some(key)
}

/// # Safety
///
/// As for [`reg_mr_dma_buf`].
pub unsafe extern "C" fn reg_mr(
    comm: Handle,
    data: *mut u8,
    size: usize,
    kind: c_int,
    region: Out<'_, Handle>,
) -> Status {
    // SAFETY: the caller's promise.
    enter("regMr", || unsafe { register(comm, (data, size, kind), None, region) })
}

/// `offset` is that of the page which has `data`, as in NCCL's own transport. NCCL closes the descriptor afterwards.
///
/// # Safety
///
/// The bytes stay valid until they are deregistered or the connection is closed, and the program
/// leaves alone those of a request in flight.
pub unsafe extern "C" fn reg_mr_dma_buf(
    comm: Handle,
    data: *mut u8,
    size: usize,
    kind: c_int,
    offset: u64,
    descriptor: c_int,
    region: Out<'_, Handle>,
) -> Status {
    let offset = offset.saturating_add((data.addr() % rustix::param::page_size()) as u64);
    let file = (descriptor != NO_DESCRIPTOR).then_some(FileOffset { descriptor, offset });
    // SAFETY: the caller's promise.
    enter("regMrDmaBuf", || unsafe { register(comm, (data, size, kind), file, region) })
}

/// # Safety
///
/// As for [`reg_mr_dma_buf`].
unsafe fn register(
    comm: Handle,
    (data, size, kind): (*mut u8, usize, c_int),
    file: Option<FileOffset>,
    region: Out<'_, Handle>,
) -> Result<()> {
    let region = required(region, "mhandle")?.write(Handle::NULL);
    let Some(end) = data.addr().checked_add(size).filter(|_| isize::try_from(size).is_ok()) else {
        return Err(Failure::argument(format_args!("{size} bytes at {data:p} do not fit the address space")));
    };
    let start = (size > 0).then(|| required(NonNull::new(data), "data")).transpose()?;
    with_comm(comm.object(), None, |comm, key| {
        let abilities = comm.abilities();
        // SAFETY: the caller vouches for the bytes, and nothing here makes a reference to them. A registration outlasts
        // this handle only for others of the same bytes, or for parts of them on a NIC, which has pinned the pages.
        // Their requests name only their own bytes. None is exposed.
        let source = start.map(|start| unsafe {
            match (kind, file.filter(|_| abilities.dmabufs)) {
                (HOST | CUDA, Some(file)) => Ok(RegionSource::dmabuf(file, size)),
                (HOST, None) => Ok(RegionSource::foreign(start, size)),
                (CUDA, None) if abilities.peer_memory => Ok(RegionSource::peer(data.addr() as u64, size)),
                _ => Err(Failure::argument(format_args!(
                    "the memory has type {kind}, and the device {}",
                    abilities.describe()
                ))),
            }
        });
        let range =
            |source: &RegionSource| Range { is_gpu: !source.kind().is_cpu_accessible(), start: data.addr(), end };
        let memory = source.transpose()?.map(|source| (range(&source), source));
        comm.register(memory).map(|part| *region = Handle::of_part(key, part))
    })
}

pub extern "C" fn dereg_mr(comm: Handle, region: Handle) -> Status {
    enter("deregMr", || {
        with_comm(comm.object(), None, |comm, key| comm.deregister(region_of(key, region).ok_or_else(no_region)?))
    })
}
