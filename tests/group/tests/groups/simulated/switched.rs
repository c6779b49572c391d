//! Links that are made on demand, and operations whose number of steps is logarithmic.

use std::time::Duration;

use verbcore::group::router::WORLD;
use verbcore_core::channel::ChannelOptions;
use verbcore_core::group::{DataType, MAX_RANKS, Operation, Reduction, SCRATCH_SIZE, Topology};
use verbcore_group_tests::Case;
use verbcore_sim::Faults;

use super::faults::MOMENT;
use super::schedules::pass_all;
use super::world::{Setup, World};

const SUM: Operation = Operation::AllReduce(Reduction::Sum);
/// What a packet takes. It is far more than a simulated rank's turn.
const HOP: Duration = Duration::from_micros(200);

fn most_links(world: &mut World) -> usize {
    world.ranks.iter_mut().map(|rank| rank.group.links().links_mut().count()).max().unwrap()
}

/// How many packets' times pass until every rank has its result.
fn steps(world: &mut World, case: Case) -> u128 {
    let start = world.sim.now();
    world.call_all(case);
    world.pass();
    world.sim.now().since(start).as_nanos() / HOP.as_nanos()
}

fn timed_world(size: usize, topology: Topology) -> World {
    let mut channel = ChannelOptions::new(1024, 2);
    channel.direct = false;
    let mut world = World::new(Setup { channel, scratch: SCRATCH_SIZE, ..Setup::new(size, topology) });
    let mut faults = Faults::NONE;
    (faults.latency, world.has_jitter) = (HOP, false);
    world.sim.set_faults(faults);
    world
}

#[test]
fn at_1024_ranks_a_small_operation_takes_about_10_steps_over_19_links() {
    let mut world = timed_world(MAX_RANKS, Topology::Switched);
    assert_eq!(most_links(&mut world), 2);
    let first = steps(&mut world, Case::new(Operation::Barrier, DataType::U8, 0));
    assert_eq!(most_links(&mut world), 19);
    let later = [
        (Operation::Barrier, 0),
        (SUM, 4),
        (Operation::Broadcast { root: 700 }, 4),
        (Operation::AllGather, 1),
        (Operation::ReduceScatter(Reduction::Max), 1),
    ];
    let later = later.map(|(operation, count)| steps(&mut world, Case::new(operation, DataType::U8, count)));
    println!("steps: {first} while the links are made, and then {later:?}");
    assert!(first <= 60 && later.iter().all(|steps| (10..=12).contains(steps)), "{first}, and then {later:?}");
    assert_eq!(most_links(&mut world), 19);
}

#[test]
fn a_ring_of_cables_takes_a_step_for_each_rank() {
    let mut world = timed_world(64, Topology::Ring);
    assert!(steps(&mut world, Case::new(SUM, DataType::U8, 4)) >= 2 * 63);
}

#[test]
fn every_size_up_to_two_powers_of_two() {
    for size in 3..=12 {
        let mut world = World::new(Setup { scratch: 5 << 14, ..Setup::new(size, Topology::Switched) });
        pass_all(&mut world, [DataType::F16, DataType::Complex64, DataType::I8][size % 3], 1 + size % 4);
    }
}

#[test]
fn a_large_all_to_all_v_is_forwarded_over_few_links() {
    let mut world = timed_world(70, Topology::Switched);
    world.call_all(Case::new(Operation::AllToAllV, DataType::I16, 9));
    world.pass();
    assert!(most_links(&mut world) <= 14);
}

/// Rank 0 reaches rank 3 through rank 2, and is answered through rank 1. The barrier that ends the all-to-all-v must
/// not overtake its block on the link that a send makes meanwhile.
#[test]
fn an_all_to_all_v_keeps_its_order_while_a_link_is_made() {
    let mut channel = ChannelOptions::new(128, 32);
    channel.direct = false;
    let mut world = World::new(Setup { channel, ..Setup::new(65, Topology::Switched) });
    let whole: Vec<_> = (0..65).map(|rank| (rank, WORLD)).collect();
    let part = world.split(&[0, 3, 1, 2].into_iter().chain(4..65).collect::<Vec<_>>());
    let exchange = Case::new(Operation::AllToAllV, DataType::U8, 3);
    let run_without = |world: &mut World, stopped: usize| {
        world.ranks[stopped].is_stopped = true;
        world.run(MOMENT, |_| false);
        world.ranks[stopped].is_stopped = false;
    };
    (1..65).for_each(|place| world.start(&part, place, exchange));
    world.run(MOMENT, |_| false);
    world.start(&whole, 0, Case::new(Operation::Send { to: 3 }, DataType::U8, 1));
    run_without(&mut world, 1);
    world.start(&part, 0, exchange);
    world.with_group(0, |group, site| group.advance(site, None));
    run_without(&mut world, 2);
    world.start(&whole, 3, Case::new(Operation::Receive { from: 0 }, DataType::U8, 1));
    world.pass();
}

#[test]
fn a_rank_may_leave_as_soon_as_its_first_operation_has_ended() {
    for (operation, seed) in [Operation::Barrier, SUM, Operation::AllToAllV].into_iter().zip(1..) {
        let mut world = World::new(Setup { seed, ..Setup::new(13, Topology::Switched) });
        world.call_all(Case::new(operation, DataType::U8, 3));
        let mut staying: Vec<_> = (0..13).collect();
        while !staying.is_empty() {
            assert!(world.run(MOMENT, |world| staying.iter().any(|rank| !world.ranks[*rank].outputs.is_empty())));
            let done: Vec<_> = staying.extract_if(.., |rank| !world.ranks[*rank].outputs.is_empty()).collect();
            done.into_iter().for_each(|rank| world.with_group(rank, |group, site| group.leave(site)));
        }
        assert!(world.run(MOMENT, |world| world.ranks.iter().all(|rank| rank.group.is_closed())));
        assert!(world.ranks.iter().all(|rank| rank.group.fault().is_none()));
        world.pass();
    }
}
