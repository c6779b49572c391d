//! The layout of one packet in a ring. docs/protocols/shm.md has the table.

use verbcore_core::soft::MAX_SHM_PAYLOAD;

/// A record takes whole cache lines.
pub(super) const LINE: usize = 64;
/// After the tag.
pub(super) const DESCRIPTION: usize = 8;
pub(super) const HEADERS: usize = 16;
pub(super) const MOST_HEADERS: usize = LINE - HEADERS;
/// The last two words of the first line.
pub(super) const REFERENCE: usize = LINE - 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    InRing,
    Lent,
    Withdrawn,
}

/// Where a lent payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The number that the sender gave to a file which it has passed.
    pub share: u64,
    /// The payload's first byte in it.
    pub offset: u64,
}

impl Reference {
    /// In place of a file's number, it makes the offset an address of the sender's.
    pub const PRIVATE: u64 = u64::MAX;
}

/// What a record says of its packet, beside the transport headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// The payload's bytes.
    pub length: u32,
    /// How many PSNs it stands for.
    pub span: u8,
    /// As in an IP header.
    pub traffic_class: u8,
}

/// The second word of a record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub description: Description,
    pub headers: u8,
    pub storage: Storage,
}

impl Layout {
    #[inline]
    pub fn to_word(self) -> u64 {
        let Description { length, span, traffic_class } = self.description;
        let [a, b, c, d] = length.to_le_bytes();
        u64::from_le_bytes([a, b, c, d, span, traffic_class, self.headers, self.storage as u8])
    }

    #[inline]
    pub fn parse(word: u64) -> Option<Self> {
        let [.., span, traffic_class, headers, storage] = word.to_le_bytes();
        let storage = *[Storage::InRing, Storage::Lent, Storage::Withdrawn].get(usize::from(storage))?;
        let description = Description { length: word as u32, span, traffic_class };
        (description.length <= MAX_SHM_PAYLOAD && usize::from(headers) <= MOST_HEADERS).then_some(Self {
            description,
            headers,
            storage,
        })
    }

    /// A payload that is in the ring shares the first line if it fits, and else starts the second.
    #[inline]
    pub fn payload_offset(self) -> usize {
        let after_headers = HEADERS + usize::from(self.headers);
        if after_headers + self.description.length as usize <= LINE { after_headers } else { LINE }
    }

    #[inline]
    pub fn size(self) -> usize {
        match self.storage {
            Storage::InRing => (self.payload_offset() + self.description.length as usize).next_multiple_of(LINE),
            Storage::Lent | Storage::Withdrawn => LINE,
        }
    }
}
