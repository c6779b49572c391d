//! Which ports to try to join, round by round. Every rank works this out from the same tables.
//!
//! With a device file or a switch, each wanted link is a candidate. Without, where a port has one cable,
//! every two such ports are one: addresses such as 169.254/16 do not say which are joined. The likeliest
//! go first, and a port that has carried traffic is not tried again.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use verbcore_core::gid::{Choice, Filter, rank};
use verbcore_core::group::MAX_CABLES;
use verbcore_core::types::{GidSlot, Name, PortNumber};

use super::inventory::{Listing, is_one_cable, usable_ports};
use super::topology::{Arrangement, LARGEST_MESH};
use super::{DeviceFile, Launch, Topology, cannot_start};
use crate::{Error, PortInfo, Result};

/// How many pairs of GIDs are tried for one link.
const MOST_ATTEMPTS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct End {
    pub rank: usize,
    /// The place of the device in that rank's list.
    pub device: usize,
    pub name: Name,
    pub port: PortNumber,
    pub slot: GidSlot,
}

/// Two ends, the lower rank's first.
#[derive(Clone, Debug)]
pub(super) struct Cable(pub [End; 2]);

impl Cable {
    pub fn ranks(&self) -> [usize; 2] {
        self.0.each_ref().map(|end| end.rank)
    }

    pub fn joins(&self, one: usize, other: usize) -> bool {
        self.ranks() == [one.min(other), one.max(other)]
    }

    fn ports(&self) -> [(usize, usize, PortNumber); 2] {
        self.0.each_ref().map(|end| (end.rank, end.device, end.port))
    }

    /// How many leading bits the two addresses share.
    fn likeness(&self) -> u32 {
        let [one, other] = self.0.each_ref().map(|end| u128::from_be_bytes(end.slot.gid.octets()));
        (one ^ other).leading_zeros()
    }
}

impl fmt::Display for Cable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [one, other] = &self.0;
        write!(f, "{} of rank {} and {} of rank {}", one.name, one.rank, other.name, other.rank)
    }
}

/// For each of two ranks, some ports and the place of each one's device.
pub(super) type PortsOfPair = [(Vec<PortInfo>, Vec<usize>); 2];

/// The pairs of GIDs that may join these ports, the best first.
pub(super) fn attempts_between(ranks: [usize; 2], ports: &PortsOfPair) -> Result<Vec<Cable>> {
    let end = |side: usize, choice: Choice| {
        let (port, device) = (&ports[side].0[choice.port], ports[side].1[choice.port]);
        End { rank: ranks[side], device, name: port.device.clone(), port: port.number, slot: choice.slot }
    };
    let filter = Filter::default();
    let ranking = rank(&ports[0].0, Some(&ports[1].0), &filter)?;
    let attempts = ranking.attempts().filter_map(|pair| Some(Cable([end(0, pair.local), end(1, pair.peer?)])));
    Ok(attempts.take(MOST_ATTEMPTS).collect())
}

struct Candidate {
    /// It is tried before the attempts, and forgotten if it fails.
    shm: Option<Cable>,
    /// The best pair of GIDs first.
    attempts: Vec<Cable>,
    failed: usize,
    first_failure: Option<String>,
    is_proven: bool,
}

impl Candidate {
    fn current(&self) -> Option<&Cable> {
        self.shm.as_ref().or(self.attempts.get(self.failed))
    }
}

pub(super) struct Cabling<'a> {
    launch: &'a Launch,
    candidates: Vec<Candidate>,
    /// `None` while it depends on which cables are found.
    arrangement: Option<Arrangement>,
}

impl<'a> Cabling<'a> {
    pub fn plan(launch: &'a Launch, listings: &[Vec<Listing>]) -> Result<Self> {
        let is_cabled = |listings: &Vec<Listing>| listings.iter().flatten().flatten().any(is_one_cable);
        let must_search = launch.devices.is_none() && listings.iter().all(is_cabled);
        if launch.size > LARGEST_MESH && (must_search || launch.topology == Some(Topology::Mesh)) {
            let (what, cure) = if must_search {
                ("cables are found among", "give a device file")
            } else {
                ("a mesh has", "use a ring")
            };
            return Err(cannot_start(format!("{what} at most {LARGEST_MESH} ranks; {cure}")));
        }
        let is_switched = launch.devices.is_none() && !listings.iter().any(is_cabled);
        if launch.topology == Some(Topology::Switched) && !is_switched {
            let cure = "use a mesh or a ring with a device file, or with Thunderbolt";
            return Err(cannot_start(format!("links are made on demand only where any two ranks can connect; {cure}")));
        }
        let mut cabling = Self { launch, candidates: Vec::new(), arrangement: None };
        if must_search {
            Arrangement::Mesh(launch.size).hops().into_iter().for_each(|ranks| cabling.add_guesses(listings, ranks));
            return Ok(cabling);
        }
        let file = launch.devices.as_ref();
        let is_joined = |low, high| file.is_none_or(|file| !file.cell(low, high).is_empty());
        let wanted = launch.topology.or((is_switched && launch.size > LARGEST_MESH).then_some(Topology::Switched));
        let arrangement = Arrangement::choose(launch.size, wanted, &is_joined).map_err(|[low, high]| {
            cannot_start(format!("cell [{low}][{high}] of the device file is empty, so {}", lack(launch.topology)))
        })?;
        for ranks in arrangement.hops() {
            match file {
                Some(file) => cabling.add_cells(listings, file, ranks)?,
                None => {
                    let ports = ranks.map(|rank| usable_ports(&listings[rank], |_| true));
                    let unpaired =
                        |error| cannot_start(format!("rank {} cannot reach rank {}: {error}", ranks[0], ranks[1]));
                    cabling.add(ranks, &ports).map_err(unpaired)?;
                }
            }
        }
        Ok(Self { arrangement: Some(arrangement), ..cabling })
    }

