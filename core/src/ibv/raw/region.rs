//! Registered memory, which a NIC may read or write at any moment.
//!
//! No reference to it is made unless it is borrowed, and copies out of it are volatile, so the compiler
//! assumes nothing about the bytes.

use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::ptr;

use super::{Code, Driver, Handle};
use crate::ibv::sys::{IBV_ACCESS_RELAXED_ORDERING, ibv_mr, ibv_pd, ibv_sge};
use crate::qp::Access;
use crate::types::{RemoteAddress, RemoteKey};
use crate::verbs::{FileOffset, Memory, MemoryKind, RegionSource, RegionSpec, Sge};

/// One `ibv_mr`.
struct Keys {
    handle: Handle<ibv_mr>,
    lkey: u32,
    /// The rkey, and the address that both keys give the first byte.
    remote: RemoteAddress,
}

/// Dropping it while it is registered leaks the memory, which a NIC could still reach.
pub(in crate::ibv) struct Registration {
    source: ManuallyDrop<RegionSource>,
    iova: Option<u64>,
    is_relaxed: bool,
    /// What requests name.
    local: Keys,
    /// What peers name, if mapped memory has an iova. Requests must go on naming its true address, because
    /// some drivers copy a short message there with the processor.
    at_iova: Option<Keys>,
    /// A further registration of the same bytes, for READs. Not every driver can add a right to the first.
    exposure: Option<Keys>,
}

/// # Safety
///
/// `source` is not borrowed, and is not dropped until the region has been destroyed.
unsafe fn register(
    driver: &Driver,
    pd: &Handle<ibv_pd>,
    source: &RegionSource,
    iova: Option<u64>,
    access: Access,
    is_relaxed: bool,
) -> Result<Keys, Code> {
    let (functions, pd, length) = (&driver.functions, pd.get(), source.len());
    // Only a library that has this call knows the flag, which it drops where the kernel does not.
    let register_relaxed = functions.ibv_reg_mr_iova2.filter(|_| is_relaxed);
    let access = access.bits() as c_int | register_relaxed.map_or(0, |_| IBV_ACCESS_RELAXED_ORDERING);
    let start = match source.kind() {
        MemoryKind::Peer(address) => ptr::without_provenance_mut(address as usize),
        _ => source.mapped.as_ptr().as_ptr(),
    };
    let address = iova.unwrap_or(natural_address(source));
    // SAFETY: the domain is alive, and the caller and the source's maker vouch for the bytes.
    let handle = unsafe {
        match (source.kind(), register_relaxed, iova) {
            // Drivers refuse an empty region, and no request needs a key for one.
            _ if length == 0 => {
                return Ok(Keys {
                    handle: Handle::NONE,
                    lkey: 0,
                    remote: RemoteAddress { address, key: RemoteKey(0) },
                });
            }
            (MemoryKind::Dmabuf(FileOffset { descriptor, offset }), ..) => {
                let register = functions.ibv_reg_dmabuf_mr.ok_or(Code::Missing)?;
                driver.created(|| register(pd, offset, length, address, descriptor, access))?
            }
            (_, Some(register), _) => driver.created(|| register(pd, start.cast(), length, address, access))?,
            (_, None, Some(iova)) => {
                let register = functions.ibv_reg_mr_iova.ok_or(Code::Missing)?;
                driver.created(|| register(pd, start.cast(), length, iova, access))?
            }
            (_, None, None) => driver.created(|| (functions.ibv_reg_mr)(pd, start.cast(), length, access))?,
        }
    };
    // SAFETY: it has just been created.
    let (lkey, rkey) = unsafe { ((*handle.get()).lkey, (*handle.get()).rkey) };
    Ok(Keys { handle, lkey, remote: RemoteAddress { address, key: RemoteKey(rkey) } })
}

