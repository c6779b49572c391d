//! Which of several devices is used.

use std::time::Duration;

use verbcore::channel::Buffer;
use verbcore::{Connection, Context, Device, Error, Listener, Node, Options, Peer, allocate, survey};
use verbcore_emulator::{Profile, World};

use crate::support::*;

/// Two Macs, joined by `rdma_en2`, `rdma_en3` and so on. All else being equal, the first is the best.
fn with_cables(cables: usize) -> World {
    let mut world = World::new(Profile::MacOs26_3, 2);
    (0..cables).for_each(|_| _ = world.add_cable(0, 1));
    world
}

fn naming(world: &World, mac: usize, device: &str) -> Options {
    let mut options = on_mac(world, mac);
    options.device = device.parse().unwrap();
    options
}

fn name(context: &Context) -> String {
    context.info().name.to_string()
}

fn names(pair: &[Connection; 2]) -> [String; 2] {
    pair.each_ref().map(|connection| name(connection.context()))
}

fn device_between_nodes(options: [Options; 2]) -> String {
    let nodes = [0u32, 1].map(|mac| Node::bind("127.0.0.1:0", mac.into(), &options[mac as usize]).unwrap());
    nodes[0].add_peer(1.into(), nodes[1].address()).unwrap();
    name(nodes[0].connect(1.into()).unwrap())
}

#[test]
fn auto_takes_the_faster_cable_everywhere() {
    let world = with_cables(2);
    world.cables()[0].slow_down();
    let options = [0, 1].map(|mac| on_mac(&world, mac));
    let rates: Vec<_> = survey(&options[0]).unwrap().ports.iter().map(|port| port.rate.unwrap().to_string()).collect();
    assert_eq!(rates, ["40 Gb/s", "80 Gb/s"]);
    assert_eq!(name(&Context::open(&options[0]).unwrap()), "rdma_en3");

    let mut listener = Listener::bind("127.0.0.1:0", &options[0]).unwrap();
    let address = listener.address().to_string();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| name(&Peer::connect(&address, &options[1]).unwrap().open_device().unwrap()));
        assert_eq!([name(&listener.accept().unwrap().open_device().unwrap()), caller.join().unwrap()], ["rdma_en3"; 2]);
    });
    assert_eq!(names(&connect(&world, [0, 1])), ["rdma_en3"; 2]);
    assert_eq!(device_between_nodes(options), "rdma_en3");
}

/// Each attempt gets a fifth of the timeout.
fn impatient(world: &World) -> [Options; 2] {
    [0, 1].map(|mac| {
        let mut options = on_mac(world, mac);
        options.timeout = Duration::from_secs(5);
        options
    })
}

#[test]
fn a_connection_and_a_node_try_the_next_device_when_the_best_carries_nothing() {
    let world = with_cables(2);
    world.cables()[0].lose_everything();
    let [listener, caller] = impatient(&world);
    let pair = try_connect(&listener, &caller).map(Result::unwrap);
    assert_eq!(names(&pair), ["rdma_en3"; 2]);
    exchange(&pair, &[5, 70_000]);

    let regions = world.cables()[1].ends[0].usage().regions;
    let mr = pair[0].register(allocate(4096).unwrap()).unwrap();
    pair[0].context().clone().write_region(mr, 0, b"mine").unwrap();
    pair[0].send_from(Buffer::new(mr, 0, 4)).unwrap();
    assert_eq!(pair[1].receive().unwrap().unwrap(), b"mine");
    let device = pair[0].context().clone();
    assert!(world.cables()[1].ends[0].usage().regions > regions);
    close(pair);
    assert!(device.region(mr).is_err(), "the connection deregisters on the device that it used");

    assert_eq!(device_between_nodes([listener, caller]), "rdma_en3");
}

#[test]
fn a_connection_finds_the_cable_that_self_assigned_addresses_do_not_show() {
    let mut world = World::new(Profile::MacOs26_3, 3);
    // The likeliest pairs join Mac 1 to the ports of Mac 0 that lead to Mac 2.
    for (other, addresses) in [(2, [3, 200]), (2, [6, 201]), (1, [130, 2])] {
        for (end, host) in world.add_cable(0, other).ends.iter().zip(addresses) {
            end.set_gid(1, Some([169, 254, 0, host].into()));
        }
    }
    assert_eq!(names(&connect(&world, [0, 1])), ["rdma_en4", "rdma_en2"]);
}

#[test]
fn the_attempts_end_when_no_device_carries_anything() {
    let world = with_cables(2);
    world.cables().iter().for_each(|cable| cable.lose_everything());
    let [listener, mut caller] = impatient(&world);
    caller.timeout = Duration::from_secs(2);
    let mut acceptor = verbcore::Acceptor::bind_attended("127.0.0.1:0", &listener).unwrap();
    assert_says(Connection::connect(&acceptor.address().to_string(), &caller), "no pair of GIDs carried traffic");
    acceptor.set_timeout(Duration::ZERO);
    assert!(acceptor.accept().is_err());
}

#[test]
fn devices_are_named_as_people_type_them() {
    let world = with_cables(3);
    world.cables()[1].slow_down();
    let opened = |text| Context::open(&naming(&world, 0, text)).map(|context| name(&context));
    for (text, device) in [
        ("AUTO", "rdma_en2"),
        ("RDMA_EN3", "rdma_en3"),
        ("En3", "rdma_en3"),
        ("rdma_en3:1", "rdma_en3"),
        ("rdma_en3, en4", "rdma_en4"),
        ("en9,en3", "rdma_en3"),
    ] {
        assert_eq!(opened(text).unwrap(), device, "{text}");
    }
    assert_says(opened("rdma_en3:2"), "there is no port rdma_en3:2");
    for absent in ["en9", "en8,en9"] {
        assert!(matches!(opened(absent), Err(Error::Unavailable { .. })));
        assert_says(opened(absent), "rdma_en4");
    }
    let listed = survey(&naming(&world, 0, "en4,en9,rdma_en3,EN4")).unwrap();
    assert_eq!(Vec::from_iter(listed.ports.iter().map(|port| port.device.as_str())), ["rdma_en3", "rdma_en4"]);
    assert_eq!(listed.problems.len(), 1);

    let pair = try_connect(&naming(&world, 0, "en3,en4"), &naming(&world, 1, "en2,en3")).map(Result::unwrap);
    assert_eq!(names(&pair), ["rdma_en3"; 2]);
    assert_eq!(device_between_nodes([naming(&world, 0, "en3:1"), on_mac(&world, 1)]), "rdma_en3");
}

#[test]
fn a_stream_that_ends_while_no_traffic_comes_through_ends_the_calls_on_both_sides() {
    use verbcore::connect::Role;

    let world = with_cables(1);
    world.cables()[0].lose_everything();
    let ([listener, caller], (near, far)) = (impatient(&world), std::os::unix::net::UnixStream::pair().unwrap());
    let cut = near.try_clone().unwrap();
    let over = |stream, role, options| Connection::over(verbcore::Peer::over(stream, role, options)?);
    std::thread::scope(|scope| {
        let calls =
            [scope.spawn(|| over(near, Role::Caller, &caller)), scope.spawn(|| over(far, Role::Listener, &listener))];
        while world.cables()[0].ends.iter().any(|end| end.usage().qps == 0) {
            std::thread::yield_now();
        }
        // Both are then waiting for the first frame, as a rule.
        std::thread::sleep(Duration::from_millis(50));
        cut.shutdown(std::net::Shutdown::Both).unwrap();
        calls.into_iter().for_each(|call| assert_says(call.join().unwrap(), "has exited or closed the connection"));
    });
}
