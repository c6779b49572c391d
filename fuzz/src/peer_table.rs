//! Three peer tables, whose signals are lost, repeated, reordered and damaged.
//!
//! Each side's actions must fit the queue pair that it has, and no side may probe before the other
//! is ready. When the trouble ends, every two sides must be able to connect, to each other's one
//! queue pair.

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use verbcore_core::connect::{Action, Actions, PeerId, PeerTable, Reason, Signal, Stage, TableConfig};
use verbcore_core::types::Instant;
use verbcore_sim::seeded_bytes;

use crate::Corpus;

const SIDES: usize = 3;
const MOST_STEPS: usize = 300;
type Storage = [MaybeUninit<u8>; PeerTable::storage_size(SIDES as u32)];

/// A queue pair's number, and that of the one that it is connected to.
type QueuePair = (u32, Option<u32>);

#[derive(Clone, Copy)]
struct BootstrapMessage {
    from: usize,
    to: usize,
    bytes: [u8; Signal::LENGTH],
    /// It stands for the body.
    queue_pair: Option<u32>,
}

struct World<'s> {
    tables: Vec<PeerTable<'s>>,
    queue_pairs: [[Option<QueuePair>; SIDES]; SIDES],
    created: u32,
    /// Every queue pair that has reached RTS, and its other end.
    established: HashSet<QueuePair>,
    letters: Vec<BootstrapMessage>,
    now: Instant,
}

fn table(storage: &mut Storage, side: usize, incarnation: u8, seed: u16) -> PeerTable<'_> {
    let seed = u128::from(seed).to_le_bytes();
    let config = TableConfig::new((side as u32).into(), incarnation.into(), b"job", seed, SIDES as u32);
    PeerTable::new(storage, &config).expect("storage of the right size")
}

impl World<'_> {
    fn peer(&mut self, side: usize, other: usize) -> PeerId {
        self.tables[side].add((other as u32).into()).expect("room for every side")
    }

    fn act(&mut self, side: usize, actions: Actions, heard: Option<BootstrapMessage>) {
        let body = heard.and_then(|letter| letter.queue_pair);
        for action in actions {
            let other = match action {
                Action::Refuse(_) => heard.expect("only a message is refused").from,
                Action::Send(peer, _)
                | Action::Accept(peer, _)
                | Action::Discard(peer, _)
                | Action::GiveUp(peer, _)
                | Action::Join(peer)
                | Action::Establish(peer)
                | Action::Probe(peer) => self.tables[side].identity(peer).expect("a known peer").as_bytes()[3].into(),
                unknown => panic!("{unknown:?}"),
            };
            let own = &mut self.queue_pairs[side][other];
            match (action, *own) {
                (Action::Send(_, signal) | Action::Refuse(signal), own) => {
                    let queue_pair = own.map(|(number, _)| number);
                    self.letters.push(BootstrapMessage { from: side, to: other, bytes: signal.to_bytes(), queue_pair });
                }
                (Action::Accept(..), None) => *own = Some((self.created, None)),
                (Action::Join(_), None) => *own = Some((self.created, body)),
                (Action::Establish(_), Some((number, None))) => *own = Some((number, body)),
                (Action::Probe(_), Some((number, Some(theirs)))) => {
                    assert!(self.established.contains(&(theirs, Some(number))), "the other side is not ready");
                }
                (Action::Discard(..), _) | (Action::GiveUp(..), None) => *own = None,
                (action, own) => panic!("{action:?} with the queue pair {own:?}"),
            }
            self.created += 1;
            self.established.extend(*own);
        }
    }

    fn deliver(&mut self, letter: BootstrapMessage) {
        if let Ok((signal, _)) = Signal::parse(&letter.bytes) {
            let actions = self.tables[letter.to].handle(self.now, &signal, None, |_| true);
            self.act(letter.to, actions, Some(letter));
        }
    }

    fn are_joined(&self, side: usize, other: usize) -> bool {
        let (near, far) = (self.queue_pairs[side][other], self.queue_pairs[other][side]);
        near.zip(far).is_some_and(|(near, far)| (near.1, far.1) == (Some(far.0), Some(near.0)))
    }

    /// Traffic flows wherever two queue pairs are connected to each other.
    fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        for side in 0..SIDES {
            for other in 0..SIDES {
                if let Some(peer) =
                    self.tables[side].find((other as u32).into()).filter(|_| self.are_joined(side, other))
                {
                    self.tables[side].confirm(peer);
                }
            }
            while let Some(actions) = self.tables[side].handle_timeout(self.now) {
                self.act(side, actions, None);
            }
        }
    }

    fn calm(&mut self) {
        for _ in 0..1000 {
            if self.letters.is_empty() && self.tables.iter().all(|table| table.deadline().is_none()) {
                return;
            }
            std::mem::take(&mut self.letters).into_iter().for_each(|letter| self.deliver(letter));
            self.pass(Duration::from_millis(40));
        }
        panic!("the tables never come to rest");
    }
}

