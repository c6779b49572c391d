//! One piece of memory as a region of several devices.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use verbcore_core::verbs::{self, Cause, Memory, MemoryKind, RegionSource, RegionSpec};

use super::count_regions;
use crate::{Access, Device, Mr, Pd};

/// A driver's devices. Each keeps its index for as long as the driver lives.
pub(crate) trait Devices {
    fn device(&mut self, index: usize) -> &mut dyn Device;
}

/// Owns a source, and lends its bytes to devices. If it is dropped while one has them, they are leaked.
///
/// Every call must be given the same devices, under their reactor's lock.
pub(crate) struct ExposedMemory {
    source: ManuallyDrop<RegionSource>,
    /// At most one for each device.
    regions: Vec<(usize, Mr)>,
}

impl ExposedMemory {
    pub fn new(source: RegionSource) -> Self {
        source.start().into_iter().for_each(|start| count_regions(start.addr().get(), 1));
        Self { source: ManuallyDrop::new(source), regions: Vec::new() }
    }

    pub fn kind(&self) -> MemoryKind {
        self.source.kind()
    }

    pub fn region_on(&self, device: usize) -> Option<Mr> {
        self.regions.iter().find(|(its, _)| *its == device).map(|(_, mr)| *mr)
    }

    pub fn register(&mut self, devices: &mut dyn Devices, device: usize, pd: Pd, access: Access) -> verbs::Result<Mr> {
        let length = self.source.len();
        // SAFETY: the source owns the bytes, or its maker has promised for it what each of these needs. It is not
        // dropped before `deregister` has removed the region, and nothing here makes a reference to its bytes.
        let alias = unsafe {
            match (self.source.kind(), self.source.start()) {
                (MemoryKind::Owned | MemoryKind::Shared(_) | MemoryKind::Foreign, Some(start)) => {
                    RegionSource::foreign(start, length)
                }
                (MemoryKind::ReadOnly, Some(start)) => RegionSource::read_only(start, length),
                (MemoryKind::Dmabuf(file), _) => RegionSource::dmabuf(file, length),
                (MemoryKind::Peer(address), _) => RegionSource::peer(address, length),
                _ => return Err(verbs::Error::new("expose memory", Cause::Unsupported("this kind of memory"))),
            }
        };
        let mr = devices.device(device).register_with(pd, RegionSpec::new(alias, access))?;
        self.regions.push((device, mr));
        Ok(mr)
    }

    /// Returns whether no device has the bytes any more.
    pub fn deregister(&mut self, devices: &mut dyn Devices) -> bool {
        let is_kept = |error: verbs::Error| !matches!(error.cause(), Cause::StaleHandle(_));
        self.regions.retain(|(device, mr)| devices.device(*device).deregister(*mr).is_err_and(is_kept));
        self.regions.is_empty()
    }

    /// The memory that the source owns, unless a device still has it.
    pub fn into_memory(self) -> Option<Memory> {
        self.regions.is_empty().then(|| {
            self.source.start().into_iter().for_each(|start| count_regions(start.addr().get(), -1));
            ManuallyDrop::into_inner(self.source).into_memory()
        })
    }

    /// A device that has the bytes does the copy, because it knows how to beside its own DMA.
    pub fn read(&self, devices: &mut dyn Devices, offset: usize, into: &mut [u8]) -> verbs::Result<()> {
        match self.regions.first() {
            Some((device, mr)) => devices.device(*device).read_region(*mr, offset, into),
            None => self.with_bytes(|bytes| bytes.read(offset, into).map_err(Cause::OutOfBounds)),
        }
    }

    pub fn write(&mut self, devices: &mut dyn Devices, offset: usize, from: &[u8]) -> verbs::Result<()> {
        match self.regions.first() {
            Some((device, mr)) => devices.device(*device).write_region(*mr, offset, from),
            None => self.with_bytes(|bytes| match self.kind() {
                MemoryKind::ReadOnly => Err(Cause::Invalid("the region's memory is read-only")),
                _ => bytes.write(offset, from).map_err(Cause::OutOfBounds),
            }),
        }
    }

    /// No device has them. `copy` only calls `read`, or `write` unless they are read-only.
    fn with_bytes(&self, copy: impl FnOnce(&mut Memory) -> Result<(), Cause>) -> verbs::Result<()> {
        let is_mapped = self.kind().is_cpu_accessible();
        let start = self.source.start().filter(|_| is_mapped).ok_or(Cause::Invalid("the processor cannot touch it"));
        // SAFETY: the source vouches for the bytes, this view frees nothing, and those calls make no reference to them.
        let view = start.map(|start| unsafe { Memory::from_raw(start, self.source.len(), None) });
        view.and_then(|mut view| copy(&mut view)).map_err(|cause| verbs::Error::new("copy a region's bytes", cause))
    }
}
