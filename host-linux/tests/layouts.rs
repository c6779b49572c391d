//! Compares our C layouts and constants with those that rdma-sys has from the system's headers.

use std::mem::offset_of;

use rdma_sys as theirs;
use verbcore_core::ibv::sys as ours;
use verbcore_core::qp::{Access, AttrMask, QpState};
use verbcore_core::types::Mtu;
use verbcore_core::verbs::{SendFlags, Status};

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// Compares the offset and the size of each field. The pattern does not compile if one is left out.
macro_rules! fields {
    ($ours:ident, $theirs:ident: $($field:ident)* $(, $renamed:ident = $their_name:ident)* $(; $($filler:ident)*)?) => {
        let _ = |ours::$ours { $($field: _,)* $($renamed: _,)* $($($filler: _,)*)? }| ();
        $(fields!(@one $ours.$field, $theirs.$field);)*
        $(fields!(@one $ours.$renamed, $theirs.$their_name);)*
    };
    (@one $ours:ident.$field:ident, $theirs:ident.$their_name:ident) => {
        assert_eq!(
            (offset_of!(ours::$ours, $field), size_of_field(|all: &ours::$ours| &all.$field)),
            (offset_of!(theirs::$theirs, $their_name), size_of_field(|all: &theirs::$theirs| &all.$their_name)),
            stringify!($ours.$field),
        );
    };
}

/// A struct that the library allocates, of which we declare the start.
macro_rules! prefix {
    ($name:ident: $($fields:tt)*) => {
        fields!($name, $name: $($fields)*);
        assert!(size_of::<ours::$name>() <= size_of::<theirs::$name>(), stringify!($name));
    };
}

/// A struct that we allocate.
macro_rules! whole {
    ($name:ident: $($fields:tt)*) => { whole!($name = $name: $($fields)*) };
    ($ours:ident = $theirs:ident: $($fields:tt)*) => {
        fields!($ours, $theirs: $($fields)*);
        same_size!($ours, $theirs);
    };
}

macro_rules! same_size {
    ($ours:ident, $theirs:ident) => {
        assert_eq!(
            std::alloc::Layout::new::<ours::$ours>(),
            std::alloc::Layout::new::<theirs::$theirs>(),
            stringify!($ours)
        );
    };
}

#[test]
fn the_librarys_structs_start_alike() {
    prefix!(ibv_device: _ops node_type transport_type name dev_name dev_path ibdev_path);
    prefix!(ibv_context: device ops cmd_fd async_fd num_comp_vectors);
    prefix!(ibv_context_ops: poll_cq req_notify_cq post_srq_recv post_send post_recv;
        _before_poll_cq _before_post_srq_recv _before_post_send _rest);
    prefix!(ibv_comp_channel: context fd);
    prefix!(ibv_pd: context);
    prefix!(ibv_ah: context);
    prefix!(ibv_mr: context pd addr length handle lkey rkey);
    prefix!(ibv_cq: context channel cq_context);
    prefix!(ibv_srq: context srq_context);
    prefix!(ibv_qp: context qp_context pd send_cq recv_cq srq handle qp_num);
}

