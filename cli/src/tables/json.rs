//! The JSON that `verbcore devices --json` prints. People keep it, so fields are only ever added,
//! and the reader ignores those that it does not know.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use verbcore::types::{Cidr, Gid, GidEntry, Lid, LinkLayer, LinkRate, Mtu, Name, PortNumber, PortState, RoceVersion};

use super::facts::{HostFacts, PortFacts, SlotFacts};
use super::keys::parse_guid;
use super::{Note, Port, ReadError};

const LINK_LAYERS: [(LinkLayer, &str); 5] = [
    (LinkLayer::Ethernet, "ethernet"),
    (LinkLayer::InfiniBand, "infiniband"),
    (LinkLayer::Iwarp, "iwarp"),
    (LinkLayer::Thunderbolt, "thunderbolt"),
    (LinkLayer::Efa, "efa"),
];
const STATES: [(PortState, &str); 4] =
    [(PortState::Active, "active"), (PortState::Down, "down"), (PortState::Init, "init"), (PortState::Armed, "armed")];
const VERSIONS: [(RoceVersion, &str); 2] = [(RoceVersion::V1, "roce-v1"), (RoceVersion::V2, "roce-v2")];
const INFINIBAND_TYPE: &str = "ib";
const UNKNOWN: &str = "unknown";

#[derive(Serialize, Deserialize)]
struct PortRecord {
    device: String,
    port: Option<u8>,
    node_guid: Option<String>,
    link_layer: Option<String>,
    state: Option<String>,
    lid: Option<u16>,
    mtu: Option<u32>,
    rate_mbps: Option<u32>,
    udp_port: Option<u16>,
    gids: Option<Vec<EntryRecord>>,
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
        rate_mbps: port.rate.map(LinkRate::megabits),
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

/// Reads every list of ports in `text` into `facts`, and returns the text without them. Other programs' JSON stays.
pub(super) fn take(text: &str, line_numbers: &[usize], facts: &mut HostFacts) -> Result<String, ReadError> {
    let number_of = |line: usize| line_numbers[line.min(line_numbers.len() - 1)];
    let (mut left, mut rest, mut line) = (String::new(), text.trim_end(), 0);
    while let Some(start) = start_of_list(rest) {
        let (before, from_list) = rest.split_at(start);
        let list = valid_start(from_list);
        line += before.matches('\n').count();
        left.push_str(before);
        let has = |key: &str| list.contains(key);
        if has("\"device\"") && ["\"gids\"", "\"link_layer\"", "\"node_guid\"", "\"udp_port\""].into_iter().any(has) {
            let records = Vec::<PortRecord>::deserialize(&mut serde_json::Deserializer::from_str(from_list));
            let records = records.map_err(|error| {
                // The parser counts lines from the list's start, and may quote the input at any length.
                let cause = Name::new(error.to_string().split(" at line ").next().unwrap_or_default());
                let lines_down = error.line().saturating_sub(1 + usize::from(error.column() == 0));
                ReadError::damaged(number_of(line + lines_down), &format!("the JSON is not valid: {cause}"))
            })?;
            records.into_iter().try_for_each(|record| add(record, number_of(line), facts))?;
            facts.has_table = true;
            left.extend(list.matches('\n'));
        } else {
            left.push_str(list);
        }
        (rest, line) = (&from_list[list.len()..], line + list.matches('\n').count());
    }
    // This is all that a host without ports prints.
    facts.has_table |= text.lines().any(|line| line == "[]");
    Ok(left + rest)
}

/// Prompts and check boxes have brackets too.
fn start_of_list(text: &str) -> Option<usize> {
    text.match_indices('[').map(|(start, _)| start).find(|start| text[start + 1..].trim_start().starts_with('{'))
}

/// As much of the list at the start of `text` as is valid JSON.
fn valid_start(text: &str) -> &str {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let Some(Err(error)) = values.next() else { return &text[..values.byte_offset()] };
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let end = (line_start + error.column().saturating_sub(1)).clamp(1, text.len());
    (1..=end).rev().find_map(|end| text.get(..end)).unwrap_or(text)
}

/// `line` is the first of the record's list.
fn add(record: PortRecord, line: usize, facts: &mut HostFacts) -> Result<(), ReadError> {
    let place = (Name::new(&record.device), record.port.map_or(PortNumber::FIRST, PortNumber));
    let bad = |key| ReadError::damaged(line, &format!("in this list, a {key} of {} is not valid", place.0));
    let entries = record.gids.unwrap_or_default();
    let link_layer = match record.link_layer {
        Some(name) => value_in(&LINK_LAYERS, &name).ok_or_else(|| bad("link_layer"))?,
        None if entries.iter().any(|entry| entry.kind.as_deref() == Some(INFINIBAND_TYPE)) => LinkLayer::InfiniBand,
        None => LinkLayer::Ethernet,
    };
    let guid = record.node_guid.map(|text| parse_guid(&text).ok_or_else(|| bad("node_guid")));
    let port = PortFacts {
        is_complete: true,
        node_guid: guid.transpose()?.filter(|&guid| guid != 0),
        transport: Some(link_layer),
        state: record.state.map(|name| value_in(&STATES, &name).ok_or_else(|| bad("state"))).transpose()?,
        lid: record.lid.map(Lid),
        mtu: record.mtu.and_then(Mtu::from_bytes),
        rate: record.rate_mbps.and_then(LinkRate::from_megabits),
        udp_port: record.udp_port,
        ..PortFacts::default()
    };
    facts.add(line, &place, port)?;
    for EntryRecord { index, gid, kind, netdev, prefix_len } in entries {
        let gid: Gid = gid.parse::<std::net::Ipv6Addr>().map_err(|_| bad("gid"))?.into();
        if prefix_len.is_some_and(|length| Cidr::new(gid.to_ip(), length).is_none()) {
            return Err(bad("prefix_len"));
        }
        let version = kind.and_then(|kind| value_in(&VERSIONS, &kind));
        let interface = netdev.as_deref().filter(|name| !name.is_empty()).map(Name::new);
        let slot = SlotFacts { line, gid: Some(gid), version, interface, prefix_length: prefix_len };
        match u8::try_from(index) {
            Ok(index) => facts.add(line, &place, PortFacts::of_slot(index, slot))?,
            Err(_) => facts.note(Note::IndexTooHigh, line),
        }
    }
    Ok(())
}
