//! The pairs that could connect two hosts, best first.

use core::iter;

use heapless::Vec;

use super::candidate::{Candidate, Host, NO_FILTER, check_sizes};
use super::explain::why_no_pair;
use super::order::{Merit, TieBreak, Unrated, leads};
use super::{Filter, GidError, PortTable, Setback, Warning};
use crate::types::{GidEntry, GidSlot, LinkLayer};

/// The most ports, and the most entries in all, that one end may list. It bounds the work that a
/// peer can cause. More is an error, because to ignore some would make their order matter.
pub const MAX_ENTRIES: usize = 4096;

/// More would save passes, at about 200 bytes of stack each.
const PAIRS_PER_PASS: usize = 9;

/// How many attempts follow the plain ranking: an address may be at fault, and not its port.
const PLAIN_ATTEMPTS: usize = 2;
/// The attempts up to this one turn to other ports.
const SPREAD_ATTEMPTS: usize = 8;

/// One end of a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Choice {
    /// The port's index in the list that was given for this end.
    pub port: usize,
    /// The entry of that port's table.
    pub slot: GidSlot,
}

/// Two entries that can reach each other, as far as tables show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Pair {
    /// This end.
    pub local: Choice,
    /// The other end, if its tables were given.
    pub peer: Option<Choice>,
    /// Why it is not the best pair, unless it is.
    pub setback: Option<Setback>,
    warnings: [Option<Warning>; 3],
}

impl Pair {
    /// What the user should be told if this pair is used.
    pub fn warnings(self) -> impl Iterator<Item = Warning> {
        self.warnings.into_iter().flatten()
    }
}

/// Ranks every pair of a local entry that `filter` admits and an entry of the peer. With no peer,
/// it ranks the local entries alone.
///
/// The work grows with the product of the two ends' entries.
pub fn rank<'a, G: AsRef<[GidEntry]>>(
    local: &'a [PortTable<G>],
    peer: Option<&'a [PortTable<G>]>,
    filter: &'a Filter,
) -> Result<Ranking<'a, G>, GidError> {
    check_sizes(local, peer)?;
    filter.check(local)?;
    let local = Host { ports: local, filter };
    let peer = peer.map(|ports| Host { ports, filter: &NO_FILTER });
    let hosts = Hosts::new(local, peer);
    let best = hosts.best::<1>(|_| true).pop().ok_or_else(|| why_no_pair(local, peer))?;
    Ok(Ranking { hosts, best })
}

/// At least one pair. It borrows the tables, and finds each further pair when asked.
#[derive(Debug)]
pub struct Ranking<'a, G> {
    hosts: Hosts<'a, G>,
    best: Ranked<'a, G>,
}

impl<'a, G: AsRef<[GidEntry]>> Ranking<'a, G> {
    /// The pair to try first.
    pub fn best(&self) -> Pair {
        self.describe(&self.best)
    }

