//! The JSON that `verbcore devices --json` prints. People keep it, so fields are only ever added,
//! and the reader ignores those that it does not know.

use std::net::Ipv6Addr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use verbcore::types::{
    Cidr, Gid, GidEntry, Lid, LinkLayer, Mtu, Name, PortNumber, PortState, ROCE_UDP_PORT, RoceVersion,
};

use super::ports::{Ports, add_entry};
use super::{Flaw, Notes, Port};

const LINK_LAYERS: [(LinkLayer, &str); 4] = [
    (LinkLayer::Ethernet, "ethernet"),
    (LinkLayer::InfiniBand, "infiniband"),
    (LinkLayer::Iwarp, "iwarp"),
    (LinkLayer::Thunderbolt, "thunderbolt"),
];
const STATES: [(PortState, &str); 4] =
    [(PortState::Active, "active"), (PortState::Down, "down"), (PortState::Init, "init"), (PortState::Armed, "armed")];
const VERSIONS: [(RoceVersion, &str); 2] = [(RoceVersion::V1, "roce-v1"), (RoceVersion::V2, "roce-v2")];
const INFINIBAND_TYPE: &str = "ib";
const UNKNOWN: &str = "unknown";

#[derive(Serialize, Deserialize)]
struct PortRecord<E> {
    device: String,
    port: Option<u8>,
    node_guid: Option<String>,
    link_layer: Option<String>,
    state: Option<String>,
    lid: Option<u16>,
    mtu: Option<u32>,
    udp_port: Option<u16>,
    gids: Option<Vec<E>>,
}

#[derive(Serialize, Deserialize)]
struct EntryRecord {
    index: u32,
    gid: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    netdev: Option<String>,
    prefix_len: Option<u8>,
}

/// The list of ports, for a serializer.
pub fn to_records(ports: &[Port]) -> impl Serialize + use<> {
    let entry_record = |port: &Port, entry: &GidEntry| EntryRecord {
        index: entry.slot.index.into(),
        gid: full_gid(entry.slot.gid),
        kind: Some(type_name(port, entry).into()),
        netdev: entry.interface.as_ref().map(Name::to_string),
        prefix_len: entry.prefix_length,
    };
    let port_record = |port: &Port| PortRecord {
        device: port.device.to_string(),
        port: Some(port.number.0),
        node_guid: port.node_guid.map(|guid| hex_groups(&guid.to_be_bytes())),
        link_layer: Some(link_layer_name(port.link_layer).into()),
        state: Some(state_name(port.state).into()),
        lid: port.lid.map(|lid| lid.0),
        mtu: port.mtu.map(Mtu::bytes),
        udp_port: Some(port.udp_port),
        gids: Some(port.gids.iter().map(|entry| entry_record(port, entry)).collect()),
    };
    ports.iter().map(port_record).collect::<Vec<_>>()
}

/// A GID with every digit written, as sysfs has it.
pub fn full_gid(gid: Gid) -> String {
    hex_groups(&gid.octets())
}

/// The value of `link_layer`.
pub fn link_layer_name(link_layer: LinkLayer) -> &'static str {
    name_in(&LINK_LAYERS, Some(link_layer))
}

/// The value of `state`.
pub fn state_name(state: PortState) -> &'static str {
    name_in(&STATES, Some(state))
}

/// The value of `type`.
pub fn type_name(port: &Port, entry: &GidEntry) -> &'static str {
    if port.link_layer == LinkLayer::InfiniBand { INFINIBAND_TYPE } else { name_in(&VERSIONS, entry.slot.version) }
}

fn name_in<T: Copy + PartialEq>(names: &[(T, &'static str)], value: Option<T>) -> &'static str {
    names.iter().find(|(named, _)| Some(*named) == value).map_or(UNKNOWN, |(_, name)| name)
}

fn value_in<T: Copy>(names: &[(T, &str)], name: &str) -> Option<T> {
    names.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(value, _)| *value)
}

fn hex_groups(bytes: &[u8]) -> String {
    let groups: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| format!("{:04x}", u16::from_be_bytes(pair))).collect();
    groups.join(":")
}

pub(super) fn parse_guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.replace(':', ""), 16).ok()
}

