//! Objects in storage that the caller lends.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};

use spin::mutex::SpinMutex;
use verbcore_core::verbs::Memory;

use super::result::{VERBCORE_ERROR_BUSY, VERBCORE_ERROR_STALE, VERBCORE_ERROR_STORAGE, verbcore_result};
use super::{Call, Outcome};

/// What is left of the caller's storage. It is `'static` because the caller lends it until the object closes.
pub struct Storage<'c> {
    rest: &'static mut [MaybeUninit<u8>],
    call: Call<'c>,
}

/// A value in lent storage, which is dropped there.
pub struct Placed<T: ?Sized + 'static>(pub &'static mut T);

/// A kind of object that C holds a pointer to.
pub trait LentKind: Sized + 'static {
    /// The header's type.
    type Opaque;
    const NAME: &str;
    /// Any number that no other kind has.
    const SEAL: usize;
}

/// The start of such an object.
#[repr(C)]
pub struct Lent<T> {
    /// It depends on the kind and the address, so a closed, moved or foreign object fails the check.
    seal: AtomicUsize,
    /// It is only ever tried, so an interrupt or a callback gets an error and not a deadlock.
    value: SpinMutex<Option<T>>,
}

impl<'c> Call<'c> {
    pub fn storage(self, start: *mut c_void, size: usize, needed: usize) -> Outcome<Storage<'c>> {
        let mut bytes = self.span(start.cast(), size, "storage")?;
        if size < needed {
            return Err(
                self.refuse(VERBCORE_ERROR_STORAGE, &format_args!("storage has {size} bytes, and needs {needed}"))
            );
        }
        // SAFETY: the caller vouched that nothing else touches these bytes while the object is open.
        Ok(Storage { rest: unsafe { bytes.as_mut() }, call: self })
    }

    #[cold]
    pub fn stale(self, name: &str) -> verbcore_result {
        self.refuse(VERBCORE_ERROR_STALE, &format_args!("the {name} was closed, or never opened"))
    }

    #[cold]
    pub fn busy(self, name: &str) -> verbcore_result {
        self.refuse(
            VERBCORE_ERROR_BUSY,
            &format_args!("the {name} is in another call; try again when that has returned"),
        )
    }

    #[inline(never)]
    fn unseal(self, object: *const AtomicUsize, seal: usize, name: &str) -> Outcome {
        if !object.is_aligned() {
            return Err(self.stale(name));
        }
        let is_sealed = self.value(object, name)?.load(Ordering::Acquire) == seal ^ object.addr();
        if is_sealed { Ok(()) } else { Err(self.stale(name)) }
    }

    /// The object is open, and stays so until the guard's holder closes it.
    #[cfg_attr(target_os = "none", inline(never))]
    fn lock<T: LentKind>(self, object: *mut T::Opaque) -> Outcome<impl DerefMut<Target = Option<T>> + 'c> {
        self.unseal(object.cast(), T::SEAL, T::NAME)?;
        let value =
            self.value(object.cast::<Lent<T>>(), T::NAME)?.value.try_lock().ok_or_else(|| self.busy(T::NAME))?;
        if value.is_some() { Ok(value) } else { Err(self.stale(T::NAME)) }
    }

    #[inline]
    pub fn with_lent<T: LentKind, R>(
        self,
        object: *mut T::Opaque,
        work: impl FnOnce(&mut T) -> Outcome<R>,
    ) -> Outcome<R> {
        work(self.lock::<T>(object)?.as_mut().expect("it is open"))
    }

    /// `close` takes the value, unless it cannot close it yet.
    pub fn close_lent<T: LentKind>(
        self,
        object: *mut T::Opaque,
        close: impl FnOnce(&mut Option<T>) -> Outcome,
    ) -> Outcome {
        let mut value = self.lock::<T>(object)?;
        let outcome = close(&mut value);
        if value.is_none() {
            self.value(object.cast::<AtomicUsize>(), T::NAME)?.store(0, Ordering::Release);
        }
        outcome
    }
}

impl Storage<'_> {
    /// What `count` values take, wherever the storage starts.
    pub const fn room_for<T>(count: usize) -> usize {
        size_of::<T>().saturating_mul(count).saturating_add(align_of::<T>() - 1)
    }

    pub fn total(parts: &[usize]) -> usize {
        parts.iter().fold(0, |sum, part| sum.saturating_add(*part))
    }

    pub fn take(&mut self, length: usize, alignment: usize) -> Outcome<&'static mut [MaybeUninit<u8>]> {
        let padding = self.rest.as_ptr().addr().wrapping_neg() % alignment.max(1);
        let taken = self.rest.split_off_mut(..padding).and_then(|_| self.rest.split_off_mut(..length));
        taken.ok_or_else(|| self.call.refuse(VERBCORE_ERROR_STORAGE, &"storage is too small"))
    }

    pub fn list<T>(&mut self, count: usize) -> Outcome<&'static mut [MaybeUninit<T>]> {
        let bytes = self.take(size_of::<T>().saturating_mul(count), align_of::<T>())?;
        // SAFETY: the bytes are aligned for `T` and have room for `count`, and `MaybeUninit` accepts any contents.
        Ok(unsafe { core::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count) })
    }

    /// The values are never dropped.
    pub fn list_of<T>(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self, usize) -> Outcome<T>,
    ) -> Outcome<&'static mut [T]> {
        let list = self.list::<T>(count)?;
        for (index, place) in list.iter_mut().enumerate() {
            place.write(make(self, index)?);
        }
        // SAFETY: the loop has written every element.
        Ok(unsafe { core::slice::from_raw_parts_mut(list.as_mut_ptr().cast(), count) })
    }

    pub fn one<T>(&mut self) -> Outcome<&'static mut MaybeUninit<T>> {
        self.list(1).map(|list| &mut list[0])
    }

    pub fn zeros(&mut self, length: usize, alignment: usize) -> Outcome<&'static mut [u8]> {
        let bytes = self.take(length, alignment)?;
        bytes.fill(MaybeUninit::new(0));
        // SAFETY: they have just been initialised.
        Ok(unsafe { core::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), length) })
    }

    pub fn memory(&mut self, length: usize, alignment: usize) -> Outcome<Memory> {
        self.zeros(length, alignment).map(Memory::from)
    }
}

impl<T: LentKind> Lent<T> {
    /// Returns the pointer for C.
    #[inline]
    pub fn open(place: &'static mut MaybeUninit<Self>, value: T) -> *mut T::Opaque {
        let seal = AtomicUsize::new(T::SEAL ^ place.as_ptr().addr());
        NonNull::from(place.write(Self { seal, value: SpinMutex::new(Some(value)) })).as_ptr().cast()
    }
}

impl<T: ?Sized> Deref for Placed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T: ?Sized> DerefMut for Placed<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
    }
}

impl<T: ?Sized> Drop for Placed<T> {
    fn drop(&mut self) {
        // SAFETY: the only reference to a value in a `MaybeUninit` is here, and is not used again.
        unsafe { ptr::drop_in_place(self.0) }
    }
}
