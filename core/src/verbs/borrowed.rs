//! The bytes of a region, while the program works on them in place.

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};

use super::{Cause, Device, Error, Memory, Mr, RegionSource, Result};

/// All the bytes of a region, from [`Device::borrow_region`] until [`Device::return_region`].
///
/// It holds no lock and no reference, so it may go to another thread, and stays valid if the device is dropped.
/// Dropping it leaks the memory, which is still registered, and the region stays borrowed.
#[derive(Debug)]
#[must_use = "give it to `Device::return_region`, or the region stays borrowed"]
pub struct BorrowedRegion {
    mr: Mr,
    memory: ManuallyDrop<Memory>,
}

impl BorrowedRegion {
    pub(super) const fn new(mr: Mr, memory: Memory) -> Self {
        Self { mr, memory: ManuallyDrop::new(memory) }
    }

    pub(super) fn into_memory(self) -> Memory {
        ManuallyDrop::into_inner(self.memory)
    }

    /// `source` is what a device has found under this region's handle.
    pub(crate) fn return_to(self, source: Result<&mut RegionSource, Cause>) -> Result<(), ReturnError> {
        match source {
            Ok(source) => source.take_back(self),
            Err(cause) => Err(ReturnError::new(self, cause)),
        }
    }

    /// The region that the bytes belong to.
    pub const fn mr(&self) -> Mr {
        self.mr
    }
}

impl Deref for BorrowedRegion {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_slice()
    }
}

impl DerefMut for BorrowedRegion {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut_slice()
    }
}

/// A refused [`Device::return_region`], which leaves the bytes with the caller.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct ReturnError {
    /// The bytes, still borrowed.
    pub borrowed: BorrowedRegion,
    /// Why it was refused.
    pub error: Error,
}

impl ReturnError {
    #[doc(hidden)]
    pub const fn new(borrowed: BorrowedRegion, cause: Cause) -> Self {
        Self { borrowed, error: Error::new("return a region", cause) }
    }
}

impl From<ReturnError> for Error {
    fn from(refused: ReturnError) -> Self {
        refused.error
    }
}

/// Returns the bytes even if the work on them panics.
struct Guard<'d, D: Device> {
    device: &'d mut D,
    borrowed: Option<BorrowedRegion>,
}

impl<D: Device> Guard<'_, D> {
    fn give_back(&mut self) -> Result<()> {
        self.borrowed.take().map_or(Ok(()), |borrowed| Ok(self.device.return_region(borrowed)?))
    }
}

impl<D: Device> Drop for Guard<'_, D> {
    fn drop(&mut self) {
        _ = self.give_back();
    }
}

pub(super) fn with_region<T>(device: &mut impl Device, mr: Mr, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
    let mut guard = Guard { device, borrowed: None };
    let borrowed = guard.device.borrow_region(mr)?;
    let result = work(guard.borrowed.insert(borrowed));
    guard.give_back().map(|()| result)
}
