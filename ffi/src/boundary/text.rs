//! Text in C's arrays of `char`.

use core::ffi::c_char;
use core::fmt::{self, Display, Write};
use core::marker::PhantomData;

use super::result::VERBCORE_MESSAGE_SIZE;

/// A message on its way to C. Without `error-text` it is dropped at its source, and the linker then drops its words.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    #[cfg(feature = "error-text")]
    text: &'a dyn Display,
    during: PhantomData<&'a ()>,
}

#[cfg(not(feature = "error-text"))]
const NO_WORDS: &core::ffi::CStr = c"this build has no messages; see the code, or build with error-text";

#[inline(always)]
pub fn line(_text: &dyn Display) -> Line<'_> {
    Line {
        #[cfg(feature = "error-text")]
        text: _text,
        during: PhantomData,
    }
}

impl Line<'_> {
    pub fn copy_to(self, into: &mut [c_char]) {
        #[cfg(feature = "error-text")]
        to_chars(self.text, into);
        #[cfg(not(feature = "error-text"))]
        into.iter_mut().zip(NO_WORDS.to_bytes_with_nul()).for_each(|(place, byte)| *place = *byte as c_char);
    }

    pub fn show(self, use_line: &dyn Fn(*const c_char)) {
        #[cfg(feature = "error-text")]
        with_line(self.text, use_line);
        #[cfg(not(feature = "error-text"))]
        use_line(NO_WORDS.as_ptr());
    }
}

/// Its buffer is on the stack only while it runs.
#[inline(never)]
pub fn with_line(text: &dyn Display, use_line: &dyn Fn(*const c_char)) {
    let mut line = [0; VERBCORE_MESSAGE_SIZE];
    to_chars(text, &mut line);
    use_line(line.as_ptr());
}

struct Cut<'a> {
    room: &'a mut [c_char],
    length: usize,
}

impl Write for Cut<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.room.get_mut(self.length..).unwrap_or_default();
        let fits = (0..=room.len().min(text.len())).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
        room.iter_mut().zip(text.bytes().take(fits)).for_each(|(place, byte)| *place = byte as c_char);
        self.length += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Writes as many whole characters as fit before a NUL, and fills the rest with NULs.
pub fn to_chars(text: &dyn Display, into: &mut [c_char]) {
    into.fill(0);
    if let Some((_, room)) = into.split_last_mut() {
        _ = write!(Cut { room, length: 0 }, "{text}");
    }
}

/// The UTF-8 before the first NUL, or before the first byte that is not UTF-8.
pub fn from_chars(chars: &[c_char]) -> &str {
    // SAFETY: a `c_char` is a byte.
    let bytes = unsafe { core::slice::from_raw_parts(chars.as_ptr().cast::<u8>(), chars.len()) };
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    text.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}
