//! Every call into the loader, and into Apple's library outside the core.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::NonNull;

#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(not(target_os = "linux"))]
use libc::__error as errno_location;
use libloading::os::unix as dl;
use verbcore_core::ibv::sys::{ibv_context, ibv_gid};
use verbcore_core::ibv::{DeviceList, Driver, Functions};
use verbcore_core::types::{Gid, Name, PortNumber};
use verbcore_core::verbs::Memory;

type QueryGid = unsafe extern "C" fn(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;

/// Apple exports these, but nothing shows that an event ever comes.
const UNPROVEN: [&str; 2] = ["ibv_create_comp_channel", "ibv_get_async_event"];

pub(crate) enum LoadError {
    /// What the loader said.
    NotLoaded(String),
    Lacks(&'static str),
}

/// The functions of a library that is never unloaded.
#[derive(Debug)]
pub(crate) struct Symbols {
    functions: Functions,
    query_gid: QueryGid,
}

impl Symbols {
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: loading runs the initialisers of Apple's library, or of one that the user put in its place.
        let library = unsafe { dl::Library::open(Some(path), dl::RTLD_NOW | dl::RTLD_LOCAL) }.map_err(|error| {
            LoadError::NotLoaded(
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
            )
        })?;
        let library = ManuallyDrop::new(library);
        // SAFETY: the symbol is only taken as an address.
        let find = |name: &str| NonNull::new(unsafe { library.get::<*mut c_void>(name) }.ok()?.into_raw());
        let query_gid = find("ibv_query_gid").ok_or(LoadError::Lacks("ibv_query_gid"))?;
        // SAFETY: `find` looks up libibverbs' own names, and the types are their C signatures.
        unsafe {
            let functions = Functions::resolve(errno_location, |name| find(name).filter(|_| !UNPROVEN.contains(&name)));
            let query_gid = std::mem::transmute::<NonNull<c_void>, QueryGid>(query_gid);
            Ok(Self { functions: functions.map_err(LoadError::Lacks)?, query_gid })
        }
    }

    fn list(&self) -> DeviceList {
        // SAFETY: the functions are those of one library, which stays loaded.
        unsafe { DeviceList::new(self.functions) }
    }

    pub fn names(&self) -> Vec<Name> {
        self.list().iter().map(|device| device.name()).collect()
    }

    /// The table may be read only while the driver is open, so both go into one device.
    pub fn open(&self, name: &Name) -> io::Result<(Driver, GidTable)> {
        let list = self.list();
        let driver = list.open(name).ok_or_else(io::Error::last_os_error)?;
        let table = GidTable { query: self.query_gid, context: driver.context() };
        Ok((driver, table))
    }
}

pub(crate) struct GidTable {
    query: QueryGid,
    context: NonNull<ibv_context>,
}

// SAFETY: a context belongs to no thread.
unsafe impl Send for GidTable {}

impl GidTable {
    /// An empty slot reads as zeros.
    pub fn get(&self, port: PortNumber, index: u8) -> Option<Gid> {
        let mut gid = ibv_gid::default();
        // SAFETY: the device that owns this table keeps the context open, and the call writes one GID.
        let code = unsafe { (self.query)(self.context.as_ptr(), port.0, index.into(), &raw mut gid) };
        Some(Gid::new(gid.raw)).filter(|gid| code == 0 && *gid != Gid::default())
    }
}

/// Zeroed bytes, of which only the pages that get touched cost memory.
pub(crate) fn storage(length: usize) -> Memory {
    unsafe fn free(start: NonNull<u8>, length: usize) {
        // SAFETY: `storage` leaked this box, and the `Memory` that owned it is gone.
        drop(unsafe { Box::from_raw(NonNull::slice_from_raw_parts(start, length).as_ptr()) });
    }
    let bytes = NonNull::from(Box::leak(vec![0u8; length].into_boxed_slice()));
    // SAFETY: the bytes are initialised, and ours alone until `free` gets these same values.
    unsafe { Memory::from_raw(bytes.cast(), length, Some(free)) }
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is an ordinary function. If there is no room for it, it does not run.
    unsafe { libc::atexit(handler) };
}
