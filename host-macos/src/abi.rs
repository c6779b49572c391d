//! Darwin's error numbers, and Apple's layouts as the compiler must find them.

use verbcore_core::ibv::Errno;

/// Apple's library returns these, so they hold whichever system has loaded it.
macro_rules! numbers {
    ($($meaning:ident: $($name:ident = $number:literal),+;)*) => {
        pub(crate) const fn meaning(code: i32) -> Errno {
            match code {
                $($($number)|+ => Errno::$meaning,)*
                _ => Errno::Other,
            }
        }

        #[cfg(target_os = "macos")]
        const _: () = { $($(assert!(libc::$name == $number);)+)* };
    };
}

numbers! {
    TryAgain: EAGAIN = 35;
    Busy: EBUSY = 16;
    BadAddress: EFAULT = 14;
    Invalid: EINVAL = 22;
    DeviceGone: EIO = 5, ENXIO = 6, ENODEV = 19;
    NoEntry: ENOENT = 2, EADDRNOTAVAIL = 49, ENODATA = 96;
    NoRoom: ENOMEM = 12, ENOSPC = 28;
    NotPermitted: EPERM = 1, EACCES = 13;
    TooManyFiles: ENFILE = 23, EMFILE = 24;
    Unreachable: ENETUNREACH = 51, ETIMEDOUT = 60, EHOSTDOWN = 64, EHOSTUNREACH = 65;
    Unsupported: EPROTONOSUPPORT = 43, ENOTSUP = 45, ENOSYS = 78, EOPNOTSUPP = 102;
}

/// The figures are those of the macOS 26.2 SDK. A struct that holds a mutex has no size here,
/// because the core declares only its start.
#[cfg(target_pointer_width = "64")]
const _: () = {
    use core::mem::offset_of;

    use verbcore_core::ibv::sys::*;

    macro_rules! layouts {
        ($($name:ident $(= $size:literal)? { $($($field:ident).+: $offset:literal),* })*) => {$(
            $(assert!(size_of::<$name>() == $size);)?
            $(assert!(offset_of!($name, $($field).+) == $offset);)*
        )*};
    }
    layouts! {
        ibv_context { device: 0, ops: 8, ops.poll_cq: 96, ops.post_send: 208, ops.post_recv: 216, cmd_fd: 264 }
        ibv_qp { context: 0, qp_context: 8, pd: 16, send_cq: 24, recv_cq: 32, srq: 40, handle: 48, qp_num: 52 }
        ibv_cq { context: 0, channel: 8, cq_context: 16 }
        ibv_pd { context: 0 }
        ibv_device = 664 { node_type: 16, transport_type: 20, name: 24 }
        ibv_mr = 48 { context: 0, pd: 8, addr: 16, length: 24, handle: 32, lkey: 36, rkey: 40 }
        ibv_port_attr = 52 {
            state: 0, max_mtu: 4, active_mtu: 8, gid_tbl_len: 12, max_msg_sz: 20, pkey_tbl_len: 32, lid: 34,
            phys_state: 45, link_layer: 46, flags: 47, port_cap_flags2: 48
        }
        ibv_device_attr = 232 {
            node_guid: 64, max_mr_size: 80, page_size_cap: 88, max_qp: 108, max_qp_wr: 112, max_sge: 120,
            max_cq: 128, max_cqe: 132, max_mr: 136, max_pd: 140, max_srq: 212, phys_port_cnt: 227
        }
        ibv_qp_cap = 20 { max_send_wr: 0, max_recv_wr: 4, max_send_sge: 8, max_recv_sge: 12, max_inline_data: 16 }
        ibv_qp_init_attr = 64 { qp_context: 0, send_cq: 8, recv_cq: 16, srq: 24, cap: 32, qp_type: 52, sq_sig_all: 56 }
        ibv_ah_attr = 32 {
            grh.dgid: 0, grh.flow_label: 16, grh.sgid_index: 20, grh.hop_limit: 21, grh.traffic_class: 22, dlid: 24,
            sl: 26, src_path_bits: 27, static_rate: 28, is_global: 29, port_num: 30
        }
        ibv_qp_attr = 144 {
            qp_state: 0, cur_qp_state: 4, path_mtu: 8, qkey: 16, rq_psn: 20, sq_psn: 24, dest_qp_num: 28,
            qp_access_flags: 32, cap: 36, ah_attr: 56, alt_ah_attr: 88, pkey_index: 120, min_rnr_timer: 128,
            port_num: 129, timeout: 130, retry_cnt: 131, rnr_retry: 132, rate_limit: 136
        }
        ibv_sge = 16 { addr: 0, length: 8, lkey: 12 }
        ibv_send_wr = 128 { wr_id: 0, next: 8, sg_list: 16, num_sge: 24, opcode: 28, send_flags: 32, imm_data: 36, wr: 40 }
        ibv_recv_wr = 32 { wr_id: 0, next: 8, sg_list: 16, num_sge: 24 }
        ibv_wc = 48 {
            wr_id: 0, status: 8, opcode: 12, vendor_err: 16, byte_len: 20, imm_data: 24, qp_num: 28, src_qp: 32,
            wc_flags: 36
        }
        ibv_gid = 16 { raw: 0 }
    }
    assert!(align_of::<ibv_gid>() == 8);
};
