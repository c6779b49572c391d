//! From the rendezvous to a group whose links have all carried traffic.

use std::collections::BTreeMap;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, ChannelOptions};
use verbcore_core::group::{GroupError, Neighbour, RankLink, RankLinkSpec, SCRATCH_SIZE, Shape};

use super::cabling::{Cable, Cabling, End};
use super::dialler::Dialler;
use super::domains::Domain;
use super::fields::{Verdict, parse_verdict, verdict_to_bytes};
use super::handle::GroupHandle;
use super::inventory::Inventory;
use super::rendezvous::{Rendezvous, malformed};
use super::router::Router;
use super::routes::{self, Check};
use super::streams::Streams;
use super::topology::Arrangement;
use super::{Launch, Topology, cannot_start, shm};
use crate::bootstrap::path_check::{PathSpec, Route};
use crate::link::Lane;
use crate::memory::allocate_private;
use crate::time::{self, Deadline};
use crate::{ConnectOptions, Context, Device, Options, Result, os};

/// Once rank 0 has left with the streams, it takes a keep-alive to find that a rank's UDP port has gone.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_millis(500);

/// The group, this rank's place in it, and a description for a person.
pub(super) fn connect(
    rendezvous: &mut Rendezvous,
    launch: &Launch,
    options: &Options,
) -> Result<(GroupHandle, Shape, String)> {
    let reactor = options.choose_reactor(false)?;
    let options = &Options { reactor: Some(reactor.clone()), ..options.clone() };
    let Inventory { listings, mut contexts } = Inventory::take(rendezvous, launch, options)?;
    let mut cabling = Cabling::plan(launch, &listings)?;
    let shm_device = shm::propose_cables(rendezvous, launch, options, &listings, &mut cabling)?;
    let has_shm_device = shm_device.is_some();
    contexts.extend(shm_device.map(Some));
    let mut channel = options.channel_options();
    channel.keep_alive = channel.keep_alive.min(LONGEST_KEEP_ALIVE);
    let open_before = |device: usize| contexts[..device].iter().flatten().count();
    let mut setup = Setup {
        rendezvous,
        rank: launch.rank,
        cabling,
        places: (0..contexts.len()).map(open_before).collect(),
        group: GroupHandle::new(&reactor, contexts.into_iter().flatten().collect(), channel.timeout)?,
        channel,
        connect: options.connect_defaults(channel.timeout).fill(&options.connect),
        timeout: options.timeout,
        routes: BTreeMap::new(),
        has_tunnels: false,
    };
    while setup.try_round()? {}
    let Setup { cabling, mut group, routes, places, connect, has_tunnels, .. } = setup;
    let unused = cabling.why_unused().map(|cause| format!("; some active ports are not used ({cause})"));
    let (arrangement, cables) = cabling.finish()?;
    let arrangement = if has_tunnels { arrangement.without_new_links(launch.topology)? } else { arrangement };
    let dialler = matches!(arrangement, Arrangement::Switched(_)).then(|| {
        let connect = routes.values().fold(connect, |connect, route| route.fit(connect));
        Dialler { rank: launch.rank, listings, places, channel, connect }
    });
    let refused = |error: GroupError| cannot_start(error.to_string());
    let (shape, mut devices) = (arrangement.shape(launch.rank).map_err(refused)?, Vec::new());
    #[cfg(target_os = "linux")]
    let slots = super::slots::share(rendezvous, &group, &shape)?;
    #[cfg(target_os = "linux")]
    (group.ranks_with_slots = slots.as_ref().map(super::slots::Slots::ranks));
    // An empty answer tells the ranks on Linux that there will be no slots.
    #[cfg(not(target_os = "linux"))]
    if shape.topology() == Topology::Mesh && shape.size() > 1 {
        rendezvous.gather(&[], &mut || _ = group.handle.reactor.progress())?;
    }
    group.call(|driver, io| {
        let mut neighbours: BTreeMap<_, _> = shape.neighbours().map(|peer| (peer, Neighbour::new(peer))).collect();
        for link in cables.iter().filter_map(|(number, _)| driver.trials.remove(number)) {
            devices.push(link.device());
            neighbours.entry(link.peer()).or_insert(Neighbour::new(link.peer())).add(link).map_err(refused)?;
        }
        driver.destroy_trials(io, |_| true);
        let router = Router::new(shape.clone(), neighbours.into_values().collect(), SCRATCH_SIZE).map_err(refused)?;
        #[cfg(target_os = "linux")]
        let router = router.with_slots(slots);
        (driver.router, driver.due, driver.equipment.dialler) = (Some(router), Some(time::now()), dialler);
        driver.streams = Streams::new(io, std::mem::take(&mut rendezvous.peers), launch.rank == 0)?;
        Ok(())
    })?;
    if has_shm_device {
        shm::close_if_unused(&mut group, &devices)?;
    }
    let remark = cables.iter().find_map(|(number, _)| routes.get(number)?.remark()).unwrap_or_default();
    group.cables = cables.into_iter().map(|(_, cable)| cable).collect();
    let description = describe(&shape, &group.contexts, &devices) + &remark + &unused.unwrap_or_default();
    Ok((group, shape, description))
}

