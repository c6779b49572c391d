//! libibverbs' C layouts, which Linux and macOS share. The names are those of `infiniband/verbs.h`.
//!
//! Structs that the library allocates are declared only as far as we read them, because their
//! mutexes differ between systems.

#![allow(missing_docs, missing_debug_implementations, non_camel_case_types)]

use core::ffi::{c_char, c_int, c_uint, c_void};

pub const IBV_TRANSPORT_IWARP: c_int = 1;
pub const IBV_TRANSPORT_UNSPECIFIED: c_int = 4;
pub const IBV_LINK_LAYER_UNSPECIFIED: u8 = 0;
pub const IBV_LINK_LAYER_ETHERNET: u8 = 2;
/// Apple's addition.
pub const IBV_LINK_LAYER_THUNDERBOLT: u8 = 100;
pub const IBV_QPF_GRH_REQUIRED: u8 = 1;

pub const IBV_PORT_INIT: c_uint = 2;
pub const IBV_PORT_ARMED: c_uint = 3;
pub const IBV_PORT_ACTIVE: c_uint = 4;
pub const IBV_PORT_ACTIVE_DEFER: c_uint = 5;

pub const IBV_QPT_RC: c_uint = 2;
pub const IBV_QPT_UC: c_uint = 3;
pub const IBV_QPT_UD: c_uint = 4;
pub const IBV_QP_STATE: c_int = 1;
pub const IBV_QP_CAP: c_int = 1 << 19;
pub const IBV_SRQ_LIMIT: c_int = 2;
pub const IBV_ACCESS_RELAXED_ORDERING: c_int = 1 << 20;

pub const IBV_WR_RDMA_WRITE: c_uint = 0;
pub const IBV_WR_RDMA_WRITE_WITH_IMM: c_uint = 1;
pub const IBV_WR_SEND: c_uint = 2;
pub const IBV_WR_SEND_WITH_IMM: c_uint = 3;
pub const IBV_WR_RDMA_READ: c_uint = 4;
pub const IBV_WR_ATOMIC_CMP_AND_SWP: c_uint = 5;
pub const IBV_WR_ATOMIC_FETCH_AND_ADD: c_uint = 6;
pub const IBV_SEND_INLINE: c_uint = 8;

pub const IBV_WC_RECV_RDMA_WITH_IMM: c_uint = 129;
pub const IBV_WC_WITH_IMM: c_uint = 2;

pub const IBV_EVENT_CQ_ERR: c_uint = 0;
pub const IBV_EVENT_QP_FATAL: c_uint = 1;
pub const IBV_EVENT_QP_REQ_ERR: c_uint = 2;
pub const IBV_EVENT_QP_ACCESS_ERR: c_uint = 3;
pub const IBV_EVENT_COMM_EST: c_uint = 4;
pub const IBV_EVENT_SQ_DRAINED: c_uint = 5;
pub const IBV_EVENT_DEVICE_FATAL: c_uint = 8;
pub const IBV_EVENT_PORT_ACTIVE: c_uint = 9;
pub const IBV_EVENT_PORT_ERR: c_uint = 10;
pub const IBV_EVENT_LID_CHANGE: c_uint = 11;
pub const IBV_EVENT_PKEY_CHANGE: c_uint = 12;
pub const IBV_EVENT_SM_CHANGE: c_uint = 13;
pub const IBV_EVENT_SRQ_ERR: c_uint = 14;
pub const IBV_EVENT_SRQ_LIMIT_REACHED: c_uint = 15;
pub const IBV_EVENT_QP_LAST_WQE_REACHED: c_uint = 16;
pub const IBV_EVENT_CLIENT_REREGISTER: c_uint = 17;
pub const IBV_EVENT_GID_CHANGE: c_uint = 18;

