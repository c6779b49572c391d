//! Groups on emulated Macs. Dropping a world fails the test if any of Apple's rules was broken.

use std::net::{Ipv4Addr, UdpSocket};

use verbcore::group::{Cause, DataType, Launch, Operation, Reduction, Topology, Trouble};
use verbcore::{DeviceChoice, Group, Options};
use verbcore_emulator::{Profile, World};
use verbcore_group_tests::{Case, on_ranks, pass_every_collective};

use crate::endings::{cause_of, wait_for_a_slow_rank};
use crate::start::all_fail_with;

/// Rank N is on Mac N.
fn on(world: &World, has_file: bool) -> impl Fn(&mut Launch, &mut Options) + Sync {
    move |launch, options| {
        (options.device, options.thunderbolt_library) = (DeviceChoice::Auto, Some(world.library(launch.rank)));
        launch.devices = has_file.then(|| world.device_file().parse().unwrap());
    }
}

fn on_macs<T: Send>(world: &World, size: usize, has_file: bool, body: impl Fn(&mut Group) -> T + Sync) -> Vec<T> {
    let outcomes = on_ranks(size, on(world, has_file), |group| {
        let mut group = group.unwrap();
        assert!(group.description().contains("rdma_en"), "{}", group.description());
        body(&mut group)
    });
    for usage in world.cables().iter().flat_map(|cable| &cable.ends).map(|end| end.usage()) {
        assert_eq!((usage.early_sends, usage.qps, usage.cqs, usage.regions), (0, 0, 0, 0));
    }
    outcomes
}

/// In each profile: with a device file, and then with the cables to be found and completions reordered.
fn pass_in_each_profile(build: impl Fn(Profile) -> World, (size, topology, links): (usize, Topology, usize)) {
    for profile in Profile::ALL {
        let world = build(profile);
        for has_file in [true, false] {
            on_macs(&world, size, has_file, |group| {
                assert!(group.description().contains(&format!("in a {topology}, with {links} links")));
                assert!(!group.description().contains("not used"), "{}", group.description());
                pass_every_collective(group, &[0, 1, size - 1, 1021, 70_001]);
                let large = Case::new(Operation::AllReduce(Reduction::Sum), DataType::F32, (3 << 20) + 1);
                Case { is_in_place: has_file, ..large }.pass(group);
            });
            world.reorder_completions();
        }
        for end in world.cables().iter().flat_map(|cable| &cable.ends) {
            // Each of the two groups sent four probes.
            assert_eq!(end.usage().large_messages > 8, profile == Profile::MacOs26_3, "{profile:?}: {:?}", end.usage());
        }
    }
}

#[test]
fn three_macs_in_a_mesh_one_with_ipv4_in_slot_2_and_slot_1_empty() {
    let build = |profile| {
        let world = World::mesh(profile, 3);
        let ends = world.cables().iter().flat_map(|cable| &cable.ends);
        ends.filter(|end| end.mac == 2).for_each(|end| end.move_gid(1, 2));
        world
    };
    pass_in_each_profile(build, (3, Topology::Mesh, 2));
}

#[test]
fn four_macs_in_a_ring_with_two_cables_a_hop() {
    pass_in_each_profile(|profile| World::ring(profile, 4, 2), (4, Topology::Ring, 4));
}

#[test]
fn every_collective_on_2_5_and_8_macs() {
    let profile = Profile::MacOs27;
    let worlds = [(World::mesh(profile, 2), 2), (World::mesh(profile, 5), 5), (World::ring(profile, 5, 1), 5)];
    for (world, size) in worlds.into_iter().chain([(World::ring(profile, 8, 1), 8)]) {
        on_macs(&world, size, true, |group| {
            pass_every_collective(group, &[1, 9001]);
            // It takes no queue pair, of which this profile has three.
            let mut part = group.split(Some(group.rank() as u32 % 2), 0).unwrap().unwrap();
            let sum = Case::new(Operation::AllReduce(Reduction::Average), DataType::F16, 500_001);
            let waits = [sum.start(group), sum.start(&mut part)];
            pass_every_collective(&mut part, &[33]);
            waits.into_iter().for_each(|wait| wait());
        });
    }
}

#[test]
fn links_are_not_made_on_demand_over_cables() {
    let world = World::ring(Profile::MacOs27, 4, 1);
    all_fail_with(4, &["only where any two ranks can connect"], |launch, options| {
        on(&world, false)(launch, options);
        launch.topology = Some(Topology::Switched);
    });
}

#[test]
fn cables_are_found_when_addresses_do_not_tell_and_the_ring_is_out_of_order() {
    let mut world = World::new(Profile::MacOs26_3, 5);
    // The last leads to a Mac that is not in the group.
    for (one, other) in [(0, 2), (2, 1), (1, 3), (3, 0), (0, 4)] {
        world.add_cable(one, other);
    }
    world.add_port(1);
    for (number, end) in (1u32..).zip(world.cables().iter().flat_map(|cable| &cable.ends)) {
        let [high, low, ..] = number.wrapping_mul(0x9e37_79b9).to_be_bytes();
        end.set_gid(1, Some(Ipv4Addr::new(169, 254, high, low).into()));
    }
    let neighbours = on_macs(&world, 4, false, |group| {
        pass_every_collective(group, &[5001]);
        group.neighbours().collect::<Vec<_>>()
    });
    assert_eq!(neighbours, [[2, 3], [2, 3], [0, 1], [0, 1]]);
}