    fn add_cells(&mut self, listings: &[Vec<Listing>], file: &DeviceFile, [low, high]: [usize; 2]) -> Result<()> {
        for (own, other) in file.cell(low, high).iter().zip(file.cell(high, low)) {
            let cell = |rank, peer, device| format!("{} in cell [{rank}][{peer}]", file.name(rank, device));
            let ends = [(low, high, *own), (high, low, *other)];
            for (rank, peer, device) in ends {
                if let Err(words) = &listings[rank][device] {
                    let cell = cell(rank, peer, device);
                    return Err(cannot_start(format!("rank {rank} cannot use {cell} of the device file: {words}")));
                }
            }
            let ports = ends.map(|(rank, _, wanted)| usable_ports(&listings[rank], |device| device == wanted));
            self.add([low, high], &ports).map_err(|error| {
                let (own, other) = (cell(low, high, *own), cell(high, low, *other));
                cannot_start(format!("{own} of the device file cannot reach {other}: {error}"))
            })?;
        }
        Ok(())
    }

    fn add_guesses(&mut self, listings: &[Vec<Listing>], ranks: [usize; 2]) {
        let [own, others] = ranks.map(|rank| {
            let (ports, devices) = usable_ports(&listings[rank], |_| true);
            ports.into_iter().zip(devices).filter(|(port, _)| is_one_cable(port)).collect::<Vec<_>>()
        });
        for ends in own.iter().flat_map(|own| others.iter().map(move |other| [own, other])) {
            // Ports with no pair of addresses are not a candidate.
            _ = self.add(ranks, &ends.map(|(port, device)| (vec![port.clone()], vec![*device])));
        }
    }

    /// A link between any of these ports.
    fn add(&mut self, ranks: [usize; 2], ports: &PortsOfPair) -> Result<()> {
        let attempts = attempts_between(ranks, ports)?;
        self.candidates.push(Candidate { shm: None, attempts, failed: 0, first_failure: None, is_proven: false });
        Ok(())
    }

    /// Each two ranks that will be neighbours. There are none while that depends on which cables are found.
    pub fn known_hops(&self) -> Vec<[usize; 2]> {
        self.arrangement.as_ref().map(Arrangement::hops).unwrap_or_default()
    }

    /// Lets two neighbours try these ports first, which have only the shm link.
    pub fn prefer_shm(&mut self, ranks: [usize; 2], ports: &PortsOfPair) -> Result<()> {
        let is_theirs = |candidate: &&mut Candidate| candidate.current().is_some_and(|cable| cable.ranks() == ranks);
        if let Some(candidate) = self.candidates.iter_mut().find(is_theirs) {
            candidate.shm = attempts_between(ranks, ports)?.into_iter().next();
        }
        Ok(())
    }

    /// Whether the candidate with this number is trying shared memory, or has proven it.
    pub fn is_shm(&self, number: usize) -> bool {
        self.candidates[number].shm.is_some()
    }

    /// The most links that one of a rank's devices will have at once.
    pub fn links_on(&self, rank: usize, device: usize) -> usize {
        let is_on_it = |cable: &Cable| cable.0.iter().any(|end| (end.rank, end.device) == (rank, device));
        let on_it =
            self.candidates.iter().filter_map(|it| it.shm.iter().chain(&it.attempts).find(|cable| is_on_it(cable)));
        if self.arrangement.is_some() {
            return on_it.count();
        }
        let ports: HashSet<_> =
            on_it.flat_map(Cable::ports).filter(|port| (port.0, port.1) == (rank, device)).collect();
        ports.len()
    }

