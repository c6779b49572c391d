//! Which of two pairs is better. Everything here gives the same result with the ends exchanged.

use core::cmp::Reverse;

use super::candidate::{Candidate, Host};
use super::{Family, Setback, Warning};
use crate::types::{Cidr, Gid, GidEntry, LinkLayer, LinkRate, Name, PortNumber, RoceVersion};

/// The leading bits that two IPv4 GIDs in one /24 have in common.
const BITS_OF_A_SLASH_24: u32 = 120;
/// The same for a /30, which has room for only the two ends of a cable.
const BITS_OF_A_SLASH_30: u32 = 126;

/// How good a pair is: less is better, and earlier fields count first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    /// Pairs of one grade are equally good. The other fields only pick among them.
    pub grade: Grade,
    common_bits: Reverse<u32>,
    sorted_gids: [Gid; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grade {
    class: Class,
    rate: Reverse<Option<LinkRate>>,
    not_infiniband: bool,
    pub different_subnets: bool,
    /// Decides only on Thunderbolt, where both scopes share a tier.
    link_local: bool,
    family: Family,
    loopback: bool,
}

/// What counts before the rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    tier: Tier,
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// A routable address, any IPv4 address on Thunderbolt, or InfiniBand, whose GIDs only look link-local.
    Routable,
    LinkLocal,
    ThunderboltWithoutIpv4,
    ThunderboltSlotZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    InfiniBandOrV2,
    Unknown,
    V1,
}

impl Class {
    fn of<G>(one: Candidate<'_, G>, other: Candidate<'_, G>) -> Self {
        let link_layer = one.port.link_layer;
        let tier = match link_layer {
            LinkLayer::InfiniBand => Tier::Routable,
            LinkLayer::Thunderbolt if one.gid().is_ipv4() && other.gid().is_ipv4() => Tier::Routable,
            LinkLayer::Thunderbolt if one.is_last_resort() || other.is_last_resort() => Tier::ThunderboltSlotZero,
            LinkLayer::Thunderbolt => Tier::ThunderboltWithoutIpv4,
            _ if one.is_link_local() || other.is_link_local() => Tier::LinkLocal,
            _ => Tier::Routable,
        };
        let version = match (link_layer, one.entry.slot.version.or(other.entry.slot.version)) {
            (LinkLayer::InfiniBand, _) | (LinkLayer::Ethernet, Some(RoceVersion::V2)) => Version::InfiniBandOrV2,
            (LinkLayer::Ethernet, Some(RoceVersion::V1)) => Version::V1,
            _ => Version::Unknown,
        };
        Self { tier, version }
    }

    fn bit(self) -> u16 {
        1 << (self.tier as u16 * 4 + self.version as u16)
    }
}

/// The classes that have a pair of unknown rate.
///
/// Rates count in a whole class or not at all. To compare them only where two pairs both have one
/// would put some three pairs in a circle.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unrated(u16);

impl Unrated {
    pub fn with<G>(self, one: Candidate<'_, G>, other: Candidate<'_, G>) -> Self {
        if slower_rate(one, other).is_some() { self } else { Self(self.0 | Class::of(one, other).bit()) }
    }
}

fn slower_rate<G>(one: Candidate<'_, G>, other: Candidate<'_, G>) -> Option<LinkRate> {
    Some(one.port.rate?.min(other.port.rate?))
}

impl Merit {
    /// With no peer, pass the local entry twice.
    pub fn of<G>(one: Candidate<'_, G>, other: Candidate<'_, G>, unrated: Unrated) -> Self {
        let (class, link_layer) = (Class::of(one, other), one.port.link_layer);
        let common_bits = (one.gid().to_ipv6().to_bits() ^ other.gid().to_ipv6().to_bits()).leading_zeros();
        let different_subnets = match link_layer {
            LinkLayer::InfiniBand => common_bits < 64,
            _ => common_bits < 128 && !share_subnet(one.entry, other.entry),
        };
        // Thunderbolt has no router, so two fast ports must not beat the two that a cable joins.
        let may_be_uncabled =
            link_layer == LinkLayer::Thunderbolt && different_subnets && common_bits < BITS_OF_A_SLASH_30;
        let grade = Grade {
            class,
            rate: Reverse(slower_rate(one, other).filter(|_| unrated.0 & class.bit() == 0 && !may_be_uncabled)),
            not_infiniband: link_layer != LinkLayer::InfiniBand,
            different_subnets,
            link_local: link_layer != LinkLayer::InfiniBand && (one.is_link_local() || other.is_link_local()),
            family: Family::of(one.gid()).max(Family::of(other.gid())),
            loopback: one.gid().to_ip().is_loopback() || other.gid().to_ip().is_loopback(),
        };
        let sorted_gids = [one.gid().min(other.gid()), one.gid().max(other.gid())];
        Self { grade, common_bits: Reverse(common_bits), sorted_gids }
    }

    /// The first rule by which this pair is worse than `best`.
    pub fn setback(self, best: Self) -> Setback {
        let (same_prefix, own, best) = (self.common_bits == best.common_bits, self.grade, best.grade);
        let lower_tier = Some(own.class.tier).filter(|tier| *tier != best.class.tier);
        match lower_tier {
            Some(Tier::LinkLocal) => Setback::LinkLocal,
            Some(Tier::ThunderboltWithoutIpv4) => Setback::Family,
            Some(Tier::ThunderboltSlotZero) => Setback::SlotZero,
            _ if own.class != best.class && best.not_infiniband => Setback::Version,
            _ if own.class != best.class => Setback::InfiniBand,
            _ if own.rate != best.rate && own.rate.0.is_some() => Setback::Rate,
            _ if own.not_infiniband != best.not_infiniband => Setback::InfiniBand,
            _ if own.different_subnets != best.different_subnets => Setback::Subnet,
            _ if own.link_local != best.link_local => Setback::LinkLocal,
            _ if own.family != best.family => Setback::Family,
            _ if own.loopback != best.loopback => Setback::Loopback,
            _ if !same_prefix => Setback::CommonPrefix,
            _ => Setback::Tie,
        }
    }

    /// What is wrong with the kind of address.
    pub fn warning(self) -> Option<Warning> {
        match self.grade.class.tier {
            Tier::Routable => None,
            Tier::LinkLocal => Some(Warning::LinkLocal),
            Tier::ThunderboltWithoutIpv4 | Tier::ThunderboltSlotZero => Some(Warning::NoIpv4Address),
        }
    }

    /// Whether the addresses of `rival` are as likely as these to be on one link.
    pub fn is_no_surer_than(self, rival: Self) -> bool {
        // Self-assigned addresses are random, so their common prefix says nothing.
        let look_planned = !self.grade.link_local && self.common_bits.0 >= BITS_OF_A_SLASH_24;
        let is_closer = look_planned && self.common_bits.0 > rival.common_bits.0;
        Grade { rate: self.grade.rate, ..rival.grade } <= self.grade && !is_closer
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
            (Identity::of(candidate), entry.slot.version, entry.prefix_length, port.link_layer as u8, port.rate)
        })
    };
    let least_only_in = |host, other| described(host).filter(|own| described(other).all(|entry| entry != *own)).min();
    least_only_in(local, peer) <= least_only_in(peer, local)
}
