//! The message with which a receive names its buffers. For each it has the address, the key, the capacity and the tag,
//! all big-endian.

use verbcore::RemoteAddress;

/// The buffers of one grouped receive.
pub const MOST_PARTS: usize = 8;
const TARGET_SIZE: usize = 20;
pub(super) const LONGEST: usize = MOST_PARTS * TARGET_SIZE;

/// One buffer of a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its place in the receive.
    pub index: u32,
    pub remote: RemoteAddress,
    pub capacity: u32,
    pub tag: i32,
}

/// `targets` are in the order of their indexes.
pub(super) fn emit(targets: impl Iterator<Item = Target>, room: &mut [u8; LONGEST]) -> &[u8] {
    let mut length = 0;
    for (target, bytes) in targets.zip(room.as_chunks_mut::<TARGET_SIZE>().0) {
        bytes[..12].copy_from_slice(&target.remote.to_bytes());
        bytes[12..16].copy_from_slice(&target.capacity.to_be_bytes());
        bytes[16..].copy_from_slice(&target.tag.to_be_bytes());
        length += TARGET_SIZE;
    }
    &room[..length]
}

pub(super) fn parse(bytes: &[u8]) -> Option<Vec<Target>> {
    let (targets @ [_, ..], []) = bytes.as_chunks::<TARGET_SIZE>() else { return None };
    let target = |(&[ref remote @ .., a, b, c, d, e, f, g, h], index): (&[u8; TARGET_SIZE], _)| {
        let (capacity, tag) = (u32::from_be_bytes([a, b, c, d]), i32::from_be_bytes([e, f, g, h]));
        Some(Target { index, remote: RemoteAddress::from_bytes(remote)?, capacity, tag })
    };
    targets.iter().zip(0..).map(target).collect()
}

#[cfg(test)]
mod tests {
    use verbcore::types::RemoteKey;

    use super::*;

    #[test]
    fn only_whole_targets_come_back() {
        let remote = RemoteAddress { address: 0x0102_0304_0506_0708, key: RemoteKey(0x090a_0b0c) };
        let targets: Vec<_> = (0..8).map(|index| Target { index, remote, capacity: !index, tag: -7 }).collect();
        let mut room = [0; LONGEST];
        let bytes = emit(targets.iter().copied(), &mut room);
        for length in 0..=LONGEST {
            let expected = (length > 0 && length % 20 == 0).then(|| targets[..length / 20].to_vec());
            assert_eq!(parse(&bytes[..length]), expected);
        }
    }
}
