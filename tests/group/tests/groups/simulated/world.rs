//! Ranks on the simulator. Each end of a cable is a device of its own, as on a Mac.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use verbcore_core::channel::{ChannelOptions, Layout};
use verbcore_core::connect::ConnectOptions;
use verbcore_core::gid::Family;
use verbcore_core::group::{Advance, Devices, Group, GroupError, Neighbour, RankLink, RankLinkSpec, Shape, Topology};
use verbcore_core::soft::Limits;
use verbcore_core::types::{Instant, PortNumber, Transport};
use verbcore_core::verbs::{Completion, Cq, Device};
use verbcore_group_tests::Case;
use verbcore_sim::{Host, HostConfig, Simulator, allocate};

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
}

impl Setup {
    pub fn new(size: usize, topology: Topology) -> Self {
        // A hosted group's keep-alives, with a shorter timeout.
        let mut channel = ChannelOptions::new(128, 3);
        (channel.direct, channel.keep_alive) = (false, Duration::from_millis(500));
        channel.timeout = Duration::from_millis(3500);
        Self { size, topology, cables: 1, transport: Transport::Uc, scratch: 5 * 256, channel, seed: 1 }
    }

    /// Each of these sizes as a mesh and as a ring, which differ from three ranks on.
    pub fn each(sizes: &[usize]) -> Vec<Self> {
        let both = sizes.iter().flat_map(|size| [Topology::Mesh, Topology::Ring].map(|it| Self::new(*size, it)));
        both.filter(|setup| setup.size > 2 || setup.topology == Topology::Mesh).collect()
    }

    /// A ring passes the even ranks first, so that no schedule can mistake a rank for its place.
    pub fn shape(&self, rank: usize) -> Shape {
        match self.topology {
            Topology::Mesh => Shape::mesh(rank, self.size),
            _ => Shape::ring(rank, (0..self.size).step_by(2).chain((1..self.size).step_by(2))),
        }
        .unwrap()
    }
}

struct End {
    host: Host,
    cq: Cq,
    peer: usize,
    /// Its completions wait until then, so those of other cables overtake them.
    held_until: Instant,
}

pub struct Site<'a>(&'a mut Simulator, &'a [End]);

impl Devices for Site<'_> {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.0.device(self.1[index].host)
    }
}

pub type Core = Group<Vec<Neighbour>, Vec<u8>>;
type Call = (Case, Option<Vec<u8>>, Vec<u8>);

pub struct Rank {
    pub group: Core,
    ends: Vec<End>,
    due: Option<Instant>,
    calls: VecDeque<Call>,
    has_started: bool,
    pub is_stopped: bool,
    /// Of the calls that have succeeded.
    pub outputs: Vec<(Case, Vec<u8>)>,
    pub error: Option<GroupError>,
}

pub struct World {
    pub sim: Simulator,
    pub ranks: Vec<Rank>,
    setup: Setup,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut sim = Simulator::new(setup.seed);
        let mut parts: Vec<(Vec<End>, BTreeMap<usize, Neighbour>)> =
            (0..setup.size).map(|_| Default::default()).collect();
        for low in 0..setup.size {
            let higher: Vec<_> = setup.shape(low).neighbours().filter(|high| *high > low).collect();
            for high in higher.repeat(setup.cables) {
                let devices = [low, high].map(|rank| parts[rank].0.len());
                for ((end, link), rank) in
                    lay_cable(&mut sim, &setup, [low, high], devices).into_iter().zip([low, high])
                {
                    let (ends, neighbours) = &mut parts[rank];
                    let neighbour = neighbours.entry(end.peer).or_insert(Neighbour::new(end.peer));
                    neighbour.add(link).unwrap();
                    ends.push(end);
                }
            }
        }
        let ranks = parts.into_iter().enumerate().map(|(rank, (ends, neighbours))| Rank {
            group: Core::new(setup.shape(rank), neighbours.into_values().collect(), vec![0; setup.scratch]).unwrap(),
            ends,
            due: Some(sim.now()),
            calls: VecDeque::new(),
            has_started: false,
            is_stopped: false,
            outputs: Vec::new(),
            error: None,
        });
        Self { ranks: ranks.collect(), sim, setup }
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

    pub fn with_group(&mut self, rank: usize, work: impl FnOnce(&mut Core, &mut Site<'_>)) {
        let Rank { group, ends, .. } = &mut self.ranks[rank];
        work(group, &mut Site(&mut self.sim, ends));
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
            rank.group.suspect(now, suspect);
            rank.due = Some(now);
        }
    }