#[test]
fn a_pulled_cable_ends_every_rank_with_its_cause() {
    for profile in Profile::ALL {
        // The second cable between ranks 1 and 2, and then the only one.
        for (world, size, number) in [(World::ring(profile, 4, 2), 4, 3), (World::mesh(profile, 3), 3, 2)] {
            let cable = &world.cables()[number];
            let faults = on_macs(&world, size, profile != Profile::MacOs26_3, |group| {
                let mut data = vec![0f32; 1 << 18];
                if group.rank() == 0 {
                    group.all_reduce_in_place(&mut data, Reduction::Sum).unwrap();
                    cable.pull();
                }
                cause_of((0..1000).try_for_each(|_| group.all_reduce_in_place(&mut data, Reduction::Sum)))
            });
            let [one, other] = cable.ends.each_ref().map(|end| format!("{} of rank {}", end.device, end.mac));
            for (rank, cause, words) in faults {
                assert_eq!(cause_at(cause), (3 - rank, size - 3, Trouble::PortDown), "{words}");
                assert!(words.contains(&one) && words.contains(&other) && words.contains("cable"), "{words}");
            }
        }
    }
}

#[track_caller]
fn cause_at(cause: Cause) -> (usize, usize, Trouble) {
    let Cause::Link { peer, cable, trouble, .. } = cause else { panic!("{cause:?}") };
    (peer, cable, trouble)
}

#[test]
fn a_slow_mac_is_not_dead_and_the_others_do_not_spin() {
    on_macs(&World::mesh(Profile::MacOs27, 3), 3, true, wait_for_a_slow_rank);
}

#[test]
fn a_datagram_for_a_device_with_no_link_makes_no_rank_spin() {
    let world = World::ring(Profile::MacOs26_3, 4, 1);
    // A ring does not use the cells of ranks 0 and 2 for each other.
    let file = r#"[[null, "rdma_en2", "soft", "rdma_en3"], ["rdma_en2", null, "rdma_en3", null],
                   ["soft", "rdma_en2", null, "rdma_en3"], ["rdma_en3", null, "rdma_en2", null]]"#;
    let socket = || UdpSocket::bind("127.0.0.1:0").unwrap();
    let (stranger, address) = (socket(), socket().local_addr().unwrap());
    let prepare = |launch: &mut Launch, options: &mut Options| {
        on(&world, false)(launch, options);
        launch.devices = Some(file.parse().unwrap());
        options.address.set_port(if launch.rank == 0 { address.port() } else { 0 });
    };
    on_ranks(4, prepare, |group| {
        stranger.send_to(b"stray", address).unwrap();
        wait_for_a_slow_rank(&mut group.unwrap());
    });
}

#[test]
fn wrong_cabling_is_explained_on_every_rank() {
    let world = World::mesh(Profile::MacOs26_2, 3);
    let crossed = r#"[[null, "rdma_en3", "rdma_en2"], ["rdma_en2", null, "rdma_en3"], ["rdma_en2", "rdma_en3", null]]"#;
    all_fail_with(3, &["rdma_en3", "[0][1]", "[1][0]"], |launch, options| {
        on(&world, false)(launch, options);
        launch.devices = crossed.parse().ok();
    });
    world.cables()[2].pull();
    all_fail_with(3, &["rank 1 cannot use rdma_en3 in cell [1][2]", "cable"], on(&world, true));
    all_fail_with(3, &["no cable was found between rank 1 and rank 2"], on(&world, false));
}

#[test]
fn a_port_with_no_address_is_named_on_every_rank_whether_or_not_the_group_needs_it() {
    for has_file in [true, false] {
        let world = World::mesh(Profile::MacOs26_3, 3);
        world.cables()[2].ends[1].remove_addresses();
        all_fail_with(3, &["on rank 2, ", "sudo ifconfig en3"], on(&world, has_file));
    }
    let world = World::mesh(Profile::MacOs26_3, 4);
    world.cables()[1].ends[1].remove_addresses();
    for words in on_macs(&world, 4, false, |group| group.description().to_owned()) {
        assert!(
            ["in a ring", "rdma_en2 of rank 2", "sudo ifconfig en2"].iter().all(|it| words.contains(it)),
            "{words}"
        );
    }
}

#[test]
fn ranks_on_one_mac_use_the_software_device() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let prepare = |_: &mut Launch, options: &mut Options| {
        (options.device, options.thunderbolt_library) = (DeviceChoice::Auto, Some(world.library(0)));
    };
    on_ranks(3, prepare, |group| {
        let mut group = group.unwrap();
        assert!(group.description().contains("software device") && group.description().contains("one Mac"));
        pass_every_collective(&mut group, &[3]);
    });
}

#[test]
fn a_list_of_devices_limits_the_cables_that_are_used() {
    let mut world = World::new(Profile::MacOs26_3, 2);
    (0..3).for_each(|_| _ = world.add_cable(0, 1));
    let listed = |launch: &mut Launch, options: &mut Options| {
        on(&world, false)(launch, options);
        options.device = "EN3,rdma_en4:1".parse().unwrap();
    };
    for description in on_ranks(2, listed, |group| group.unwrap().description().to_owned()) {
        assert!(description.contains("with 2 links") && !description.contains("rdma_en2"), "{description}");
    }
}
