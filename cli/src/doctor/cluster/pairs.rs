//! Judges every pair of hosts, by ranking one pair for each two kinds of host.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use verbcore::gid::{self, Filter};
use verbcore::types::{Gid, LinkLayer, LinkRate, PortNumber, RoceVersion};
use verbcore_cli::tables::Port;

use super::Names;
use crate::doctor::diagnosis::{MAX_EQUALS, address_kind};
use crate::doctor::input::Failure;

/// The most pairs of entries that are compared. A thousand hosts with eight NICs each need a hundredth.
const MAX_WORK: usize = 1 << 30;

/// A host that has a usable GID.
pub struct Member<'a> {
    pub name: &'a str,
    pub ports: &'a [Port],
    /// The same ports, with only the entries that the host would offer a peer.
    pub usable: Vec<Port>,
}

impl<'a> Member<'a> {
    pub fn new(name: &'a str, ports: &'a [Port], filter: &Filter) -> Self {
        let mut usable = ports.to_vec();
        for (offer, port) in usable.iter_mut().zip(ports) {
            offer.gids = gid::usable(port, filter).cloned().collect();
        }
        Self { name, ports, usable }
    }

    fn gids(&self) -> impl Iterator<Item = Gid> {
        self.usable.iter().flat_map(|port| &port.gids).map(|entry| entry.slot.gid)
    }
}

/// What holds for each of `hosts` with each of `peers`. With no peers, it holds among the hosts.
pub struct Finding<'a> {
    pub hosts: Names<'a>,
    pub peers: Names<'a>,
    pub cause: Failure,
}

impl Finding<'_> {
    pub fn pairs(&self) -> usize {
        if self.peers.is_empty() { among(self.hosts.len()) } else { self.hosts.len() * self.peers.len() }
    }
}

pub fn among(hosts: usize) -> usize {
    hosts * hosts.saturating_sub(1) / 2
}

pub struct Pairs<'a, 'm> {
    pub failures: Vec<Finding<'a>>,
    pub warnings: Vec<Finding<'a>>,
    /// Each host that connects to any, and one of the commonest kind that it connects to.
    pub partners: Vec<(&'m Member<'a>, &'m Member<'a>)>,
}

/// All that decides whether an entry pairs with another, and with which warnings.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EntryKind {
    link_layer: u8,
    version: Option<bool>,
    address: &'static str,
    rate: Option<LinkRate>,
    mtu: Option<u32>,
    /// The address and the UDP port, where they matter.
    exact: Option<(Gid, u16)>,
    /// Two ends on one port may share an address.
    shared_port: Option<(u64, PortNumber)>,
}

pub fn judge<'a, 'm>(members: &'m [Member<'a>]) -> Result<Pairs<'a, 'm>, Failure> {
    let kinds = kinds_of(members);
    check_work(members, &kinds)?;
    // The kinds that each kind fails with, or is warned about, for each cause.
    let mut verdicts = [const { BTreeMap::<(usize, Failure), Vec<usize>>::new() }; 2];
    let mut partners = vec![None; kinds.len()];
    for (own, other) in (0..kinds.len()).flat_map(|own| (0..=own).map(move |other| (own, other))) {
        let Some(peer) = kinds[other].get(usize::from(own == other)) else { continue };
        match gid::rank(&kinds[own][0].usable, Some(&peer.usable), &Filter::default()) {
            Err(error) => verdicts[0].entry((own, error.into())).or_default().push(other),
            Ok(ranking) => {
                for warning in ranking.best().warnings() {
                    let cause = Failure { code: warning.code(), message: warning.to_string() };
                    verdicts[1].entry((own, cause)).or_default().push(other);
                }
                partners[own].get_or_insert(other);
                partners[other].get_or_insert(own);
            }
        }
    }
    let [failures, warnings] = verdicts.map(|verdicts| findings(&kinds, verdicts));
    let partners = kinds.iter().zip(partners).flat_map(|(kind, partners)| {
        let partners = partners.map_or(&[][..], |other| &kinds[other]);
        kind.iter().filter_map(|&member| Some((member, *partners.iter().find(|other| !std::ptr::eq(member, **other))?)))
    });
    Ok(Pairs { failures, warnings, partners: partners.collect() })
}

/// The hosts of each kind, with the commonest kind first.
fn kinds_of<'a, 'm>(members: &'m [Member<'a>]) -> Vec<Vec<&'m Member<'a>>> {
    let gids = hosts_with(members.iter().map(|member| member.gids().collect()));
    let guids =
        hosts_with(members.iter().map(|member| member.ports.iter().filter_map(|port| port.node_guid).collect()));
    let mut kinds = BTreeMap::<BTreeSet<EntryKind>, Vec<_>>::new();
    for member in members {
        let entries = member.usable.iter().flat_map(|port| port.gids.iter().map(move |entry| (port, entry.slot)));
        let kind = entries.map(|(port, slot)| {
            let identity = port.node_guid.filter(|guid| guids[guid] > 1).map(|guid| (guid, port.number));
            // Thunderbolt's addresses show where its cables go.
            let is_exact = gids[&slot.gid] > 1 || port.link_layer == LinkLayer::Thunderbolt;
            EntryKind {
                link_layer: port.link_layer as u8,
                version: slot.version.map(|version| version == RoceVersion::V2),
                address: address_kind(slot.gid.to_ip()),
                rate: port.rate,
                mtu: port.mtu.map(|mtu| mtu.bytes()),
                exact: is_exact.then_some((slot.gid, port.udp_port)),
                shared_port: identity.filter(|_| is_exact),
            }
        });
        kinds.entry(kind.collect()).or_default().push(member);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|kind| (std::cmp::Reverse(kind.len()), kind[0].name));
    kinds
}

/// How many hosts have each value.
fn hosts_with<T: Hash + Eq>(hosts: impl Iterator<Item = BTreeSet<T>>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    hosts.flatten().for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

fn check_work(members: &[Member<'_>], kinds: &[Vec<&Member<'_>>]) -> Result<(), Failure> {
    let size = |member: &Member<'_>| member.gids().count().max(member.ports.len());
    let of_kinds: usize = kinds.iter().map(|kind| size(kind[0])).sum();
    let of_settings: usize = members.iter().map(|member| size(member) * member.ports.len().min(MAX_EQUALS)).sum();
    let largest = members.iter().map(size).max().unwrap_or_default();
    if of_kinds.saturating_pow(2).saturating_add(of_settings.saturating_mul(largest)) <= MAX_WORK {
        return Ok(());
    }
    let message = "these hosts have too many GIDs to compare every pair; name a device with --device, or fewer hosts";
    Err(Failure { code: "too-many-gids", message: message.into() })
}

/// Joins the kinds that have one cause with the same peers.
fn findings<'a>(kinds: &[Vec<&Member<'a>>], verdicts: BTreeMap<(usize, Failure), Vec<usize>>) -> Vec<Finding<'a>> {
    let names = |indexes: &[usize]| indexes.iter().flat_map(|&kind| &kinds[kind]).map(|member| member.name).collect();
    let (mut findings, mut joined) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for ((own, cause), mut others) in verdicts {
        if others.pop_if(|other| *other == own).is_some() {
            findings.push(Finding { hosts: names(&[own]), peers: Vec::new(), cause: cause.clone() });
        }
        if !others.is_empty() {
            joined.entry((cause, others)).or_default().push(own);
        }
    }
    findings.extend(joined.into_iter().map(|((cause, others), own)| Finding {
        hosts: names(&own),
        peers: names(&others),
        cause,
    }));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.pairs()));
    findings
}
