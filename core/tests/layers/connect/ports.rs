//! The bytes of a side's ports and GID tables.

use verbcore_core::connect::{HandshakeError, emit_ports, parse_ports};
use verbcore_core::gid::PortTable;
use verbcore_core::types::{GidEntry, Lid, LinkLayer, LinkRate, Name, PortNumber, RoceVersion};

type Port = PortTable<Vec<GidEntry>>;

const LINK_LAYER_AT: usize = 8;

#[rustfmt::skip]
const BODY: &[u8] = &[
    0, 1, // ports
    4, b'r', b'x', b'e', b'0', 2, 1, 3, 3, // device, port, Ethernet, active, GUID and LID known
    1, 2, 3, 4, 5, 6, 7, 8, 0, 6, 0x1a, 0x80, 0, 9, 0x12, 0xb7, 0, 2, // GUID, rate, LID, UDP port, entries
    5, 2, 24, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1, 4, b'e', b't', b'h', b'0',
    0, 0, 0xff, 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0,
];

fn port() -> Port {
    let mut known = GidEntry::new(5, "192.0.2.1".parse().unwrap());
    (known.slot.version, known.prefix_length, known.interface) =
        (Some(RoceVersion::V2), Some(24), Some(Name::new("eth0")));
    let gids = vec![known, GidEntry::new(0, "fe80::1".parse().unwrap())];
    let mut port = Port::new(Name::new("rxe0"), PortNumber(2), LinkLayer::Ethernet, gids);
    (port.node_guid, port.lid) = (Some(0x0102_0304_0506_0708), Some(Lid(9)));
    port.rate = LinkRate::from_megabits(400_000);
    port
}

fn parse(body: &[u8]) -> Result<Vec<Port>, HandshakeError> {
    let mut ports = Vec::new();
    parse_ports(body, Vec::push, |port| ports.push(port)).map(|()| ports)
}

#[test]
fn a_table_has_fixed_bytes() {
    let mut bytes = Vec::new();
    emit_ports(&[port()], |piece| bytes.extend_from_slice(piece));
    assert_eq!((bytes.as_slice(), parse(BODY)), (BODY, Ok(vec![port()])));
}

#[test]
fn a_table_that_is_cut_short_is_refused() {
    for length in 0..BODY.len() {
        assert_eq!(parse(&BODY[..length]), Err(HandshakeError::Malformed), "{length}");
    }
}

#[test]
fn what_a_later_version_adds_is_passed_over() {
    assert_eq!(parse(&[BODY, b"more"].concat()), Ok(vec![port()]));
    let mut unknown = BODY.to_vec();
    unknown[LINK_LAYER_AT] = 99;
    assert_eq!(parse(&unknown), Ok(vec![]));
}