    /// Returns whether `is_over` came to hold within `limit`.
    pub fn run(&mut self, limit: Duration, is_over: impl Fn(&Self) -> bool) -> bool {
        let end = self.sim.now() + limit;
        while !is_over(self) && self.sim.now() < end {
            let (now, mut next) = (self.sim.now(), end);
            for rank in self.ranks.iter_mut().filter(|rank| !rank.is_stopped) {
                next = rank.turn(&mut self.sim).into_iter().fold(next, Instant::min);
            }
            self.sim.step(next.max(now + Duration::from_micros(1)));
            self.sim.take_capture();
        }
        is_over(self)
    }

    /// Runs until each rank has made its calls, or has failed.
    #[track_caller]
    pub fn finish(&mut self) {
        let is_over = |world: &Self| world.ranks.iter().all(|rank| rank.calls.is_empty() || rank.is_stopped);
        let stuck = |world: &Self| world.ranks.iter().map(|rank| rank.calls.front().map(|call| call.0)).collect();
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
    /// Returns when it wants its next turn, if no packet comes before.
    fn turn(&mut self, sim: &mut Simulator) -> Option<Instant> {
        let (now, mut completions, mut is_busy) = (sim.now(), [Completion::default(); 32], false);
        for device in 0..self.ends.len() {
            let End { host, cq, held_until, .. } = self.ends[device];
            let count = if held_until <= now { sim.device(host).poll_cq(cq, &mut completions).unwrap() } else { 0 };
            completions[..count].iter().for_each(|it| self.group.handle(&mut Site(sim, &self.ends), device, it));
            if count > 0 && sim.random().is_multiple_of(8) {
                self.ends[device].held_until = now + Duration::from_micros(sim.random() % 400);
            }
            is_busy |= count > 0;
        }
        let site = &mut Site(sim, &self.ends);
        if self.calls.is_empty() || self.due.is_some_and(|due| due <= now) {
            self.due = self.group.progress(site, now);
        }
        if let Some((case, input, output)) = self.calls.front_mut() {
            let lengths = (input.as_ref().map(Vec::len), output.len());
            let started = match std::mem::replace(&mut self.has_started, true) {
                false => self.group.start(site, case.operation, case.data_type, lengths),
                true => Ok(()),
            };
            let advance = started.and_then(|()| self.group.advance(site, input.as_deref(), output));
            is_busy |= advance != Ok(Advance::Waiting);
            if advance == Ok(Advance::Done) {
                self.outputs.extend(self.calls.pop_front().map(|(case, _, output)| (case, output)));
                self.has_started = false;
            } else if let Err(error) = advance {
                self.error = Some(error);
                self.calls.clear();
            }
        }
        let held = self.ends.iter().map(|end| end.held_until).filter(|until| *until > now);
        held.chain(self.due).chain(is_busy.then_some(now)).min()
    }
}

/// `devices` has the number that each end's device gets on its rank.
fn lay_cable(sim: &mut Simulator, setup: &Setup, ranks: [usize; 2], devices: [usize; 2]) -> [(End, RankLink); 2] {
    let mut config = HostConfig::default();
    config.limits = Limits::new(1, 64);
    let mut ends = [0, 1].map(|side| {
        let (host, nonce, peer) = (sim.add_host(&config).unwrap(), sim.random() as u32, ranks[1 - side]);
        let device = sim.device(host);
        let layout = Layout::new(&setup.channel, setup.transport, &device.info().capabilities).unwrap();
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(layout.cq_depth()).unwrap());
        let spec = RankLinkSpec {
            rank: ranks[side],
            peer,
            device: devices[side],
            layout,
            pd,
            cq,
            port: PortNumber::FIRST,
            source: host.gid(Family::Ipv4),
            nonce,
            connect: ConnectOptions::default(),
            settings: 0,
        };
        let link = RankLink::create(device, &spec, allocate(&vec![0; layout.block_size()])).unwrap();
        (End { host, cq, peer, held_until: Instant::default() }, link)
    });
    let offers = ends.each_ref().map(|(end, link)| link.offer(sim.device(end.host)));
    for ((end, link), offer) in ends.iter_mut().zip(offers.iter().rev()) {
        link.accept(sim.device(end.host), offer).unwrap();
    }
    let now = sim.now();
    ends.iter_mut().for_each(|(end, link)| link.start(sim.device(end.host), now).unwrap());
    ends
}
