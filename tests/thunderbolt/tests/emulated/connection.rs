//! Connections between emulated Macs.

use verbcore::Device;
use verbcore_emulator::{Profile, World};

use crate::support::*;

const MIXED: [usize; 12] = [0, 1, 4063, 4064, 4065, 1 << 20, 7, 65_520, 65_521, 32 << 10, (3 << 20) + 5, 2];

#[test]
fn messages_of_mixed_sizes_arrive_whole_with_reordered_completions() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.reorder_completions();
        let pair = connect(&world, [0, 1]);
        assert_eq!(pair[0].context().info().name.as_str(), "rdma_en2");
        exchange(&pair, &MIXED.repeat(3));
        close(pair);
        for usage in world.cables()[0].ends.iter().map(|end| end.usage()) {
            assert_eq!((usage.early_sends, usage.qps, usage.cqs, usage.regions), (0, 0, 0, 0), "{profile:?}");
        }
    }
}

#[test]
fn ipv4_in_slot_2_with_slot_1_empty_connects_each_pair_of_three_macs() {
    let world = World::mesh(Profile::MacOs26_2, 3);
    world.cables().iter().flat_map(|cable| &cable.ends).filter(|end| end.mac == 2).for_each(|end| end.move_gid(1, 2));
    for cable in world.cables() {
        let pair = connect(&world, cable.ends.each_ref().map(|end| end.mac));
        for (connection, end) in pair.iter().zip(&cable.ends) {
            assert_eq!(connection.context().info().name.as_str(), end.device);
        }
        exchange(&pair, &[5000]);
    }
}

#[test]
fn long_messages_use_large_frames_only_where_the_probes_arrive() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.reorder_completions();
        let pair = connect(&world, [0, 1]);
        let usage = || world.cables()[0].ends.each_ref().map(|end| end.usage());
        exchange(&pair, &[60_000; 8]);
        assert_eq!(usage().map(|usage| (usage.qps, usage.large_messages)), [(1, 0); 2]);
        // Four of them are the probes.
        wait_until(|| {
            exchange(&pair, &[2 << 20; 2]);
            usage().iter().all(|usage| match profile {
                Profile::MacOs26_2 => (usage.qps, usage.large_messages) == (2, 0),
                Profile::MacOs26_3 => usage.large_messages > 40,
                Profile::MacOs27 => (usage.qps, usage.large_messages) == (1, 0),
            })
        });
        close(pair);
        assert_eq!(usage().map(|usage| (usage.early_sends, usage.qps, usage.regions)), [(0, 0, 0); 2]);
    }
}

#[test]
fn a_pulled_cable_ends_both_sides_and_a_new_connection_works_once_it_is_back() {
    let world = World::mesh(Profile::MacOs27, 2);
    let (pair, cable) = (connect(&world, [0, 1]), &world.cables()[0]);
    cable.pull();
    pair.iter().for_each(|connection| assert_says(connection.receive(), "cable is unplugged"));
    drop(pair);
    wait_until(|| cable.ends.iter().all(|end| end.usage().qps == 0));
    cable.plug();
    exchange(&connect(&world, [0, 1]), &[5000]);
}
