//! Finds librdmacm's functions.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};

use libloading::os::unix as dl;
use verbcore_core::ibv::sys::ibv_qp_attr;

use super::CmError;
use super::sys::{rdma_cm_event, rdma_cm_id, rdma_conn_param, rdma_event_channel};

type Id = *mut rdma_cm_id;
type Address = *const libc::sockaddr;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions of a librdmacm that is never unloaded.
        #[derive(Clone, Copy, Debug)]
        pub(super) struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            fn resolve(library: &dl::Library) -> Result<Self, CmError> {
                let too_old = |name| CmError::NoLibrary(format!("it is too old to have {name}"));
                // SAFETY: each field has the C signature of the function with its name.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(|_| too_old(stringify!($name)))?,)* }) }
            }
        }
    };
}

functions! {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_create_id(*mut rdma_event_channel, *mut Id, *mut c_void, c_uint) -> c_int;
    rdma_destroy_id(Id) -> c_int;
    rdma_bind_addr(Id, Address) -> c_int;
    rdma_listen(Id, c_int) -> c_int;
    rdma_resolve_addr(Id, Address, Address, c_int) -> c_int;
    rdma_resolve_route(Id, c_int) -> c_int;
    rdma_init_qp_attr(Id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    rdma_connect(Id, *const rdma_conn_param) -> c_int;
    rdma_accept(Id, *const rdma_conn_param) -> c_int;
    rdma_reject(Id, *const c_void, u8) -> c_int;
    rdma_establish(Id) -> c_int;
    rdma_notify(Id, c_uint) -> c_int;
    rdma_disconnect(Id) -> c_int;
}

impl Functions {
    pub fn load() -> Result<Self, CmError> {
        // SAFETY: loading runs librdmacm's initialisers, which ask nothing of us.
        let library = unsafe { dl::Library::open(Some("librdmacm.so.1"), dl::RTLD_NOW | dl::RTLD_LOCAL) };
        let library = library.map_err(|error| {
            CmError::NoLibrary(std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
        })?;
        // It keeps devices open in its globals.
        Self::resolve(&std::mem::ManuallyDrop::new(library))
    }
}
