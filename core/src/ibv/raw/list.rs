//! The library's list of devices.

use core::fmt;
use core::ptr::NonNull;

use super::{Driver, Functions};
use crate::ibv::sys::ibv_device;
use crate::types::Name;

/// The devices that libibverbs has at one moment.
pub struct DeviceList {
    functions: Functions,
    devices: Option<NonNull<[*mut ibv_device]>>,
}

impl DeviceList {
    /// Asks the library.
    ///
    /// # Safety
    ///
    /// `functions` are those of one libibverbs, which stays loaded.
    pub unsafe fn new(functions: Functions) -> Self {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        let first = NonNull::new(unsafe { (functions.ibv_get_device_list)(&raw mut count) });
        let devices = first.map(|first| NonNull::slice_from_raw_parts(first, count.try_into().unwrap_or(0)));
        Self { functions, devices }
    }

    /// Whether the library refused. The list is then empty, and `errno` has said why.
    pub fn was_refused(&self) -> bool {
        self.devices.is_none()
    }

    fn entries(&self) -> impl Iterator<Item = (*mut ibv_device, &ibv_device)> {
        // SAFETY: the list has that many entries until it is freed.
        let devices = self.devices.map_or(&[][..], |devices| unsafe { devices.as_ref() });
        // SAFETY: the list keeps its devices alive, and the part that we declare never changes.
        devices.iter().map(|device| (*device, unsafe { &**device }))
    }

    /// Each device's entry.
    pub fn iter(&self) -> impl Iterator<Item = &ibv_device> {
        self.entries().map(|(_, device)| device)
    }

    /// Opens a device. If it is listed and this fails, `errno` says why.
    pub fn open(&self, name: &Name) -> Option<Driver> {
        let (device, _) = self.entries().find(|(_, device)| device.name() == *name)?;
        // SAFETY: the list keeps the device alive.
        let context = NonNull::new(unsafe { (self.functions.ibv_open_device)(device) })?;
        // SAFETY: the library stays loaded, and has just opened this context for us alone.
        Some(unsafe { Driver::new(self.functions, context) })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if let Some(devices) = self.devices {
            // SAFETY: the library returned this list. A device that was opened outlives it.
            unsafe { (self.functions.ibv_free_device_list)(devices.as_ptr().cast()) };
        }
    }
}

impl fmt::Debug for DeviceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(ibv_device::name)).finish()
    }
}
