//! What a program passes in, and its constants.

use std::ffi::{c_int, c_uint, c_void};

use super::objects::{CompletionChannel, CompletionQueue, Domain, Region, SharedQueue, Window};
use super::sys::{ibv_device_attr, ibv_qp_cap, ibv_sge, ibv_srq_attr};
use crate::boundary::Ptr;

pub const IBV_WR_LOCAL_INV: c_uint = 7;
pub const IBV_WR_BIND_MW: c_uint = 8;
pub const IBV_WR_SEND_WITH_INV: c_uint = 9;

pub const IBV_ACCESS_MW_BIND: c_uint = 1 << 4;
pub const IBV_ACCESS_ZERO_BASED: c_uint = 1 << 5;

pub const IBV_WC_GRH: c_uint = 1;
pub const IBV_WC_WITH_INV: c_uint = 1 << 3;

pub const IBV_QP_INIT_ATTR_PD: u32 = 1;
pub const IBV_SRQ_INIT_ATTR_PD: u32 = 1 << 1;

/// `ibv_mw_bind_info`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct BindInfo {
    pub mr: Ptr<Region>,
    pub addr: u64,
    pub length: u64,
    pub mw_access_flags: c_uint,
}

/// `ibv_mw_bind`
#[repr(C)]
pub struct WindowBind {
    pub wr_id: u64,
    pub send_flags: c_uint,
    pub bind_info: BindInfo,
}

/// The union `wr` of a send request.
#[derive(Default)]
#[repr(C)]
pub struct Target {
    /// The remote address, or UD's address handle.
    pub first: u64,
    /// The rkey, or UD's QPN and Q_Key, or an atomic's first operand.
    pub second: [u32; 2],
    pub swap: u64,
    pub atomic_rkey: u32,
}

/// `ibv_send_wr`
#[derive(Default)]
#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: Ptr<SendWr>,
    pub sg_list: Ptr<ibv_sge>,
    pub num_sge: c_int,
    pub opcode: c_uint,
    pub send_flags: c_uint,
    /// Big-endian immediate data, or the key to invalidate.
    pub imm_data: u32,
    pub wr: Target,
    pub remote_srqn: u32,
    pub mw: Ptr<Window>,
    pub mw_rkey: u32,
    pub bind_info: BindInfo,
}

/// `ibv_recv_wr`
#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: Ptr<RecvWr>,
    pub sg_list: Ptr<ibv_sge>,
    pub num_sge: c_int,
}

/// `ibv_data_buf`
#[repr(C)]
pub struct DataBuffer {
    pub addr: Ptr<u8>,
    pub length: usize,
}

/// `ibv_qp_init_attr`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpInit {
    pub qp_context: Ptr<c_void>,
    pub send_cq: Ptr<CompletionQueue>,
    pub recv_cq: Ptr<CompletionQueue>,
    pub srq: Ptr<SharedQueue>,
    pub cap: ibv_qp_cap,
    pub qp_type: c_uint,
    pub sq_sig_all: c_int,
}

/// `ibv_qp_init_attr_ex`. It starts as a [`QpInit`], whose padding holds `comp_mask`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpInitEx {
    pub qp_context: Ptr<c_void>,
    pub send_cq: Ptr<CompletionQueue>,
    pub recv_cq: Ptr<CompletionQueue>,
    pub srq: Ptr<SharedQueue>,
    pub cap: ibv_qp_cap,
    pub qp_type: c_uint,
    pub sq_sig_all: c_int,
    pub comp_mask: u32,
    pub pd: Ptr<Domain>,
    pub xrcd: usize,
    pub create_flags: u32,
    pub max_tso_header: u16,
    pub receive_hashing: [u64; 4],
    pub source_qpn: u32,
    pub send_ops_flags: u64,
}

/// `ibv_cq_init_attr_ex`
#[repr(C)]
pub struct CqInitEx {
    pub cqe: u32,
    pub cq_context: Ptr<c_void>,
    pub channel: Ptr<CompletionChannel>,
    pub comp_vector: u32,
    pub wc_flags: u64,
    pub comp_mask: u32,
    pub flags: u32,
}

/// `ibv_srq_init_attr`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SrqInit {
    pub srq_context: Ptr<c_void>,
    pub attr: ibv_srq_attr,
}

/// The start of `ibv_srq_init_attr_ex`.
#[repr(C)]
pub struct SrqInitEx {
    pub srq_context: Ptr<c_void>,
    pub attr: ibv_srq_attr,
    pub comp_mask: u32,
    pub srq_type: c_uint,
    pub pd: Ptr<Domain>,
}

/// `ibv_device_attr_ex`
#[derive(Default)]
#[repr(C)]
pub struct DeviceAttrEx {
    pub orig_attr: ibv_device_attr,
    pub paging_and_clocks: [u64; 6],
    pub device_cap_flags_ex: u64,
    pub offloads: [u32; 27],
    pub phys_port_cnt_ex: u32,
}

/// `ibv_async_event`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AsyncEvent {
    pub element: Ptr<c_void>,
    pub event_type: c_uint,
}
