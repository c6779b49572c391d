//! Joins what any number of programs say about one host, and refuses what contradicts itself.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use verbcore::types::{
    Gid, GidEntry, Lid, LinkLayer, LinkRate, Mtu, Name, PortNumber, PortState, ROCE_UDP_PORT, RoceVersion,
};

use super::{Note, Notes, Port, ReadError};

/// Which device, and which port of it.
pub(super) type Place = (Name, PortNumber);

/// The name of the `count`th device that the text does not name. No real name has brackets.
pub(super) fn unnamed(count: usize) -> Name {
    Name::new(&format!("(device {count})"))
}

/// Whether the text gave this device no name.
pub fn is_unnamed(device: &Name) -> bool {
    device.as_str().starts_with("(device ")
}

#[derive(Default)]
pub(super) struct HostFacts {
    ports: BTreeMap<Place, PortFacts>,
    notes: Notes,
    /// Whether some program that prints GIDs ran, so that to find none means that there are none.
    pub has_table: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct PortFacts {
    /// The first line about the port.
    pub line: usize,
    /// Our JSON leaves nothing out, so nothing is guessed or doubted.
    pub is_complete: bool,
    pub node_guid: Option<u64>,
    pub port_guid: Option<u64>,
    /// Overrides `link_layer`, which says Ethernet for iWARP.
    pub transport: Option<LinkLayer>,
    pub link_layer: Option<LinkLayer>,
    pub state: Option<PortState>,
    pub lid: Option<Lid>,
    pub mtu: Option<Mtu>,
    pub rate: Option<LinkRate>,
    pub udp_port: Option<u16>,
    pub interface: Option<Name>,
    pub is_interface_down: bool,
    /// Counts only if no link layer is given.
    pub has_roce_rows: bool,
    pub slots: BTreeMap<u8, SlotFacts>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct SlotFacts {
    /// The first line about the slot.
    pub line: usize,
    pub gid: Option<Gid>,
    pub version: Option<RoceVersion>,
    pub interface: Option<Name>,
    pub prefix_length: Option<u8>,
}

impl HostFacts {
    pub fn note(&mut self, note: Note, line: usize) {
        self.notes.entry(note).or_default().insert(line);
    }

    pub fn gid_at(&self, place: &Place, index: u8) -> Option<Gid> {
        self.ports.get(place)?.slots.get(&index)?.gid
    }

    /// Adds what `line` says about a port.
    pub fn add(&mut self, line: usize, place: &Place, facts: PortFacts) -> Result<(), ReadError> {
        let known = self.ports.entry(place.clone()).or_insert_with(|| PortFacts { line, ..PortFacts::default() });
        known.merge(line, facts).map_err(|what| {
            let message = format!(
                "the table is ambiguous: {} port {} has another {what} further up; put each host's output in its own \
                 file, or its name and a colon before each line",
                place.0, place.1
            );
            ReadError::BadTable { line, message }
        })
    }

    /// The host's ports. Its notes join `notes`, even if it has no table.
    pub fn finish(mut self, notes: &mut Notes) -> Result<Vec<Port>, ReadError> {
        let has_named_gids = self.ports.iter().any(|((device, _), port)| !is_unnamed(device) && !port.slots.is_empty());
        let (mut ports, mut previous) = (Vec::new(), (Name::default(), None, None));
        for (place, mut facts) in std::mem::take(&mut self.ports) {
            // These are printed once, above a device's first port.
            if place.0 == previous.0 && !facts.is_complete {
                (facts.node_guid, facts.transport) = (facts.node_guid.or(previous.1), facts.transport.or(previous.2));
            }
            previous = (place.0.clone(), facts.node_guid, facts.transport);
            if is_unnamed(&place.0) && !facts.is_complete {
                // Beside a table that names its devices, such rows quote it or are another host's.
                if has_named_gids {
                    facts.slots.values().for_each(|slot| self.note(Note::NotRead, slot.line));
                    continue;
                }
                self.note(Note::NoDeviceName, facts.line);
            }
            let port = facts.to_port(place);
            if matches!(port.link_layer, LinkLayer::Iwarp | LinkLayer::Efa) {
                // No GID would make such a port usable.
                self.has_table = true;
            } else if let Some((note, line)) = facts.doubt(&port) {
                self.note(note, line);
            }
            ports.push(port);
        }
        let has_gids = ports.iter().any(|port| !port.gids.is_empty());
        let first_unread = self.notes.get(&Note::NotRead).and_then(|lines| lines.first().copied());
        self.notes.into_iter().for_each(|(note, lines)| notes.entry(note).or_default().extend(lines));
        match first_unread.filter(|_| !has_gids) {
            Some(line) => Err(ReadError::damaged(line, "this holds a GID, but not as a whole row with its index")),
            None if has_gids || self.has_table => Ok(ports),
            None => Err(ReadError::NoTable),
        }
    }
}

/// Fills `known` in, or fails with `what` if it differs.
fn agree<T: PartialEq>(known: &mut Option<T>, new: Option<T>, what: &'static str) -> Result<(), &'static str> {
    match (&known, new) {
        (Some(known), Some(new)) if *known != new => return Err(what),
        (None, new) => *known = new,
        _ => {}
    }
    Ok(())
}

impl PortFacts {
    pub fn of_slot(index: u8, slot: SlotFacts) -> Self {
        Self { slots: [(index, slot)].into(), ..Self::default() }
    }

    fn merge(&mut self, line: usize, new: Self) -> Result<(), &'static str> {
        agree(&mut self.node_guid, new.node_guid, "node GUID")?;
        agree(&mut self.port_guid, new.port_guid, "port GUID")?;
        agree(&mut self.transport, new.transport, "transport")?;
        agree(&mut self.link_layer, new.link_layer, "link layer")?;
        agree(&mut self.state, new.state, "state")?;
        agree(&mut self.lid, new.lid, "LID")?;
        agree(&mut self.mtu, new.mtu, "MTU")?;
        agree(&mut self.udp_port, new.udp_port, "UDP port")?;
        // Programs round rates differently, and a port may have several interfaces.
        self.rate = self.rate.or(new.rate);
        self.interface = self.interface.take().or(new.interface);
        self.is_interface_down |= new.is_interface_down;
        self.has_roce_rows |= new.has_roce_rows;
        self.is_complete |= new.is_complete;
        for (index, slot) in new.slots {
            let known = self.slots.entry(index).or_insert_with(|| SlotFacts { line, ..SlotFacts::default() });
            agree(&mut known.gid, slot.gid, "GID at this index")?;
            agree(&mut known.version, slot.version, "RoCE version at this index")?;
            agree(&mut known.interface, slot.interface, "interface at this index")?;
            agree(&mut known.prefix_length, slot.prefix_length, "prefix length at this index")?;
        }
        Ok(())
    }

    fn to_port(&self, (device, number): Place) -> Port {
        let link_layer = self.transport.unwrap_or_else(|| self.likely_link_layer(device.as_str()));
        let is_roce = link_layer == LinkLayer::Ethernet;
        let has_interfaces = self.slots.values().any(|slot| slot.interface.is_some());
        let entries = self.slots.iter().filter_map(|(&index, slot)| {
            let mut entry = GidEntry::new(index, slot.gid?);
            // Linux marks every other link layer's entries as v1.
            entry.slot.version = slot.version.filter(|_| is_roce);
            entry.interface = if has_interfaces { slot.interface.clone() } else { self.interface.clone() };
            entry.prefix_length = slot.prefix_length;
            Some(entry)
        });
        let mut port = Port::new(device, number, link_layer, entries.collect::<Vec<_>>());
        if let (LinkLayer::InfiniBand, [], Some(guid)) = (link_layer, &port.gids[..], self.port_guid) {
            // `ibstat` prints no GID. Slot 0 is the port's GUID after the subnet's prefix, which is seldom changed.
            port.gids.push(GidEntry::new(0, Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(guid)).into()));
        }
        // InfiniBand works with its IP interface down.
        port.state = self.state.unwrap_or(if is_roce && self.is_interface_down { PortState::Down } else { port.state });
        (port.node_guid, port.lid, port.mtu, port.rate) = (self.node_guid, self.lid, self.mtu, self.rate);
        port.udp_port = self.udp_port.unwrap_or(ROCE_UDP_PORT);
        port
    }

    /// `show_gids` prints no link layer, and most programs call iWARP Ethernet.
    fn likely_link_layer(&self, device: &str) -> LinkLayer {
        let all = |test: fn(&SlotFacts, Gid) -> bool| {
            let mut slots = self.slots.values().filter_map(|slot| Some((slot, slot.gid?))).peekable();
            slots.peek().is_some() && slots.all(|(slot, gid)| slot.version != Some(RoceVersion::V2) && test(slot, gid))
        };
        match self.link_layer {
            // An iWARP GID is a MAC address, then zeros.
            None | Some(LinkLayer::Ethernet) if all(|_, gid| gid.octets()[6..] == [0; 10]) => LinkLayer::Iwarp,
            Some(link_layer) => link_layer,
            None if self.has_roce_rows => LinkLayer::Ethernet,
            None if device.starts_with("rdma_en") => LinkLayer::Thunderbolt,
            None if !all(|slot, gid| slot.interface.is_none() && !gid.is_ipv4()) => LinkLayer::Ethernet,
            None if device.starts_with("rdmap") || device.starts_with("efa") => LinkLayer::Efa,
            None => LinkLayer::InfiniBand,
        }
    }

    /// A sign that the text shows only a part of the port's table.
    fn doubt(&self, port: &Port) -> Option<(Note, usize)> {
        let Some(last) = port.gids.last().map(|entry| entry.slot) else {
            return (!self.is_complete && port.state == PortState::Active).then_some((Note::NoGids, self.line));
        };
        // Linux lists an address as v1, and then as v2.
        let mut v2_entries = port.gids.iter().filter(|entry| entry.slot.version == Some(RoceVersion::V2)).peekable();
        let lacks_twin = v2_entries.peek().is_some() && v2_entries.all(|entry| entry.slot.gid != last.gid);
        let lacks_version = last.version.is_none() && port.gids.iter().any(|entry| entry.slot.version.is_some());
        let is_slot_zero_alone = last.index == 0 && last.version != Some(RoceVersion::V2);
        let is_partial = !self.is_complete
            && port.link_layer == LinkLayer::Ethernet
            && (lacks_twin || lacks_version || is_slot_zero_alone);
        is_partial.then(|| (Note::Partial, self.slots[&last.index].line))
    }
}
