//! Data that depends on its message and on its offset, so that no misplaced byte passes.

/// The eight bytes at `8 * index` of a message. This is SplitMix64's mixing step.
pub fn word(message: u64, index: u64) -> u64 {
    let mut state = (message.wrapping_add(1) << 32 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// Fills `bytes` with the part of a message from `offset` on, which is a multiple of 8.
pub fn fill(message: u64, offset: usize, bytes: &mut [u8]) {
    for (chunk, index) in bytes.chunks_mut(8).zip(offset as u64 / 8..) {
        chunk.copy_from_slice(&word(message, index).to_le_bytes()[..chunk.len()]);
    }
}

/// Names the first wrong byte in the part of a message from `offset` on.
pub fn difference(message: u64, offset: usize, expected: &[u8], found: &[u8]) -> Option<String> {
    let at = (expected != found).then(|| expected.iter().zip(found).position(|(right, byte)| right != byte))??;
    Some(format!("byte {} of message {message} is {:#04x}, not {:#04x}", offset + at, found[at], expected[at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_repeats_across_messages_or_offsets() {
        let words: std::collections::HashSet<_> = (0..32).flat_map(|m| (0..1024).map(move |i| word(m, i))).collect();
        assert_eq!(words.len(), 32 * 1024);
    }

    #[test]
    fn a_part_equals_that_part_of_the_whole() {
        let (mut whole, mut part) = ([0; 29], [0; 13]);
        fill(3, 0, &mut whole);
        fill(3, 16, &mut part);
        assert_eq!(whole[16..], part);
    }
}
