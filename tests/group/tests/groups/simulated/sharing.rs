//! Several operations and groups at once on one set of links, and ranks that forward for others.

use verbcore::group::router::WORLD;
use verbcore_core::group::{Cause, DataType, Operation, Reduction, Topology};
use verbcore_group_tests::{Case, collectives};

use super::faults::{MOMENT, faults};
use super::world::{Setup, World};

/// Each rank starts the calls of its groups in an order of its own, and some only after a while.
#[test]
fn overlapping_groups_and_sends_run_at_once_in_any_order() {
    for (setup, seed) in Setup::each_hosted(&[3, 6, 11]).into_iter().flat_map(|it| (0..2).map(move |seed| (it, seed))) {
        let cables = if setup.topology == Topology::Ring { 1 + seed as usize % 2 } else { 1 };
        let mut world = World::new(Setup { seed, cables, scratch: 320, ..setup });
        let mut parts = vec![(0..setup.size).map(|rank| (rank, WORLD)).collect::<Vec<_>>()];
        for _ in 0..3 {
            let mut ranks: Vec<_> = (0..setup.size).collect();
            ranks.sort_by_cached_key(|_| world.sim.random());
            ranks.truncate(2 + world.sim.random() as usize % (setup.size - 1));
            parts.push(world.split(&ranks));
        }
        // The calls of one queue keep their order.
        let mut queues = Vec::new();
        for part in &parts {
            let (all, mut random) = (collectives(part.len()), || world.sim.random() as usize);
            let case = |_| Case::new(all[random() % all.len()], DataType::I32, (random() % 300) >> (random() % 6));
            let cases: Vec<_> = (0..5).map(case).collect();
            queues.extend((0..part.len()).map(|place| (part, place, cases.clone())));
            let (from, count) = (random() % part.len(), random() % 1000);
            let to = (from + 1 + random() % (part.len() - 1)) % part.len();
            for (place, operation) in [(from, Operation::Send { to }), (to, Operation::Receive { from })] {
                queues.push((part, place, [count, 3].map(|count| Case::new(operation, DataType::I16, count)).into()));
            }
        }
        while !queues.is_empty() {
            let at = world.sim.random() as usize % queues.len();
            let (part, place, cases) = &mut queues[at];
            world.start(part, *place, cases.remove(0));
            queues.retain(|(.., cases)| !cases.is_empty());
            if world.sim.random().is_multiple_of(16) {
                world.run(MOMENT / 30, |_| false);
            }
        }
        world.pass();
    }
}

#[test]
fn a_rank_that_is_late_is_sent_no_more_than_a_window() {
    for setup in Setup::each_hosted(&[6]) {
        let (mut world, count) = (World::new(setup), 100_000);
        world.call(0, Case::new(Operation::Send { to: 1 }, DataType::U8, count));
        world.run(MOMENT, |_| false);
        assert!(world.bytes[0] < count / 4, "{:?} in {setup:?}", world.bytes);
        world.call(1, Case::new(Operation::Receive { from: 0 }, DataType::U8, count));
        world.pass();
    }
}

#[test]
fn a_group_that_a_rank_has_closed_names_it_and_others_go_on_until_then() {
    for setup in Setup::each_hosted(&[5]) {
        let (mut world, sum) = (World::new(setup), Case::new(Operation::AllReduce(Reduction::Sum), DataType::I32, 9));
        let part = world.split(&[4, 1, 2]);
        world.with_group(4, |group, site| assert!(!group.router().close(site, part[0].1)));
        world.call_all(sum);
        world.pass();
        (1..3).for_each(|place| world.start(&part, place, sum));
        assert!(faults(&mut world, MOMENT, None).iter().all(|fault| fault.cause == Cause::Left { peer: 4 }));
    }
}

#[test]
fn a_send_names_the_rank_that_has_left_instead_of_forwarding_it() {
    // The ring passes the ranks 0, 2, 4, 1 and 3.
    for gone in [2, 4] {
        let mut world = World::new(Setup::new(5, Topology::Ring));
        world.with_group(gone, |group, site| group.leave(site));
        assert!(world.run(MOMENT, |world| world.ranks[gone].group.is_closed()));
        world.call(0, Case::new(Operation::Send { to: 4 }, DataType::U8, 9));
        world.finish();
        assert_eq!(world.ranks[0].group.fault().unwrap().cause, Cause::Left { peer: gone });
    }
}

/// On a ring of an even size, rank 1 is opposite rank 0. Its receive has begun when these ranks leave.
fn send_after_leaving(size: usize, gone: &[usize], count: usize) -> World {
    let mut world = World::new(Setup::new(size, Topology::Ring));
    world.call(1, Case::new(Operation::Receive { from: 0 }, DataType::U8, count));
    world.run(MOMENT, |_| false);
    gone.iter().for_each(|rank| world.with_group(*rank, |group, site| group.leave(site)));
    // A simulated rank that is in a call answers only at its next keep-alive.
    assert!(world.run(10 * MOMENT, |world| gone.iter().all(|rank| world.ranks[*rank].group.is_closed())));
    world.call(0, Case::new(Operation::Send { to: 1 }, DataType::U8, count));
    world.finish();
    world
}

/// The bytes pass ranks 2, 4 and 6, and the credits 3, 5 and 7.
#[test]
fn a_send_fails_if_it_needs_credits_that_a_rank_has_left_instead_of_forwarding() {
    const WINDOW: usize = 8 * 256;
    send_after_leaving(8, &[5], WINDOW).pass();
    let mut world = send_after_leaving(8, &[5], WINDOW + 1);
    assert!(faults(&mut world, MOMENT, Some(5)).iter().all(|fault| fault.cause == Cause::Left { peer: 5 }));
}

/// No link is left that could bring it the sender's fault.
#[test]
fn a_receive_fails_when_both_neighbours_have_left() {
    let world = send_after_leaving(4, &[2, 3], 9);
    assert!(world.ranks[..2].iter().all(|rank| rank.group.fault().unwrap().cause == Cause::Left { peer: 2 }));
}

#[test]
fn a_mismatch_in_a_small_group_names_ranks_of_the_whole() {
    let mut world = World::new(Setup::new(5, Topology::Ring));
    let part = world.split(&[3, 4]);
    (0..2).for_each(|place| world.start(&part, place, Case::new(Operation::AllGather, DataType::U8, 1 + place)));
    for fault in faults(&mut world, MOMENT, None) {
        assert!(matches!(fault.cause, Cause::Mismatch { peer, .. } if peer + fault.rank == 7 && peer > 2), "{fault}");
    }
}
