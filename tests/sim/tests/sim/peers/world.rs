//! Nodes on simulated hosts, and a post that loses, repeats and delays their handshake messages.

use std::collections::{BTreeMap, HashMap};
use std::mem::MaybeUninit;
use std::time::Duration;

use verbcore_core::channel::node::{BootstrapMessage, Environment, Event, Node, NodeConfig};
use verbcore_core::channel::{ChannelOptions, Next};
use verbcore_core::connect::{Identity, Reason, Step, TableConfig};
use verbcore_core::soft::Limits;
use verbcore_core::types::Instant;
use verbcore_core::verbs::{Device, Memory, Qp};
use verbcore_sim::{Faults, Host, HostConfig, Simulator, allocate};

pub const TICK: Duration = Duration::from_millis(2);
const CONNECTIONS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Delivered,
    Failed { reason: Reason, may_have_arrived: bool },
}

/// What a node gets when it asks for memory.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Nothing,
    TooLittle,
}

#[derive(Default)]
pub struct Post {
    /// In percent, the chances of a loss and of a repeat. With any, one message in ten is also late.
    pub trouble: u64,
    /// By when they arrive: from whom, to whom, and the bytes.
    letters: BTreeMap<(Instant, u64), (u32, u32, Vec<u8>)>,
    pub lost: u32,
    pub crossed: u32,
    /// Who made each offer, and for which queue pair.
    pub offers: Vec<(u32, Qp)>,
    pub blocks: i32,
    /// Blocks beyond this many are what [`Shortage`] says.
    pub shortage: Option<(i32, Shortage)>,
}

struct Site<'a> {
    sim: &'a mut Simulator,
    post: &'a mut Post,
    hosts: &'a [Host],
    rank: u32,
    sender: Option<u32>,
}

fn rank_of(identity: Identity) -> u32 {
    u32::from_be_bytes(identity.as_bytes().try_into().unwrap())
}

impl Environment for Site<'_> {
    fn device(&mut self, index: usize) -> &mut dyn Device {
        self.sim.device(self.hosts[index])
    }

    fn allocate(&mut self, length: usize) -> Option<Memory> {
        let length = match self.post.shortage.filter(|(most, _)| self.post.blocks >= *most) {
            Some((_, Shortage::Nothing)) => return None,
            Some((_, Shortage::TooLittle)) => length - 1,
            None => length,
        };
        self.post.blocks += 1;
        Some(allocate(&vec![0; length]))
    }

    fn release(&mut self, _memory: Memory) {
        self.post.blocks -= 1;
    }

    fn send(&mut self, letter: BootstrapMessage<'_>) {
        let (post, to) = (&mut *self.post, letter.to.map(|(_, identity)| rank_of(identity)).or(self.sender).unwrap());
        post.crossed += u32::from(letter.step == Step::Reject(Reason::Crossed));
        post.offers.extend(letter.qp.filter(|_| letter.step == Step::Offer).map(|qp| (self.rank, qp)));
        let mut happens = || self.sim.random() % 100 < post.trouble;
        let copies = u32::from(!happens()) + u32::from(happens());
        post.lost += u32::from(copies == 0);
        for _ in 0..copies {
            let is_late = post.trouble > 0 && self.sim.random().is_multiple_of(10);
            let delay = Duration::from_millis(if is_late { self.sim.random() % 1500 } else { 0 });
            post.letters.insert((self.sim.now() + delay, self.sim.random()), (self.rank, to, letter.bytes.to_vec()));
        }
    }
}

pub struct Rank {
    pub hosts: Vec<Host>,
    node: Option<Node<'static, Vec<u8>>>,
    /// The start of each peer's next message.
    partial: HashMap<u32, Vec<u8>>,
}

pub struct World {
    pub sim: Simulator,
    pub post: Post,
    pub ranks: Vec<Rank>,
    /// For each rank that starts from now on.
    pub channel: ChannelOptions,
    pub grows_windows: bool,
    /// From whom, to whom, and what, in the order of arrival.
    pub received: Vec<(u32, u32, Vec<u8>)>,
    pub outcomes: Vec<(Vec<u8>, Outcome)>,
}

impl World {
    pub fn new(seed: u64, ranks: u32, devices: usize) -> Self {
        let (mut sim, mut config) = (Simulator::new(seed), HostConfig::default());
        config.limits = Limits::new(CONNECTIONS + 1, 20);
        let mut faults = Faults::NONE;
        faults.latency = TICK;
        sim.set_faults(faults);
        let mut add = |_| Rank {
            hosts: (0..devices).map(|_| sim.add_host(&config).unwrap()).collect(),
            node: None,
            partial: HashMap::new(),
        };
        let all = (0..ranks).map(&mut add).collect();
        let (mut channel, (post, received, outcomes)) = (ChannelOptions::new(256, 4), Default::default());
        // A short one keeps the ticks few until a dead peer is given up.
        channel.timeout = Duration::from_millis(3500);
        let mut world = Self { sim, post, ranks: all, channel, grows_windows: false, received, outcomes };
        (0..ranks).for_each(|rank| world.restart(rank));
        world
    }

