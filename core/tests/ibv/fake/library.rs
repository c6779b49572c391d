//! The fake library's C functions. Each may assume what libibverbs assumes of its arguments.

#![allow(unsafe_op_in_unsafe_fn)]

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{self, NonNull};

use verbcore_core::ibv::sys::*;
use verbcore_core::ibv::{Driver, Functions};

use super::{EAGAIN, EBADF, EINVAL, ENOMEM, EOPNOTSUPP, Posted, with};

thread_local!(static ERRNO: Cell<c_int> = const { Cell::new(0) });

/// Records a call, and returns the number with which it fails, or 0.
fn call(name: &'static str) -> c_int {
    with(|state| {
        state.calls.push(name);
        state.failing.get(name).copied().unwrap_or(0)
    })
}

fn minus_one(code: c_int) -> c_int {
    ERRNO.set(code);
    -1
}

/// `T` is a C struct, of which zero is a value.
unsafe fn create<T>(name: &'static str, fill: impl FnOnce(*mut T)) -> *mut T {
    ERRNO.set(call(name));
    if with(|state| state.failing.contains_key(name)) {
        return ptr::null_mut();
    }
    let object = Box::into_raw(Box::new(std::mem::zeroed::<T>()));
    with(|state| state.live.push(object.cast()));
    fill(object);
    object
}

macro_rules! destructors {
    ($($name:ident: $object:ty,)*) => {$(
        unsafe extern "C" fn $name(object: *mut $object) -> c_int {
            let code = call(stringify!($name));
            if code == 0 {
                with(|state| {
                    assert_eq!(state.unacknowledged, 0, "the real call would wait for ever");
                    let place = state.live.iter().position(|live| *live == object.cast());
                    state.live.remove(place.expect("it is destroyed once"));
                });
                drop(Box::from_raw(object));
            }
            code
        }
    )*};
}

destructors! {
    close_device: ibv_context,
    destroy_channel: ibv_comp_channel,
    dealloc_pd: ibv_pd,
    dereg_mr: ibv_mr,
    destroy_cq: ibv_cq,
    destroy_srq: ibv_srq,
    destroy_qp: ibv_qp,
    destroy_ah: ibv_ah,
}

unsafe extern "C" fn errno_location() -> *mut c_int {
    ERRNO.with(Cell::as_ptr)
}

unsafe extern "C" fn get_device_list(_: *mut c_int) -> *mut *mut ibv_device {
    unreachable!("only a shim lists devices")
}

unsafe extern "C" fn free_device_list(_: *mut *mut ibv_device) {
    unreachable!("only a shim lists devices")
}

unsafe extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    let ops = ibv_context_ops {
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_srq_recv: Some(post_recv),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        ..ibv_context_ops::default()
    };
    let num_comp_vectors = with(|state| state.completion_vectors);
    create("open_device", |context| *context = ibv_context { device, ops, cmd_fd: 3, async_fd: 4, num_comp_vectors })
}

