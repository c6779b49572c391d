//! The keys and values with which programs describe a port.

use verbcore::types::{Lid, LinkLayer, LinkRate, Mtu, PortState};

use super::facts::PortFacts;
use super::words::looks_like_device;

/// As `ibv_devinfo`, `ibstat`, `ibstatus`, `rdma link` or sysfs spells them. An underscore may be a space.
const NAMES: &str = "transport link_layer subnet_prefix node_guid port_guid state port_lid base_lid lid active_mtu \
                     active_width active_speed rate sm_lid phys_state physical_state gid_tbl_len hca_id port";

/// A key in a line.
pub(super) struct Key<'a> {
    pub name: &'static str,
    /// The words before the key.
    pub before: &'a [&'a str],
    /// The words after the key, of which the first few are its value.
    after: &'a [&'a str],
    pub has_colon: bool,
    /// Whether only a space parts the key from a word, as in `error rate: 5`.
    pub follows_word: bool,
}

/// Each key among `words`, which are slices of `text`.
pub(super) fn find<'a>(text: &str, words: &'a [&'a str]) -> Vec<Key<'a>> {
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    let (mut keys, mut position) = (Vec::new(), 0);
    while let [first, rest @ ..] = &words[position..] {
        let length_of = |name: &str| match (name.split_at_checked(first.len())?, rest.first()) {
            ((start, _), _) if !start.eq_ignore_ascii_case(first) => None,
            ((_, ""), _) => Some(1),
            ((_, end), second) => end.strip_prefix('_')?.eq_ignore_ascii_case(second?).then_some(2),
        };
        let found = NAMES.split(' ').find_map(|name| Some((name, length_of(name)?)));
        let (before, length) = (&words[..position], found.map_or(1, |(_, length)| length));
        position += length;
        let Some((name, _)) = found else { continue };
        let last = words[position - 1];
        let has_colon = text[offset(last) + last.len()..].starts_with(':');
        let follows_word =
            text[..offset(first)].strip_suffix(' ').is_some_and(|text| text.ends_with(char::is_alphabetic));
        let key = Key { name, before, after: &words[position..], has_colon, follows_word };
        if has_colon || !key.is_heading() {
            keys.push(key);
        }
    }
    keys
}

/// Where a key such as `fw_ver:` is among `words`.
pub(super) fn first_unknown(text: &str, words: &[&str]) -> Option<usize> {
    let is_key = |word: &&str| word.contains('_') && !looks_like_device(word);
    words.iter().position(is_key).filter(|&position| text.contains(&format!("{}:", words[position])))
}

impl Key<'_> {
    /// Whether the value says which device or port the next lines are about.
    pub fn is_heading(&self) -> bool {
        matches!(self.name, "hca_id" | "port")
    }

    /// Whether a sentence goes on after the key, as in `state down is what we saw`.
    pub fn starts_sentence(&self) -> bool {
        let is_prose = |word: &&&str| word.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_as_printed = self.has_colon && !self.after.first().is_some_and(|word| is_prose(&word));
        !is_as_printed && self.after.iter().filter(is_prose).count() > 2
    }

    /// Nothing if the value cannot be read. `lanes` keeps the width, which comes a line above the speed.
    pub fn read(&self, lanes: &mut Option<u32>) -> Option<PortFacts> {
        let value: Vec<_> = self.after.iter().take(3).map(|word| word.to_ascii_lowercase()).collect();
        let value: Vec<_> = value.iter().map(String::as_str).collect();
        let megabits = |gigabits: &str| Some((gigabits.parse::<f64>().ok()? * 1000.0) as u32);
        let coded = |width, speed| LinkRate::from_width_and_speed(width, speed).map(LinkRate::megabits);
        // Virtual functions often have no GUID, which shows as zero.
        let guid_in = |text| parse_guid(text).filter(|&guid| guid != 0);
        let mut facts = PortFacts::default();
        match (self.name, &value[..]) {
            ("transport", ["iwarp", ..]) => facts.transport = Some(LinkLayer::Iwarp),
            ("transport", ["thunderbolt", ..]) => facts.transport = Some(LinkLayer::Thunderbolt),
            ("transport", ["unspecified", ..]) => facts.transport = Some(LinkLayer::Efa),
            ("link_layer", ["ethernet", ..]) => facts.link_layer = Some(LinkLayer::Ethernet),
            ("link_layer", ["thunderbolt", ..]) => facts.link_layer = Some(LinkLayer::Thunderbolt),
            ("link_layer", ["unspecified", ..]) => facts.link_layer = Some(LinkLayer::Efa),
            ("link_layer", ["infiniband" | "ib", ..]) | ("subnet_prefix", [_, ..]) => {
                facts.link_layer = Some(LinkLayer::InfiniBand);
            }
            ("node_guid", [guid, ..]) => facts.node_guid = guid_in(guid),
            ("port_guid", [guid, ..]) => facts.port_guid = guid_in(guid),
            ("state", ["1" | "2" | "3" | "4" | "5", name, ..] | [name, ..]) => {
                facts.state = Some(match name.trim_start_matches("port_") {
                    "active" | "active_defer" => PortState::Active,
                    "init" | "initializing" => PortState::Init,
                    "armed" => PortState::Armed,
                    "down" | "nop" => PortState::Down,
                    _ => return None,
                });
            }
            ("port_lid" | "base_lid" | "lid", [lid, ..]) => {
                let lid = lid.strip_prefix("0x").map_or(lid.parse(), |hex| u16::from_str_radix(hex, 16));
                facts.lid = Some(Lid(lid.ok()?));
            }
            ("active_mtu", [bytes, ..]) => facts.mtu = Mtu::from_bytes(bytes.parse().ok()?),
            // An `ibv_devinfo` that is older than the NIC prints `invalid widthX (16)` or `invalid speed (128)`.
            ("active_width", ["invalid", _, code]) => *lanes = Some(coded(code.parse().ok()?, 1)? / coded(1, 1)?),
            ("active_width", [width, ..]) => *lanes = Some(width.trim_end_matches('x').parse().ok()?),
            ("active_speed", [speed, ..]) => {
                let per_lane = megabits(speed).or_else(|| coded(1, value.get(2)?.parse().ok()?))?;
                facts.rate = LinkRate::from_megabits(per_lane.checked_mul(lanes.take()?)?);
            }
            ("rate", [gigabits, ..]) => facts.rate = LinkRate::from_megabits(megabits(gigabits)?),
            ("transport" | "sm_lid" | "phys_state" | "physical_state" | "gid_tbl_len" | "hca_id" | "port", _) => {}
            _ => return None,
        }
        Some(facts)
    }
}

pub(super) fn parse_guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()
}
