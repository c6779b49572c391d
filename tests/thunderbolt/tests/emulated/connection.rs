//! Connections between emulated Macs.

use std::time::Duration;

use verbcore::{Device, Error, Identity, Node};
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

#[test]
fn each_connect_reads_the_table_again_and_all_share_one_domain() {
    let world = World::mesh(Profile::MacOs26_2, 2);
    for round in 0..20 {
        for (host, end) in (1..).zip(&world.cables()[0].ends) {
            end.remove_addresses();
            end.set_gid(1 + usize::from(round + host) % 7, Some([169, 254, round, host].into()));
        }
        let pair = connect(&world, [0, 1]);
        exchange(&pair, &[5000]);
        close(pair);
    }
    assert_eq!(world.cables()[0].ends.each_ref().map(|end| end.usage().domains), [1; 2]);
}

#[test]
fn connections_come_and_go_while_another_on_the_same_port_streams() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let pair = connect(&world, [0, 1]);
    std::thread::scope(|scope| {
        let others = scope.spawn(|| (0..10).for_each(|_| close(connect(&world, [1, 0]))));
        while !others.is_finished() {
            exchange(&pair, &[30_000; 20]);
        }
    });
}

#[test]
fn a_wait_on_a_silent_peer_has_a_deadline_and_can_be_cancelled() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let [mut listener, caller] = connect(&world, [0, 1]);
    listener.set_timeout(Duration::from_millis(20));
    assert!(matches!(listener.receive(), Err(Error::Stalled { .. })));
    caller.canceller().cancel();
    assert!(matches!(caller.receive(), Err(Error::Cancelled)));
}

#[test]
fn a_node_reaches_each_mac_on_its_own_cable_in_large_frames() {
    let (world, message) = (World::mesh(Profile::MacOs26_3, 3), bytes(1, 1 << 20));
    let nodes = [0u32, 1, 2].map(|mac| Node::bind("127.0.0.1:0", mac.into(), &on_mac(&world, mac as usize)).unwrap());
    for cable in world.cables() {
        let [from, to] = cable.ends.each_ref().map(|end| end.mac);
        let [sender, receiver] = [from, to].map(|mac| Identity::from(mac as u32));
        nodes[from].add_peer(receiver, nodes[to].address()).unwrap();
        wait_until(|| {
            nodes[from].send(receiver, &message).unwrap();
            assert!(nodes[to].receive().unwrap() == (sender, message.clone()));
            cable.ends[1].usage().large_messages > 10
        });
    }
}
