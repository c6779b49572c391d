//! The ports and GID tables of one side, as the body of a frame.

use super::handshake::HandshakeError;
use crate::gid::{MAX_ENTRIES, PortTable};
use crate::types::{Gid, GidEntry, Lid, LinkLayer, LinkRate, Name, PortNumber, PortState, RoceVersion};
use crate::wire::Reader;

// Each value's code is its place here. A code that a later version adds reads as the first.
const LINK_LAYERS: [Option<LinkLayer>; 5] = [
    None,
    Some(LinkLayer::Ethernet),
    Some(LinkLayer::InfiniBand),
    Some(LinkLayer::Iwarp),
    Some(LinkLayer::Thunderbolt),
];
const STATES: [PortState; 4] = [PortState::Down, PortState::Init, PortState::Armed, PortState::Active];
pub(super) const VERSIONS: [Option<RoceVersion>; 3] = [None, Some(RoceVersion::V1), Some(RoceVersion::V2)];
const UNKNOWN_PREFIX: u8 = 0xff;

pub(super) fn code<T: PartialEq>(values: &[T], value: T) -> u8 {
    values.iter().position(|candidate| *candidate == value).unwrap_or(0) as u8
}

pub(super) fn value<T: Copy>(values: &[T], code: u8) -> T {
    *values.get(usize::from(code)).unwrap_or(&values[0])
}

/// Passes the body of a [`FrameKind::Ports`](super::handshake::FrameKind::Ports) to `put`, in pieces.
///
/// It holds all that the order of pairs depends on, so both sides rank the same tables.
pub fn emit_ports<G: AsRef<[GidEntry]>>(ports: &[PortTable<G>], mut put: impl FnMut(&[u8])) {
    let ports = &ports[..ports.len().min(MAX_ENTRIES)];
    put(&(ports.len() as u16).to_be_bytes());
    for port in ports {
        let gids = port.gids.as_ref();
        let gids = &gids[..gids.len().min(MAX_ENTRIES)];
        emit_name(Some(&port.device), &mut put);
        put(&[port.number.0, code(&LINK_LAYERS, Some(port.link_layer)), code(&STATES, port.state)]);
        put(&[u8::from(port.node_guid.is_some()) | u8::from(port.lid.is_some()) << 1]);
        put(&port.node_guid.unwrap_or(0).to_be_bytes());
        put(&port.rate.map_or(0, LinkRate::megabits).to_be_bytes());
        put([port.lid.unwrap_or_default().0, port.udp_port, gids.len() as u16].map(u16::to_be_bytes).as_flattened());
        for entry in gids {
            put(&[
                entry.slot.index,
                code(&VERSIONS, entry.slot.version),
                entry.prefix_length.unwrap_or(UNKNOWN_PREFIX),
            ]);
            put(&entry.slot.gid.octets());
            emit_name(entry.interface.as_ref(), &mut put);
        }
    }
}

pub(super) fn emit_name(name: Option<&Name>, put: &mut impl FnMut(&[u8])) {
    let bytes = name.map_or(&[][..], |name| name.as_str().as_bytes());
    put(&[bytes.len() as u8]);
    put(bytes);
}

/// Passes each port of such a body to `visit`. `append` adds an entry to a port's table.
///
/// It skips a port on a link layer that only a later version knows, and ignores what follows the last.
pub fn parse_ports<G: Default>(
    body: &[u8],
    append: impl FnMut(&mut G, GidEntry),
    visit: impl FnMut(PortTable<G>),
) -> Result<(), HandshakeError> {
    parse_ports_and_rest(body, append, visit).map(drop)
}

/// The same, but it returns what follows.
pub(crate) fn parse_ports_and_rest<G: Default>(
    body: &[u8],
    mut append: impl FnMut(&mut G, GidEntry),
    mut visit: impl FnMut(PortTable<G>),
) -> Result<&[u8], HandshakeError> {
    let reader = &mut Reader(body);
    for _ in 0..reader.u16()? {
        let device = parse_name(reader)?.unwrap_or_default();
        let [number, link_layer, state, known] = reader.take()?;
        let (node_guid, rate) = (reader.u64()?, LinkRate::from_megabits(reader.u32()?));
        let (lid, udp_port) = (Lid(reader.u16()?), reader.u16()?);
        let mut gids = G::default();
        for _ in 0..reader.u16()? {
            let [index, version, prefix_length] = reader.take()?;
            let mut entry = GidEntry::new(index, Gid::new(reader.take()?));
            entry.slot.version = value(&VERSIONS, version);
            entry.prefix_length = (prefix_length != UNKNOWN_PREFIX).then_some(prefix_length);
            entry.interface = parse_name(reader)?;
            append(&mut gids, entry);
        }
        if let Some(link_layer) = value(&LINK_LAYERS, link_layer) {
            visit(PortTable {
                node_guid: (known & 1 != 0).then_some(node_guid),
                lid: (known & 2 != 0).then_some(lid),
                state: value(&STATES, state),
                rate,
                udp_port,
                ..PortTable::new(device, PortNumber(number), link_layer, gids)
            });
        }
    }
    Ok(reader.0)
}

pub(super) fn parse_name(reader: &mut Reader<'_>) -> Result<Option<Name>, HandshakeError> {
    let [length] = reader.take()?;
    let text = reader.0.split_off(..usize::from(length)).and_then(|bytes| str::from_utf8(bytes).ok());
    Ok(Some(text.ok_or(HandshakeError::Malformed)?).filter(|text| !text.is_empty()).map(Name::new))
}