fn step<'s>(world: &mut World<'s>, u: &mut Unstructured<'_>, storage: &'s mut Storage, seed: u16) -> Result<()> {
    let side = u.choose_index(SIDES)?;
    let (other, place) = ((side + 1 + u.choose_index(SIDES - 1)?) % SIDES, u.choose_index(world.letters.len().max(1))?);
    let (now, letter) = (world.now, world.letters.get(place).copied());
    let peer = world.peer(side, other);
    let actions = match (u.int_in_range(0..=15u8)?, letter) {
        (choice @ 0..=8, Some(mut letter)) => {
            // From 2 on it leaves the post, and 8 is a loss.
            if choice >= 2 {
                world.letters.remove(place);
            }
            if choice == 0 {
                letter.bytes[u.choose_index(Signal::LENGTH)?] ^= u.arbitrary::<u8>()?;
            }
            if choice < 8 {
                world.deliver(letter);
            }
            Actions::default()
        }
        (0..=10, _) => world.tables[side].connect(now, peer),
        (11, _) => world.tables[side].abort(now, peer, *u.choose(&[Reason::NoTraffic, Reason::SetupFailed])?),
        (12, _) => world.tables[side].disconnect(peer),
        (13, _) => {
            (world.tables[side], world.queue_pairs[side]) = (table(storage, side, u.arbitrary()?, seed), [None; SIDES]);
            Actions::default()
        }
        _ => {
            world.pass(Duration::from_millis(u.arbitrary::<u8>()?.into()) * 10);
            Actions::default()
        }
    };
    world.act(side, actions, None);
    Ok(())
}

pub fn check(bytes: &[u8]) {
    let mut storage: Vec<Storage> = vec![[MaybeUninit::uninit(); _]; SIDES + MOST_STEPS];
    let (mut storage, mut u) = (storage.iter_mut().zip(0..), Unstructured::new(bytes));
    let tables = (0..SIDES).zip(&mut storage).map(|(side, (storage, seed))| table(storage, side, 128, seed)).collect();
    let (queue_pairs, established, letters, now) = Default::default();
    let mut world = World { tables, queue_pairs, created: 0, established, letters, now };
    for (storage, seed) in storage {
        if u.is_empty() || step(&mut world, &mut u, storage, seed).is_err() {
            break;
        }
    }
    world.calm();

    let pairs =
        || (0..SIDES).flat_map(|side| (0..SIDES).map(move |other| (side, other))).filter(|(side, other)| side != other);
    for (side, other) in pairs() {
        let peer = world.peer(side, other);
        if !world.are_joined(side, other) {
            // Keep-alives end a connection that has only one end.
            let actions = world.tables[side].abort(world.now, peer, Reason::Broken);
            world.act(side, actions, None);
        }
        let actions = world.tables[side].connect(world.now, peer);
        world.act(side, actions, None);
    }
    world.calm();
    for (side, other) in pairs() {
        let peer = world.peer(side, other);
        assert!(world.are_joined(side, other) && world.tables[side].stage(peer) == Some(Stage::Connected));
    }
}

pub fn corpus() -> Corpus {
    (0..64).map(seeded_bytes).collect()
}
