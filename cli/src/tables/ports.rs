//! Collects one host's ports, and refuses what contradicts itself.

use std::collections::BTreeMap;

use verbcore::types::{GidEntry, LinkLayer, Name, PortNumber};

use super::{Flaw, Port};

/// The length of a GID with every digit written.
pub(super) const FULL_GID_LENGTH: usize = 39;

/// The ports of one table.
pub(super) struct Ports {
    /// Where the table starts.
    pub line: usize,
    by_name: BTreeMap<(Name, PortNumber), Port>,
}

impl Ports {
    pub fn new(line: usize) -> Self {
        Self { line, by_name: BTreeMap::new() }
    }

    /// The Ethernet port of this name, which is added if it is new.
    pub fn port(&mut self, device: Name, number: PortNumber) -> &mut Port {
        let port = || Port::new(device.clone(), number, LinkLayer::Ethernet, Vec::new());
        self.by_name.entry((device.clone(), number)).or_insert_with(port)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Port> {
        self.by_name.values_mut()
    }

    /// A port may be listed again only if nothing differs.
    pub fn add(&mut self, port: Port) -> Result<(), String> {
        let known = self.by_name.entry((port.device.clone(), port.number)).or_insert_with(|| port.clone());
        if *known == port { Ok(()) } else { Err(format!("{} port {} is listed twice", port.device, port.number)) }
    }

    /// Of two tables in one form, the second can only be a copy: else it may be another host's.
    pub fn keep_one(first: Option<Self>, second: Self) -> Result<Self, Flaw> {
        match first {
            Some(first) if first.by_name != second.by_name => {
                Err(Flaw::ambiguous(second.line, format!("a second table differs from the one at line {}", first.line)))
            }
            first => Ok(first.unwrap_or(second)),
        }
    }

    /// Joins what two programs say about one host: `show_gids` knows interfaces, and `ibv_devinfo` states.
    pub fn merge(mut self, other: Self) -> Result<Self, Flaw> {
        let (first, second) = (self.line.min(other.line), self.line.max(other.line));
        let differs = || Flaw::ambiguous(second, format!("a second table differs from the one at line {first}"));
        if !other.by_name.keys().any(|name| self.by_name.contains_key(name)) {
            return Err(differs());
        }
        for (name, port) in other.by_name {
            let known = self.by_name.entry(name).or_insert_with(|| port.clone());
            for entry in port.gids {
                let place = |entry: &GidEntry| (entry.slot.index, entry.slot.gid);
                let same = known.gids.iter_mut().find(|known| place(known) == place(&entry)).ok_or_else(differs)?;
                same.interface = same.interface.take().or(entry.interface);
                same.slot.version =
                    same.slot.version.or(entry.slot.version).filter(|_| known.link_layer == LinkLayer::Ethernet);
            }
        }
        Ok(self)
    }

    pub fn into_vec(self) -> Vec<Port> {
        self.by_name.into_values().collect()
    }
}

/// Keeps `entries` in slot order. A slot may be listed again only if nothing differs.
pub(super) fn add_entry(entries: &mut Vec<GidEntry>, entry: GidEntry) -> Result<(), String> {
    match entries.binary_search_by_key(&entry.slot.index, |known| known.slot.index) {
        Ok(position) if entries[position] == entry => {}
        Ok(_) => return Err(format!("GID index {} is listed twice for one port", entry.slot.index)),
        Err(position) => entries.insert(position, entry),
    }
    Ok(())
}