    fn at(&mut self, rank: u32, sender: Option<u32>) -> (&mut Option<Node<'static, Vec<u8>>>, Site<'_>) {
        let Rank { hosts, node, .. } = &mut self.ranks[rank as usize];
        (node, Site { sim: &mut self.sim, post: &mut self.post, hosts, rank, sender })
    }

    pub fn node(&self, rank: u32) -> &Node<'static, Vec<u8>> {
        self.ranks[rank as usize].node.as_ref().unwrap()
    }

    /// As if its process were killed, and another started.
    pub fn restart(&mut self, rank: u32) {
        self.stop(rank);
        let (seed, now) = (u128::from(self.sim.random()).to_le_bytes(), self.sim.now());
        let mut config =
            NodeConfig::new(TableConfig::new(rank.into(), now.as_nanos(), b"job", seed, 64), CONNECTIONS, 256);
        (config.channel, config.devices) = (self.channel, self.ranks[rank as usize].hosts.len() as u8);
        // The tests tick through the wait for a peer that has stopped, so it is short.
        config.connect = config.connect.outlasting(Duration::from_secs(3));
        config.grows_windows = self.grows_windows;
        let storage = vec![MaybeUninit::uninit(); config.storage_size::<Vec<u8>>()].leak();
        let (node, mut site) = self.at(rank, None);
        *node = Some(Node::new(storage, &config, &mut site).unwrap());
    }

    pub fn stop(&mut self, rank: u32) {
        self.ranks[rank as usize].partial.clear();
        if let (node @ Some(_), mut site) = self.at(rank, None) {
            node.take().unwrap().close(&mut site);
        }
    }

    pub fn send(&mut self, from: u32, to: u32, message: &[u8]) {
        let now = self.sim.now();
        let (Some(node), mut site) = self.at(from, None) else { panic!("rank {from} was stopped") };
        let peer = node.add(to.into()).unwrap();
        node.send(&mut site, now, peer, message.to_vec()).unwrap();
    }

    pub fn suspect(&mut self, rank: u32, suspect: u32) {
        let (now, node) = (self.sim.now(), self.ranks[rank as usize].node.as_mut().unwrap());
        node.suspect(now, node.find(suspect.into()).unwrap());
    }

    pub fn run_for(&mut self, duration: Duration) {
        (0..duration.div_duration_f64(TICK) as u32).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.sim.run_for(TICK);
        self.sim.take_capture();
        let now = self.sim.now();
        let later = self.post.letters.split_off(&(now, 0));
        for (from, to, bytes) in std::mem::replace(&mut self.post.letters, later).into_values() {
            if let (Some(node), mut site) = self.at(to, Some(from)) {
                node.handle(&mut site, now, &bytes, None).unwrap();
            }
        }
        (0..self.ranks.len() as u32).for_each(|rank| self.serve(rank, now));
    }

    fn serve(&mut self, rank: u32, now: Instant) {
        let Rank { hosts, node: Some(node), partial } = &mut self.ranks[rank as usize] else { return };
        let mut site = Site { sim: &mut self.sim, post: &mut self.post, hosts, rank, sender: None };
        node.progress(&mut site, now).unwrap();
        while let Some(event) = node.poll() {
            match event {
                Event::Delivered(_, message) => self.outcomes.push((message, Outcome::Delivered)),
                Event::Failed { message, reason, may_have_arrived, .. } => {
                    self.outcomes.push((message, Outcome::Failed { reason, may_have_arrived }));
                }
                Event::Disconnected(peer, _) => drop(partial.remove(&rank_of(node.identity(peer).unwrap()))),
                Event::Active(peer) | Event::Closed(peer) => {
                    let (from, mut bytes) = (rank_of(node.identity(peer).unwrap()), [0; 300]);
                    let (channel, device) = node.channel(peer).unwrap();
                    while let Ok(Next::Ready(piece)) = channel.read(site.device(device), &mut bytes) {
                        partial.entry(from).or_default().extend(&bytes[..piece.length]);
                        if piece.is_last {
                            self.received.push((from, rank, partial.remove(&from).unwrap()));
                        }
                    }
                    if matches!(event, Event::Closed(_)) {
                        node.disconnect(&mut site, now, peer);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
    }
}
