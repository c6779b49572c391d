//! Tables in few words.

use verbcore_core::gid::{Filter, GidError, PortTable, rank};
use verbcore_core::types::{GidEntry, LinkLayer, Name, PortNumber, RoceVersion};

pub type Port = PortTable<Vec<GidEntry>>;

/// Each entry is `SLOT ADDRESS[/PREFIX] [v1|v2] [INTERFACE]`.
pub fn port(link_layer: LinkLayer, entries: &[&str]) -> Port {
    PortTable::new(Name::new("nic0"), PortNumber::FIRST, link_layer, entries.iter().map(|text| entry(text)).collect())
}

pub fn ethernet(entries: &[&str]) -> Port {
    port(LinkLayer::Ethernet, entries)
}

fn entry(text: &str) -> GidEntry {
    let mut words = text.split(' ');
    let index = words.next().unwrap().parse().unwrap();
    let mut address = words.next().unwrap().split('/');
    let mut entry = GidEntry::new(index, address.next().unwrap().parse().unwrap());
    entry.prefix_length = address.next().map(|length| length.parse().unwrap());
    for word in words {
        match word {
            "v1" => entry.slot.version = Some(RoceVersion::V1),
            "v2" => entry.slot.version = Some(RoceVersion::V2),
            interface => entry.interface = Some(Name::new(interface)),
        }
    }
    entry
}

/// The slots of every pair, best first.
pub fn slots(local: &Port, peer: &Port) -> Result<Vec<(u8, u8)>, GidError> {
    let (local, peer, filter) = ([local.clone()], [peer.clone()], Filter::default());
    let ranking = rank(&local, Some(&peer), &filter)?;
    Ok(ranking.pairs().map(|pair| (pair.local.slot.index, pair.peer.unwrap().slot.index)).collect())
}
