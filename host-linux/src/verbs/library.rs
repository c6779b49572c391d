//! Lists libibverbs' devices, and opens one.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Once;
use std::{fs, io};

use verbcore_core::ibv::sys::ibv_device;
use verbcore_core::ibv::{Driver, Functions};
use verbcore_core::types::Name;

use super::gids::GidTables;
use super::symbols::Symbols;
use super::{OpenError, VerbsDevice};

/// rdma-core's libibverbs. Once loaded, it stays for the life of the process.
#[derive(Clone, Debug)]
pub struct Library {
    symbols: Symbols,
}

impl Library {
    /// Loads `libibverbs.so.1`. With the `rdma-sys` feature it is already linked.
    pub fn load() -> Result<Self, OpenError> {
        Symbols::load().map(|symbols| Self { symbols })
    }

    /// The names of the devices, sorted. Having none is an error, which says what to do about it.
    pub fn devices(&self) -> Result<Vec<Name>, OpenError> {
        let found = DeviceList::new(&self.symbols.functions)?.names();
        if found.is_empty() { Err(no_device(None, found)) } else { Ok(found) }
    }

    /// Opens a device.
    pub fn open(&self, name: &Name) -> Result<VerbsDevice, OpenError> {
        let functions = self.symbols.functions;
        let list = DeviceList::new(&functions)?;
        let Some((pointer, device)) = list.iter().find(|(_, device)| device.name() == *name) else {
            return Err(no_device(Some(name), list.names()));
        };
        // libibverbs tries other paths after a refusal, for seconds, and then reports the last error.
        let path = Path::new("/dev/infiniband").join(to_path(&device.dev_name));
        if let Err(source) = fs::File::options().read(true).write(true).open(&path)
            && source.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(OpenError::NoPermission { name: name.clone(), path, source });
        }
        static FORK_PROTECTION: Once = Once::new();
        FORK_PROTECTION.call_once(|| self.symbols.protect_from_fork());

        // SAFETY: the list keeps the device alive.
        let context = NonNull::new(unsafe { (functions.ibv_open_device)(pointer) });
        let context = context.ok_or_else(io::Error::last_os_error).map_err(OpenError::os("open the RDMA device"))?;
        // SAFETY: the library stays loaded, and has just opened this context for us alone. The
        // tables go into the device that owns the driver, and are used only through it.
        let (driver, gids) = unsafe {
            let query = self.symbols.query_gid.map(|query| (query, context));
            (Driver::new(functions, context), GidTables::new(query, to_path(&device.ibdev_path)))
        };
        VerbsDevice::new(driver, gids)
    }
}

fn to_path(text: &[c_char]) -> PathBuf {
    let bytes = text.iter().map(|character| character.to_ne_bytes()[0]).take_while(|byte| *byte != 0);
    OsString::from_vec(bytes.collect()).into()
}

/// libibverbs leaves out, in silence, the devices for which it has no driver or no character device.
fn no_device(wanted: Option<&Name>, found: Vec<Name>) -> OpenError {
    let in_kernel = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let mut hidden: Vec<_> = in_kernel.map(|entry| Name::new(&entry.file_name().to_string_lossy())).collect();
    hidden.retain(|name| !found.contains(name));
    hidden.sort();
    OpenError::NoDevice { wanted: wanted.cloned(), found, hidden }
}

struct DeviceList<'a> {
    functions: &'a Functions,
    devices: Option<NonNull<[*mut ibv_device]>>,
}

impl<'a> DeviceList<'a> {
    fn new(functions: &'a Functions) -> Result<Self, OpenError> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        let first = NonNull::new(unsafe { (functions.ibv_get_device_list)(&raw mut count) });
        let error = io::Error::last_os_error();
        // A kernel without RDMA gives ENOSYS.
        if first.is_none() && error.raw_os_error() != Some(libc::ENOSYS) {
            return Err(OpenError::os("list the RDMA devices")(error));
        }
        let devices = first.map(|first| NonNull::slice_from_raw_parts(first, count.try_into().unwrap_or(0)));
        Ok(Self { functions, devices })
    }

    fn iter(&self) -> impl Iterator<Item = (*mut ibv_device, &ibv_device)> {
        // SAFETY: the list has that many entries until it is freed.
        let devices = self.devices.map_or(&[][..], |devices| unsafe { devices.as_ref() });
        // SAFETY: the list keeps its devices alive, and the part that we declare never changes.
        devices.iter().map(|device| (*device, unsafe { &**device }))
    }

    fn names(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.iter().map(|(_, device)| device.name()).collect();
        names.sort();
        names
    }
}

impl Drop for DeviceList<'_> {
    fn drop(&mut self) {
        if let Some(devices) = self.devices {
            // SAFETY: the library returned this list. A device that was opened outlives it.
            unsafe { (self.functions.ibv_free_device_list)(devices.as_ptr().cast()) };
        }
    }
}
