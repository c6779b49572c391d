//! Ranks on the simulator. Each end of a cable is a device of its own, as on a Mac. On a switched network each rank has one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use verbcore::group::router::{GroupId, Mode, Network, WORLD};
use verbcore_core::channel::{ChannelError, ChannelOptions, Layout};
use verbcore_core::connect::ConnectOptions;
use verbcore_core::gid::Family;
use verbcore_core::group::{Devices, GroupError, Neighbour, RankLink, RankLinkSpec, Shape, Topology};
use verbcore_core::soft::Limits;
use verbcore_core::types::{Instant, PortNumber, Transport};
use verbcore_core::verbs::{Completion, Cq, Device, Pd};
use verbcore_group_tests::Case;
use verbcore_sim::{Host, HostConfig, Simulator, allocate};

use super::machine::{Machine, Started};

/// The most links that a rank on a switched network has room for.
const MOST_LINKS: u32 = 24;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub size: usize,
    pub topology: Topology,
    pub cables: usize,
    pub transport: Transport,
    /// With a small one, a few hundred bytes take many rounds.
    pub scratch: usize,
    pub channel: ChannelOptions,
    pub seed: u64,
    /// Whether the ranks are those of C's teams, and not hosted ones.
    pub is_team: bool,
}

impl Setup {
    pub fn new(size: usize, topology: Topology) -> Self {
        // A hosted group's keep-alives, with a shorter timeout.
        let mut channel = ChannelOptions::new(128, 3);
        (channel.direct, channel.keep_alive) = (false, Duration::from_millis(500));
        channel.timeout = Duration::from_millis(3500);
        Self { size, topology, cables: 1, transport: Transport::Uc, scratch: 5 * 256, channel, seed: 1, is_team: false }
    }

    /// Each of these sizes as a mesh and as a ring, which differ from three ranks on.
    pub fn each(sizes: &[usize]) -> Vec<Self> {
        let both = sizes.iter().flat_map(|size| [Topology::Mesh, Topology::Ring].map(|it| Self::new(*size, it)));
        both.filter(|setup| setup.size > 2 || setup.topology == Topology::Mesh).collect()
    }

    /// The same, and switched.
    pub fn each_hosted(sizes: &[usize]) -> Vec<Self> {
        let switched = sizes.iter().filter(|size| **size > 2).map(|size| Self::new(*size, Topology::Switched));
        Self::each(sizes).into_iter().chain(switched).collect()
    }

    pub fn each_team(sizes: &[usize]) -> Vec<Self> {
        Self::each(sizes).into_iter().map(|setup| Self { is_team: true, ..setup }).collect()
    }

    /// A ring passes the even ranks first, so that no schedule can mistake a rank for its place.
    pub fn shape(&self, rank: usize) -> Shape {
        match self.topology {
            Topology::Mesh => Shape::mesh(rank, self.size),
            Topology::Switched => Shape::switched(rank, self.size),
            _ => Shape::ring(rank, (0..self.size).step_by(2).chain((1..self.size).step_by(2))),
        }
        .unwrap()
    }
}

#[derive(Clone, Copy)]
struct End {
    host: Host,
    pd: Pd,
    cq: Cq,
    peer: usize,
    /// Its completions wait until then, so those of other cables overtake them.
    held_until: Instant,
}

pub struct Site<'a> {
    sim: &'a mut Simulator,
    setup: &'a Setup,
    rank: usize,
    ends: &'a [End],
}

impl Site<'_> {
    fn link(&mut self, device: usize, peer: usize) -> Result<RankLink, ChannelError> {
        let (End { host, pd, cq, .. }, nonce) = (self.ends[device], self.sim.random() as u32);
        let layout = layout(self.setup, self.sim.device(host));
        let (port, source, connect) = (PortNumber::FIRST, host.gid(Family::Ipv4), ConnectOptions::default());
        let spec =
            RankLinkSpec { rank: self.rank, peer, device, layout, pd, cq, port, source, nonce, connect, settings: 0 };
        RankLink::create(self.sim.device(host), &spec, allocate(&vec![0; layout.block_size()]))
    }
}

