//! The command on emulated Macs.

use std::io::{Seek, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use verbcore_emulator::{Profile, World};

use crate::support::{Ended, Running, isolated, run, verbcore};

fn on_mac(world: &World, mac: usize, mut command: Command) -> Command {
    command.env("VERBCORE_THUNDERBOLT_LIBRARY", world.library(mac)).env("VERBCORE_DEVICE", "auto");
    command.env("VERBCORE_TIMEOUT", "60");
    command
}

/// Starts the listening side on Mac 0, and returns the command for the other.
fn listen(world: &World, arguments: &str) -> (Running, Command) {
    let (listener, address) =
        Running::listening(&mut on_mac(world, 0, verbcore(&format!("{arguments} --listen 127.0.0.1:0"))));
    (listener, on_mac(world, 1, verbcore(&format!("{arguments} --connect {address}"))))
}

fn on_both(world: &World, arguments: &str) -> [Ended; 2] {
    let (listener, mut caller) = listen(world, arguments);
    [run(&mut caller), listener.finish()]
}

#[test]
fn the_conformance_suite_passes_as_two_processes_which_leave_nothing_behind() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.cables()[0].ends[1].move_gid(1, 2);
        for end in on_both(&world, "conformance") {
            assert!(end.status == Some(0) && end.stdout.contains("\n32 passed, 0 failed, "), "{profile:?}: {end:?}");
            assert!(end.stderr.contains("using the RDMA device rdma_en2"), "{end:?}");
        }
        let usage = world.cables()[0].ends.each_ref().map(|end| end.usage());
        assert_eq!(usage.map(|left| left.domains + left.regions + left.cqs + left.qps), [0; 2]);
    }
}

#[test]
fn devices_and_doctor_show_each_port_and_its_trouble() {
    let mut world = World::mesh(Profile::MacOs27, 2);
    world.add_port(0);
    let port = &world.cables()[0].ends[0];
    let says = |arguments, words: &[&str]| {
        let end = run(&mut on_mac(&world, 0, verbcore(arguments)));
        assert!(words.iter().all(|words| end.stdout.contains(words) || end.stderr.contains(words)), "{end:?}");
    };
    port.move_gid(1, 2);
    says(
        "devices",
        &["rdma_en2 port 1: thunderbolt, active, 80 Gb/s", "2  192.168.1.1", "rdma_en3 port 1: thunderbolt, down"],
    );
    says("doctor", &["local  rdma_en2 port 1, GID index 2", "the port has no link"]);
    port.remove_addresses();
    says("doctor", &["sudo ifconfig en2 inet"]);
    world.cables()[0].pull();
    says("doctor", &["cable is unplugged", "local  soft"]);
    world.set_status(0, "disabled");
    says("doctor", &["`rdma_ctl enable`", "local  soft"]);
}