/// Reads every list of ports in cleaned text, and passes over other programs' JSON.
pub(super) fn find(text: &str, notes: &mut Notes) -> Result<Option<Ports>, Flaw> {
    let (mut found, mut rest, mut line) = (None, text, 1);
    while let Some(start) = start_of_list(rest) {
        line += rest[..start].matches('\n').count();
        rest = &rest[start..];
        let (list, is_whole) = extent(rest);
        let has = |key: &str| list.contains(key);
        let is_ours = ["\"gids\"", "\"link_layer\"", "\"node_guid\"", "\"udp_port\""].into_iter().any(has);
        if has("\"device\"") && (is_ours || !is_whole) {
            match serde_json::Deserializer::from_str(rest).into_iter::<Vec<CheckedPort>>().next().transpose() {
                Ok(records) => {
                    let mut ports = Ports::new(line);
                    for CheckedPort(port) in records.unwrap_or_default() {
                        ports.add(port).map_err(|sign| Flaw::ambiguous(line, sign))?;
                    }
                    found = Some(Ports::keep_one(found, ports)?);
                }
                Err(error) if is_ours && has("\"gid\"") => return Err(flaw(&error, rest, line)),
                Err(error) => notes.failed_starts.push(flaw(&error, rest, line)),
            }
        }
        (rest, line) = (&rest[list.len()..], line + list.matches('\n').count());
    }
    Ok(found)
}

/// Prompts and check boxes have brackets too.
fn start_of_list(text: &str) -> Option<usize> {
    text.match_indices('[').map(|(start, _)| start).find(|start| text[start + 1..].trim_start().starts_with('{'))
}

/// As much of the list at the start of `text` as is valid JSON, and whether that is all of it.
fn extent(text: &str) -> (&str, bool) {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let Some(Err(error)) = values.next() else { return (&text[..values.byte_offset()], true) };
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let end = (line_start + error.column().saturating_sub(1)).clamp(1, text.len());
    ((1..=end).rev().find_map(|end| text.get(..end)).unwrap_or(text), false)
}

fn flaw(error: &serde_json::Error, list: &str, first_line: usize) -> Flaw {
    if error.is_eof() {
        return Flaw::cut_short(first_line + list.trim_end().matches('\n').count(), "the JSON ends early");
    }
    // The parser counts lines from the list's start, and may quote the input at any length.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let line = first_line + error.line().saturating_sub(1) - usize::from(error.column() == 0 && error.line() > 1);
    Flaw::cut_short(line, format!("in the JSON, {}", Name::new(cause)))
}

// Checked while they are parsed, so that an error has a line.
#[derive(Deserialize)]
#[serde(try_from = "PortRecord<CheckedEntry>")]
struct CheckedPort(Port);

#[derive(Deserialize)]
#[serde(try_from = "EntryRecord")]
struct CheckedEntry {
    /// A queue pair cannot name a slot above 255.
    entry: Option<GidEntry>,
    is_infiniband: bool,
}

impl TryFrom<EntryRecord> for CheckedEntry {
    type Error = &'static str;

    fn try_from(record: EntryRecord) -> Result<Self, Self::Error> {
        let gid = Gid::from(record.gid.parse::<Ipv6Addr>().map_err(|_| "a gid is not valid")?);
        if record.prefix_len.is_some_and(|length| Cidr::new(gid.to_ip(), length).is_none()) {
            return Err("a prefix_len is longer than its address");
        }
        let kind = record.kind.as_deref().unwrap_or(UNKNOWN);
        let entry = u8::try_from(record.index).ok().map(|index| {
            let mut entry = GidEntry::new(index, gid);
            entry.slot.version = value_in(&VERSIONS, kind);
            entry.interface = record.netdev.as_deref().filter(|name| !name.is_empty()).map(Name::new);
            entry.prefix_length = record.prefix_len;
            entry
        });
        Ok(Self { entry, is_infiniband: kind == INFINIBAND_TYPE })
    }
}

impl TryFrom<PortRecord<CheckedEntry>> for CheckedPort {
    type Error = String;

    fn try_from(record: PortRecord<CheckedEntry>) -> Result<Self, Self::Error> {
        let entries = record.gids.unwrap_or_default();
        let link_layer = match record.link_layer {
            Some(name) => value_in(&LINK_LAYERS, &name).ok_or("a link_layer is not one that is known")?,
            None if entries.iter().any(|entry| entry.is_infiniband) => LinkLayer::InfiniBand,
            None => LinkLayer::Ethernet,
        };
        let number = record.port.map_or(PortNumber::FIRST, PortNumber);
        let mut port = Port::new(Name::new(&record.device), number, link_layer, Vec::new());
        if let Some(name) = record.state {
            port.state = value_in(&STATES, &name).ok_or("a state is not active, down, init or armed")?;
        }
        if let Some(guid) = record.node_guid {
            // Virtual functions often have none, which shows as zero.
            port.node_guid = Some(parse_guid(&guid).ok_or("a node_guid is not valid")?).filter(|&guid| guid != 0);
        }
        port.lid = record.lid.map(Lid);
        port.mtu = record.mtu.and_then(Mtu::from_bytes);
        port.udp_port = record.udp_port.unwrap_or(ROCE_UDP_PORT);
        for entry in entries.into_iter().filter_map(|checked| checked.entry) {
            add_entry(&mut port.gids, entry)?;
        }
        Ok(Self(port))
    }
}