impl Devices for Site<'_> {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.sim.device(self.ends[index].host)
    }
}

impl Network for Site<'_> {
    fn create_link(&mut self, peer: usize) -> Result<RankLink, ChannelError> {
        self.link(0, peer)
    }

    fn now(&self) -> Instant {
        self.sim.now()
    }

    fn has_fast_reads(&mut self, _: &RankLink) -> bool {
        true
    }
}

type Call = (Case, Option<Vec<u8>>, Vec<u8>);

pub struct Rank {
    pub group: Machine,
    ends: Vec<End>,
    due: Option<Instant>,
    /// The program waits for each of these in turn.
    calls: VecDeque<Call>,
    current: Option<Started>,
    /// It does not wait for these. Each has the rank's place in its group, and that group's size.
    started: Vec<(Started, [usize; 2])>,
    pub is_stopped: bool,
    /// Of the calls that have succeeded.
    pub outputs: Vec<(Case, Vec<u8>)>,
    pub error: Option<GroupError>,
}

pub struct World {
    pub sim: Simulator,
    pub ranks: Vec<Rank>,
    /// Whether some completions are late.
    pub has_jitter: bool,
    /// The bytes of all packets, and of those that answer a READ.
    pub bytes: [usize; 2],
    setup: Setup,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut sim = Simulator::new(setup.seed);
        let (mut ends, mut neighbours) = (vec![Vec::new(); setup.size], Vec::new());
        neighbours.resize_with(setup.size, BTreeMap::new);
        for low in 0..setup.size {
            let higher: Vec<_> = setup.shape(low).neighbours().filter(|high| *high > low).collect();
            for high in higher.repeat(setup.cables) {
                for link in lay_cable(&mut sim, &setup, &mut ends, [low, high]) {
                    let own = &mut neighbours[low + high - link.peer()];
                    own.entry(link.peer()).or_insert(Neighbour::new(link.peer())).add(link).unwrap();
                }
            }
        }
        let ranks = ends.into_iter().zip(neighbours).enumerate().map(|(rank, (ends, neighbours))| Rank {
            group: Machine::new(&setup, rank, neighbours.into_values().collect()),
            ends,
            due: Some(sim.now()),
            calls: VecDeque::new(),
            current: None,
            started: Vec::new(),
            is_stopped: false,
            outputs: Vec::new(),
            error: None,
        });
        Self { ranks: ranks.collect(), sim, has_jitter: true, bytes: [0; 2], setup }
    }

    /// Adds a call to a rank's program.
    pub fn call(&mut self, rank: usize, case: Case) {
        let (input, output) = case.buffers(rank, self.setup.size);
        self.call_with(rank, (case, input, output));
    }

    pub fn call_with(&mut self, rank: usize, call: Call) {
        self.ranks[rank].calls.push_back(call);
    }

    pub fn call_all(&mut self, case: Case) {
        (0..self.setup.size).for_each(|rank| self.call(rank, case));
    }

    /// Makes a group of these ranks, in this order. Returns each with its number for the group.
    pub fn split(&mut self, ranks: &[usize]) -> Vec<(usize, GroupId)> {
        let part: Vec<_> =
            ranks.iter().map(|rank| (*rank, self.ranks[*rank].group.router().reserve().unwrap())).collect();
        part.iter().for_each(|(rank, id)| _ = self.ranks[*rank].group.router().open(WORLD, *id, &part).unwrap());
        part
    }

    /// The rank at this place in a group starts a call now. Its output is checked when it ends.
    pub fn start(&mut self, part: &[(usize, GroupId)], place: usize, case: Case) {
        let ((rank, id), (input, output)) = (part[place], case.buffers(place, part.len()));
        let counts = case.counts(place, part.len());
        let started =
            self.with_group(rank, |it, site| it.start(site, (id, Mode::Started), counts, (case, input, output)));
        self.ranks[rank].started.push((started.unwrap(), [place, part.len()]));
    }

    pub fn with_group<T>(&mut self, rank: usize, work: impl FnOnce(&mut Machine, &mut Site<'_>) -> T) -> T {
        let Rank { group, ends, .. } = &mut self.ranks[rank];
        work(group, &mut Site { sim: &mut self.sim, setup: &self.setup, rank, ends })
    }

    pub fn pull(&mut self, [one, other]: [usize; 2], cable: usize) {
        let host = |rank: usize, peer| self.ranks[rank].ends.iter().filter(|end| end.peer == peer).nth(cable).unwrap();
        let (one, other) = (host(one, other).host, host(other, one).host);
        self.sim.cut(one, other);
        self.sim.cut(other, one);
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].is_stopped = true;
        for peer in self.setup.shape(rank).neighbours() {
            (0..self.setup.cables).for_each(|cable| self.pull([rank, peer], cable));
        }
    }

    /// Every rank has a sign that this one's process has ended.
    pub fn suspect(&mut self, suspect: usize) {
        let now = self.sim.now();
        for rank in &mut self.ranks {
            rank.group.links().suspect(now, suspect);
            rank.due = Some(now);
        }
    }

    /// Returns whether `is_over` came to hold within `limit`.
    pub fn run(&mut self, limit: Duration, is_over: impl Fn(&Self) -> bool) -> bool {
        let end = self.sim.now() + limit;
        while !is_over(self) && self.sim.now() < end {
            let (now, mut next) = (self.sim.now(), end);
            for (number, rank) in self.ranks.iter_mut().enumerate().filter(|(_, rank)| !rank.is_stopped) {
                next =
                    rank.turn(&mut self.sim, &self.setup, number, self.has_jitter).into_iter().fold(next, Instant::min);
            }
            self.sim.step(next.max(now + Duration::from_micros(1)));
            for packet in self.sim.take_capture().0 {
                // The opcode follows IPv4's and UDP's headers.
                let is_read = (0x0d..=0x10).contains(&packet.bytes[28]);
                self.bytes =
                    [self.bytes[0] + packet.bytes.len(), self.bytes[1] + usize::from(is_read) * packet.bytes.len()];
            }
        }
        is_over(self)
    }

    /// Runs until each rank has made its calls, or has failed.
    #[track_caller]
    pub fn finish(&mut self) {
        let is_over = |world: &Self| world.ranks.iter().all(|rank| rank.unfinished().is_none() || rank.is_stopped);
        let stuck = |world: &Self| world.ranks.iter().map(Rank::unfinished).collect();
        if !self.run(Duration::from_secs(60), is_over) {
            let calls: Vec<_> = stuck(self);
            panic!("{:?} hangs in {calls:#?}", self.setup);
        }
    }

    /// All calls succeed, and give what the reference does.
    #[track_caller]
    pub fn pass(&mut self) {
        self.finish();
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            assert_eq!(rank.error, None, "{:?}", self.setup);
            rank.outputs.drain(..).for_each(|(case, output)| case.check(number, self.setup.size, &output));
        }
    }
}