#[test]
fn bench_sweeps_sends_and_refuses_the_other_operations() {
    for profile in Profile::ALL {
        let world = World::mesh(profile, 2);
        world.reorder_completions();
        for end in on_both(&world, "bench --json --seconds 0.01") {
            let cases: Vec<_> =
                end.results().iter().map(|it| format!("{} {} {}", it["device"], it["op"], it["size"])).collect();
            assert_eq!(cases, [r#""rdma_en2" "send" 64"#, r#""rdma_en2" "send" 1048576"#]);
            assert_eq!(end.stderr.contains("used large frames of 128 KiB"), profile == Profile::MacOs26_3, "{end:?}");
        }
    }
    let world = World::mesh(Profile::MacOs26_3, 2);
    for size in ["0", "1", "3000001"] {
        _ = on_both(&world, &format!("bench --json --seconds 0.01 --size {size}")).map(|end| end.results());
    }
    on_both(&world, "bench --op write").iter().for_each(|end| end.assert_failed(1, "has only SEND"));
    let alone = run(&mut on_mac(&world, 0, verbcore("bench --json --op send --seconds 0.01")));
    assert!(alone.results()[0]["device"] == "soft" && alone.stderr.contains("on the same Mac"), "{alone:?}");
}

#[test]
fn pipe_moves_a_file_in_large_frames_where_they_work() {
    let bytes: Vec<u8> = (0..20_000_001).map(|place| (place % 251) as u8).collect();
    for profile in Profile::ALL {
        let (world, mut file, mut arrived) = (World::mesh(profile, 2), tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
        let (mut listener, mut caller) = listen(&world, "pipe");
        let caller = Running::start(caller.stdin(file));
        std::io::copy(&mut listener.child.stdout.take().unwrap(), &mut arrived).unwrap();
        let ends = [listener.finish(), caller.finish()];
        assert!(arrived == bytes && ends.iter().all(|end| end.status == Some(0)), "{ends:?}");
        assert_eq!(world.cables()[0].ends[0].usage().large_messages > 50, profile == Profile::MacOs26_3);
    }
}

#[test]
fn a_group_moves_most_of_an_all_reduce_in_large_frames() {
    let world = World::mesh(Profile::MacOs26_3, 3);
    let address = free_address();
    let start = |rank: usize| {
        let mut command = on_mac(&world, rank, verbcore("group --size 24MiB --seconds 0.001 --json"));
        command.envs([("RANK", &rank.to_string()[..]), ("WORLD_SIZE", "3"), ("VERBCORE_COORDINATOR", &address)]);
        Running::start(&mut command)
    };
    assert_eq!([0, 1, 2].map(start).map(Running::finish)[0].results()[0]["ranks"], 3);
    // It runs at least three times, and each cable carries 16 MiB each way, which would fill 128 frames.
    let counts: Vec<_> =
        world.cables().iter().flat_map(|cable| &cable.ends).map(|end| end.usage().large_messages).collect();
    assert!(counts.iter().all(|count| *count > 3 * 100), "{counts:?}");
}

#[test]
fn a_peer_that_is_killed_is_noticed_although_the_driver_says_nothing() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    let (mut listener, mut caller) = listen(&world, "pipe");
    let mut caller = Running::start(caller.stdin(Stdio::piped()));
    _ = (listener.skip_past("using "), caller.skip_past("using "));
    drop(caller);
    listener.finish().assert_failed(1, "process has ended");
}

/// No library can prevent this crash in a program that is posting. Its peer must still end.
#[test]
fn a_cable_that_is_pulled_under_load_ends_both_sides() {
    for crashes in [false, true] {
        let world = World::mesh(Profile::MacOs26_3, 2);
        crashes.then(|| world.crash_on_post_after_pull());
        let (listener, mut caller) = listen(&world, "bench --mode bandwidth --seconds 100");
        let (caller, start) = (Running::start(&mut caller), std::time::Instant::now());
        while world.cables()[0].ends[0].usage().large_messages < 10 {
            assert!(start.elapsed().as_secs() < 60, "nothing moves");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        world.cables()[0].pull();
        for end in [listener.finish(), caller.finish()] {
            let was_told = end.status == Some(1) && (crashes || end.stderr.contains("cable is unplugged"));
            assert!(was_told || (crashes && end.status.is_none()), "{end:?}");
        }
    }
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn report(world: &World) -> [Ended; 2] {
    let address = free_address();
    let start = |(mac, side)| {
        let script =
            isolated(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/thunderbolt/report"), &format!("{side} {address}"));
        Running::start(on_mac(world, mac, script).env("VERBCORE", env!("CARGO_BIN_EXE_verbcore")))
    };
    [(0, "--listen"), (1, "--connect")].map(start).map(Running::finish)
}

#[test]
fn the_report_passes_on_a_good_cable_and_fails_without_one() {
    let world = World::mesh(Profile::MacOs26_3, 2);
    for end in report(&world) {
        let parts =
            ["192.168.1.", " passed, 0 failed", "used large frames", "$ verbcore group", "Result: passed\n```\n"];
        assert!(end.status == Some(0) && parts.iter().all(|part| end.stdout.contains(part)), "{end:?}");
    }
    world.cables()[0].pull();
    for end in report(&world) {
        let parts = ["cable is unplugged", "did not use large frames", "Result: FAILED; "];
        assert!(end.status == Some(1) && parts.iter().all(|part| end.stdout.contains(part)), "{end:?}");
    }
}
