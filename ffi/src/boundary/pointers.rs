//! Every check of a pointer from C, and every use of one.

use core::alloc::Layout;
use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use verbcore_core::verbs::{Memory, MemoryKind, RegionSource};

use super::result::{VERBCORE_ERROR_INVALID, VERBCORE_ERROR_NULL, verbcore_result};
use super::{Call, Outcome};

/// A struct to which a later release may append fields.
///
/// # Safety
///
/// It starts with `size: usize`, and all zeros are a value.
pub unsafe trait Growing: Copy {
    /// Its size in the first release that had it. New fields start after the size of the release before,
    /// not in its padding.
    const FIRST_SIZE: usize;

    /// All zeros, but for its size.
    fn blank() -> Self {
        // SAFETY: the trait's contract.
        unsafe {
            let mut value: Self = core::mem::zeroed();
            ptr::from_mut(&mut value).cast::<usize>().write(size_of::<Self>());
            value
        }
    }
}

/// A place for a result. It is checked before the work, and written only after it.
#[must_use]
pub struct Out<'c, T> {
    place: NonNull<T>,
    /// Which of the value's bytes to write. A struct keeps the size that the caller gave.
    bytes: core::ops::Range<usize>,
    during: PhantomData<&'c mut T>,
}

impl<T> Out<'_, T> {
    #[inline]
    pub fn put(&self, value: T) {
        let (from, to) = (ptr::from_ref(&value).cast::<u8>(), self.place.as_ptr().cast::<u8>());
        // SAFETY: the caller vouched for these bytes of the place, and they lie inside `value` too.
        unsafe { ptr::copy_nonoverlapping(from.add(self.bytes.start), to.add(self.bytes.start), self.bytes.len()) }
    }

    /// For a struct that programs send to their peers. The padding from `end` on gets zeros, not bytes of the stack.
    #[inline]
    pub fn put_padded(&self, value: T, end: usize) {
        self.put(value);
        let padding = end.clamp(self.bytes.start, self.bytes.end)..self.bytes.end;
        // SAFETY: it lies inside the bytes that the caller vouched for.
        unsafe { self.place.cast::<u8>().add(padding.start).write_bytes(0, padding.len()) }
    }
}

impl<'c> Call<'c> {
    #[cold]
    #[inline(never)]
    fn bad_pointer(self, is_null: bool, name: &str) -> verbcore_result {
        let (code, fault) =
            if is_null { (VERBCORE_ERROR_NULL, "NULL") } else { (VERBCORE_ERROR_INVALID, "misaligned or too long") };
        self.refuse(code, &format_args!("{name} is {fault}"))
    }

    #[inline]
    pub(super) fn present<T>(self, pointer: *const T, name: &str) -> Outcome<NonNull<T>> {
        let usable = NonNull::new(pointer.cast_mut()).filter(|pointer| pointer.is_aligned());
        usable.ok_or_else(|| self.bad_pointer(pointer.is_null(), name))
    }

    /// NULL passes for a list of nothing.
    #[inline]
    pub(super) fn span<T>(self, start: *const T, count: usize, name: &str) -> Outcome<NonNull<[T]>> {
        self.check_span(start.addr(), count, Layout::new::<T>(), name)?;
        let start = NonNull::new(start.cast_mut()).filter(|_| count > 0).unwrap_or(NonNull::dangling());
        Ok(NonNull::slice_from_raw_parts(start, count))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn check_span(self, start: usize, count: usize, element: Layout, name: &str) -> Outcome {
        let bytes = count.checked_mul(element.size()).filter(|bytes| *bytes <= isize::MAX as usize);
        let has_end = bytes.and_then(|bytes| start.checked_add(bytes)).is_some();
        let is_usable = start != 0 && start & (element.align() - 1) == 0 && has_end;
        if count == 0 || is_usable { Ok(()) } else { Err(self.bad_pointer(start == 0, name)) }
    }

    #[inline]
    pub fn list<T>(self, start: *const T, count: usize, name: &str) -> Outcome<&'c [T]> {
        // SAFETY: the caller vouched for `count` values, which stay as they are during the call.
        self.span(start, count, name).map(|list| unsafe { list.as_ref() })
    }

