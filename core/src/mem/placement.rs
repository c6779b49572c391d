//! Places a message that comes in packets, without splitting an aligned word between two of them.

use super::copy::WORD;
use super::{Memory, OutOfBounds};

/// The start of an aligned word whose end is in the next packet. The address says how long it is.
#[derive(Clone, Copy, Default)]
pub(crate) struct PartialWord([u8; WORD - 1]);

/// Some bytes of a range that is filled front to back. Each but the first and the last has a word or more.
#[derive(Clone, Copy)]
pub(crate) struct Fragment<'a> {
    pub bytes: &'a [u8],
    /// How many bytes of the range came before them.
    pub after: u32,
    pub is_last: bool,
}

impl Memory {
    /// Writes a fragment at `offset`. `partial` carries a word over from one fragment to the next.
    #[inline]
    pub(crate) fn place(
        &mut self,
        offset: usize,
        fragment: Fragment<'_>,
        partial: &mut PartialWord,
    ) -> Result<(), OutOfBounds> {
        if fragment.after == 0 && fragment.is_last {
            self.write_in_order(offset, fragment.bytes)
        } else {
            self.place_part(offset, fragment, partial)
        }
    }

    /// The same, in any order, for `length` bytes that `fill` brings. Returns whether it has.
    pub(crate) fn place_with(
        &mut self,
        offset: usize,
        after: u32,
        (length, fill): (usize, impl FnOnce(&mut [u8]) -> bool),
        partial: &mut PartialWord,
    ) -> Result<bool, OutOfBounds> {
        let address = self.as_ptr().addr().get().wrapping_add(offset);
        let (held, kept) = ((address % WORD).min(after as usize), (address.wrapping_add(length) % WORD).min(length));
        if !fill(self.part_mut(offset, length)?) {
            return Ok(false);
        }
        // The fragments on both sides may be placed the other way.
        self.write(offset - held, &partial.0[..held])?;
        self.read(offset + length - kept, &mut partial.0[..kept]).map(|()| true)
    }

    #[inline(never)]
    fn place_part(
        &mut self,
        offset: usize,
        fragment: Fragment<'_>,
        partial: &mut PartialWord,
    ) -> Result<(), OutOfBounds> {
        let Fragment { bytes, after, is_last } = fragment;
        let address = self.as_ptr().addr().get().wrapping_add(offset);
        let held = (address % WORD).min(after as usize);
        let kept = if is_last { 0 } else { (address.wrapping_add(bytes.len()) % WORD).min(bytes.len()) };
        if held == 0 && kept == 0 {
            return self.write_in_order(offset, bytes);
        }
        OutOfBounds::check(offset, bytes.len(), self.len())?;
        let (bytes, later) = bytes.split_at(bytes.len() - kept);
        let (word_end, rest) = bytes.split_at((address.wrapping_neg() % WORD).min(bytes.len()));
        let mut word = [0; WORD];
        word[..held].copy_from_slice(&partial.0[..held]);
        word[held..held + word_end.len()].copy_from_slice(word_end);
        partial.0[..kept].copy_from_slice(later);
        self.write_in_order(offset - held, &word[..held + word_end.len()])?;
        self.write_in_order(offset + word_end.len(), rest)
    }
}
