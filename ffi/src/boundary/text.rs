//! Text in C's arrays of `char`.

use core::ffi::c_char;
use core::fmt::{self, Display, Write};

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
