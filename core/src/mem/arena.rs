//! Carves typed vectors out of one block of bytes.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::Memory;

/// A number of bytes of storage. It is wide enough that sums need no checks, which take a board's flash.
#[derive(Clone, Copy)]
pub(crate) struct Footprint(u64);

impl Footprint {
    pub const NONE: Self = Self(0);
    /// No block is this large, and a sum of 255 of these does not overflow.
    const ABSURD: u64 = 1 << 56;

    /// What [`Arena::vec`] takes at most, wherever the block starts.
    #[inline(always)]
    pub const fn of<T>(capacity: usize) -> Self {
        let bytes = (size_of::<T>() as u64).saturating_mul(capacity as u64);
        Self(if bytes < Self::ABSURD { bytes + (align_of::<T>() as u64 - 1) } else { Self::ABSURD })
    }

    #[inline(always)]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    /// Absurd limits get `usize::MAX`, which fits no block.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        if self.0 < Self::ABSURD && self.0 <= usize::MAX as u64 { self.0 as usize } else { usize::MAX }
    }
}

pub(crate) struct Arena<'s> {
    rest: &'s mut [MaybeUninit<u8>],
}

/// A device's tables, which lie in their own block, and that block if the device owns it.
///
/// The tables hold references into the block. Behind a raw pointer, those are not asserted again when
/// this value is moved, or passed to a function that drops it. Nor are they copied on a small stack.
/// They must never be moved out of here, or they could outlive the block.
pub(crate) struct InStorage<'s, T> {
    tables: NonNull<T>,
    _block: Option<Memory>,
    _owns: PhantomData<(T, &'s mut [u8])>,
}

// SAFETY: it owns its tables as a `Box` does.
unsafe impl<T: Send> Send for InStorage<'_, T> {}
// SAFETY: the same.
unsafe impl<T: Sync> Sync for InStorage<'_, T> {}

impl<'s, T: 's> InStorage<'s, T> {
    /// What the block needs, if `build` takes `contents`.
    pub const fn footprint(contents: Footprint) -> Footprint {
        Footprint::of::<T>(1).and(contents)
    }

    /// The caller has checked the block's size against the footprint.
    pub fn lent(block: &'s mut [MaybeUninit<u8>], build: impl FnOnce(&mut Arena<'s>) -> T) -> Self {
        let mut arena = Arena::new(block);
        let tables = arena.slot().write(build(&mut arena));
        Self { tables: tables.into(), _block: None, _owns: PhantomData }
    }
}

impl<T: 'static> InStorage<'static, T> {
    /// Nothing from the arena may leave `build`, except in the tables.
    pub fn owned(block: Memory, build: impl FnOnce(&mut Arena<'static>) -> T) -> Self {
        // SAFETY: `block` owns these bytes, which do not move with it. It is kept beside the tables,
        // is never read again, and is dropped after them.
        let bytes = unsafe { core::slice::from_raw_parts_mut(block.as_ptr().as_ptr().cast(), block.len()) };
        let mut this = Self::lent(bytes, build);
        this._block = Some(block);
        this
    }
}

impl<T> Deref for InStorage<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the tables are initialised until `drop`, their block lasts as long, and nothing else points to them.
        unsafe { self.tables.as_ref() }
    }
}

impl<T> DerefMut for InStorage<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { self.tables.as_mut() }
    }
}

impl<T> Drop for InStorage<'_, T> {
    fn drop(&mut self) {
        // SAFETY: as for `deref`, and they are not used again. The block is freed after this returns.
        unsafe { self.tables.drop_in_place() }
    }
}

impl<'s> Arena<'s> {
    pub fn new(storage: &'s mut [MaybeUninit<u8>]) -> Self {
        Self { rest: storage }
    }

    /// An empty vector. The caller has checked the block's size against a [`Footprint`].
    #[inline]
    pub fn vec<T>(&mut self, capacity: usize) -> FixedVec<'s, T> {
        let bytes = self.take(size_of::<T>().saturating_mul(capacity), align_of::<T>());
        // SAFETY: `bytes` is borrowed exclusively for 's, is aligned for `T`, and has room for
        // `capacity` of them. `MaybeUninit` accepts any contents, in both directions.
        let slots = unsafe { core::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), capacity) };
        FixedVec { slots, length: 0 }
    }

    #[inline(never)]
    fn take(&mut self, length: usize, alignment: usize) -> &'s mut [MaybeUninit<u8>] {
        let padding = self.rest.as_ptr().addr().wrapping_neg() % alignment;
        let taken = self.rest.split_off_mut(..padding).and_then(|_| self.rest.split_off_mut(..length));
        taken.expect("the block's size was checked")
    }

    /// A home for one value. Here it is not copied with its owner, which on a small stack counts.
    pub fn place<T: Copy>(&mut self, value: T) -> &'s mut T {
        self.slot().write(value)
    }

    /// All that is left, as zeros.
    pub fn into_zeros(self) -> &'s mut [u8] {
        self.rest.fill(MaybeUninit::new(0));
        // SAFETY: the bytes are borrowed exclusively for 's, and have just been initialised.
        unsafe { core::slice::from_raw_parts_mut(self.rest.as_mut_ptr().cast(), self.rest.len()) }
    }

    /// Room for a value that is never dropped.
    pub fn slot<T: 's>(&mut self) -> &'s mut MaybeUninit<T> {
        &mut core::mem::take(&mut self.vec(1).slots)[0]
    }
}

/// A vector that never moves. The first `length` slots are initialised.
pub(crate) struct FixedVec<'s, T> {
    slots: &'s mut [MaybeUninit<T>],
    length: usize,
}

impl<T> FixedVec<'_, T> {
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn push(&mut self, value: T) -> Result<(), T> {
        let Some(slot) = self.slots.get_mut(self.length) else { return Err(value) };
        slot.write(value);
        self.length += 1;
        Ok(())
    }
}

impl<T: Copy> FixedVec<'_, T> {
    /// Appends `filler` until the vector has `length` elements or is full.
    #[inline]
    pub fn grow_to(&mut self, length: usize, filler: T) {
        if self.length < length {
            self.fill_to(length, filler);
        }
    }

    #[cold]
    fn fill_to(&mut self, length: usize, filler: T) {
        while self.length < length && self.push(filler).is_ok() {}
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.length -= 1;
        Some(last)
    }
}

impl<T> Deref for FixedVec<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `push` initialised the first `length` slots, and never passes the capacity.
        unsafe { core::slice::from_raw_parts(self.slots.as_ptr().cast(), self.length) }
    }
}

impl<T> DerefMut for FixedVec<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow exclusive.
        unsafe { core::slice::from_raw_parts_mut(self.slots.as_mut_ptr().cast(), self.length) }
    }
}

impl<T> Drop for FixedVec<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the elements are initialised, and nothing reads them as `T` after this.
        unsafe { core::ptr::drop_in_place::<[T]>(&mut **self) }
    }
}
