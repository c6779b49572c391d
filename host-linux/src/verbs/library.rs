//! Lists libibverbs' devices, and opens one.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{fs, io};

use verbcore_core::ibv::DeviceList;
use verbcore_core::ibv::sys::ibv_device;
use verbcore_core::types::Name;

use super::gids::{GidTables, Queries};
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

    fn list(&self) -> Result<DeviceList, OpenError> {
        // SAFETY: the functions are those of one libibverbs, which stays loaded.
        let (list, error) = (unsafe { DeviceList::new(self.symbols.functions) }, io::Error::last_os_error());
        // A kernel without RDMA gives ENOSYS.
        if list.was_refused() && error.raw_os_error() != Some(libc::ENOSYS) {
            return Err(OpenError::os("list the RDMA devices")(error));
        }
        Ok(list)
    }

    /// The names of the devices, sorted. Having none is an error, which says what to do about it.
    pub fn devices(&self) -> Result<Vec<Name>, OpenError> {
        let found = names(&self.list()?);
        if found.is_empty() { Err(no_device(None, found)) } else { Ok(found) }
    }

    /// Opens a device.
    pub fn open(&self, name: &Name) -> Result<VerbsDevice, OpenError> {
        let mut device = self.open_to_query(name)?;
        device.probe();
        Ok(device)
    }

    /// The same, to read only its ports. It creates no queue pair to try the device, so its capabilities are a guess.
    pub fn open_to_query(&self, name: &Name) -> Result<VerbsDevice, OpenError> {
        let list = self.list()?;
        let Some(device) = list.iter().find(|device| device.name() == *name) else {
            return Err(no_device(Some(name), names(&list)));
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

        let driver =
            list.open(name).ok_or_else(io::Error::last_os_error).map_err(OpenError::os("open the RDMA device"))?;
        let query = self.symbols.query_gid.map(|slot| Queries {
            slot,
            table: self.symbols.query_gid_table,
            context: driver.context(),
        });
        // SAFETY: the tables go into the device that owns the driver, and are used only through it.
        let gids = unsafe { GidTables::new(query, to_path(&device.ibdev_path)) };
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

fn names(list: &DeviceList) -> Vec<Name> {
    let mut names: Vec<_> = list.iter().map(ibv_device::name).collect();
    names.sort();
    names
}
