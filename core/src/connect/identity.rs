//! The name by which a program is known to its peers.

use core::fmt;

use siphasher::sip::SipHasher24;

/// Opaque bytes that name one program of a job, such as a rank or a UUID. It outlasts a restart.
///
/// Identities are ordered as byte strings. When two programs call each other at once, the call of
/// the lower one goes on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Identity {
    /// Padded with zeros, so that the derived order is that of byte strings.
    bytes: [u8; Self::MAX_LENGTH],
    length: u8,
}

impl Identity {
    /// The most bytes in one.
    pub const MAX_LENGTH: usize = 20;

    /// `None` if there are too many bytes.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut identity = Self { length: bytes.len() as u8, ..Self::default() };
        identity.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(identity)
    }

    /// The bytes that it was made from.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub(super) const fn padded(&self) -> &[u8; Self::MAX_LENGTH] {
        &self.bytes
    }

    pub(super) fn digest(&self) -> u64 {
        SipHasher24::new().hash(self.as_bytes())
    }
}

/// A rank, as four big-endian bytes.
impl From<u32> for Identity {
    fn from(rank: u32) -> Self {
        Self::new(&rank.to_be_bytes()).unwrap_or_default()
    }
}

/// As text if it is printable ASCII, and else in hexadecimal.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(self.as_bytes()) {
            Ok(text) if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) => f.write_str(text),
            _ => f.write_str("0x").and_then(|()| self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))),
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
