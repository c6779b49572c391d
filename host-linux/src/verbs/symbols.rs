//! Finds libibverbs' functions.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use libloading::os::unix as dl;
use verbcore_core::ibv::Functions;
use verbcore_core::ibv::sys::{ibv_context, ibv_gid_entry};

use super::OpenError;

pub(super) type QueryGid = unsafe extern "C" fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
pub(super) type QueryGidTable = unsafe extern "C" fn(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;

const IBV_FORK_DISABLED: c_int = 0;

/// The functions of a libibverbs that is never unloaded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Symbols {
    pub functions: Functions,
    /// Older rdma-core lacks these two.
    pub query_gid: Option<QueryGid>,
    pub query_gid_table: Option<QueryGidTable>,
    fork_init: Option<unsafe extern "C" fn() -> c_int>,
    fork_status: Option<unsafe extern "C" fn() -> c_int>,
}

impl Symbols {
    #[cfg(not(feature = "rdma-sys"))]
    pub fn load() -> Result<Self, OpenError> {
        // SAFETY: loading runs libibverbs' initialisers, which ask nothing of us.
        let library = unsafe { dl::Library::open(Some("libibverbs.so.1"), dl::RTLD_NOW | dl::RTLD_LOCAL) };
        let library = library.map_err(|error| {
            let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            OpenError::NoLibrary { reason }
        })?;
        // Its drivers register themselves with it, and it has no way to unload them.
        let library = std::mem::ManuallyDrop::new(library);
        Self::resolve(&library, |name| find(&library, name))
    }

    #[cfg(feature = "rdma-sys")]
    pub fn load() -> Result<Self, OpenError> {
        let library = dl::Library::this();
        Self::resolve(&library, |name| super::linked::find(name).or_else(|| find(&library, name)))
    }

    /// The functions that only some versions have are looked up in `library`, even when it is linked.
    #[allow(clippy::missing_transmute_annotations)] // The fields give the types.
    fn resolve(library: &dl::Library, common: impl Fn(&str) -> Option<NonNull<c_void>>) -> Result<Self, OpenError> {
        // SAFETY: `common` and `find` look up libibverbs' own names, and the types are their C signatures.
        unsafe {
            Ok(Self {
                functions: Functions::resolve(libc::__errno_location, common)
                    .map_err(|name| OpenError::NoLibrary { reason: format!("it has no {name}") })?,
                query_gid: std::mem::transmute(find(library, "_ibv_query_gid_ex")),
                query_gid_table: std::mem::transmute(find(library, "_ibv_query_gid_table")),
                fork_init: std::mem::transmute(find(library, "ibv_fork_init")),
                fork_status: std::mem::transmute(find(library, "ibv_is_fork_initialized")),
            })
        }
    }

    /// After a `fork`, an older kernel moves a page that the parent writes to, while the NIC keeps
    /// the old one. `ibv_fork_init` prevents that by leaving registered pages out of children. It
    /// breaks registering huge pages, so it is skipped where the kernel copies pinned pages itself.
    pub fn protect_from_fork(&self) {
        // SAFETY: neither takes an argument. The second fails harmlessly if other code has
        // already registered memory, and that code's choice then stands.
        unsafe {
            if self.fork_status.is_none_or(|status| status() == IBV_FORK_DISABLED)
                && let Some(init) = self.fork_init
            {
                init();
            }
        }
    }
}

fn find(library: &dl::Library, name: &str) -> Option<NonNull<c_void>> {
    // SAFETY: the symbol is only taken as an address.
    NonNull::new(unsafe { library.get::<*mut c_void>(name) }.ok()?.into_raw())
}
