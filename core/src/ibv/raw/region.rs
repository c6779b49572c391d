//! Registered memory, which a NIC may read or write at any moment.
//!
//! No reference to it is ever made, and copies are volatile, so the compiler assumes nothing about the bytes.

use core::ffi::c_int;
use core::mem::ManuallyDrop;

use super::{Code, Driver, Handle};
use crate::ibv::sys::{ibv_mr, ibv_pd, ibv_sge};
use crate::qp::Access;
use crate::types::{RemoteAddress, RemoteKey};
use crate::verbs::{Memory, OutOfBounds, Sge};

/// Dropping it while it is registered leaks the memory, which a NIC could still reach.
pub(in crate::ibv) struct Registration {
    handle: Handle<ibv_mr>,
    memory: ManuallyDrop<Memory>,
    local_key: u32,
    remote_key: RemoteKey,
    /// A second registration of the same bytes, for READs. Not every driver can add a right to the first.
    exposure: Option<(Handle<ibv_mr>, RemoteKey)>,
}

/// Returns the region, and its local and remote keys.
///
/// # Safety
///
/// `memory` is not dropped until the region has been destroyed.
unsafe fn register(
    driver: &Driver,
    pd: &Handle<ibv_pd>,
    memory: &Memory,
    access: Access,
) -> Result<(Handle<ibv_mr>, u32, RemoteKey), Code> {
    // Drivers refuse an empty region, and no request needs a key for one.
    if memory.is_empty() {
        return Ok((Handle::NONE, 0, RemoteKey(0)));
    }
    let (register, start) = (driver.functions.ibv_reg_mr, memory.as_ptr().as_ptr().cast());
    // SAFETY: the domain is alive, and the caller vouches for the bytes.
    let handle = driver.created(|| unsafe { register(pd.get(), start, memory.len(), access.bits() as c_int) })?;
    // SAFETY: it has just been created.
    let (local_key, remote_key) = unsafe { ((*handle.get()).lkey, (*handle.get()).rkey) };
    Ok((handle, local_key, RemoteKey(remote_key)))
}

impl Registration {
    pub fn new(driver: &Driver, pd: &Handle<ibv_pd>, memory: Memory, access: Access) -> Result<Self, (Memory, Code)> {
        // SAFETY: the bytes stay owned here until `deregister` has succeeded.
        match unsafe { register(driver, pd, &memory, access) } {
            Ok((handle, local_key, remote_key)) => {
                Ok(Self { handle, memory: ManuallyDrop::new(memory), local_key, remote_key, exposure: None })
            }
            Err(code) => Err((memory, code)),
        }
    }

    /// What a peer must use to READ the bytes. `pd` and `access` are those of the first registration.
    pub fn expose(&mut self, driver: &Driver, pd: &Handle<ibv_pd>, access: Access) -> Result<RemoteAddress, Code> {
        let key = match &self.exposure {
            Some((_, key)) => *key,
            None => {
                let access = access & Access::LOCAL_WRITE | Access::REMOTE_READ;
                // SAFETY: as for `new`.
                let (handle, _, key) = unsafe { register(driver, pd, &self.memory, access) }?;
                self.exposure.insert((handle, key)).1
            }
        };
        Ok(RemoteAddress { key, ..self.remote() })
    }

    pub fn deregister(&mut self, driver: &Driver) -> Result<Memory, Code> {
        if let Some((handle, _)) = &mut self.exposure {
            driver.destroy_mr(handle)?;
            self.exposure = None;
        }
        driver.destroy_mr(&mut self.handle)?;
        Ok(core::mem::replace(&mut self.memory, Memory::from(&mut [][..])))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    #[inline]
    pub fn remote(&self) -> RemoteAddress {
        RemoteAddress { address: self.memory.as_ptr().as_ptr().expose_provenance() as u64, key: self.remote_key }
    }

    /// The C form of an entry whose range has been checked.
    #[inline]
    pub fn entry(&self, sge: &Sge) -> ibv_sge {
        ibv_sge { addr: self.remote().address + sge.offset as u64, length: sge.length, lkey: self.local_key }
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), OutOfBounds> {
        self.memory.read_volatile(offset, into)
    }

    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), OutOfBounds> {
        self.memory.write_in_order(offset, from)
    }
}