unsafe extern "C" fn query_device(_: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int {
    let attr = &mut *attr;
    (attr.node_guid, attr.phys_port_cnt, attr.atomic_cap) = (0x0102_0304_0506_0708u64.to_be(), 1, 1);
    (attr.max_pd, attr.max_mr, attr.max_cq, attr.max_srq, attr.max_qp, attr.max_ah) = (3, 999, 999, 999, 999, 999);
    (attr.max_qp_wr, attr.max_cqe, attr.max_sge) = (500, 1000, 64);
    (attr.max_qp_rd_atom, attr.max_qp_init_rd_atom) = (16, 1000);
    attr.vendor_id = with(|state| state.vendor_id);
    call("query_device")
}

unsafe extern "C" fn query_port(_: *mut ibv_context, _: u8, attr: *mut ibv_port_attr) -> c_int {
    *attr = with(|state| state.port);
    call("query_port")
}

unsafe extern "C" fn query_pkey(_: *mut ibv_context, _: u8, index: c_int, key: *mut u16) -> c_int {
    *key = [0x8001u16, 0x8000][index as usize].to_be();
    call("query_pkey")
}

unsafe extern "C" fn create_channel(_: *mut ibv_context) -> *mut ibv_comp_channel {
    create("create_channel", |channel: *mut ibv_comp_channel| (*channel).fd = 5)
}

unsafe extern "C" fn alloc_pd(_: *mut ibv_context) -> *mut ibv_pd {
    create("alloc_pd", drop)
}

unsafe extern "C" fn reg_mr(_: *mut ibv_pd, start: *mut c_void, _: usize, access: c_int) -> *mut ibv_mr {
    let key = with(|state| state.next_rkey.take()).unwrap_or(0x22);
    with(|state| (state.address, state.access) = (start.addr(), access));
    create("reg_mr", |mr: *mut ibv_mr| ((*mr).lkey, (*mr).rkey) = (0x11, key))
}

unsafe extern "C" fn reg_mr_iova(_: *mut ibv_pd, _: *mut c_void, _: usize, iova: u64, access: c_int) -> *mut ibv_mr {
    with(|state| (state.iova, state.access) = (Some(iova), access));
    create("reg_mr_iova", |mr: *mut ibv_mr| ((*mr).lkey, (*mr).rkey) = (0x33, 0x44))
}

unsafe extern "C" fn reg_mr_iova2(
    _: *mut ibv_pd,
    start: *mut c_void,
    _: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    with(|state| (state.address, state.iova, state.access) = (start.addr(), Some(iova), access));
    create("reg_mr_iova2", drop)
}

unsafe extern "C" fn reg_dmabuf_mr(
    _: *mut ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    descriptor: c_int,
    access: c_int,
) -> *mut ibv_mr {
    if descriptor < 0 {
        ERRNO.set(if with(|state| state.lacks_dmabufs) { EOPNOTSUPP } else { EBADF });
        return ptr::null_mut();
    }
    with(|state| (state.dmabuf, state.iova, state.access) = (Some((descriptor, offset, length)), Some(iova), access));
    create("reg_dmabuf_mr", |mr: *mut ibv_mr| ((*mr).lkey, (*mr).rkey) = (0x55, 0x66))
}

unsafe extern "C" fn create_cq(
    _: *mut ibv_context,
    _: c_int,
    tag: *mut c_void,
    _: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    with(|state| state.vectors.push(vector));
    create("create_cq", |cq: *mut ibv_cq| {
        (*cq).cq_context = tag;
        with(|state| state.cqs.push(cq));
    })
}

unsafe extern "C" fn create_srq(_: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    create("create_srq", |srq: *mut ibv_srq| {
        (*srq).srq_context = (*init).srq_context;
        with(|state| state.srqs.push(srq));
    })
}

unsafe extern "C" fn modify_srq(_: *mut ibv_srq, _: *mut ibv_srq_attr, _: c_int) -> c_int {
    call("modify_srq")
}

unsafe extern "C" fn create_ah(_: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    create("create_ah", |_| with(|state| state.ah = Some(*attr)))
}

unsafe extern "C" fn create_qp(_: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let granted = &mut (*init).cap.max_inline_data;
    *granted = with(|state| state.lowers_inline_to).unwrap_or(u32::MAX).min(*granted);
    let init = *init;
    assert_eq!(init.sq_sig_all, 0, "mlx5 would copy the answers to short READs with the processor");
    let too_large = init.cap.max_inline_data > with(|state| state.max_inline);
    if too_large || (init.qp_type == IBV_QPT_UC && with(|state| state.lacks_uc)) {
        if !with(|state| state.refuses_silently) {
            ERRNO.set(if too_large { EINVAL } else { EOPNOTSUPP });
        }
        return ptr::null_mut();
    }
    create("create_qp", |qp: *mut ibv_qp| {
        with(|state| {
            state.qps.push(qp);
            ((*qp).qp_context, (*qp).qp_num) = (init.qp_context, 100 + state.live.len() as u32);
            state.qp_states.insert((*qp).qp_num, 0);
        })
    })
}

unsafe extern "C" fn modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    let code = call("modify_qp");
    if code == 0 {
        with(|state| {
            state.qp_states.insert((*qp).qp_num, (*attr).qp_state);
            state.modified = Some((*attr, mask));
        });
    }
    code
}

unsafe extern "C" fn query_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, _: c_int, _: *mut ibv_qp_init_attr) -> c_int {
    (*attr).qp_state = with(|state| state.qp_states[&(*qp).qp_num]);
    call("query_qp")
}

/// Takes a request if there is room. Like Apple's, it returns a negative number.
unsafe fn take<W>(request: *mut W, posted: Posted, list: *mut ibv_sge, count: c_int, bad: *mut *mut W) -> c_int {
    let entries = (0..count as usize).map(|index| *list.add(index)).map(|sge| (sge.addr, sge.length, sge.lkey));
    with(|state| {
        if state.room == Some(state.posted.len()) {
            if !state.posts_singly {
                *bad = request;
            }
            return -ENOMEM;
        }
        if posted.flags & IBV_SEND_INLINE != 0 {
            assert!(!state.ignores_inline, "the NIC would get an address with no key");
            if state.lowers_inline_to.is_some_and(|most| (*list).length > most) {
                *bad = request;
                return EINVAL;
            }
        }
        state.posted.push(Posted { entries: entries.collect(), ..posted });
        0
    })
}

unsafe extern "C" fn post_send(_: *mut ibv_qp, mut next: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int {
    let (doorbell, mut code) = (call("post_send"), 0);
    while code == 0 && !next.is_null() {
        let ibv_send_wr { wr_id: id, opcode, send_flags: flags, imm_data, wr, sg_list, num_sge, .. } = *next;
        let target = match opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => vec![wr.ud.remote_qpn.into(), wr.ud.remote_qkey.into()],
            IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => {
                vec![wr.atomic.remote_addr, wr.atomic.rkey.into(), wr.atomic.compare_add, wr.atomic.swap]
            }
            _ => vec![wr.rdma.remote_addr, wr.rdma.rkey.into()],
        };
        let posted = Posted { id, opcode, flags, immediate: imm_data.to_ne_bytes(), target, entries: Vec::new() };
        (code, next) = (take(next, posted, sg_list, num_sge, bad), (*next).next);
    }
    if code == 0 { doorbell } else { code }
}