/// `links` has the device of each link.
fn describe(shape: &Shape, contexts: &[Context], links: &[usize]) -> String {
    let is_used = |(device, _): &(usize, _)| links.is_empty() || links.contains(device);
    let devices: Vec<_> = contexts.iter().enumerate().filter(is_used).map(|(_, it)| it.description()).collect();
    let links = if links.len() == 1 { "1 link".into() } else { format!("{} links", links.len()) };
    let devices = if devices.is_empty() { "no device".into() } else { devices.join(", ") };
    format!("{}, with {links} on {devices}", describe_place(shape))
}

pub(super) fn describe_place(shape: &Shape) -> String {
    let (rank, size, topology) = (shape.rank(), shape.size(), shape.topology());
    format!("rank {rank} of {size} in a {topology}{}", if topology == Topology::Switched { " network" } else { "" })
}

struct Setup<'a> {
    rendezvous: &'a mut Rendezvous,
    rank: usize,
    cabling: Cabling<'a>,
    /// Where each device that this rank listed is among those that are open.
    places: Vec<usize>,
    group: GroupHandle,
    channel: ChannelOptions,
    connect: ConnectOptions,
    /// The deadline of a step. A link that has connected may stay silent for a fifth of it.
    timeout: Duration,
    /// What the checks of this rank's paths have found, by their trials' numbers.
    routes: BTreeMap<usize, Route>,
    /// Whether any two ranks need the tcp link.
    has_tunnels: bool,
}

/// A link that is being tried, and what its two ends said after the last step.
struct Trial {
    number: usize,
    cable: Cable,
    said: [Vec<u8>; 2],
}

