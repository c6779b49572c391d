//! Bytes that a device may read and write.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{Ordering, fence};

use super::copy;

/// A range that does not lie inside its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{length} bytes at offset {offset} do not fit a region of {size} bytes")]
pub struct OutOfBounds {
    /// Where the range starts.
    pub offset: usize,
    /// The length of the range.
    pub length: usize,
    /// The length of the memory.
    pub size: usize,
}

impl OutOfBounds {
    /// Checks that `length` bytes at `offset` lie inside `size` bytes.
    #[inline]
    pub const fn check(offset: usize, length: usize, size: usize) -> Result<(), Self> {
        if offset <= size && length <= size - offset { Ok(()) } else { Err(Self { offset, length, size }) }
    }
}

/// Owns bytes that can be registered with a device.
///
/// Registering moves it into the device, and deregistering gives it back. Safe code therefore
/// never holds a reference to bytes that a peer can write, even if it forgets a guard.
#[derive(Debug)]
pub struct Memory {
    start: NonNull<u8>,
    length: usize,
    release: Option<unsafe fn(NonNull<u8>, usize)>,
}

// SAFETY: it owns its bytes as a `Box<[u8]>` does, and `from_raw` asks the same of its caller.
unsafe impl Send for Memory {}
// SAFETY: `&self` only ever reads the bytes.
unsafe impl Sync for Memory {}

impl Memory {
    /// Wraps memory that something else allocated. Dropping the result calls `release`, if any.
    ///
    /// # Safety
    ///
    /// - `length` initialised bytes at `start` stay readable and writable until the result is dropped.
    /// - Other code touches a byte only while no request and no peer is using it, and while no
    ///   slice from this value is alive. It may poll one with volatile or atomic loads meanwhile.
    /// - It is sound to call `release` once, from any thread, with `start` and `length`.
    pub const unsafe fn from_raw(
        start: NonNull<u8>,
        length: usize,
        release: Option<unsafe fn(NonNull<u8>, usize)>,
    ) -> Self {
        Self { start, length, release }
    }

    /// No bytes.
    pub(crate) const fn empty() -> Self {
        Self { start: NonNull::dangling(), length: 0, release: None }
    }

    /// The length in bytes.
    pub const fn len(&self) -> usize {
        self.length
    }

    /// Whether it has no bytes.
    pub const fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The first byte, for a driver or for direct access under the rules of [`Memory::from_raw`].
    pub const fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    /// The bytes.
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the bytes are valid and initialised, and writing them takes `&mut self`.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    /// The bytes, to change them.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are valid and initialised, and `&mut self` makes the borrow exclusive.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    /// Borrows some bytes and no others, which foreign code may be using.
    #[inline]
    pub(crate) fn part(&self, offset: usize, length: usize) -> Result<&[u8], OutOfBounds> {
        OutOfBounds::check(offset, length, self.length)?;
        // SAFETY: the range was just checked, and writing it takes `&mut self`.
        Ok(unsafe { core::slice::from_raw_parts(self.start.as_ptr().add(offset), length) })
    }

