//! libibverbs' functions as the linker found them.

use std::ffi::c_void;
use std::ptr::NonNull;

pub(super) fn find(name: &str) -> Option<NonNull<c_void>> {
    macro_rules! among {
        ($($function:ident)*) => {
            match name {
                $(stringify!($function) => NonNull::new(rdma_sys::$function as *mut c_void),)*
                _ => None,
            }
        };
    }
    among! {
        ibv_get_device_list ibv_free_device_list ibv_open_device ibv_close_device
        ibv_query_device ibv_query_port ibv_query_pkey
        ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr ibv_create_cq ibv_destroy_cq
        ibv_create_qp ibv_destroy_qp ibv_modify_qp ibv_query_qp
        ibv_create_srq ibv_destroy_srq ibv_modify_srq ibv_create_ah ibv_destroy_ah
        ibv_create_comp_channel ibv_destroy_comp_channel ibv_get_cq_event ibv_ack_cq_events
        ibv_get_async_event ibv_ack_async_event
    }
}