unsafe extern "C" fn post_recv<Q>(_: *mut Q, mut next: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int {
    let mut code = call("post_recv");
    while code == 0 && !next.is_null() {
        let posted = Posted { id: (*next).wr_id, ..Posted::default() };
        (code, next) = (take(next, posted, (*next).sg_list, (*next).num_sge, bad), (*next).next);
    }
    code
}

unsafe extern "C" fn poll_cq(_: *mut ibv_cq, room: c_int, into: *mut ibv_wc) -> c_int {
    if call("poll_cq") != 0 {
        return -2;
    }
    with(|state| {
        let count = state.completions.len().min(room as usize);
        state.completions.drain(..count).enumerate().for_each(|(index, completion)| *into.add(index) = completion);
        count as c_int
    })
}

unsafe extern "C" fn req_notify_cq(_: *mut ibv_cq, solicited_only: c_int) -> c_int {
    with(|state| state.armings.push(solicited_only));
    call("req_notify_cq")
}

unsafe extern "C" fn get_cq_event(_: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, tag: *mut *mut c_void) -> c_int {
    let failure = Some(call("get_cq_event")).filter(|code| *code != 0);
    let Some(fired) = with(|state| state.fired.pop_front()) else { return minus_one(failure.unwrap_or(EAGAIN)) };
    (*cq, *tag) = (fired, (*fired).cq_context);
    with(|state| state.unacknowledged += 1);
    0
}

unsafe extern "C" fn ack_cq_events(_: *mut ibv_cq, count: c_uint) {
    with(|state| state.unacknowledged -= count);
}

unsafe extern "C" fn get_async_event(_: *mut ibv_context, into: *mut ibv_async_event) -> c_int {
    let failure = Some(call("get_async_event")).filter(|code| *code != 0);
    let Some(event) = with(|state| state.events.pop_front()) else { return minus_one(failure.unwrap_or(EAGAIN)) };
    *into = event;
    with(|state| state.unacknowledged += 1);
    0
}

unsafe extern "C" fn ack_async_event(_: *mut ibv_async_event) {
    with(|state| state.unacknowledged -= 1);
}

unsafe extern "C" fn query_qp_data_in_order(_: *mut ibv_qp, opcode: c_uint, flags: u32) -> c_int {
    with(|state| c_int::from(state.ordered_opcode == Some(opcode) && flags == 0))
}

pub fn functions() -> Functions {
    Functions {
        errno_location,
        ibv_get_device_list: get_device_list,
        ibv_free_device_list: free_device_list,
        ibv_open_device: open_device,
        ibv_close_device: close_device,
        ibv_query_device: query_device,
        ibv_query_port: query_port,
        ibv_query_pkey: query_pkey,
        ibv_alloc_pd: alloc_pd,
        ibv_dealloc_pd: dealloc_pd,
        ibv_reg_mr: reg_mr,
        ibv_dereg_mr: dereg_mr,
        ibv_create_cq: create_cq,
        ibv_destroy_cq: destroy_cq,
        ibv_create_qp: create_qp,
        ibv_destroy_qp: destroy_qp,
        ibv_modify_qp: modify_qp,
        ibv_query_qp: query_qp,
        ibv_reg_mr_iova: Some(reg_mr_iova),
        ibv_reg_mr_iova2: Some(reg_mr_iova2),
        ibv_reg_dmabuf_mr: Some(reg_dmabuf_mr),
        ibv_create_srq: Some(create_srq),
        ibv_destroy_srq: Some(destroy_srq),
        ibv_modify_srq: Some(modify_srq),
        ibv_create_ah: Some(create_ah),
        ibv_destroy_ah: Some(destroy_ah),
        ibv_create_comp_channel: Some(create_channel),
        ibv_destroy_comp_channel: Some(destroy_channel),
        ibv_get_cq_event: Some(get_cq_event),
        ibv_ack_cq_events: Some(ack_cq_events),
        ibv_get_async_event: Some(get_async_event),
        ibv_ack_async_event: Some(ack_async_event),
        ibv_query_qp_data_in_order: Some(query_qp_data_in_order),
    }
}

/// `functions` are this library's, perhaps with some left out.
pub fn driver(functions: Functions) -> Driver {
    // SAFETY: zero is a value of the struct, which is leaked. The context is new, and the driver's alone.
    unsafe {
        let device = Box::leak(Box::new(std::mem::zeroed::<ibv_device>()));
        device.name[..5].copy_from_slice(&b"fake0".map(|byte| byte as _));
        device.transport_type = with(|state| state.transport_type);
        Driver::new(functions, NonNull::new(open_device(device)).unwrap())
    }
}
