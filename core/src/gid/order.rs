//! Which of two pairs is better. Everything here gives the same result with the ends exchanged.

use core::cmp::Reverse;

use super::candidate::{Candidate, Host};
use super::{Family, Setback, Warning};
use crate::types::{Cidr, Gid, GidEntry, LinkLayer, Name, PortNumber, RoceVersion};

/// How good a pair is: less is better, and earlier fields count first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    tier: Tier,
    version: Version,
    different_subnets: bool,
    /// Decides only on Thunderbolt, where both scopes share a tier.
    link_local: bool,
    family: Family,
    loopback: bool,
    common_bits: Reverse<u32>,
    sorted_gids: [Gid; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// A routable address, or any IPv4 address on Thunderbolt.
    Routable,
    /// Its GIDs look link-local, but reach the whole fabric.
    InfiniBand,
    LinkLocal,
    ThunderboltWithoutIpv4,
    ThunderboltSlotZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    V2,
    Unknown,
    V1,
}

impl Merit {
    /// With no peer, pass the local entry twice.
    pub fn of<G>(one: Candidate<'_, G>, other: Candidate<'_, G>) -> Self {
        let link_layer = one.port.link_layer;
        let family = Family::of(one.gid()).max(Family::of(other.gid()));
        let link_local = one.is_link_local() || other.is_link_local();
        let tier = match link_layer {
            LinkLayer::InfiniBand => Tier::InfiniBand,
            LinkLayer::Thunderbolt if family == Family::Ipv4 => Tier::Routable,
            LinkLayer::Thunderbolt if one.is_last_resort() || other.is_last_resort() => Tier::ThunderboltSlotZero,
            LinkLayer::Thunderbolt => Tier::ThunderboltWithoutIpv4,
            _ if link_local => Tier::LinkLocal,
            _ => Tier::Routable,
        };
        let version =
            match one.entry.slot.version.or(other.entry.slot.version).filter(|_| link_layer == LinkLayer::Ethernet) {
                Some(RoceVersion::V2) => Version::V2,
                Some(RoceVersion::V1) => Version::V1,
                None => Version::Unknown,
            };
        let differing_bits = one.gid().to_ipv6().to_bits() ^ other.gid().to_ipv6().to_bits();
        Self {
            tier,
            version,
            different_subnets: differing_bits != 0 && !share_subnet(one.entry, other.entry),
            link_local,
            family,
            loopback: one.gid().to_ip().is_loopback() || other.gid().to_ip().is_loopback(),
            common_bits: Reverse(differing_bits.leading_zeros()),
            sorted_gids: [one.gid().min(other.gid()), one.gid().max(other.gid())],
        }
    }

    /// The first rule by which this pair is worse than `best`.
    pub fn setback(self, best: Self) -> Setback {
        match self.tier {
            Tier::InfiniBand if self.tier != best.tier => Setback::InfiniBand,
            Tier::LinkLocal if self.tier != best.tier => Setback::LinkLocal,
            Tier::ThunderboltWithoutIpv4 if self.tier != best.tier => Setback::Family,
            Tier::ThunderboltSlotZero if self.tier != best.tier => Setback::SlotZero,
            _ if self.version != best.version => Setback::Version,
            _ if self.different_subnets != best.different_subnets => Setback::Subnet,
            _ if self.link_local != best.link_local => Setback::LinkLocal,
            _ if self.family != best.family => Setback::Family,
            _ if self.loopback != best.loopback => Setback::Loopback,
            _ if self.common_bits != best.common_bits => Setback::CommonPrefix,
            _ => Setback::Tie,
        }
    }

    pub fn warning(self) -> Option<Warning> {
        (self.tier >= Tier::ThunderboltWithoutIpv4).then_some(Warning::NoIpv4Address)
    }
}

/// At least one prefix length is known, and each that is known puts the other address in its subnet.
fn share_subnet(one: &GidEntry, other: &GidEntry) -> bool {
    let contains = |own: &GidEntry, other: &GidEntry| {
        Some(Cidr::new(own.slot.gid.to_ip(), own.prefix_length?)?.contains(other.slot.gid.to_ip()))
    };
    let verdicts = [contains(one, other), contains(other, one)];
    verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false))
}

/// Tells entries apart by what both ends know of them, and not by their place in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Identity<'a> {
    gid: Gid,
    node_guid: Option<u64>,
    number: PortNumber,
    udp_port: u16,
    device: &'a Name,
    slot_preference: i16,
}

impl<'a> Identity<'a> {
    fn of<G>(Candidate { port, entry, .. }: Candidate<'a, G>) -> Self {
        let index = i16::from(entry.slot.index);
        // Linux adds an address's v1 entry first, so of two untyped twins the later is likelier v2.
        let later_is_better = entry.slot.version.is_none() && port.link_layer == LinkLayer::Ethernet;
        Self {
            gid: entry.slot.gid,
            node_guid: port.node_guid,
            number: port.number,
            udp_port: port.udp_port,
            device: &port.device,
            slot_preference: if later_is_better { -index } else { index },
        }
    }
}

/// Orders pairs of equal merit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TieBreak<'a> {
    /// Two ends with one table can agree only on a pair that is its own mirror image.
    ends_differ: bool,
    sorted_ends: [Identity<'a>; 2],
    /// Separates a pair from its mirror image, when both hosts list both entries.
    leader_has_greater_end: bool,
    /// Keeps a port that is listed twice in the ranking twice.
    positions: [usize; 2],
}

impl<'a> TieBreak<'a> {
    /// `leading` is the entry of the host that [`leads`].
    pub fn of<G>(leading: Candidate<'a, G>, following: Candidate<'a, G>) -> Self {
        let (one, other) = (Identity::of(leading), Identity::of(following));
        Self {
            ends_differ: one != other,
            sorted_ends: [one.min(other), one.max(other)],
            leader_has_greater_end: one > other,
            positions: [leading.position, following.position],
        }
    }
}

/// Singles out one of two hosts, in a way that both can compute unless their tables are alike.
pub(super) fn leads<'a, G: AsRef<[GidEntry]>>(local: Host<'a, G>, peer: Host<'a, G>) -> bool {
    let described = |host: Host<'a, G>| {
        host.candidates().map(|candidate| {
            let Candidate { port, entry, .. } = candidate;
            (Identity::of(candidate), entry.slot.version, entry.prefix_length, port.link_layer as u8)
        })
    };
    let least_only_in = |host, other| described(host).filter(|own| described(other).all(|entry| entry != *own)).min();
    least_only_in(local, peer) <= least_only_in(peer, local)
}
