use verbcore_core::types::{MAX_MESSAGE, Mtu};

const ALL: [(Mtu, u32); 5] =
    [(Mtu::B256, 256), (Mtu::B512, 512), (Mtu::B1024, 1024), (Mtu::B2048, 2048), (Mtu::B4096, 4096)];

#[test]
fn each_mtu_has_its_code_and_its_size() {
    for (code, (mtu, bytes)) in (1..).zip(ALL) {
        assert_eq!((mtu as u8, mtu.bytes(), mtu.to_string()), (code, bytes, bytes.to_string()));
    }
    assert_eq!(Vec::from_iter((0..10_000).filter_map(|bytes| Some((Mtu::from_bytes(bytes)?, bytes)))), ALL);
}

#[test]
fn an_interface_needs_room_for_the_longest_headers() {
    let mut smaller = None;
    for (mtu, bytes) in ALL {
        assert_eq!(Mtu::for_interface(bytes + 83), smaller);
        assert_eq!(Mtu::for_interface(bytes + 84), Some(mtu));
        smaller = Some(mtu);
    }
    assert_eq!([1500, 9000, u32::MAX].map(Mtu::for_interface), [Mtu::B1024, Mtu::B4096, Mtu::B4096].map(Some));
}

#[test]
fn a_message_takes_at_least_one_packet_and_has_no_empty_tail() {
    for (mtu, bytes) in ALL {
        for length in (0..=3 * bytes + 1).chain([MAX_MESSAGE, u32::MAX]) {
            assert_eq!(mtu.packets(length), length.div_ceil(bytes).max(1), "{length} at {mtu}");
        }
    }
}
