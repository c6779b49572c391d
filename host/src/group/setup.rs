//! From the rendezvous to a group whose links have all carried traffic.

use std::collections::BTreeMap;
use std::time::Duration;

use verbcore_core::channel::{ChannelError, ChannelOptions, token};
use verbcore_core::group::{GroupError, Neighbour, RankLink, RankLinkSpec, SCRATCH_SIZE, Shape};

use super::cabling::{Cable, Cabling, End};
use super::engine::{Core, Engine};
use super::fabric::{self, Domain, Fabric};
use super::fields::{Verdict, parse_verdict, verdict_to_bytes};
use super::inventory::Inventory;
use super::rendezvous::{Rendezvous, malformed};
use super::{Launch, cannot_start};
use crate::time::Deadline;
use crate::{ConnectOptions, Options, Result, allocate, os};

/// With the channel's default timeout, a dead rank is found in 4 s, which leaves time to tell the others.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_millis(500);
const TURN: Duration = Duration::from_millis(1);

/// The engine, and a description for a person.
pub(super) fn connect(rendezvous: &mut Rendezvous, launch: &Launch, options: &Options) -> Result<(Engine, String)> {
    let Inventory { listings, contexts } = Inventory::take(rendezvous, launch, options)?;
    let mut channel = options.channel;
    // Nothing is READ, so no region is open to a peer. The group's thread answers keep-alives.
    (channel.direct, channel.keep_alive) = (false, channel.keep_alive.min(LONGEST_KEEP_ALIVE));
    // The software device of a stopped process sends no ACK, so RC must wait as long as the channel does.
    let connect = options.connect.outlasting(channel.timeout);
    let open_before = |device: usize| contexts[..device].iter().flatten().count();
    let mut setup = Setup {
        rendezvous,
        rank: launch.rank,
        cabling: Cabling::plan(launch, &listings)?,
        places: (0..contexts.len()).map(open_before).collect(),
        site: Site { fabric: Fabric::new(contexts.into_iter().flatten().collect()), links: BTreeMap::new() },
        channel,
        connect,
        patience: options.timeout / 5,
    };
    while setup.try_round()? {}
    let Setup { cabling, site: Site { mut fabric, mut links }, .. } = setup;
    let unused = cabling.why_unused().map(|cause| format!("; some active ports are not used ({cause})"));
    let (arrangement, cables) = cabling.finish()?;
    let refused = |error: GroupError| cannot_start(error.to_string());
    let shape = arrangement.shape(launch.rank).map_err(refused)?;
    let mut neighbours: BTreeMap<_, _> = shape.neighbours().map(|peer| (peer, Neighbour::new(peer))).collect();
    let mut devices = Vec::new();
    for link in cables.iter().filter_map(|(number, _)| links.remove(number)) {
        devices.push(link.device());
        neighbours.entry(link.peer()).or_insert(Neighbour::new(link.peer())).add(link).map_err(refused)?;
    }
    links.values_mut().for_each(|unneeded| _ = unneeded.destroy(&mut fabric.contexts[unneeded.device()]));
    let description = describe(&shape, &fabric, &devices) + &unused.unwrap_or_default();
    let core = Core::new(shape, neighbours.into_values().collect(), vec![0; SCRATCH_SIZE]).map_err(refused)?;
    Ok((Engine::new(fabric, core, cables.into_iter().map(|(_, cable)| cable).collect(), options), description))
}

/// `links` has the device of each link.
fn describe(shape: &Shape, fabric: &Fabric, links: &[usize]) -> String {
    let is_used = |(device, _): &(usize, _)| links.is_empty() || links.contains(device);
    let devices: Vec<_> = fabric.contexts.iter().enumerate().filter(is_used).map(|(_, it)| it.description()).collect();
    let (rank, size, topology) = (shape.rank(), shape.size(), shape.topology());
    let links = if links.len() == 1 { "1 link".into() } else { format!("{} links", links.len()) };
    let devices = if devices.is_empty() { "no device".into() } else { devices.join(", ") };
    format!("rank {rank} of {size} in a {topology}, with {links} on {devices}")
}

/// This rank's devices, and its links by their candidates' numbers.
struct Site {
    fabric: Fabric,
    links: BTreeMap<usize, RankLink>,
}

