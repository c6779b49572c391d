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
            let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let printable = if character.is_control() || reorders_text { '?' } else { character };
            if name.push(printable).is_err() {
                break;
            }
        }
        Self(name)
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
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