impl Setup<'_> {
    /// All ranks take its steps together. Returns whether there was anything to try.
    fn try_round(&mut self) -> Result<bool> {
        let round = self.cabling.next_round().into_iter();
        let mut trials: Vec<_> =
            round.map(|(number, cable)| Trial { number, cable, said: Default::default() }).collect();
        if trials.is_empty() {
            return Ok(false);
        }
        self.check_paths(&mut trials)?;
        self.step(&mut trials, |this, trial, side| this.create(trial, side))?;
        self.step(&mut trials, |this, trial, side| {
            this.with_link(trial.number, |link, device| link.accept(device, &trial.said[1 - side])).map(|()| Vec::new())
        })?;
        // Only now has every receive been posted. All first frames leave before any is waited for.
        let (now, deadline) = (time::now(), Deadline::after(self.timeout / 5));
        let own = trials.iter().filter(|trial| trial.cable.ranks().contains(&self.rank));
        let start = |trial: &Trial| (trial.number, self.with_link(trial.number, |link, it| link.start(it, now)));
        let mut started: BTreeMap<_, _> = own.map(start).collect();
        self.step(&mut trials, |this, trial, _| {
            started.remove(&trial.number).transpose()?;
            this.await_proof(trial.number, deadline).map(|()| Vec::new())
        })?;
        trials.iter().for_each(|trial| self.cabling.record(trial.number, Ok(())));
        Ok(true)
    }

    fn check_paths(&mut self, trials: &mut Vec<Trial>) -> Result<()> {
        let rank = self.rank;
        let side_in = |trial: &Trial| trial.cable.ranks().iter().position(|own| *own == rank);
        let own = trials.iter().filter_map(|trial| Some((trial.number, self.start_check(trial, side_in(trial)?))));
        let mut checks: BTreeMap<_, _> = own.collect();
        for _ in 0..routes::MOST_STEPS {
            self.step(trials, |_, trial, _| checks.get_mut(&trial.number).ok_or_else(|| malformed(rank))?.speak())?;
            if trials.iter().all(|trial| routes::is_decided(&trial.said)) {
                break;
            }
            // Their waits start together.
            for trial in trials.iter() {
                if let Some((check, side)) = checks.get_mut(&trial.number).zip(side_in(trial)) {
                    check.hear(&trial.said[1 - side]);
                }
            }
        }
        self.routes.extend(checks.iter().filter_map(|(number, check)| Some((*number, check.route?))));
        self.has_tunnels |= trials.iter().any(|trial| routes::takes_tcp(&trial.said));
        let is_relayed = |trial: &&Trial| rank == 0 && side_in(trial).is_none() && routes::takes_tcp(&trial.said);
        trials.iter().filter(is_relayed).try_for_each(|trial| {
            routes::relay(self.rendezvous, &self.group.contexts, trial.cable.ranks(), Lane(trial.number as u32))
        })
    }

    fn start_check(&mut self, trial: &Trial, side: usize) -> Check {
        let (End { device, port, slot: source, .. }, peer) =
            (trial.cable.0[side].clone(), trial.cable.0[1 - side].rank);
        let context = self.group.contexts[self.places[device]].clone();
        let stream = self.rendezvous.stream_towards(peer).ends().filter(|_| trial.cable.ranks()[0] == 0);
        let (links, connect, timeout) = (context.links(), self.connect_options(trial), self.timeout);
        Check::new(context, peer, PathSpec { port, source, links, may_probe: true, stream, connect, timeout })
    }

    fn connect_options(&self, trial: &Trial) -> ConnectOptions {
        if self.cabling.is_shm(trial.number) { shm::connect_options(self.connect) } else { self.connect }
    }

    fn create(&mut self, trial: &Trial, side: usize) -> Result<Vec<u8>> {
        let (own, peer) = (&trial.cable.0[side], trial.cable.0[1 - side].rank);
        let (device, links) = (self.places[own.device], self.cabling.links_on(self.rank, own.device));
        let Domain { layout, pd, cq } = self.group.call(|driver, io| {
            let opened = io.device(driver.equipment.devices[device]);
            driver.equipment.domains.get(opened, device, &self.channel, links)
        })?;
        let End { rank, port, slot: source, .. } = *own;
        // The rendezvous has compared the ranks' settings.
        let (settings, nonce) = (0, u32::from_ne_bytes(os::random()?));
        let route = *self.routes.get(&trial.number).ok_or_else(|| malformed(peer))?;
        let tunnel = matches!(route, Route::Tcp(_)).then(|| routes::tunnel_to(self.rendezvous, peer)).transpose()?;
        let connect = route.fit(self.connect_options(trial));
        let spec = RankLinkSpec { rank, peer, device, layout, pd, cq, port, source, nonce, connect, settings };
        self.group.call(|driver, io| {
            let device = driver.equipment.devices[device];
            let link = RankLink::create(io.device(device), &spec, allocate_private(layout.block_size())?)?;
            let link = driver.trials.entry(trial.number).or_insert(link);
            tunnel.map_or(Ok(()), |tunnel| io.attach(device, link.qp(), &tunnel, Lane(trial.number as u32)))?;
            Ok(link.offer(io.device(device)).to_vec())
        })
    }

    fn with_link<T>(
        &self,
        number: usize,
        work: impl FnOnce(&mut RankLink, &mut dyn Device) -> Result<T, ChannelError>,
    ) -> Result<T> {
        self.group.call(|driver, io| {
            let link = driver.trials.get_mut(&number).ok_or_else(|| malformed(0))?;
            Ok(work(link, io.device(driver.equipment.devices[link.device()]))?)
        })
    }

    fn await_proof(&mut self, number: usize, deadline: Deadline) -> Result<()> {
        let proof = self.group.wait(deadline.left().unwrap_or_default(), |driver| {
            Ok(driver.trials.get(&number).ok_or_else(|| malformed(0))?.is_proven()?.then_some(()))
        });
        proof?.ok_or_else(|| {
            let obstacle = self.routes.get(&number).and_then(|route| route.failure());
            let cause = obstacle.as_deref().unwrap_or("check the cable, the addresses and any firewall");
            deadline.missed(format!("no traffic came through; {cause}"))
        })
    }

    /// Does this rank's side of each trial, and hears of all. Those that fail at either end are over.
    fn step(
        &mut self,
        trials: &mut Vec<Trial>,
        mut work: impl FnMut(&mut Self, &Trial, usize) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let mut fields = Vec::new();
        for trial in trials.iter() {
            let side = trial.cable.ranks().iter().position(|rank| *rank == self.rank);
            fields.extend(side.map(|side| verdict_to_bytes(work(self, trial, side))));
        }
        // With no thread, the links must still answer while this rank waits for the others.
        let reactor = &self.group.handle.reactor;
        let gathered = self.rendezvous.gather(&fields, &mut || _ = reactor.progress())?;
        let mut gathered: Vec<_> = gathered.iter().map(|fields| fields.iter()).collect();
        for mut trial in std::mem::take(trials) {
            let mut next = |rank: usize| -> Result<Verdict> {
                let verdict = parse_verdict(gathered[rank].next().ok_or_else(|| malformed(rank))?);
                Ok(verdict.map_err(|words| format!("on rank {rank}, {words}")))
            };
            let [low, high] = trial.cable.ranks();
            match (next(low)?, next(high)?) {
                (Ok(low), Ok(high)) => {
                    trial.said = [low, high];
                    trials.push(trial);
                }
                // Either end may be the one that knows the cause.
                (low, high) => {
                    let words = low.err().into_iter().chain(high.err()).collect::<Vec<_>>().join("; ");
                    note!(Debug, "cannot join {}: {words}", trial.cable);
                    self.cabling.record(trial.number, Err(words));
                    self.group.call(|driver, io| {
                        driver.destroy_trials(io, |number| number == trial.number);
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }
}