    /// Every pair, best first. It passes over all pairs once for every few that you take.
    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        let (mut previous, mut batch) = (self.best.place, Vec::new());
        let rest = iter::from_fn(move || {
            if batch.is_empty() {
                batch = self.hosts.best::<PAIRS_PER_PASS>(|ranked| ranked.place > previous);
            }
            let next = batch.pop()?;
            previous = next.place;
            Some(self.describe(&next))
        });
        iter::once(self.best()).chain(rest)
    }

    /// Every pair, in the order in which to try them while none carries traffic.
    ///
    /// The best two come first. Each of the next six is the best of those whose ports have been tried
    /// least, so that a dead port with many addresses cannot use up the attempts. The rest follow by rank.
    pub fn attempts(&self) -> impl Iterator<Item = Pair> {
        let mut tried = Vec::<(Choice, Option<Choice>), SPREAD_ATTEMPTS>::new();
        let mut by_rank = self.pairs();
        iter::from_fn(move || {
            let pair = match tried.len() {
                PLAIN_ATTEMPTS..SPREAD_ATTEMPTS => self.on_least_tried_ports(&tried),
                _ => by_rank.find(|pair| !tried.contains(&(pair.local, pair.peer))),
            }?;
            _ = tried.push((pair.local, pair.peer));
            Some(pair)
        })
    }

    fn on_least_tried_ports(&self, tried: &[(Choice, Option<Choice>)]) -> Option<Pair> {
        // `None` for a pair that has been tried itself.
        let tries = |local: Candidate<'a, G>, peer: Option<Candidate<'a, G>>| {
            let (local, peer) = (local.choice(), peer.map(Candidate::choice));
            let of_local = tried.iter().filter(|(other, _)| other.port == local.port).count();
            let of_peer = tried.iter().filter(|(_, other)| other.map(|it| it.port) == peer.map(|it| it.port)).count();
            (!tried.contains(&(local, peer))).then_some(of_local + of_peer)
        };
        let mut fewest = usize::MAX;
        self.hosts.for_each_pair(|local, peer| fewest = fewest.min(tries(local, peer).unwrap_or(usize::MAX)));
        let best = self.hosts.best::<1>(|ranked| tries(ranked.local, ranked.peer) == Some(fewest)).pop()?;
        Some(self.describe(&best))
    }

    /// The best pair, and one more for each further port that is as good: that differs only in the
    /// common prefix and the tie-breaks. These are the ports to use side by side.
    ///
    /// A port is in two of the pairs only if they are known to share a subnet. It passes over all
    /// pairs once for each that you take.
    pub fn equally_good(&self) -> impl Iterator<Item = Pair> {
        let (grade, mut used) = (self.best.place.0.grade, UsedPorts::default());
        iter::from_fn(move || {
            let adds_ports = |ranked: &Ranked<'a, G>| {
                let are_new = used.are_new(ranked);
                if grade.different_subnets { are_new == [true; 2] } else { are_new.contains(&true) }
            };
            let next = self.hosts.best::<1>(|ranked| ranked.place.0.grade == grade && adds_ports(ranked)).pop()?;
            used.add(&next);
            Some(self.describe(&next))
        })
    }

    /// The pairs that could each take the best one's place, best first. Within a subnet those are all that are as
    /// good. Across subnets a port may reach only its twin, so they are the [`Ranking::equally_good`] ones.
    #[doc(hidden)]
    pub fn interchangeable(&self) -> impl Iterator<Item = Pair> {
        let is_as_good = |pair: &Pair| matches!(pair.setback, None | Some(Setback::CommonPrefix | Setback::Tie));
        // The addresses of one cable say too little about any other.
        let is_cable = self.best.local.port.link_layer == LinkLayer::Thunderbolt;
        let most = if is_cable || self.best.place.0.warning().is_some() { 1 } else { usize::MAX };
        let is_routed = self.best.place.0.grade.different_subnets;
        let within = (!is_routed).then(|| self.pairs().take_while(is_as_good));
        within.into_iter().flatten().chain(is_routed.then(|| self.equally_good()).into_iter().flatten()).take(most)
    }

    fn describe(&self, ranked: &Ranked<'a, G>) -> Pair {
        let Ranked { place: (merit, _), local, peer } = *ranked;
        let mtus = local.port.mtu.zip(peer.and_then(|peer| peer.port.mtu));
        Pair {
            local: local.choice(),
            peer: peer.map(Candidate::choice),
            setback: (ranked.place != self.best.place).then(|| merit.setback(self.best.place.0)),
            warnings: [
                merit.warning(),
                self.hosts.is_cable_guessed(ranked).then_some(Warning::CableGuessed),
                mtus.filter(|(local, peer)| local != peer).map(|(local, peer)| Warning::UnequalMtus { local, peer }),
            ],
        }
    }
}

/// A bit for each port of each end.
struct UsedPorts([[u8; MAX_ENTRIES / 8]; 2]);

impl Default for UsedPorts {
    fn default() -> Self {
        Self([[0; MAX_ENTRIES / 8]; 2])
    }
}

