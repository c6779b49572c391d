//! The table of libibverbs' exported functions.

use core::ffi::{c_int, c_void};
use core::fmt;
use core::ptr::NonNull;

use crate::ibv::sys::*;

macro_rules! functions {
    (
        required { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($extra:ident: fn($($extra_argument:ty),*) $(-> $extra_result:ty)?;)* }
    ) => {
        /// libibverbs' functions. Those that some systems lack are optional.
        ///
        /// Fill it with [`Functions::resolve`]. Its fields are for verbcore's own shims, and may change.
        #[derive(Clone, Copy)]
        pub struct Functions {
            /// The C library's address of this thread's `errno`.
            #[doc(hidden)]
            pub errno_location: unsafe extern "C" fn() -> *mut c_int,
            $(#[doc(hidden)] pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(#[doc(hidden)] pub $extra: Option<unsafe extern "C" fn($($extra_argument),*) $(-> $extra_result)?>,)*
        }

        impl Functions {
            /// Fills the table by name, or returns the name of a required function that is missing.
            ///
            /// # Safety
            ///
            /// `find` returns only the address of libibverbs' function of that name.
            #[allow(clippy::missing_transmute_annotations)] // The fields give the types.
            pub unsafe fn resolve(
                errno_location: unsafe extern "C" fn() -> *mut c_int,
                mut find: impl FnMut(&str) -> Option<NonNull<c_void>>,
            ) -> Result<Self, &'static str> {
                // SAFETY: each field has the C signature of the function that it is named after,
                // and an optional pointer of either kind is null for `None`.
                Ok(unsafe {
                    Self {
                        errno_location,
                        $($name: core::mem::transmute(find(stringify!($name)).ok_or(stringify!($name))?),)*
                        $($extra: core::mem::transmute(find(stringify!($extra))),)*
                    }
                })
            }
        }
    };
}

functions! {
    required {
        ibv_get_device_list: fn(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list: fn(*mut *mut ibv_device);
        ibv_open_device: fn(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device: fn(*mut ibv_context) -> c_int;
        ibv_query_device: fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port: fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        ibv_query_pkey: fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
        ibv_alloc_pd: fn(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd: fn(*mut ibv_pd) -> c_int;
        ibv_reg_mr: fn(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
        ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;
        ibv_create_cq: fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        ibv_destroy_cq: fn(*mut ibv_cq) -> c_int;
        ibv_create_qp: fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        ibv_destroy_qp: fn(*mut ibv_qp) -> c_int;
        ibv_modify_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_query_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    }
    optional {
        ibv_reg_mr_iova: fn(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
        ibv_reg_mr_iova2: fn(*mut ibv_pd, *mut c_void, usize, u64, c_int) -> *mut ibv_mr;
        ibv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
        ibv_create_srq: fn(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        ibv_destroy_srq: fn(*mut ibv_srq) -> c_int;
        ibv_modify_srq: fn(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
        ibv_create_ah: fn(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        ibv_destroy_ah: fn(*mut ibv_ah) -> c_int;
        ibv_create_comp_channel: fn(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel: fn(*mut ibv_comp_channel) -> c_int;
        ibv_get_cq_event: fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events: fn(*mut ibv_cq, core::ffi::c_uint);
        ibv_get_async_event: fn(*mut ibv_context, *mut ibv_async_event) -> c_int;
        ibv_ack_async_event: fn(*mut ibv_async_event);
        ibv_query_qp_data_in_order: fn(*mut ibv_qp, core::ffi::c_uint, u32) -> c_int;
    }
}

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Functions").finish_non_exhaustive()
    }
}
