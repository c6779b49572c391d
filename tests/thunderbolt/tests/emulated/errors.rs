//! Each reason why Thunderbolt cannot be used has its own words, and its cure.

use verbcore::{Context, Device, Error, Missing, Options, survey};
use verbcore_emulator::{Profile, World};

use crate::support::*;

fn named(world: &World, mac: usize) -> Options {
    let mut options = on_mac(world, mac);
    options.device = "rdma_en2".parse().unwrap();
    options
}

#[track_caller]
fn assert_missing(options: &Options, expected: Missing, words: &str) {
    let outcome = Context::open(options);
    assert!(matches!(outcome, Err(Error::Unavailable { missing, .. }) if missing == expected), "{outcome:?}");
    assert_says(outcome, words);
}

/// Apple's own path is tried, which only macOS 26.2 and later have.
#[test]
#[cfg(target_os = "linux")]
fn a_system_without_the_library_starts_and_is_told_to_update() {
    let mut options = Options::default();
    (options.thunderbolt_library, options.device) =
        (Some("/usr/lib/librdma.dylib".into()), "rdma_en2".parse().unwrap());
    assert_missing(&options, Missing::Library, "update to macOS 26.2 or later");
    options.thunderbolt_library = Some("libc.so.6".into());
    assert_missing(&options, Missing::Library, "it has no ibv_");
}

#[test]
fn off_unsupported_and_unknown_are_told_apart() {
    let world = World::new(Profile::MacOs26_3, 3);
    world.set_status(0, "disabled");
    world.set_status(2, "usage: rdma_ctl");
    assert_missing(&named(&world, 0), Missing::Switch, "in Recovery, run `rdma_ctl enable`");
    assert_missing(&named(&world, 1), Missing::Hardware, "it needs Thunderbolt 5");
    assert_missing(&named(&world, 2), Missing::Device, "unless `rdma_ctl status` says enabled");
}

#[test]
fn macs_with_no_device_fall_back_to_the_software_device_and_say_why() {
    let world = World::new(Profile::MacOs26_2, 2);
    let found = survey(&on_mac(&world, 0)).unwrap();
    assert!(matches!(found.problems[..], [Error::Unavailable { missing: Missing::Hardware, .. }]));
    let pair = connect(&world, [0, 1]);
    let description = pair[1].context().description();
    assert!(description.contains("software device") && description.contains("no port for it"), "{description}");
    exchange(&pair, &[5000]);
}

#[test]
fn a_wrong_name_gets_the_right_ones() {
    let world = World::mesh(Profile::MacOs27, 3);
    let mut options = on_mac(&world, 0);
    options.device = "rdma_en9".parse().unwrap();
    assert_missing(&options, Missing::Device, "choose one of rdma_en2, rdma_en3");
}

#[test]
fn an_unplugged_cable_is_named_and_takes_no_domain() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    world.cables()[0].pull();
    for outcome in try_connect(&named(&world, 0), &named(&world, 1)) {
        assert_says(outcome, "cable is unplugged");
    }
    let mut device = Context::open(&named(&world, 0)).unwrap();
    let pd = device.create_pd().unwrap();
    assert_says(device.register(pd, verbcore::allocate(1).unwrap(), verbcore::Access::LOCAL_WRITE), "unplugged");
    assert_eq!(world.cables()[0].ends[0].usage().domains, 0);
}

#[test]
fn a_port_that_is_only_in_the_bridge_is_named_with_its_cure_on_both_macs() {
    for (profile, bare) in Profile::ALL.into_iter().flat_map(|profile| [(profile, 0), (profile, 1)]) {
        let world = World::mesh(profile, 2);
        world.cables()[0].ends[bare].remove_addresses();
        for outcome in try_connect(&named(&world, 0), &named(&world, 1)) {
            assert_says(outcome, "no IPv4 address");
        }
        world.cables()[0].ends[1 - bare].remove_addresses();
        for outcome in try_connect(&named(&world, 0), &named(&world, 1)) {
            assert_says(outcome, "`sudo ifconfig en2 inet 192.168.100.1/30`");
        }
    }
}

#[test]
fn without_ipv4_a_link_local_address_is_tried_and_never_an_empty_gid() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.cables()[0].ends.iter().for_each(|end| end.set_gid(1, None));
        let outcomes = try_connect(&named(&world, 0), &named(&world, 1));
        if profile == Profile::MacOs26_2 {
            outcomes.into_iter().for_each(|outcome| assert_says(outcome, "no IPv4 address"));
        } else {
            exchange(&outcomes.map(Result::unwrap), &[5000]);
        }
    }
}

#[test]
fn two_processes_of_one_mac_use_the_software_device_or_are_told_to() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    assert!(connect(&world, [0, 0]).iter().all(|side| side.context().description().contains("on the same Mac")));
    assert!(try_connect(&named(&world, 0), &named(&world, 0)).iter().all(Result::is_err));
}

#[test]
fn the_limit_on_queue_pairs_is_named_and_clears_without_a_restart() {
    for (profile, limit) in [(Profile::MacOs26_3, 10), (Profile::MacOs27, 3)] {
        let world = World::mesh(profile, 2);
        let mut pairs: Vec<_> = (0..limit).map(|_| connect(&world, [0, 1])).collect();
        let usage = world.cables()[0].ends[0].usage();
        assert_eq!((usage.qps, usage.regions, usage.domains), (limit, limit, 1));
        // A caller that finds no room tries again until its timeout.
        let mut impatient = on_mac(&world, 1);
        impatient.timeout = std::time::Duration::from_secs(2);
        for outcome in try_connect(&on_mac(&world, 0), &impatient) {
            assert_says(outcome, &format!("the port's {limit} queue pairs"));
        }
        // No queue pair is left for large frames.
        exchange(&pairs[0], &[1 << 20; 3]);
        close(pairs.remove(1));
        exchange(&connect(&world, [0, 1]), &[5000]);
    }
}