    /// The same, to change them.
    pub(crate) fn part_mut(&mut self, offset: usize, length: usize) -> Result<&mut [u8], OutOfBounds> {
        OutOfBounds::check(offset, length, self.length)?;
        // SAFETY: the range was just checked, and `&mut self` makes the borrow exclusive.
        Ok(unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr().add(offset), length) })
    }

    /// Copies bytes out, and touches no others.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), OutOfBounds> {
        OutOfBounds::check(offset, into.len(), self.length)?;
        // SAFETY: the range was just checked. `copy` allows `into` to be foreign memory that overlaps it.
        unsafe { copy::overlapping(self.start.as_ptr().add(offset), into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies out bytes that DMA may be changing, and touches no others.
    pub(crate) fn read_volatile(&self, offset: usize, into: &mut [u8]) -> Result<(), OutOfBounds> {
        if self.overlaps(offset, into)? {
            return self.read(offset, into);
        }
        // SAFETY: the range was just checked, and lies outside `into`.
        unsafe { copy::load_volatile(self.start.as_ptr().add(offset), into) };
        Ok(())
    }

    /// Copies bytes in, and touches no others.
    #[inline]
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), OutOfBounds> {
        OutOfBounds::check(offset, from.len(), self.length)?;
        // SAFETY: the range was just checked, and `&mut self` excludes every slice from this value.
        unsafe { copy::overlapping(from.as_ptr(), self.start.as_ptr().add(offset), from.len()) };
        Ok(())
    }

    /// The same, and all of them land before any later store, such as a flag or a doorbell.
    #[inline]
    pub(crate) fn write_and_release(&mut self, offset: usize, from: &[u8]) -> Result<(), OutOfBounds> {
        self.write(offset, from).inspect(|()| fence(Ordering::Release))
    }

    /// Copies in bytes that DMA or another thread may be reading. They land in ascending order,
    /// and no aligned word of 8 bytes is split.
    #[inline]
    pub(crate) fn write_in_order(&mut self, offset: usize, from: &[u8]) -> Result<(), OutOfBounds> {
        if self.overlaps(offset, from)? {
            return self.write(offset, from);
        }
        // SAFETY: the range was just checked and lies outside `from`, and `&mut self` excludes every slice from this value.
        unsafe { copy::store_in_order(from.as_ptr(), self.start.as_ptr().add(offset), from.len()) };
        Ok(())
    }

    /// Replaces a word of 8 bytes by what `change` makes of it, if anything, and returns what it was. Where the
    /// processor has such atomics and the word is aligned, that is one step for the program's own atomics too.
    pub(crate) fn update_word(
        &mut self,
        offset: usize,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, OutOfBounds> {
        let mut bytes = [0; 8];
        #[cfg(target_has_atomic = "64")]
        if OutOfBounds::check(offset, bytes.len(), self.length).is_ok()
            && (self.start.addr().get() + offset).is_multiple_of(8)
        {
            // SAFETY: the word is in range and aligned, and `&mut self` excludes every slice from this value.
            let word = unsafe { core::sync::atomic::AtomicU64::from_ptr(self.start.as_ptr().add(offset).cast()) };
            return Ok(word.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).unwrap_or_else(|found| found));
        }
        self.read(offset, &mut bytes)?;
        let found = u64::from_ne_bytes(bytes);
        change(found).map_or(Ok(()), |value| self.write_in_order(offset, &value.to_ne_bytes())).map(|()| found)
    }

    /// Copies `length` bytes at `from` in `source` to `to`. They land in ascending order, unless the ranges overlap.
    pub(crate) fn copy_from(
        &mut self,
        source: &Self,
        from: usize,
        to: usize,
        length: usize,
    ) -> Result<(), OutOfBounds> {
        OutOfBounds::check(from, length, source.length)?;
        // SAFETY: the range was just checked.
        unsafe { self.copy_in(source.start.add(from), to, length) }
    }

    /// The same, from its own bytes.
    pub(crate) fn copy_within(&mut self, from: usize, to: usize, length: usize) -> Result<(), OutOfBounds> {
        OutOfBounds::check(from, length, self.length)?;
        // SAFETY: the range was just checked.
        unsafe { self.copy_in(self.start.add(from), to, length) }
    }

    /// # Safety
    ///
    /// `length` bytes at `from` are valid for reading.
    unsafe fn copy_in(&mut self, from: NonNull<u8>, offset: usize, length: usize) -> Result<(), OutOfBounds> {
        OutOfBounds::check(offset, length, self.length)?;
        // SAFETY: the caller vouches for one range, and the other was just checked. `&mut self` excludes every
        // slice from this value, and only `copy` gets ranges that overlap.
        unsafe {
            let (from, to) = (from.as_ptr(), self.start.as_ptr().add(offset));
            if from.addr().abs_diff(to.addr()) < length {
                copy::overlapping(from, to, length);
            } else {
                copy::store_in_order(from, to, length);
            }
        }
        Ok(())
    }

    /// Checks a range as long as `other`, and says whether the two share a byte, as foreign memory can.
    #[inline]
    fn overlaps(&self, offset: usize, other: &[u8]) -> Result<bool, OutOfBounds> {
        OutOfBounds::check(offset, other.len(), self.length)?;
        Ok((self.start.addr().get() + offset).abs_diff(other.as_ptr().addr()) < other.len())
    }
}

impl From<&'static mut [u8]> for Memory {
    fn from(bytes: &'static mut [u8]) -> Self {
        Self { length: bytes.len(), start: NonNull::from(bytes).cast(), release: None }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller of `from_raw` allowed this one call.
            unsafe { release(self.start, self.length) }
        }
    }
}