impl Rank {
    fn unfinished(&self) -> Option<Case> {
        let running = self.current.iter().chain(self.started.iter().map(|(started, _)| started));
        running.map(|started| started.case).chain(self.calls.front().map(|call| call.0)).next()
    }

    /// Returns when it wants its next turn, if no packet comes before.
    fn turn(&mut self, sim: &mut Simulator, setup: &Setup, rank: usize, has_jitter: bool) -> Option<Instant> {
        let (now, mut completions, mut is_busy) = (sim.now(), [Completion::default(); 32], false);
        for device in 0..self.ends.len() {
            let End { host, cq, held_until, .. } = self.ends[device];
            let count = if held_until <= now { sim.device(host).poll_cq(cq, &mut completions).unwrap() } else { 0 };
            let site = &mut Site { sim, setup, rank, ends: &self.ends };
            completions[..count].iter().for_each(|completion| self.group.handle(site, device, completion));
            if count > 0 && has_jitter && sim.random().is_multiple_of(8) {
                self.ends[device].held_until = now + Duration::from_micros(sim.random() % 400);
            }
            is_busy |= count > 0;
        }
        let ends = std::mem::take(&mut self.ends);
        let site = &mut Site { sim, setup, rank, ends: &ends };
        if self.unfinished().is_none() || self.due.is_some_and(|due| due <= now) {
            self.due = self.group.progress(site, now);
        }
        let work_due = self.work(site).unwrap_or_else(|error| {
            (self.error, self.current) = (Some(error), None);
            self.calls.clear();
            self.started.clear();
            Some(now)
        });
        self.due = if self.group.take_new_link() { Some(now) } else { self.due };
        self.ends = ends;
        let held = self.ends.iter().map(|end| end.held_until).filter(|until| *until > now);
        held.chain(self.due).chain(work_due).chain(is_busy.then_some(now)).min()
    }

