//! The functions that programs and providers must find, and that only refuse.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;

use crate::boundary::{Code, Failure, Ptr, Status, call};

/// None looks at its arguments, so none declares them.
macro_rules! refuse {
    ($($what:literal, $returned:ty: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $returned {
            call(stringify!($name), || Err(Failure::unsupported($what)))
        }
    )*)*};
}

refuse! {
    "sharing objects between processes", Ptr<()>: ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm;
    "sharing objects between processes", (): ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm;
    "dmabufs", Ptr<()>: ibv_reg_dmabuf_mr;
    "dmabufs", Status: ibv_dm_export_dmabuf_fd ibv_export_buf_dmabuf_fd;
    "this way to register; use ibv_reg_mr", Ptr<()>: ibv_reg_mr_ex ibv_alloc_buf ibv_reg_buf_mr ibv_alloc_dmah;
    "this way to register; use ibv_reg_mr", Code: ibv_free_buf ibv_dealloc_dmah;
    "changing a region; register it anew", Status: ibv_rereg_mr;
    "ECE", Code: ibv_query_ece ibv_set_ece;
    "ECE", Status: rdma_set_local_ece rdma_get_remote_ece;
    "MAC addresses", Status: ibv_resolve_eth_l2_from_gid;
    "this query; use ibv_query_port", Code: ibv_query_port_speed;
    "completion counters", Ptr<()>: ibv_create_comp_cntr;
    "completion counters", Code: _ibv_query_comp_cntr_caps ibv_destroy_comp_cntr ibv_inc_comp_cntr ibv_inc_err_comp_cntr
        ibv_qp_attach_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_set_comp_cntr ibv_set_err_comp_cntr;
    "the kernel's structs", (): ibv_copy_ah_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern
        ibv_copy_qp_attr_from_kern;
    "resolving through a subnet administrator", Status: rdma_query_addrinfo rdma_resolve_addrinfo;
    "a program's own events", Status: rdma_write_cm_event;
    "rsockets", Status: rsocket raccept rbind rclose rconnect rfcntl rgetpeername rgetsockname rgetsockopt riounmap
        rlisten rsetsockopt rshutdown repoll_create repoll_ctl repoll_wait;
    "rsockets", isize: riomap riowrite rread rreadv rrecv rrecvfrom rrecvmsg rsend rsendmsg rsendto rwrite rwritev;
    "providers", Ptr<()>: verbcore_no_provider;
}

/// Providers bind this as data.
#[unsafe(export_name = "verbs_allow_disassociate_destroy")]
static ALLOWS_DISASSOCIATE_DESTROY: AtomicBool = AtomicBool::new(false);

/// A provider's library calls it when it is loaded, and to log, under names that `link` gives it.
#[unsafe(no_mangle)]
extern "C" fn verbcore_ignore_provider() {}