/// Declares structs with C's layout and public fields.
macro_rules! layouts {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

pub type PostFn<Q, W> = unsafe extern "C" fn(*mut Q, *mut W, *mut *mut W) -> c_int;

// What the library allocates.
layouts! {
    ibv_device {
        _ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64], dev_name: [c_char; 64],
        dev_path: [c_char; 256], ibdev_path: [c_char; 256],
    }
    /// The data path is not exported: C calls it through here, from inline functions.
    #[derive(Default)]
    ibv_context_ops {
        _before_poll_cq: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _before_post_srq_recv: [usize; 7],
        post_srq_recv: Option<PostFn<ibv_srq, ibv_recv_wr>>,
        _before_post_send: [usize; 4],
        post_send: Option<PostFn<ibv_qp, ibv_send_wr>>,
        post_recv: Option<PostFn<ibv_qp, ibv_recv_wr>>,
        _rest: [usize; 5],
    }
    ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int, num_comp_vectors: c_int,
    }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int }
    ibv_pd { context: *mut ibv_context }
    ibv_ah { context: *mut ibv_context }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32, lkey: u32, rkey: u32,
    }
    ibv_cq { context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void }
    ibv_srq { context: *mut ibv_context, srq_context: *mut c_void }
    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq, srq: *mut ibv_srq, handle: u32, qp_num: u32,
    }
}

// What we allocate.
layouts! {
    #[derive(Default)]
    ibv_device_attr {
        fw_ver: [[c_char; 32]; 2], node_guid: u64, sys_image_guid: u64, max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: c_int, max_qp_wr: c_int, device_cap_flags: c_uint,
        max_sge: c_int, max_sge_rd: c_int, max_cq: c_int, max_cqe: c_int, max_mr: c_int, max_pd: c_int,
        max_qp_rd_atom: c_int, max_ee_rd_atom: c_int, max_res_rd_atom: c_int, max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int, atomic_cap: c_uint, _before_max_ah: [c_int; 8], max_ah: c_int, max_fmr: c_int,
        max_map_per_fmr: c_int, max_srq: c_int, max_srq_wr: c_int, max_srq_sge: c_int, max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    /// Later versions are longer, so pass the library spare room behind it.
    #[derive(Default)]
    ibv_port_attr {
        state: c_uint, max_mtu: c_uint, active_mtu: c_uint, gid_tbl_len: c_int, port_cap_flags: u32, max_msg_sz: u32,
        bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16, lid: u16, sm_lid: u16, lmc: u8, max_vl_num: u8,
        sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8, active_speed: u8, phys_state: u8,
        link_layer: u8, flags: u8, port_cap_flags2: u16,
    }
    #[derive(Default)]
    ibv_gid { _alignment: [u64; 0], raw: [u8; 16] }
    #[derive(Default)]
    ibv_gid_entry { gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32 }
    #[derive(Default)]
    ibv_global_route { dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }
    #[derive(Default)]
    ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    #[derive(Default)]
    ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }
    #[derive(Default)]
    ibv_qp_cap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    #[derive(Default)]
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq, cap: ibv_qp_cap,
        qp_type: c_uint, sq_sig_all: c_int,
    }
    #[derive(Default)]
    ibv_qp_attr {
        qp_state: c_uint, cur_qp_state: c_uint, path_mtu: c_uint, path_mig_state: c_uint, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: c_uint, cap: ibv_qp_cap, ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8,
        rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
    ibv_sge { addr: u64, length: u32, lkey: u32 }
    ibv_send_rdma { remote_addr: u64, rkey: u32 }
    #[derive(Default)]
    ibv_send_atomic { remote_addr: u64, compare_add: u64, swap: u64, rkey: u32 }
    ibv_send_ud { ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32 }
    #[derive(Default)]
    ibv_mw_bind_info { mr: *mut ibv_mr, addr: u64, length: u64, mw_access_flags: c_uint }
    #[derive(Default)]
    ibv_send_bind_mw { mw: *mut c_void, rkey: u32, bind_info: ibv_mw_bind_info }
    #[derive(Default)]
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: c_uint, send_flags: c_uint,
        imm_data: u32, wr: ibv_send_target, remote_srqn: u32, bind_mw: ibv_send_bind_mw,
    }
    #[derive(Default)]
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    #[derive(Default)]
    ibv_wc {
        wr_id: u64, status: c_uint, opcode: c_uint, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        src_qp: u32, wc_flags: c_uint, pkey_index: u16, slid: u16, sl: u8, dlid_path_bits: u8,
    }
    ibv_async_event { element: ibv_event_element, event_type: c_uint }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union ibv_send_target {
    pub rdma: ibv_send_rdma,
    pub atomic: ibv_send_atomic,
    pub ud: ibv_send_ud,
}

impl Default for ibv_send_target {
    fn default() -> Self {
        Self { atomic: ibv_send_atomic::default() }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union ibv_event_element {
    pub cq: *mut ibv_cq,
    pub qp: *mut ibv_qp,
    pub srq: *mut ibv_srq,
    pub port_num: c_int,
}