impl UsedPorts {
    fn are_new<G>(&self, ranked: &Ranked<'_, G>) -> [bool; 2] {
        let positions = ranked.positions();
        [0, 1].map(|end| self.0[end][positions[end] / 8] & 1 << (positions[end] % 8) == 0)
    }

    fn add<G>(&mut self, ranked: &Ranked<'_, G>) {
        for (bits, position) in self.0.iter_mut().zip(ranked.positions()) {
            bits[position / 8] |= 1 << (position % 8);
        }
    }
}

#[derive(Debug)]
struct Ranked<'a, G> {
    place: (Merit, TieBreak<'a>),
    local: Candidate<'a, G>,
    peer: Option<Candidate<'a, G>>,
}

impl<G> Ranked<'_, G> {
    /// Where its two ports are in their lists.
    fn positions(&self) -> [usize; 2] {
        [self.local.position, self.peer.unwrap_or(self.local).position]
    }
}

#[derive(Debug)]
struct Hosts<'a, G> {
    local: Host<'a, G>,
    peer: Option<Host<'a, G>>,
    local_leads: bool,
    unrated: Unrated,
}

impl<'a, G: AsRef<[GidEntry]>> Hosts<'a, G> {
    fn new(local: Host<'a, G>, peer: Option<Host<'a, G>>) -> Self {
        let mut unrated = Unrated::default();
        let hosts = Self { local, peer, local_leads: peer.is_none_or(|peer| leads(local, peer)), unrated };
        hosts.for_each_pair(|local, peer| unrated = unrated.with(local, peer.unwrap_or(local)));
        Self { unrated, ..hosts }
    }

    fn for_each_pair(&self, mut visit: impl FnMut(Candidate<'a, G>, Option<Candidate<'a, G>>)) {
        for local in self.local.candidates() {
            match self.peer {
                None => visit(local, None),
                Some(peer) => peer.partners_of(local).for_each(|other| visit(local, Some(other))),
            }
        }
    }

    /// The `N` best pairs that `admits`, with the best last. There is nowhere to sort them all.
    fn best<const N: usize>(&self, admits: impl Fn(&Ranked<'a, G>) -> bool) -> Vec<Ranked<'a, G>, N> {
        let mut best: Vec<Ranked<'a, G>, N> = Vec::new();
        self.for_each_pair(|local, peer| {
            let other = peer.unwrap_or(local);
            let merit = Merit::of(local, other, self.unrated);
            let to_beat = best.first().filter(|_| best.is_full()).map(|worst| &worst.place);
            if to_beat.is_some_and(|worst| merit > worst.0) {
                return;
            }
            let place = (merit, if self.local_leads { TieBreak::of(local, other) } else { TieBreak::of(other, local) });
            let ranked = Ranked { place, local, peer };
            if to_beat.is_some_and(|worst| place >= *worst) || !admits(&ranked) {
                return;
            }
            let Err(position) = best.binary_search_by(|known| place.cmp(&known.place)) else { return };
            if let Err(ranked) = best.insert(position, ranked) {
                // The list is full, and the new pair beats the first.
                best[0] = ranked;
                best[..position].rotate_left(1);
            }
        });
        best
    }

    /// Whether the pair needs a link of its own, and one of its ends fits another port as well.
    fn is_cable_guessed(&self, ranked: &Ranked<'a, G>) -> bool {
        let (merit, local) = (ranked.place.0, ranked.local);
        let (Some(peer), Some(peer_host)) = (ranked.peer, self.peer) else { return false };
        let has_rival = |end: Candidate<'a, G>, partner: Candidate<'a, G>, host: Host<'a, G>| {
            let mut rivals = host.partners_of(end).filter(|rival| rival.position != partner.position);
            rivals.any(|rival| merit.is_no_surer_than(Merit::of(end, rival, self.unrated)))
        };
        let needs_link = local.port.link_layer == LinkLayer::Thunderbolt || merit.warning() == Some(Warning::LinkLocal);
        needs_link && (has_rival(local, peer, peer_host) || has_rival(peer, local, self.local))
    }
}
