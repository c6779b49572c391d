//! The rules that need only one end's table.

use core::net::{IpAddr, Ipv6Addr};

use super::{Choice, Filter, GidError, MAX_ENTRIES, PortTable, Reason, Side};
use crate::types::{Gid, GidEntry, Lid, LinkLayer, PortState};

/// What the peer's tables are read with: it has applied its own override.
pub(super) static NO_FILTER: Filter = Filter {
    device: None,
    devices: None,
    port: None,
    index: None,
    interface: None,
    subnet: None,
    version: None,
    family: None,
};

/// The entries of `port` that the policy would try to pair.
///
/// Send the peer only these. Ranking them with no filter gives the same pairs as ranking the whole
/// table with `filter`, so the peer need not know the override.
pub fn usable<'a, G: AsRef<[GidEntry]>>(
    port: &'a PortTable<G>,
    filter: &'a Filter,
) -> impl Iterator<Item = &'a GidEntry> {
    verdicts(port, filter).filter_map(|(entry, objection)| objection.is_none().then_some(entry))
}

/// Each entry of `port`, and why it is unusable if it is.
pub(super) fn verdicts<'a, G: AsRef<[GidEntry]>>(
    port: &'a PortTable<G>,
    filter: &'a Filter,
) -> impl Iterator<Item = (&'a GidEntry, Option<Reason>)> {
    let entries = port.gids.as_ref();
    let addresses = || entries.iter().filter(|entry| !is_empty_slot(port.link_layer, entry));
    let is_infiniband = port.link_layer == LinkLayer::InfiniBand;
    let needs_interface = !is_infiniband && addresses().any(|entry| entry.interface.is_some());
    let only_slot = is_infiniband
        .then(|| addresses().filter(|entry| filter.admits(port, entry)).map(|entry| entry.slot.index).min())
        .flatten();
    entries.iter().map(move |entry| {
        let objection = objection_to_port(port)
            .or(is_empty_slot(port.link_layer, entry).then_some(Reason::EmptySlot))
            .or(filter.objection(port, entry).map(Reason::Filtered))
            .or((needs_interface && entry.interface.is_none()).then_some(Reason::NoInterface))
            .or(only_slot.filter(|&index| index != entry.slot.index).map(|_| Reason::LowerSlotExists));
        (entry, objection)
    })
}

pub(super) fn objection_to_port<G>(port: &PortTable<G>) -> Option<Reason> {
    match (port.link_layer, port.state) {
        (LinkLayer::Efa, _) => Some(Reason::Efa),
        (LinkLayer::InfiniBand, PortState::Init) => Some(Reason::NoLid),
        (LinkLayer::Thunderbolt, PortState::Down | PortState::Init | PortState::Armed) => Some(Reason::Unplugged),
        (_, PortState::Down | PortState::Init | PortState::Armed) => Some(Reason::PortDown),
        (LinkLayer::InfiniBand, _) if port.lid == Some(Lid(0)) => Some(Reason::NoLid),
        (LinkLayer::Iwarp, _) => Some(Reason::Iwarp),
        _ => None,
    }
}

pub(super) fn is_empty_slot(link_layer: LinkLayer, entry: &GidEntry) -> bool {
    const BARE_PREFIX: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0);
    let address = entry.slot.gid.to_ipv6();
    let has_no_guid = address.to_bits() as u64 == 0;
    address.is_unspecified() || address == BARE_PREFIX || (link_layer == LinkLayer::InfiniBand && has_no_guid)
}

/// One end's ports, and the override that applies to them.
#[derive(Debug)]
pub(super) struct Host<'a, G> {
    pub ports: &'a [PortTable<G>],
    pub filter: &'a Filter,
}

/// A usable entry.
#[derive(Debug)]
pub(super) struct Candidate<'a, G> {
    pub position: usize,
    pub port: &'a PortTable<G>,
    pub entry: &'a GidEntry,
}

