//! C's pointers.
//!
//! A [`Ptr`] comes from a program, which vouches for it as the function's manual page demands, or from [`Ptr::new`].
//! It is used only until the call that frees it. That is what each block here relies on. A field that either side may
//! change is a `Cell`, and C's rules say which thread may touch it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::hash::{Hash, Hasher};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use verbcore::verbs::RegionSource;

use super::{Failure, Result};

#[repr(transparent)]
pub struct Ptr<T>(*mut T);

// SAFETY: libibverbs' objects may be used from any thread.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: the same.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self(ptr::null_mut());

    pub fn new(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)))
    }

    /// For C to read, while `value` lasts.
    pub fn to(value: &T) -> Self {
        Self(ptr::from_ref(value).cast_mut())
    }

    pub fn to_slice(values: &[T]) -> Self {
        Self(values.as_ptr().cast_mut())
    }

    /// For this crate's own calls of a function that stores through it.
    pub fn to_mut(value: &mut T) -> Self {
        Self(value)
    }

    /// One that C has passed as a number.
    pub fn at(address: u64) -> Self {
        Self(ptr::with_exposed_provenance_mut(address as usize))
    }

    pub fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    /// Where C has one type for a struct that starts with another.
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0.cast())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Itself, unless it is NULL.
    pub fn given(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    #[inline]
    pub fn optional<'a>(self) -> Option<&'a T> {
        // SAFETY: see the module.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn get<'a>(self) -> Result<&'a T> {
        self.optional().ok_or_else(null)
    }

    #[inline]
    pub fn slice<'a>(self, length: usize) -> Result<&'a [T]> {
        if length == 0 {
            return Ok(&[]);
        }
        // SAFETY: see the module.
        Ok(unsafe { std::slice::from_raw_parts(NonNull::new(self.0).ok_or_else(null)?.as_ptr(), length) })
    }

    /// The place need not have been initialised.
    #[inline]
    pub fn write(self, value: T) -> Result<()> {
        self.write_at(0, value)
    }

    #[inline]
    pub fn write_at(self, index: usize, value: T) -> Result<()> {
        // SAFETY: see the module.
        unsafe { NonNull::new(self.0).ok_or_else(null)?.add(index).write(value) };
        Ok(())
    }

    /// Changes some fields of an argument, which the program leaves alone during the call.
    pub fn update<U>(self, change: impl FnOnce(&mut T) -> U) -> Result<U> {
        // SAFETY: see the module.
        unsafe { self.0.as_mut() }.map(change).ok_or_else(null)
    }

    /// For a struct that has `size` bytes in the program's own header. Fields that we do not know become 0.
    pub fn write_sized(self, value: &T, size: usize) -> Result<()> {
        let place = NonNull::new(self.0).ok_or_else(null)?.cast::<u8>();
        // SAFETY: see the module. No more is read than `value` has.
        unsafe {
            place.write_bytes(0, size);
            place.copy_from(NonNull::from(value).cast(), size.min(size_of::<T>()));
        }
        Ok(())
    }

    /// Undoes [`Ptr::new`].
    pub fn free(self) {
        if !self.is_null() {
            // SAFETY: see the module.
            drop(unsafe { Box::from_raw(self.0) });
        }
    }
}

impl Ptr<c_char> {
    pub fn text<'a>(self) -> Option<&'a CStr> {
        // SAFETY: see the module.
        self.given().map(|text| unsafe { CStr::from_ptr(text.0) })
    }

    pub fn of_text(text: &CStr) -> Self {
        Self(text.as_ptr().cast_mut())
    }
}

impl Ptr<u8> {
    /// The bytes that a program registers.
    pub fn region(self, length: usize, is_writable: bool) -> Result<RegionSource> {
        let start = NonNull::new(self.0).ok_or_else(|| Failure::new(libc::EFAULT, "the address is NULL"))?;
        super::system::populate(start, length, is_writable)?;
        // SAFETY: the pages are mapped with those rights, and the program keeps them so while requests name them. It
        // may race with its own requests, as with a NIC's. The device only copies, so that gives it no more than odd bytes.
        Ok(unsafe {
            if is_writable { RegionSource::foreign(start, length) } else { RegionSource::read_only(start, length) }
        })
    }
}

#[cold]
fn null() -> Failure {
    Failure::invalid("a pointer that it needs is NULL")
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for Ptr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ptr<T> {}

impl<T> Hash for Ptr<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// A value that is made once and never dropped, and that a forked child makes anew.
pub struct PerProcess<T> {
    value: AtomicPtr<T>,
    /// Not a `Mutex`, which a child could not release.
    is_making: AtomicBool,
}

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), is_making: AtomicBool::new(false) }
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        Ptr(self.value.load(Ordering::Acquire)).optional()
    }

    #[cold]
    pub fn make(&self, make: impl FnOnce() -> Result<T>) -> Result<&'static T> {
        while self.is_making.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        let made = if self.get().is_none() {
            make().map(|value| self.value.store(Ptr::new(value).0, Ordering::Release))
        } else {
            Ok(())
        };
        self.is_making.store(false, Ordering::Release);
        made.and_then(|()| self.get().ok_or_else(null))
    }

    /// For the child, which has one thread.
    pub fn forget(&self) {
        self.value.store(ptr::null_mut(), Ordering::Relaxed);
        self.is_making.store(false, Ordering::Relaxed);
    }
}
