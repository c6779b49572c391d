//! Bytes that a caller lends beyond the end of its call.

use core::ffi::c_void;
use core::ptr::NonNull;

use super::{Call, Outcome};

/// Bytes to read, or with `WRITES` to fill, until a later call gives them back.
pub struct Kept<const WRITES: bool>(NonNull<[u8]>);

// SAFETY: it stands for a slice of bytes.
unsafe impl<const WRITES: bool> Send for Kept<WRITES> {}

impl AsRef<[u8]> for Kept<false> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller vouched that the bytes stay as they are until it has them back.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for Kept<true> {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller vouched that the bytes are the library's alone until it has them back.
        unsafe { self.0.as_mut() }
    }
}

impl Call<'_> {
    /// The header must say which call gives them back, and that call must drop the result.
    pub fn keep<const WRITES: bool>(self, start: *const c_void, length: usize, name: &str) -> Outcome<Kept<WRITES>> {
        self.span(start.cast::<u8>(), length, name).map(Kept)
    }
}