// Derived, these would ask for `G: Copy`.
impl<G> Copy for Host<'_, G> {}
impl<G> Clone for Host<'_, G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<G> Copy for Candidate<'_, G> {}
impl<G> Clone for Candidate<'_, G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, G: AsRef<[GidEntry]>> Host<'a, G> {
    pub fn candidates(self) -> impl Iterator<Item = Candidate<'a, G>> {
        self.ports.iter().enumerate().flat_map(move |(position, port)| {
            usable(port, self.filter).map(move |entry| Candidate { position, port, entry })
        })
    }

    /// The entries that can reach `other`, which is at the other end.
    pub fn partners_of(self, other: Candidate<'a, G>) -> impl Iterator<Item = Candidate<'a, G>> {
        self.candidates().filter(move |&own| other.objection_to(own).is_none())
    }

    /// The ports that the override does not exclude as a whole.
    pub fn admitted_ports(self) -> impl Iterator<Item = &'a PortTable<G>> {
        self.ports.iter().filter(move |port| self.filter.objection_to_port(port).is_none())
    }
}

impl<G> Candidate<'_, G> {
    pub fn choice(self) -> Choice {
        Choice { port: self.position, slot: self.entry.slot }
    }

    pub fn gid(self) -> Gid {
        self.entry.slot.gid
    }

    pub fn is_link_local(self) -> bool {
        match self.gid().to_ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    /// Why this entry cannot reach `other`, which is at the other end.
    pub fn objection_to(self, other: Self) -> Option<Reason> {
        let link_layer = self.port.link_layer;
        if link_layer != other.port.link_layer {
            return Some(Reason::LinkLayer);
        }
        let same_kind = self.gid().is_ipv4() == other.gid().is_ipv4() && self.is_link_local() == other.is_link_local();
        let versions = self.entry.slot.version.zip(other.entry.slot.version);
        match link_layer {
            LinkLayer::InfiniBand => {}
            // Slot 0 may hold a UUID, which says nothing as an address.
            LinkLayer::Thunderbolt if self.entry.slot.index == 0 && other.entry.slot.index == 0 => return None,
            LinkLayer::Thunderbolt if self.is_last_resort() || other.is_last_resort() => return Some(Reason::Family),
            LinkLayer::Ethernet if versions.is_some_and(|(own, other)| own != other) => return Some(Reason::Version),
            _ if !same_kind => return Some(Reason::Family),
            _ => {}
        }
        (self.gid() == other.gid() && !self.may_share_address_with(other)).then_some(Reason::SameAddress)
    }

    /// Whether this is a Thunderbolt port's slot 0, with no IPv4 address in it.
    pub fn is_last_resort(self) -> bool {
        self.port.link_layer == LinkLayer::Thunderbolt && self.entry.slot.index == 0 && !self.gid().is_ipv4()
    }

    fn may_share_address_with(self, other: Self) -> bool {
        let (own, other) = (self.port, other.port);
        let same_port = own.node_guid.is_some() && (own.node_guid, own.number) == (other.node_guid, other.number);
        // Containers behind two NATs often have one address, and open software devices can use the tcp link.
        let is_open_software =
            |port: &PortTable<G>| port.node_guid.is_some() && port.device.as_str() == crate::soft::NAME;
        same_port || own.udp_port != other.udp_port || (is_open_software(own) && is_open_software(other))
    }
}

pub(super) fn check_sizes<G: AsRef<[GidEntry]>>(
    local: &[PortTable<G>],
    peer: Option<&[PortTable<G>]>,
) -> Result<(), GidError> {
    for (side, ports) in [(Side::Local, local), (Side::Peer, peer.unwrap_or_default())] {
        let entries = || ports.iter().map(|port| port.gids.as_ref().len()).fold(0, usize::saturating_add);
        if ports.len() > MAX_ENTRIES || entries() > MAX_ENTRIES {
            return Err(GidError::TooManyGids(side));
        }
    }
    Ok(())
}
