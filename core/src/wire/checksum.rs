//! The Internet checksum.

/// The checksum of `bytes`, an even number below 64 KiB, and of the words that add up to `start`.
pub(super) fn of(start: u32, bytes: &[u8]) -> u16 {
    let (words, _) = bytes.as_chunks();
    let sum = words.iter().fold(start, |sum, word| sum + u32::from(u16::from_be_bytes(*word)));
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded + (folded >> 16)) as u16)
}