    /// What to try next, each with its number. With nothing left, the cabling is known.
    pub fn next_round(&self) -> Vec<(usize, Cable)> {
        let open = self.candidates.iter().enumerate().filter(|(_, candidate)| !candidate.is_proven);
        let mut round: Vec<_> = open.filter_map(|(number, it)| Some((number, it.current()?.clone()))).collect();
        if self.arrangement.is_none() {
            let mut taken: HashSet<_> = self.proven().flat_map(|(_, cable)| cable.ports()).collect();
            round.sort_by_key(|(number, cable)| (self.candidates[*number].failed, Reverse(cable.likeness())));
            round.retain(|(_, cable)| {
                let is_free = !cable.ports().iter().any(|port| taken.contains(port));
                taken.extend(cable.ports().into_iter().filter(|_| is_free));
                is_free
            });
        }
        round
    }

    /// `Err` has the words of the failure.
    pub fn record(&mut self, number: usize, outcome: Result<(), String>) {
        let candidate = &mut self.candidates[number];
        candidate.is_proven = outcome.is_ok();
        let Err(words) = outcome else { return };
        if let Some([low, high]) = candidate.shm.take().map(|cable| cable.ranks()) {
            if [low, high].contains(&self.launch.rank) {
                note!(
                    Warn,
                    "rank {low} and rank {high} seem to be on one host, but cannot share memory; they use NICs"
                );
            }
        } else {
            candidate.failed += 1;
            candidate.first_failure.get_or_insert(words);
        }
    }

    fn proven(&self) -> impl Iterator<Item = (usize, &Cable)> {
        let proven = self.candidates.iter().enumerate().filter(|(_, candidate)| candidate.is_proven);
        proven.filter_map(|(number, candidate)| Some((number, candidate.current()?)))
    }

    /// The arrangement and its cables with their numbers, those of one hop in the order of the device file.
    pub fn finish(mut self) -> Result<(Arrangement, Vec<(usize, Cable)>)> {
        let arrangement = match self.arrangement.take() {
            Some(arrangement) => {
                let failed = self.candidates.iter().find(|candidate| !candidate.is_proven);
                failed.map_or(Ok(arrangement), |candidate| Err(self.explain_failure(candidate)))?
            }
            None => {
                let joined: HashSet<_> = self.proven().map(|(_, cable)| cable.ranks()).collect();
                let is_joined = |low, high| joined.contains(&[low, high]);
                let chosen = Arrangement::choose(self.launch.size, self.launch.topology, &is_joined);
                chosen.map_err(|ranks| self.explain_gap(ranks))?
            }
        };
        let mut cables: Vec<_> = self.proven().map(|(number, cable)| (number, cable.clone())).collect();
        cables.sort_by_key(|(_, cable)| cable.ranks());
        let hops = arrangement.hops();
        let by_hop = cables.chunk_by(|(_, one), (_, other)| one.ranks() == other.ranks());
        let needed = by_hop.filter(|hop| hops.binary_search(&hop[0].1.ranks()).is_ok());
        Ok((arrangement, needed.flat_map(|hop| hop.iter().take(MAX_CABLES).cloned()).collect()))
    }

    fn explain_failure(&self, candidate: &Candidate) -> Error {
        let (cable, words) = (&candidate.attempts[0], candidate.first_failure.as_deref().unwrap_or_default());
        let [low, high] = cable.ranks();
        let cells = self
            .launch
            .devices
            .as_ref()
            .map(|_| format!(", in cells [{low}][{high}] and [{high}][{low}] of the device file"));
        cannot_start(format!("cannot join {cable}{}: {words}", cells.unwrap_or_default()))
    }

    /// The links that failed. A failure says something only if neither port turned out to lead elsewhere.
    fn telling_failures(&self) -> impl Iterator<Item = &Candidate> {
        let taken: HashSet<_> = self.proven().flat_map(|(_, cable)| cable.ports()).collect();
        let is_free = move |cable: &Cable| !cable.ports().iter().any(|port| taken.contains(port));
        self.candidates.iter().filter(move |candidate| !candidate.is_proven && is_free(&candidate.attempts[0]))
    }

    /// A group can start with fewer cables than it has, which its user would want to know.
    pub fn why_unused(&self) -> Option<Error> {
        self.telling_failures().next().map(|candidate| self.explain_failure(candidate))
    }

    fn explain_gap(&self, [low, high]: [usize; 2]) -> Error {
        let cause = self.telling_failures().find(|candidate| candidate.attempts[0].joins(low, high)).map_or_else(
            || "check the cable, and that `verbcore devices` shows an active port with an address at both ends".into(),
            |candidate| self.explain_failure(candidate).to_string(),
        );
        cannot_start(format!(
            "no cable was found between rank {low} and rank {high}, so {}; {cause}",
            lack(self.launch.topology)
        ))
    }
}

fn lack(wanted: Option<Topology>) -> String {
    wanted.map_or("the ranks form neither a mesh nor a ring".into(), |topology| format!("the ranks form no {topology}"))
}
