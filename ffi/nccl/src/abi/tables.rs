//! The exported tables, `ncclNet_v8_t` to `ncclNet_v12_t`. Each call's C signature is that of its function.

#![allow(non_upper_case_globals)]

use super::meeting::{
    accept, close_listen, close_recv, close_send, connect_v8, connect_v10, connect_v11, finalize, init_v8, init_v10,
    init_v11, listen_v8, listen_v11,
};
use super::memory::{dereg_mr, reg_mr, reg_mr_dma_buf};
use super::properties::{V8, V9, V11, V12, devices, get_properties};
use super::traffic::{iflush, irecv, irecv_v10, isend, isend_v10, test};

/// The address of a function or of the name.
type Entry = *const ();

/// NCCL looks before it makes one of these calls, or makes it only for a feature that was declared.
const ABSENT: Entry = std::ptr::null();

#[repr(C)]
struct Table<const LATER: usize> {
    name: Entry,
    init: Entry,
    devices: Entry,
    get_properties: Entry,
    listen: Entry,
    connect: Entry,
    accept: Entry,
    reg_mr: Entry,
    reg_mr_dma_buf: Entry,
    dereg_mr: Entry,
    isend: Entry,
    irecv: Entry,
    iflush: Entry,
    test: Entry,
    close_send: Entry,
    close_recv: Entry,
    close_listen: Entry,
    get_device_mr: Entry,
    irecv_consumed: Entry,
    /// `makeVDevice` since version 9, and then `finalize` and `setNetAttr` since 11.
    later: [Entry; LATER],
}

// SAFETY: it never changes, and points only to code and to a constant.
unsafe impl<const LATER: usize> Sync for Table<LATER> {}

/// Version 9's calls, which the others change.
const fn table<const LATER: usize>(get_properties: Entry, later: [Entry; LATER]) -> Table<LATER> {
    Table {
        name: c"verbcore".as_ptr().cast(),
        init: init_v8 as Entry,
        devices: devices as Entry,
        get_properties,
        listen: listen_v8 as Entry,
        connect: connect_v8 as Entry,
        accept: accept as Entry,
        reg_mr: reg_mr as Entry,
        reg_mr_dma_buf: reg_mr_dma_buf as Entry,
        dereg_mr: dereg_mr as Entry,
        isend: isend::<usize> as Entry,
        irecv: irecv::<usize> as Entry,
        iflush: iflush as Entry,
        test: test as Entry,
        close_send: close_send as Entry,
        close_recv: close_recv as Entry,
        close_listen: close_listen as Entry,
        get_device_mr: ABSENT,
        irecv_consumed: ABSENT,
        later,
    }
}

const fn table_with_contexts(get_properties: Entry) -> Table<3> {
    Table {
        init: init_v11 as Entry,
        listen: listen_v11 as Entry,
        connect: connect_v11 as Entry,
        isend: isend_v10 as Entry,
        irecv: irecv_v10 as Entry,
        ..table(get_properties, [ABSENT, finalize as Entry, ABSENT])
    }
}

#[unsafe(no_mangle)]
static ncclNetPlugin_v8: Table<0> = Table {
    isend: isend::<std::ffi::c_int> as Entry,
    irecv: irecv::<std::ffi::c_int> as Entry,
    ..table(get_properties::<V8> as Entry, [])
};

#[unsafe(no_mangle)]
static ncclNetPlugin_v9: Table<1> = table(get_properties::<V9> as Entry, [ABSENT]);

#[unsafe(no_mangle)]
static ncclNetPlugin_v10: Table<1> = Table {
    init: init_v10 as Entry,
    connect: connect_v10 as Entry,
    isend: isend_v10 as Entry,
    irecv: irecv_v10 as Entry,
    ..table(get_properties::<V9> as Entry, [ABSENT])
};

#[unsafe(no_mangle)]
static ncclNetPlugin_v11: Table<3> = table_with_contexts(get_properties::<V11> as Entry);

#[unsafe(no_mangle)]
static ncclNetPlugin_v12: Table<3> = table_with_contexts(get_properties::<V12> as Entry);
