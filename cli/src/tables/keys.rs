//! The keys and values with which programs describe a port.

use verbcore::types::{Lid, LinkLayer, LinkRate, Mtu, PortState};

use super::facts::PortFacts;

/// The key and value that `words` start with, as `ibv_devinfo`, `ibstat`, `ibstatus`, `rdma link`
/// or sysfs spells them, in lower case. `lanes` keeps the width, which comes a line above the speed.
pub(super) fn read(words: &[&str], lanes: &mut Option<f64>) -> Option<PortFacts> {
    let rate = |gigabits: f64| LinkRate::from_megabits((gigabits * 1000.0) as u32);
    // Virtual functions often have no GUID, which shows as zero.
    let guid_in = |text| parse_guid(text).filter(|&guid| guid != 0);
    let mut facts = PortFacts::default();
    match *words {
        ["transport", "iwarp", ..] => facts.transport = Some(LinkLayer::Iwarp),
        ["transport", "thunderbolt", ..] => facts.transport = Some(LinkLayer::Thunderbolt),
        ["transport", "unspecified", ..] => facts.transport = Some(LinkLayer::Efa),
        ["link_layer", name, ..] | ["link", "layer", name, ..] => {
            facts.link_layer = Some(match name {
                "ethernet" => LinkLayer::Ethernet,
                "infiniband" | "ib" => LinkLayer::InfiniBand,
                "thunderbolt" => LinkLayer::Thunderbolt,
                "unspecified" => LinkLayer::Efa,
                _ => return None,
            });
        }
        ["subnet_prefix", _, ..] => facts.link_layer = Some(LinkLayer::InfiniBand),
        ["node_guid", guid, ..] | ["node", "guid", guid, ..] => facts.node_guid = guid_in(guid),
        ["port", "guid", guid, ..] => facts.port_guid = guid_in(guid),
        ["state", "1" | "2" | "3" | "4" | "5", name, ..] | ["state", name, ..] => {
            facts.state = Some(match name.trim_start_matches("port_") {
                "active" | "active_defer" => PortState::Active,
                "init" | "initializing" => PortState::Init,
                "armed" => PortState::Armed,
                "down" | "nop" => PortState::Down,
                _ => return None,
            });
        }
        ["port_lid" | "lid", lid, ..] | ["base", "lid", lid, ..] => {
            facts.lid =
                Some(Lid(lid.strip_prefix("0x").map_or(lid.parse(), |hex| u16::from_str_radix(hex, 16)).ok()?));
        }
        ["active_mtu", bytes, ..] => facts.mtu = Mtu::from_bytes(bytes.parse().ok()?),
        ["active_width", width, ..] => *lanes = width.trim_end_matches('x').parse().ok(),
        ["active_speed", gigabits, ..] => facts.rate = rate((*lanes)? * gigabits.parse::<f64>().ok()?),
        ["rate", gigabits, ..] => facts.rate = rate(gigabits.parse().ok()?),
        ["phys_state", ..] => {}
        _ => return None,
    }
    Some(facts)
}

pub(super) fn parse_guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()
}