/// What the first byte is called without an iova.
pub(in crate::ibv) fn natural_address(source: &RegionSource) -> u64 {
    match source.kind() {
        MemoryKind::Dmabuf(file) => file.offset,
        MemoryKind::Peer(address) => address,
        _ => source.mapped.as_ptr().as_ptr().expose_provenance() as u64,
    }
}

impl Driver {
    pub(in crate::ibv) fn has_iovas(&self) -> bool {
        self.functions.ibv_reg_mr_iova.is_some()
    }

    /// Registers a dmabuf that does not exist. The failure shows whether the driver looked for it.
    pub(in crate::ibv) fn try_dmabuf(&self, pd: &Handle<ibv_pd>) -> Result<(), Code> {
        let register = self.functions.ibv_reg_dmabuf_mr.ok_or(Code::Missing)?;
        // SAFETY: the domain is alive, and the call names no memory.
        self.destroy_mr(&mut self.created(|| unsafe { register(pd.get(), 0, 0, 0, -1, 0) })?)
    }
}

impl Registration {
    /// `own_rights` are those that the device's own requests use.
    pub fn new(
        driver: &Driver,
        pd: &Handle<ibv_pd>,
        spec: RegionSpec,
        own_rights: Access,
    ) -> Result<Self, (RegionSource, Code)> {
        let RegionSpec { source, access, iova, relaxed_ordering: is_relaxed, .. } = spec;
        let needs_two = iova.is_some() && source.start().is_some();
        let (local_iova, local_access) = if needs_two { (None, access & own_rights) } else { (iova, access) };
        // SAFETY: the bytes stay owned here until `deregister` has succeeded.
        let mut own = match unsafe { register(driver, pd, &source, local_iova, local_access, is_relaxed) } {
            Ok(local) => {
                Self { source: ManuallyDrop::new(source), iova, is_relaxed, local, at_iova: None, exposure: None }
            }
            Err(code) => return Err((source, code)),
        };
        if needs_two {
            // SAFETY: as above.
            match unsafe { register(driver, pd, &own.source, iova, access, is_relaxed) } {
                Ok(keys) => own.at_iova = Some(keys),
                Err(code) => return Err((own.deregister(driver).unwrap_or(Memory::empty().into()), code)),
            }
        }
        Ok(own)
    }

    /// What a peer must use to READ the bytes, which are not borrowed. `pd` and `access` are the region's.
    pub fn expose(&mut self, driver: &Driver, pd: &Handle<ibv_pd>, access: Access) -> Result<RemoteAddress, Code> {
        if let Some(keys) = &self.exposure {
            return Ok(keys.remote);
        }
        let access = access & Access::LOCAL_WRITE | Access::REMOTE_READ;
        // SAFETY: as for `new`.
        let keys = unsafe { register(driver, pd, &self.source, self.iova, access, self.is_relaxed) }?;
        Ok(self.exposure.insert(keys).remote)
    }

    pub fn deregister(&mut self, driver: &Driver) -> Result<RegionSource, Code> {
        for further in [&mut self.exposure, &mut self.at_iova] {
            further.as_mut().map_or(Ok(()), |keys| driver.destroy_mr(&mut keys.handle))?;
            *further = None;
        }
        driver.destroy_mr(&mut self.local.handle)?;
        Ok(core::mem::replace(&mut self.source, Memory::empty().into()))
    }

    #[inline]
    pub fn source(&self) -> &RegionSource {
        &self.source
    }

    /// To copy into the bytes, or to lend them. They must not be dropped or replaced.
    #[inline]
    pub fn source_mut(&mut self) -> &mut RegionSource {
        &mut self.source
    }

    pub fn remote(&self) -> RemoteAddress {
        self.at_iova.as_ref().unwrap_or(&self.local).remote
    }

    /// The C form of an entry whose range has been checked.
    #[inline]
    pub fn entry(&self, sge: &Sge) -> ibv_sge {
        ibv_sge { addr: self.local.remote.address + sge.offset as u64, length: sge.length, lkey: self.local.lkey }
    }
}
