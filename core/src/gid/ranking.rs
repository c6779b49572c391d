//! The pairs that could connect two hosts, best first.

use core::{fmt, iter};

use heapless::Vec;

use super::candidate::{Candidate, Host, NO_FILTER};
use super::explain::why_no_pair;
use super::order::{Merit, TieBreak, leads};
use super::{Filter, GidError, PortTable, Setback, Side};
use crate::types::{GidEntry, GidSlot};

/// The most ports, and the most entries in all, that one end may list. It bounds the work that a
/// peer can cause. More is an error, because to ignore some would make their order matter.
pub const MAX_ENTRIES: usize = 4096;

/// More would save passes, at about 200 bytes of stack each.
const PAIRS_PER_PASS: usize = 9;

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
    warning: Option<Warning>,
}

impl Pair {
    /// What the user should be told if this pair is used.
    pub fn warnings(self) -> impl Iterator<Item = Warning> {
        self.warning.into_iter()
    }
}

/// A reason to doubt a pair. The message gives the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Warning {
    /// A Thunderbolt pair that is not IPv4.
    NoIpv4Address,
}

impl Warning {
    /// A name for programs, which does not change.
    pub const fn code(self) -> &'static str {
        match self {
            Self::NoIpv4Address => "no-ipv4-address",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoIpv4Address => {
                "the Thunderbolt link has no pair of IPv4 addresses, and may not connect without; give each end one \
                 in the same subnet, as in `sudo ifconfig en2 inet 192.168.100.1/30` for rdma_en2"
            }
        })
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
    let hosts = Hosts { local, peer, local_leads: peer.is_none_or(|peer| leads(local, peer)) };
    let best = hosts.best_after::<1>(None).pop().ok_or_else(|| why_no_pair(local, peer))?;
    Ok(Ranking { hosts, best })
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

/// At least one pair. It borrows the tables, and finds each further pair when asked.
#[derive(Debug)]
pub struct Ranking<'a, G> {
    hosts: Hosts<'a, G>,
    best: Ranked<'a>,
}

impl<G: AsRef<[GidEntry]>> Ranking<'_, G> {
    /// The pair to try first.
    pub fn best(&self) -> Pair {
        self.best.pair
    }

    /// Every pair, best first. It passes over all pairs once for every few that you take.
    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        let best = self.best.place;
        let (mut previous, mut batch) = (best, Vec::new());
        let rest = iter::from_fn(move || {
            if batch.is_empty() {
                batch = self.hosts.best_after::<PAIRS_PER_PASS>(Some(previous));
            }
            let next = batch.pop()?;
            previous = next.place;
            Some(Pair { setback: Some(next.place.0.setback(best.0)), ..next.pair })
        });
        iter::once(self.best.pair).chain(rest)
    }
}

type Place<'a> = (Merit, TieBreak<'a>);

#[derive(Clone, Copy, Debug)]
struct Ranked<'a> {
    place: Place<'a>,
    pair: Pair,
}

#[derive(Debug)]
struct Hosts<'a, G> {
    local: Host<'a, G>,
    peer: Option<Host<'a, G>>,
    local_leads: bool,
}

impl<'a, G: AsRef<[GidEntry]>> Hosts<'a, G> {
    /// The `N` pairs that follow `previous`, with the best last. There is nowhere to sort them all.
    fn best_after<const N: usize>(&self, previous: Option<Place<'a>>) -> Vec<Ranked<'a>, N> {
        let mut best: Vec<Ranked<'a>, N> = Vec::new();
        let mut consider = |local: Candidate<'a, G>, peer: Option<Candidate<'a, G>>| {
            let other = peer.unwrap_or(local);
            let merit = Merit::of(local, other);
            let to_beat = best.first().filter(|_| best.is_full()).map(|worst| &worst.place);
            if to_beat.is_some_and(|worst| merit > worst.0) {
                return;
            }
            let place = (merit, if self.local_leads { TieBreak::of(local, other) } else { TieBreak::of(other, local) });
            if to_beat.is_some_and(|worst| place >= *worst) || previous.is_some_and(|previous| place <= previous) {
                return;
            }
            let Err(position) = best.binary_search_by(|known| place.cmp(&known.place)) else { return };
            let (local, peer) = (local.choice(), peer.map(Candidate::choice));
            let ranked = Ranked { place, pair: Pair { local, peer, setback: None, warning: merit.warning() } };
            if let Err(ranked) = best.insert(position, ranked) {
                // It is full, and the new pair beats the first.
                best[0] = ranked;
                best[..position].rotate_left(1);
            }
        };
        for local in self.local.candidates() {
            match self.peer {
                None => consider(local, None),
                Some(peer) => peer
                    .candidates()
                    .filter(|&other| local.objection_to(other).is_none())
                    .for_each(|other| consider(local, Some(other))),
            }
        }
        best
    }
}
