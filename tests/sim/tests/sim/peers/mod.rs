//! Nodes that connect on first use.

mod world;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use verbcore_core::connect::Reason;
use verbcore_core::gid::Family;
use verbcore_core::qp::Access;
use verbcore_sim::allocate;
use world::{Outcome, Shortage, TICK, World};

const SECOND: Duration = Duration::from_secs(1);

/// It starts with its number, and the longest exceeds a channel's window.
fn message(number: usize) -> Vec<u8> {
    let length = [0, 10, 300, 2000][number % 4];
    (number as u32).to_be_bytes().into_iter().chain((0..length).map(|place| (number + place) as u8)).collect()
}

fn number_of(bytes: &[u8]) -> usize {
    let number = u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize;
    assert_eq!(bytes, message(number));
    number
}

fn crowd(seed: u64, peers: u32) {
    const TICKS: u32 = 1000;
    let mut world = World::new(seed, peers, 1);
    world.post.trouble = 15;
    // Half of the ranks start with small windows.
    world.grows_windows = true;
    (0..peers).step_by(2).for_each(|rank| world.restart(rank));
    // For each message: from whom, to whom, and how often the sender had restarted.
    let (mut sent, mut restarts) = (Vec::new(), vec![0; peers as usize]);
    for tick in 0..TICKS {
        for turn in tick * 8 * peers / TICKS..(tick + 1) * 8 * peers / TICKS {
            let [one, distance, choice] = [(); 3].map(|()| (world.sim.random() >> 32) as u32);
            let (one, other) = (one % peers, (one % peers + 1 + (distance % 6).pow(2)) % peers);
            if turn % 80 == 79 {
                world.restart(one);
                restarts[one as usize] += 1;
            }
            let pairs = [&[(one, other)][..], &[(other, one); 3], &[(one, other), (other, one)]];
            for &(from, to) in pairs[choice as usize % 3] {
                world.send(from, to, &message(sent.len()));
                sent.push((from, to, restarts[from as usize]));
            }
        }
        world.tick();
    }
    world.run_for(11 * SECOND);

    let mut latest = HashMap::new();
    for (from, to, bytes) in &world.received {
        let number = number_of(bytes);
        assert_eq!((*from, *to), (sent[number].0, sent[number].1));
        assert!(latest.insert(sent[number], number) < Some(number), "message {number} is repeated or late");
    }
    let received: HashSet<_> = world.received.iter().map(|(.., bytes)| number_of(bytes)).collect();
    let outcomes: HashMap<_, _> = world.outcomes.iter().map(|(bytes, outcome)| (number_of(bytes), *outcome)).collect();
    assert_eq!(outcomes.len(), world.outcomes.len(), "a message came back twice");
    let mut failed = 0;
    for (number, &(from, to, run)) in sent.iter().enumerate() {
        match outcomes.get(&number) {
            Some(Outcome::Delivered) => assert!(received.contains(&number), "message {number} was lost in silence"),
            Some(failure @ Outcome::Failed { may_have_arrived, .. }) => {
                failed += 1;
                assert!(*may_have_arrived || !received.contains(&number), "message {number} arrived after all");
                assert!(
                    restarts[from as usize] + restarts[to as usize] > 0,
                    "seed {seed}, {from} to {to}: {failure:?}"
                );
            }
            None => assert!(run < restarts[from as usize], "seed {seed}: message {number} never came back"),
        }
    }
    let (lost, crossed, restarts) = (world.post.lost, world.post.crossed, restarts.iter().sum::<u32>());
    println!("{peers} peers, {} messages, {failed} reported as failed", sent.len());
    println!("{restarts} restarts, {crossed} crossed calls, {lost} handshake messages lost");
    assert!(failed > 0 && lost > 0 && crossed > 0 && restarts > 0);

    (0..peers).for_each(|rank| world.stop(rank));
    assert_eq!(world.post.blocks, 0);
}

/// `PEERS` sets the size.
#[test]
fn a_crowd_connects_on_first_use_and_no_message_is_repeated_or_lost_in_silence() {
    let peers = std::env::var("PEERS").map_or(60, |peers| peers.parse().unwrap());
    (0..2).for_each(|seed| crowd(seed, peers));
}

#[test]
fn calls_at_once_make_one_connection_and_keep_the_order() {
    let mut world = World::new(1, 2, 1);
    (0..8).for_each(|number| world.send(number % 2, 1 - number % 2, &message(number as usize)));
    world.send(0, 1, &[]);
    world.run_for(SECOND);
    let from = |rank| world.received.iter().filter(move |(from, ..)| *from == rank).map(|(.., bytes)| bytes.clone());
    assert!(from(0).eq([0, 2, 4, 6].map(message).into_iter().chain([vec![]])) && from(1).eq([1, 3, 5, 7].map(message)));
    assert!(world.outcomes.len() == 9 && world.outcomes.iter().all(|(_, outcome)| *outcome == Outcome::Delivered));
    assert_eq!((world.post.crossed, world.post.offers.len(), world.post.offers[0].0, world.post.blocks), (1, 1, 0, 2));
}

