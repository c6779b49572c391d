//! Tables from public reports, and others made to resemble them.

use serde_json::{Value, json};
use verbcore_core::gid::{Choice, Filter, Warning, rank};
use verbcore_core::types::{GidEntry, LinkLayer, Name, PortNumber, RoceVersion};

use crate::support::Port;

fn port(record: &Value) -> Port {
    let link_layer = match record["link_layer"].as_str().unwrap() {
        "ethernet" => LinkLayer::Ethernet,
        "infiniband" => LinkLayer::InfiniBand,
        "iwarp" => LinkLayer::Iwarp,
        "thunderbolt" => LinkLayer::Thunderbolt,
        other => panic!("unknown link layer {other}"),
    };
    let gids = record["gids"].as_array().unwrap().iter().map(entry).collect();
    let number = PortNumber(byte(&record["port"]).unwrap());
    let mut port = Port::new(Name::new(record["device"].as_str().unwrap()), number, link_layer, gids);
    port.node_guid = record["node_guid"].as_str().map(|guid| u64::from_str_radix(&guid.replace(':', ""), 16).unwrap());
    port
}

fn entry(record: &Value) -> GidEntry {
    let mut entry = GidEntry::new(byte(&record["index"]).unwrap(), record["gid"].as_str().unwrap().parse().unwrap());
    entry.slot.version = match record["type"].as_str() {
        Some("roce-v1") => Some(RoceVersion::V1),
        Some("roce-v2") => Some(RoceVersion::V2),
        _ => None,
    };
    entry.interface = record["netdev"].as_str().map(Name::new);
    entry.prefix_length = byte(&record["prefix_len"]);
    entry
}

fn byte(value: &Value) -> Option<u8> {
    value.as_u64().map(|number| number.try_into().unwrap())
}

#[test]
fn every_case_gets_an_accepted_answer() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("cases.json")).unwrap();
    assert_eq!(cases.len(), 38);
    for case in cases {
        let ports = |side: &str| case[side].as_array().map(|ports| ports.iter().map(port).collect::<Vec<_>>());
        let (local, peer) = (ports("local").unwrap(), ports("peer"));
        let name = |ports: &[Port], choice: Choice| json!([ports[choice.port].device.as_str(), choice.slot.index]);
        let (answer, warnings) = match rank(&local, peer.as_deref(), &Filter::default()).map(|ranking| ranking.best()) {
            Ok(best) => {
                let peer = best.peer.map(|choice| name(peer.as_deref().unwrap(), choice));
                (
                    json!({ "local": name(&local, best.local), "peer": peer }),
                    best.warnings().map(Warning::code).collect(),
                )
            }
            Err(error) => (json!({ "error": error.code() }), Vec::new()),
        };
        assert!(case["accept"].as_array().unwrap().contains(&answer), "{}: {answer}", case["name"]);
        let falls_back = ["only-one-side-has-ipv4", "direct-cable-autoconf-only", "direct-cable-fe80-only"];
        let link_local = falls_back.contains(&case["name"].as_str().unwrap()).then_some("link-local");
        assert_eq!(warnings, Vec::from_iter(case["warning"].as_str().or(link_local)), "{}", case["name"]);
    }
}