impl Site {
    /// A software device must go on answering while its rank waits for the others.
    fn turn(&mut self) {
        // A device that fails proves no link, and the first operation names one that had.
        _ = self.fabric.poll(|fabric, device, completion| {
            let is_its = |link: &&mut RankLink| (link.device(), link.peer()) == (device, token(completion) as usize);
            self.links
                .values_mut()
                .filter(is_its)
                .for_each(|link| link.channel_mut().handle(&mut fabric.contexts[device], completion));
        });
    }

    fn with_link<T>(
        &mut self,
        number: usize,
        work: impl FnOnce(&mut RankLink, &mut crate::Context) -> Result<T, ChannelError>,
    ) -> Result<T> {
        let link = self.links.get_mut(&number).ok_or_else(|| malformed(0))?;
        Ok(work(link, &mut self.fabric.contexts[link.device()])?)
    }

    fn destroy(&mut self, number: usize) {
        // It fails only on a device that has gone, and taken the link with it.
        _ = self.links.remove(&number).map(|mut link| link.destroy(&mut self.fabric.contexts[link.device()]));
    }
}

struct Setup<'a> {
    rendezvous: &'a mut Rendezvous,
    rank: usize,
    cabling: Cabling<'a>,
    /// Where each device that this rank listed is among those that are open.
    places: Vec<usize>,
    site: Site,
    channel: ChannelOptions,
    connect: ConnectOptions,
    /// How long a link that has connected may stay silent.
    patience: Duration,
}

/// A link that is being tried, and what its two ends said after the last step.
struct Trial {
    number: usize,
    cable: Cable,
    said: [Vec<u8>; 2],
}

impl Setup<'_> {
    /// All ranks take three steps together. Returns whether there was anything to try.
    fn try_round(&mut self) -> Result<bool> {
        let round = self.cabling.next_round().into_iter();
        let mut trials: Vec<_> =
            round.map(|(number, cable)| Trial { number, cable, said: Default::default() }).collect();
        if trials.is_empty() {
            return Ok(false);
        }
        self.step(&mut trials, |this, trial, side| this.create(trial, side))?;
        self.step(&mut trials, |this, trial, side| {
            this.site
                .with_link(trial.number, |link, context| link.accept(context, &trial.said[1 - side]))
                .map(|()| Vec::new())
        })?;
        // Only now has every receive been posted. All first frames leave before any is waited for.
        let (now, deadline) = (self.site.fabric.now(), Deadline::after(self.patience));
        let own = trials.iter().filter(|trial| trial.cable.ranks().contains(&self.rank));
        let start = |trial: &Trial| (trial.number, self.site.with_link(trial.number, |link, it| link.start(it, now)));
        let mut started: BTreeMap<_, _> = own.map(start).collect();
        self.step(&mut trials, |this, trial, _| {
            started.remove(&trial.number).transpose()?;
            this.await_proof(trial.number, deadline).map(|()| Vec::new())
        })?;
        trials.iter().for_each(|trial| self.cabling.record(trial.number, Ok(())));
        Ok(true)
    }

    fn create(&mut self, trial: &Trial, side: usize) -> Result<Vec<u8>> {
        let (own, peer) = (&trial.cable.0[side], trial.cable.0[1 - side].rank);
        let (device, links) = (self.places[own.device], self.cabling.links_on(self.rank, own.device));
        let Domain { layout, pd, cq, .. } = self.site.fabric.domain(device, &self.channel, links)?;
        let End { rank, port, slot: source, .. } = *own;
        // The rendezvous has compared the ranks' settings.
        let (connect, settings, nonce) = (self.connect, 0, u32::from_ne_bytes(os::random()?));
        let spec = RankLinkSpec { rank, peer, device, layout, pd, cq, port, source, nonce, connect, settings };
        let context = &mut self.site.fabric.contexts[device];
        let link = RankLink::create(context, &spec, allocate(layout.block_size())?)?;
        Ok(self.site.links.entry(trial.number).or_insert(link).offer(context).to_vec())
    }

    fn await_proof(&mut self, number: usize, deadline: Deadline) -> Result<()> {
        loop {
            let left = deadline.left();
            self.site.fabric.arm();
            self.site.turn();
            if self.site.with_link(number, |link, _| link.is_proven())? {
                return Ok(());
            }
            let silent = "no traffic came through; check the cable, the addresses and any firewall";
            fabric::sleep(
                &self.site.fabric.contexts,
                None,
                left.ok_or_else(|| deadline.missed(silent.into()))?.min(TURN),
            );
        }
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
        let gathered = self.rendezvous.gather(&fields, &mut || self.site.turn())?;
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
                    self.site.destroy(trial.number);
                }
            }
        }
        Ok(())
    }
}