#[test]
fn the_next_pair_of_gids_gets_a_new_queue_pair() {
    let mut world = World::new(1, 2, 1);
    let [caller, listener] = [0, 1].map(|rank| world.ranks[rank].hosts[0]);
    world.sim.cut(listener, caller);
    world.send(0, 1, b"through");
    world.run_for(2 * SECOND + 2 * TICK);
    assert_eq!(world.received, []);
    world.sim.heal();
    world.run_for(SECOND);

    let [(_, first), (_, second)] = world.post.offers[..] else { panic!("{:?}", world.post.offers) };
    let device = world.sim.device(caller);
    assert!(device.query_qp(first).is_err());
    assert_eq!(device.query_qp(second).unwrap().settings.path.source, caller.gid(Family::Ipv6));
    assert_eq!(world.outcomes, [(b"through".to_vec(), Outcome::Delivered)]);
}

/// Two growing nodes that have connected, and passed one short message.
fn growing_pair() -> World {
    let mut world = World::new(1, 2, 1);
    world.grows_windows = true;
    (0..2).for_each(|rank| world.restart(rank));
    world.send(0, 1, b"short");
    world.run_for(3 * SECOND);
    assert_eq!((world.outcomes.len(), world.post.blocks), (1, 2));
    world
}

/// Sends a message that exceeds the window, and returns how many blocks the nodes then hold.
#[track_caller]
fn blocks_after_a_long_message(world: &mut World) -> i32 {
    world.send(0, 1, &message(3));
    world.run_for(2 * SECOND);
    assert_eq!(world.outcomes.pop(), Some((message(3), Outcome::Delivered)));
    assert_eq!(world.received.pop(), Some((0, 1, message(3))));
    world.post.blocks
}

#[test]
fn windows_grow_when_there_is_memory_and_all_of_it_comes_back() {
    for shortage in [Shortage::Nothing, Shortage::TooLittle] {
        let mut world = growing_pair();
        for most in 2..=4 {
            world.post.shortage = Some((most, shortage));
            assert_eq!(blocks_after_a_long_message(&mut world), most, "{shortage:?}");
        }
        (0..2).for_each(|rank| world.stop(rank));
        assert_eq!(world.post.blocks, 0);
    }
}

#[test]
fn a_node_carries_on_if_its_device_refuses_the_second_block() {
    let mut world = growing_pair();
    let device = world.sim.device(world.ranks[1].hosts[0]);
    let pd = device.create_pd().unwrap();
    assert!((0..10_000).any(|_| device.register(pd, allocate(&[0]), Access::empty()).is_err()));
    assert_eq!(blocks_after_a_long_message(&mut world), 3);
}

#[test]
fn a_suspected_peer_stays_if_it_lives_and_goes_within_a_second_if_not() {
    let mut world = growing_pair();
    world.suspect(0, 1);
    world.run_for(SECOND);
    assert_eq!(world.post.blocks, 2);
    world.stop(1);
    world.suspect(0, 1);
    world.run_for(SECOND * 7 / 10);
    assert_eq!(world.post.blocks, 0);
}

#[test]
fn keep_alives_that_pass_only_one_way_do_not_make_a_connection() {
    let mut world = World::new(1, 2, 1);
    world.channel.direct = false;
    (0..2).for_each(|rank| world.restart(rank));
    world.sim.cut(world.ranks[1].hosts[0], world.ranks[0].hosts[0]);
    (0..2).for_each(|rank| world.send(rank, 1 - rank, b"waits"));
    world.run_for(2 * SECOND + 2 * TICK);
    world.sim.heal();
    world.run_for(SECOND);
    assert_eq!(world.outcomes, vec![(b"waits".to_vec(), Outcome::Delivered); 2]);
}

#[test]
fn a_node_on_two_devices_finds_the_only_cable_that_works() {
    for cable in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut world = World::new(1, 2, 2);
        for (near, far) in [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().filter(|other| *other != cable) {
            world.sim.cut(world.ranks[0].hosts[near], world.ranks[1].hosts[far]);
        }
        world.send(0, 1, b"through");
        world.run_for(10 * SECOND);
        assert_eq!(world.outcomes, [(b"through".to_vec(), Outcome::Delivered)], "{cable:?}");
    }
}

#[test]
fn a_node_makes_nothing_on_a_device_that_no_peer_needs() {
    let mut world = World::new(1, 2, 3);
    let in_use = |world: &World| (0..3).filter(|device| world.node(0).domain(*device).is_some()).count();
    assert_eq!(in_use(&world), 0);
    world.send(0, 1, b"through");
    world.run_for(SECOND);
    assert_eq!((in_use(&world), &world.outcomes[0].1), (1, &Outcome::Delivered));
}

#[test]
fn a_failure_says_whether_the_message_may_have_arrived() {
    let mut world = World::new(1, 3, 1);
    world.sim.cut(world.ranks[0].hosts[0], world.ranks[2].hosts[0]);
    world.send(0, 1, b"first");
    world.send(0, 2, b"cut off");
    world.run_for(SECOND);
    world.stop(1);
    world.send(0, 1, &message(3));
    world.send(0, 1, b"behind");
    world.run_for(9 * SECOND);
    let failed = |reason, may_have_arrived| Outcome::Failed { reason, may_have_arrived };
    let expected = [
        (b"first".to_vec(), Outcome::Delivered),
        (message(3), failed(Reason::Broken, true)),
        (b"behind".to_vec(), failed(Reason::Broken, false)),
        (b"cut off".to_vec(), failed(Reason::NoTraffic, false)),
    ];
    assert_eq!((world.outcomes, world.post.blocks), (expected.to_vec(), 0));
}