    #[inline]
    pub fn value<T>(self, pointer: *const T, name: &str) -> Outcome<&'c T> {
        // SAFETY: as for `list`.
        self.present(pointer, name).map(|value| unsafe { value.as_ref() })
    }

    #[inline]
    pub fn bytes(self, start: *const c_void, length: usize, name: &str) -> Outcome<&'c [u8]> {
        self.list(start.cast(), length, name)
    }

    /// Bytes to fill. The header says that they overlap no other argument.
    #[inline]
    pub fn buffer(self, start: *mut c_void, length: usize, name: &str) -> Outcome<&'c mut [u8]> {
        // SAFETY: the caller vouched that these bytes are the call's alone. Whatever C has left in
        // them has a value here, as the compiler cannot see across the boundary.
        self.span(start.cast::<u8>(), length, name).map(|mut bytes| unsafe { bytes.as_mut() })
    }

    /// Bytes that the caller lends until it has them back.
    pub fn memory(self, start: *mut c_void, length: usize, name: &str) -> Outcome<Memory> {
        // SAFETY: the header asks of the caller what `from_raw` does.
        self.span(start.cast::<u8>(), length, name).map(|bytes| unsafe { Memory::from_raw(bytes.cast(), length, None) })
    }

    /// The same, for any kind of memory. A dmabuf has no `start`.
    pub fn region_source(self, kind: MemoryKind, start: *const c_void, length: usize) -> Outcome<RegionSource> {
        const NAME: &str = "spec->start";
        let first_byte = || self.span(start.cast::<u8>(), length, NAME).map(NonNull::cast);
        // SAFETY: for each kind, the header asks of the caller what its constructor does.
        Ok(unsafe {
            match kind {
                MemoryKind::Foreign => RegionSource::foreign(first_byte()?, length),
                MemoryKind::ReadOnly => RegionSource::read_only(first_byte()?, length),
                MemoryKind::Shared(file) => RegionSource::shared(self.memory(start.cast_mut(), length, NAME)?, file),
                MemoryKind::Dmabuf(file) => RegionSource::dmabuf(file, length),
                MemoryKind::Peer(address) => RegionSource::peer(first_byte().map(|_| address)?, length),
                _ => self.memory(start.cast_mut(), length, NAME)?.into(),
            }
        })
    }

    /// `None` for NULL.
    pub fn optional_text(self, start: *const c_char, name: &str) -> Outcome<Option<&'c str>> {
        // SAFETY: the caller vouched for a NUL at its end.
        let text = (!start.is_null()).then(|| unsafe { until_nul(start) }.to_str()).transpose();
        text.map_err(|_| self.refuse(VERBCORE_ERROR_INVALID, &format_args!("{name} is not UTF-8")))
    }

    pub fn text(self, start: *const c_char, name: &str) -> Outcome<&'c str> {
        self.optional_text(start, name)?.ok_or_else(|| self.bad_pointer(true, name))
    }

    #[inline(never)]
    fn stated_size(self, pointer: *const usize, first: usize, present: usize, name: &str) -> Outcome<usize> {
        let size = *self.value(pointer, name)?;
        if (first..=present).contains(&size) {
            return Ok(size);
        }
        let cure = "set it to sizeof the struct, from a header that is not newer than the library";
        Err(self.refuse(VERBCORE_ERROR_INVALID, &format_args!("{name}->size is {size}, not {present}; {cure}")))
    }

    /// A copy, in which the fields that the caller's header lacks are 0.
    #[inline]
    pub fn growing<T: Growing>(self, pointer: *const T, name: &str) -> Outcome<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: these are the bytes of `value`.
        let bytes = unsafe { core::slice::from_raw_parts_mut(value.as_mut_ptr().cast(), size_of::<T>()) };
        self.copy_stated(pointer.cast(), T::FIRST_SIZE, bytes, name)?;
        // SAFETY: each byte is the caller's or is 0, and by the trait's contract zeros are a value.
        Ok(unsafe { value.assume_init() })
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    fn copy_stated(self, pointer: *const usize, first: usize, into: &mut [MaybeUninit<u8>], name: &str) -> Outcome {
        let size = self.stated_size(pointer, first, into.len(), name)?;
        into.fill(MaybeUninit::new(0));
        // SAFETY: the caller vouched for as many bytes as it stated, which are no more than `into` has.
        unsafe { ptr::copy_nonoverlapping(pointer.cast(), into.as_mut_ptr(), size) };
        Ok(())
    }

    /// NULL stands for all the defaults.
    pub fn growing_or_blank<T: Growing>(self, pointer: *const T, name: &str) -> Outcome<T> {
        if pointer.is_null() { Ok(T::blank()) } else { self.growing(pointer, name) }
    }

    #[inline]
    pub fn out<T>(self, pointer: *mut T, name: &str) -> Outcome<Out<'c, T>> {
        self.present(pointer, name).map(|place| Out { place, bytes: 0..size_of::<T>(), during: PhantomData })
    }

    /// With NULL the result is dropped.
    #[inline]
    pub fn optional_out<T>(self, pointer: *mut T, name: &str) -> Outcome<Out<'c, T>> {
        let nowhere = Out { place: NonNull::dangling(), bytes: 0..0, during: PhantomData };
        if pointer.is_null() { Ok(nowhere) } else { self.out(pointer, name) }
    }

    #[inline]
    pub fn growing_out<T: Growing>(self, pointer: *mut T, name: &str) -> Outcome<Out<'c, T>> {
        let size = self.stated_size(pointer.cast(), T::FIRST_SIZE, size_of::<T>(), name)?;
        Ok(Out { bytes: size_of::<usize>()..size, ..self.out(pointer, name)? })
    }

    #[inline]
    pub fn out_list<T>(self, start: *mut T, capacity: usize, name: &str) -> Outcome<&'c mut [MaybeUninit<T>]> {
        // SAFETY: the caller vouched that this room is the call's alone.
        self.span(start.cast(), capacity, name).map(|mut list| unsafe { list.as_mut() })
    }
}

/// `CStr::from_ptr` would need `strlen`, which a freestanding program may lack.
///
/// # Safety
///
/// The bytes up to a NUL stay as they are during `'a`.
pub unsafe fn until_nul<'a>(start: *const c_char) -> &'a CStr {
    let mut length = 0;
    // SAFETY: it reads up to the NUL, and no further. Volatile reads keep the loop from becoming `strlen`.
    unsafe {
        while start.add(length).read_volatile() != 0 {
            length += 1;
        }
        CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(start.cast(), length + 1))
    }
}
