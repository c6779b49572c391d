//! Tables in few words.

use verbcore_core::gid::{Filter, GidError, PortTable, rank};
use verbcore_core::types::{GidEntry, LinkLayer, LinkRate, Name, PortNumber, RoceVersion};

pub type Port = PortTable<Vec<GidEntry>>;

/// Each entry is `SLOT ADDRESS[/PREFIX] [v1|v2] [INTERFACE]`.
pub fn port(link_layer: LinkLayer, entries: &[&str]) -> Port {
    PortTable::new(Name::new("nic0"), PortNumber::FIRST, link_layer, entries.iter().map(|text| entry(text)).collect())
}

pub fn ethernet(entries: &[&str]) -> Port {
    port(LinkLayer::Ethernet, entries)
}

/// The ports as `nic0`, `nic1` and so on, each with its rate in Gb/s, or 0 if that is not known.
pub fn host<const N: usize>(ports: [(Port, u32); N]) -> Vec<Port> {
    let named = ports.into_iter().enumerate().map(|(position, (mut port, gigabits))| {
        (port.device, port.rate) = (Name::new(&format!("nic{position}")), LinkRate::from_megabits(gigabits * 1000));
        port
    });
    named.collect()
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