#[test]
fn attributes_are_laid_out_alike() {
    whole!(ibv_device_attr: fw_ver node_guid sys_image_guid max_mr_size page_size_cap vendor_id vendor_part_id hw_ver
        max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom
        max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ah max_fmr
        max_map_per_fmr max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt; _before_max_ah);
    fields!(ibv_port_attr, ibv_port_attr: state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr
        qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width
        active_speed phys_state link_layer flags port_cap_flags2);
    // It grows between versions, so the driver passes room for two.
    let ours = size_of::<ours::ibv_port_attr>();
    assert!((ours..=2 * ours).contains(&size_of::<theirs::ibv_port_attr>()));
    same_size!(ibv_gid, ibv_gid);
    whole!(ibv_gid_entry: gid gid_index port_num gid_type ndev_ifindex);
    whole!(ibv_global_route: dgid flow_label sgid_index hop_limit traffic_class);
    whole!(ibv_ah_attr: grh dlid sl src_path_bits static_rate is_global port_num);
    whole!(ibv_srq_attr: max_wr max_sge srq_limit);
    whole!(ibv_srq_init_attr: srq_context attr);
    whole!(ibv_qp_cap: max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    whole!(ibv_qp_init_attr: qp_context send_cq recv_cq srq cap qp_type sq_sig_all);
    whole!(ibv_qp_attr: qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags
        cap ah_attr alt_ah_attr pkey_index alt_pkey_index en_sqd_async_notify sq_draining max_rd_atomic
        max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout rate_limit);
}

#[test]
fn requests_and_completions_are_laid_out_alike() {
    whole!(ibv_sge: addr length lkey);
    whole!(ibv_send_rdma = rdma_t: remote_addr rkey);
    whole!(ibv_send_atomic = atomic_t: remote_addr compare_add swap rkey);
    whole!(ibv_send_ud = ud_t: ah remote_qpn remote_qkey);
    whole!(ibv_mw_bind_info: mr addr length mw_access_flags);
    whole!(ibv_send_bind_mw = bind_mw_t: mw rkey bind_info);
    same_size!(ibv_send_target, wr_t);
    whole!(ibv_send_wr: wr_id next sg_list num_sge opcode send_flags wr, imm_data = imm_data_invalidated_rkey_union,
        remote_srqn = qp_type, bind_mw = bind_mw_tso_union);
    whole!(ibv_recv_wr: wr_id next sg_list num_sge);
    whole!(ibv_wc: wr_id status opcode vendor_err byte_len qp_num src_qp wc_flags pkey_index slid sl dlid_path_bits,
        imm_data = imm_data_invalidated_rkey_union);
    same_size!(ibv_event_element, ibv_async_event_element_t);
    whole!(ibv_async_event: element event_type);
}

#[test]
fn constants_agree() {
    macro_rules! same {
        ($group:ident: $($name:ident)*) => {
            $(assert_eq!(ours::$name as i64, theirs::$group::$name as i64, stringify!($name));)*
        };
    }
    same!(ibv_transport_type: IBV_TRANSPORT_IWARP);
    same!(ibv_port_state: IBV_PORT_INIT IBV_PORT_ARMED IBV_PORT_ACTIVE IBV_PORT_ACTIVE_DEFER);
    same!(ibv_qp_type: IBV_QPT_RC IBV_QPT_UC IBV_QPT_UD);
    same!(ibv_wr_opcode: IBV_WR_RDMA_WRITE IBV_WR_RDMA_WRITE_WITH_IMM IBV_WR_SEND IBV_WR_SEND_WITH_IMM
        IBV_WR_RDMA_READ IBV_WR_ATOMIC_CMP_AND_SWP IBV_WR_ATOMIC_FETCH_AND_ADD);
    same!(ibv_wc_opcode: IBV_WC_RECV_RDMA_WITH_IMM);
    same!(ibv_event_type: IBV_EVENT_CQ_ERR IBV_EVENT_QP_FATAL IBV_EVENT_QP_REQ_ERR IBV_EVENT_QP_ACCESS_ERR
        IBV_EVENT_COMM_EST IBV_EVENT_SQ_DRAINED IBV_EVENT_DEVICE_FATAL IBV_EVENT_PORT_ACTIVE IBV_EVENT_PORT_ERR
        IBV_EVENT_LID_CHANGE IBV_EVENT_PKEY_CHANGE IBV_EVENT_SM_CHANGE IBV_EVENT_SRQ_ERR IBV_EVENT_SRQ_LIMIT_REACHED
        IBV_EVENT_QP_LAST_WQE_REACHED IBV_EVENT_CLIENT_REREGISTER IBV_EVENT_GID_CHANGE);
    assert_eq!(ours::IBV_SRQ_LIMIT as u32, theirs::ibv_srq_attr_mask::IBV_SRQ_LIMIT.0);
    assert_eq!(ours::IBV_SEND_INLINE, theirs::ibv_send_flags::IBV_SEND_INLINE.0);
    assert_eq!(ours::IBV_WC_WITH_IMM, theirs::ibv_wc_flags::IBV_WC_WITH_IMM.0);
}

#[test]
fn values_that_pass_unconverted_agree() {
    macro_rules! same_bits {
        ($ours:ident, $theirs:ident: $($flag:ident = $their_flag:ident)*) => {
            $(assert_eq!(u32::from($ours::$flag.bits()), theirs::$theirs::$their_flag.0, stringify!($flag));)*
        };
    }
    same_bits!(Access, ibv_access_flags: LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE
        REMOTE_READ = IBV_ACCESS_REMOTE_READ REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC);
    same_bits!(SendFlags, ibv_send_flags: FENCE = IBV_SEND_FENCE SIGNALLED = IBV_SEND_SIGNALED
        SOLICITED = IBV_SEND_SOLICITED);
    same_bits!(AttrMask, ibv_qp_attr_mask: STATE = IBV_QP_STATE EN_SQD_ASYNC_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY
        ACCESS_FLAGS = IBV_QP_ACCESS_FLAGS PKEY_INDEX = IBV_QP_PKEY_INDEX PORT = IBV_QP_PORT QKEY = IBV_QP_QKEY
        AV = IBV_QP_AV PATH_MTU = IBV_QP_PATH_MTU TIMEOUT = IBV_QP_TIMEOUT RETRY_CNT = IBV_QP_RETRY_CNT
        RNR_RETRY = IBV_QP_RNR_RETRY RQ_PSN = IBV_QP_RQ_PSN MAX_QP_RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC
        MIN_RNR_TIMER = IBV_QP_MIN_RNR_TIMER SQ_PSN = IBV_QP_SQ_PSN MAX_DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC
        DEST_QPN = IBV_QP_DEST_QPN);

    use theirs::ibv_qp_state::*;
    let states = [IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE, IBV_QPS_ERR];
    assert_eq!(QpState::ALL.map(|state| state as u32), states);
    assert_eq!([Mtu::B256 as u32, Mtu::B4096 as u32], [theirs::ibv_mtu::IBV_MTU_256, theirs::ibv_mtu::IBV_MTU_4096]);
    assert_eq!(u32::from(Status::RetryExceeded.code()), theirs::ibv_wc_status::IBV_WC_RETRY_EXC_ERR);
}
