use verbcore_core::types::{PKey, RemoteAddress, RemoteKey};

#[test]
fn partition_keys_match_in_one_valid_partition_with_a_full_member() {
    for (one, other, expected) in [
        (0xffff, 0xffff, true),
        (0xffff, 0x7fff, true),
        (0x8001, 0x0001, true),
        (0x7fff, 0x7fff, false),
        (0xffff, 0xfffe, false),
        (0x8001, 0xc001, false),
        (0x8000, 0x8000, false),
        (0x8000, 0x0000, false),
    ] {
        assert_eq!(PKey(one).matches(PKey(other)), expected, "{one:#x} and {other:#x}");
        assert_eq!(PKey(other).matches(PKey(one)), expected, "{other:#x} and {one:#x}");
    }
}

#[test]
fn a_remote_address_advances_with_its_key_and_wraps() {
    let at = |address| RemoteAddress { address, key: RemoteKey(7) };
    assert_eq!(at(0x1000).plus(8), at(0x1008));
    assert_eq!(at(u64::MAX).plus(2), at(1));
}
