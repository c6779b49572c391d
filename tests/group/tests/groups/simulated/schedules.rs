//! Every schedule gives the reference's bytes, however the completions fall.

use std::time::Duration;

use verbcore_core::channel::ChannelOptions;
use verbcore_core::group::{DataType, GroupError, Operation, Reduction, SCRATCH_SIZE, Shape, Team, Topology};
use verbcore_core::types::Transport;
use verbcore_group_tests::{Case, collectives};
use verbcore_sim::Faults;

use super::world::{Setup, World};

/// No rank waits for the others between calls, so the fast run ahead.
pub fn pass_all(world: &mut World, data_type: DataType, count: usize) {
    for operation in collectives(world.ranks.len()) {
        for is_in_place in [false, true] {
            world.call_all(Case { is_in_place, ..Case::new(operation, data_type, count) });
        }
    }
    world.pass();
}

#[test]
fn every_collective_in_every_shape_with_different_data_on_each_rank() {
    for setup in [Setup::each_hosted(&[1, 2, 3, 4, 5, 8]), Setup::each_team(&[1, 2, 3])].concat() {
        let mut world = World::new(setup);
        for count in [0, 1, setup.size - 1, 5, 67] {
            pass_all(&mut world, DataType::I32, count);
        }
    }
}

#[test]
fn every_root_of_a_reduce_a_gather_and_a_scatter() {
    for setup in [Setup::each_hosted(&[2, 3, 5, 8]), Setup::each_team(&[5])].concat() {
        let mut world = World::new(setup);
        for (root, count) in (0..setup.size).flat_map(|root| [(root, 1), (root, 333)]) {
            let reduce = Operation::Reduce { reduction: Reduction::ALL[root % 5], root };
            for operation in [reduce, Operation::Gather { root }, Operation::Scatter { root }] {
                world.call_all(Case { is_in_place: root % 2 == 1, ..Case::new(operation, DataType::F16, count) });
            }
        }
        // A reduce's results wait in two relays.
        world.call_all(Case::new(Operation::Reduce { reduction: Reduction::Sum, root: 1 }, DataType::Bf16, 3001));
        world.pass();
    }
}

#[test]
fn long_operations_read_the_callers_buffers() {
    const COUNT: usize = 300_001;
    for setup in Setup::each(&[2, 3]) {
        let channel = ChannelOptions::new(4096, 8);
        let mut world = World::new(Setup { channel, transport: Transport::Rc, scratch: SCRATCH_SIZE, ..setup });
        for (operation, is_in_place) in [
            (Operation::AllReduce(Reduction::Sum), true),
            (Operation::AllGatherV, false),
            (Operation::Broadcast { root: 1 }, true),
        ] {
            world.bytes = [0; 2];
            world.call_all(Case { is_in_place, ..Case::new(operation, DataType::I32, COUNT) });
            world.pass();
            assert!(world.bytes[1] > world.bytes[0] / 10 * 8, "{operation:?} in {setup:?}: {:?}", world.bytes);
        }
    }
}

#[test]
fn relays_are_not_reused_too_early_with_reordered_completions() {
    for (setup, seed) in Setup::each(&[2, 3, 4, 5]).into_iter().flat_map(|setup| [(setup, 2), (setup, 3)]) {
        // A block has 20 segments, and there are four relays.
        pass_all(&mut World::new(Setup { seed, scratch: 320, cables: seed as usize - 1, ..setup }), DataType::U64, 157);
    }
}

#[test]
fn a_result_in_place_does_not_replace_bytes_that_have_yet_to_leave() {
    for setup in Setup::each(&[2, 3, 4]) {
        // Each rank of a mesh gets all inputs, and each of those is many windows long.
        pass_all(&mut World::new(Setup { scratch: 5 << 16, ..setup }), DataType::I32, 1000);
    }
}

#[test]
fn lengths_around_a_frame_a_message_and_a_segment_against_all_cable_counts() {
    for cables in [1, 2, 3, 4, 8] {
        for setup in [Setup::new(2, Topology::Mesh), Setup::new(3, Topology::Ring)] {
            let mut world = World::new(Setup { cables, scratch: 5 * 1024, ..setup });
            for count in [1, 64, 65, 95, 96, 97, 240, 301, 1023, 1024, 1025, 2049, 6147] {
                world.call(0, Case::new(Operation::Send { to: 1 }, DataType::U8, count));
                world.call(1, Case::new(Operation::Receive { from: 0 }, DataType::U8, count));
                for operation in [Operation::AllReduce(Reduction::Sum), Operation::AllGather, Operation::AllToAll] {
                    world.call_all(Case::new(operation, DataType::U8, count));
                }
                world.pass();
            }
        }
    }
}

#[test]
fn sends_of_mixed_sizes_between_any_two_ranks_need_no_barrier_between_them() {
    for setup in Setup::each_hosted(&[2, 7]) {
        let mut world = World::new(Setup { cables: if setup.topology == Topology::Switched { 1 } else { 2 }, ..setup });
        for _ in 0..300 {
            let from = world.sim.random() as usize % setup.size;
            let to = (from + 1 + world.sim.random() as usize % (setup.size - 1)) % setup.size;
            let count = (world.sim.random() % 2000) as usize >> (world.sim.random() % 12);
            world.call(from, Case::new(Operation::Send { to }, DataType::I16, count));
            world.call(to, Case::new(Operation::Receive { from }, DataType::I16, count));
        }
        world.pass();
    }
}

#[test]
fn rc_carries_a_group_over_a_bad_network() {
    for setup in Setup::each(&[4]) {
        let mut world = World::new(Setup { transport: Transport::Rc, cables: 2, ..setup });
        let mut faults = Faults::NONE;
        (faults.loss, faults.duplication, faults.reordering) = (0.02, 0.02, 0.05);
        world.sim.set_faults(faults);
        pass_all(&mut world, DataType::F32, 131);
    }
}

#[test]
fn no_rank_passes_a_barrier_before_the_last_has_come() {
    for setup in Setup::each_hosted(&[2, 3, 6]) {
        let (mut world, barrier) = (World::new(setup), Case::new(Operation::Barrier, DataType::U8, 0));
        for last in 0..setup.size {
            (0..setup.size).filter(|rank| *rank != last).for_each(|rank| world.call(rank, barrier));
            assert!(!world.run(Duration::from_secs(1), |it| it.ranks.iter().any(|rank| !rank.outputs.is_empty())));
            world.call(last, barrier);
            world.pass();
        }
    }
}

#[test]
fn impossible_shapes_and_parts_are_refused() {
    for shape in [Shape::mesh(0, 0), Shape::mesh(2, 2), Shape::mesh(0, 1025), Shape::ring(0, [0, 1, 1])] {
        assert!(matches!(shape, Err(GroupError::Misuse(_))), "{shape:?}");
    }
    assert!(Shape::ring(0, [0, 1, 3]).is_err());
    assert_eq!(Shape::ring(3, [0, 3, 1, 2]).unwrap().neighbours().collect::<Vec<_>>(), [0, 1]);
    let group =
        |size, scratch| Team::new(Shape::mesh(0, size).unwrap(), Vec::new(), Vec::new(), vec![0; scratch]).is_ok();
    assert_eq!([group(1, 320), group(1, 319), group(1, 0), group(2, 320)], [true, false, false, false]);
}
