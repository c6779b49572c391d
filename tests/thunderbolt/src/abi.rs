//! Apple's C layouts and numbers, for arm64 macOS, whichever system this is built for.

#![allow(missing_docs, missing_debug_implementations, unsafe_code)]

use std::mem::offset_of;

pub const ENOMEM: i32 = 12;
pub const EBUSY: i32 = 16;
pub const EINVAL: i32 = 22;
pub const ETIMEDOUT: i32 = 60;
pub const ENODATA: i32 = 96;
pub const EOPNOTSUPP: i32 = 102;

pub const THUNDERBOLT: u8 = 100;
pub const PORT_DOWN: u32 = 1;
pub const PORT_ACTIVE: u32 = 4;
pub const UC: u32 = 3;
pub const SEND: u32 = 2;
pub const SIGNALED: u32 = 2;
pub const RESET: u32 = 0;
pub const INIT: u32 = 1;
pub const RTR: u32 = 2;
pub const RTS: u32 = 3;
pub const ERR: u32 = 6;
pub const INIT_MASK: i32 = 0x39;
pub const RTR_MASK: i32 = 0x10_1181;
pub const RTS_MASK: i32 = 0x1_0001;
pub const CAP_MASK: i32 = 0x8_0000;
pub const MTU_1024: u32 = 3;
pub const MTU_4096: u32 = 5;
pub const LOC_LEN_ERR: u32 = 1;

pub const FRAME: u32 = 4096;
pub const MAX_FRAMES: u32 = 4095;
pub const PAGE: usize = 16 << 10;

/// Structs of integers alone, with pointers as `usize`. Each field states its offset, which is checked.
macro_rules! structs {
    ($($name:ident = $size:literal { $($offset:literal $field:ident: $type:ty),* })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: it holds only integers.
                unsafe { std::mem::zeroed() }
            }
        }

        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(offset_of!($name, $field) == $offset);)*
        };
    )*};
}

structs! {
    Device = 664 { 0 ops: [usize; 2], 16 node_type: i32, 20 transport_type: i32, 24 name: [u8; 64], 88 paths: [u8; 576] }
    Context = 352 {
        0 device: usize, 8 ops: [usize; 32], 264 cmd_fd: i32, 268 async_fd: i32, 272 num_comp_vectors: i32,
        280 mutex: [u64; 8], 344 abi_compat: usize
    }
    Pd = 16 { 0 context: usize, 8 handle: u32 }
    Mr = 48 { 0 context: usize, 8 pd: usize, 16 addr: usize, 24 length: usize, 32 handle: u32, 36 lkey: u32, 40 rkey: u32 }
    Cq = 152 { 0 context: usize, 8 channel: usize, 16 cq_context: usize, 24 handle: u32, 28 cqe: i32, 32 locks: [u64; 15] }
    Qp = 184 {
        0 context: usize, 8 qp_context: usize, 16 pd: usize, 24 send_cq: usize, 32 recv_cq: usize, 40 srq: usize,
        48 handle: u32, 52 qp_num: u32, 56 state: u32, 60 qp_type: u32, 64 locks: [u64; 15]
    }
    PortAttr = 52 {
        0 state: u32, 4 max_mtu: u32, 8 active_mtu: u32, 12 gid_tbl_len: i32, 16 port_cap_flags: u32, 20 max_msg_sz: u32,
        24 counters: [u32; 2], 32 pkey_tbl_len: u16, 34 lid: u16, 36 subnet: [u8; 7], 43 active_width: u8,
        44 active_speed: u8, 45 phys_state: u8, 46 link_layer: u8, 47 flags: u8,
        48 port_cap_flags2: u16
    }
    DeviceAttr = 232 {
        0 fw_ver: [u8; 64], 64 node_guid: u64, 72 sys_image_guid: u64, 80 max_mr_size: u64, 88 page_size_cap: u64,
        96 vendor: [u32; 3], 108 max_qp: i32, 112 max_qp_wr: i32, 116 device_cap_flags: u32, 120 max_sge: i32,
        124 max_sge_rd: i32, 128 max_cq: i32, 132 max_cqe: i32, 136 max_mr: i32, 140 max_pd: i32, 144 absent: [u8; 83],
        227 phys_port_cnt: u8
    }
    Cap = 20 { 0 send_wr: u32, 4 recv_wr: u32, 8 send_sge: u32, 12 recv_sge: u32, 16 inline: u32 }
    InitAttr = 64 {
        0 qp_context: usize, 8 send_cq: usize, 16 recv_cq: usize, 24 srq: usize, 32 cap: Cap, 52 qp_type: u32,
        56 sq_sig_all: i32
    }
    AhAttr = 32 {
        0 dgid: [u64; 2], 16 flow_label: u32, 20 sgid_index: u8, 21 hop_limit: u8, 22 traffic_class: u8, 24 dlid: u16,
        26 sl: u8, 27 src_path_bits: u8, 28 static_rate: u8, 29 is_global: u8, 30 port_num: u8
    }
    QpAttr = 144 {
        0 qp_state: u32, 4 cur_qp_state: u32, 8 path_mtu: u32, 12 path_mig_state: u32, 16 qkey: u32, 20 rq_psn: u32,
        24 sq_psn: u32, 28 dest_qp_num: u32, 32 access: u32, 36 cap: Cap, 56 ah_attr: AhAttr, 88 alt_ah_attr: AhAttr,
        120 pkey_index: u16, 122 reliable: [u8; 7], 129 port_num: u8, 130 timers: [u8; 5], 136 rate_limit: u32
    }
    Sge = 16 { 0 addr: usize, 8 length: u32, 12 lkey: u32 }
    SendWr = 128 {
        0 wr_id: u64, 8 next: usize, 16 sg_list: usize, 24 num_sge: i32, 28 opcode: u32, 32 send_flags: u32, 36 imm: u32,
        40 remote: [u64; 11]
    }
    RecvWr = 32 { 0 wr_id: u64, 8 next: usize, 16 sg_list: usize, 24 num_sge: i32 }
    Wc = 48 {
        0 wr_id: u64, 8 status: u32, 12 opcode: u32, 16 vendor_err: u32, 20 byte_len: u32, 24 imm: u32, 28 qp_num: u32,
        32 src_qp: u32, 36 wc_flags: u32, 40 source: [u8; 6]
    }
}

/// Slots of [`Context::ops`]. These functions are not exported.
pub const POLL_CQ: usize = 11;
pub const REQ_NOTIFY_CQ: usize = 12;
pub const POST_SEND: usize = 25;
pub const POST_RECV: usize = 26;