    fn work(&mut self, site: &mut Site<'_>) -> Result<Option<Instant>, GroupError> {
        if self.current.is_none()
            && let Some(call) = self.calls.pop_front()
        {
            let counts = call.0.counts(site.rank, site.setup.size);
            self.current = Some(self.group.start(site, (WORLD, Mode::Alone), counts, call)?);
        }
        let mut due = self.group.advance(site, self.current.as_mut());
        if let Some(current) = &mut self.current
            && let Some(output) = self.group.finish(site, current)?
        {
            self.outputs.push((current.case, output));
            (self.current, due) = (None, Some(site.now()));
        }
        for at in (0..self.started.len()).rev() {
            if let Some(output) = self.group.finish(site, &mut self.started[at].0)? {
                let (started, [place, size]) = self.started.remove(at);
                started.case.check(place, size, &output);
            }
        }
        Ok(due)
    }
}

fn layout(setup: &Setup, device: &dyn Device) -> Layout {
    Layout::new(&setup.channel, setup.transport, &device.info().capabilities).unwrap()
}

/// `ends` has those of each rank.
fn lay_cable(sim: &mut Simulator, setup: &Setup, ends: &mut [Vec<End>], ranks: [usize; 2]) -> [RankLink; 2] {
    let (mut config, is_switched) = (HostConfig::default(), setup.topology == Topology::Switched);
    config.limits = if is_switched { Limits::new(MOST_LINKS, setup.channel.frames + 14) } else { Limits::new(1, 64) };
    (config.limits.regions, config.limits.reads) = (config.limits.qps + 16, 16 * config.limits.qps);
    let mut sides = [0, 1].map(|side| {
        let (rank, peer) = (ranks[side], ranks[1 - side]);
        if !is_switched || ends[rank].is_empty() {
            let host = sim.add_host(&config).unwrap();
            let device = sim.device(host);
            let depth = layout(setup, device).cq_depth() * config.limits.qps;
            let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(depth).unwrap());
            ends[rank].push(End { host, pd, cq, peer, held_until: Instant::default() });
        }
        let device = ends[rank].len() - 1;
        (ends[rank][device].host, Site { sim, setup, rank, ends: &ends[rank] }.link(device, peer).unwrap())
    });
    let offers = sides.each_ref().map(|(host, link)| link.offer(sim.device(*host)));
    for ((host, link), offer) in sides.iter_mut().zip(offers.iter().rev()) {
        link.accept(sim.device(*host), offer).unwrap();
    }
    let now = sim.now();
    sides.iter_mut().for_each(|(host, link)| link.start(sim.device(*host), now).unwrap());
    sides.map(|(_, link)| link)
}
