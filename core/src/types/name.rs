//! Names of devices and network interfaces.

use core::fmt;

/// A name of at most 63 bytes, which is safe to print.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Name(heapless::String<63, u8>);

impl Name {
    /// Cuts `text` to fit. Names come from peers too, so control characters become `?`.
    pub fn new(text: &str) -> Self {
        let mut name = heapless::String::new();
        for character in text.chars() {
            if name.push(Self::printable(character)).is_err() {
                break;
            }
        }
        Self(name)
    }

    /// The character, or `?` if it could break a line, reorder it or drive a terminal.
    #[doc(hidden)]
    pub fn printable(character: char) -> char {
        if character.is_control() || rearranges_text(character) { '?' } else { character }
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Unicode's line separators and direction controls, which `is_control` leaves out.
const fn rearranges_text(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
