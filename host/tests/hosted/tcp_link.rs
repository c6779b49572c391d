//! The tcp link, which `Options::links` forces here. tests/host/paths has the networks that need it.

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use verbcore::connect::{Reason, Role};
use verbcore::group::{Launch, Reduction};
use verbcore::types::Instant as DeviceTime;
use verbcore::verbs::LinkKind;
use verbcore::{
    Acceptor, Completion, Connection, Device, Error, Group, Identity, Listener, Node, Options, Peer, SendRequest,
    Status, Transport,
};

use crate::support::{PATIENCE, REGION, Side, eventually, options, pattern};

fn only(links: &str) -> Options {
    let mut options = options([127, 0, 0, 1].into());
    options.links = links.parse().unwrap();
    options
}

/// The first of each pair is the caller's.
fn meet([caller, listener]: [&Options; 2]) -> [Peer; 2] {
    let mut listener = Listener::bind("127.0.0.1:0", listener).unwrap();
    let address = listener.address().to_string();
    thread::scope(|scope| {
        let caller = scope.spawn(|| Peer::connect(&address, caller).unwrap());
        let accepted = listener.accept().unwrap();
        [caller.join().unwrap(), accepted]
    })
}

fn try_connect(peers: &mut [Peer; 2], options: [&Options; 2], transport: Transport) -> [verbcore::Result<Side>; 2] {
    let connect = |peer: &mut Peer, options| {
        let mut side = Side::open(options, transport);
        peer.connect_qp(&mut side.context, side.qp, &Default::default()).map(|_| side)
    };
    let [caller, listener] = peers;
    thread::scope(|scope| {
        let first = scope.spawn(|| connect(caller, options[0]));
        let second = connect(listener, options[1]);
        [first.join().unwrap(), second]
    })
}

fn connect(peers: &mut [Peer; 2], options: [&Options; 2], transport: Transport) -> [Side; 2] {
    let sides = try_connect(peers, options, transport).map(Result::unwrap);
    assert_eq!(sides.each_ref().map(|side| side.context.statistics(side.qp).unwrap().link), [LinkKind::Tcp; 2]);
    sides
}

fn becomes_readable(descriptor: BorrowedFd<'_>, within: Duration) -> bool {
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::try_from(within).unwrap())).unwrap() == 1
}

#[test]
fn several_devices_and_messages_share_one_stream() {
    let options = [&only("tcp"), &only("udp,tcp")];
    let mut peers = meet(options);
    let mut pairs = [(); 3].map(|()| connect(&mut peers, options, Transport::Rc));
    let [caller, listener] = &mut peers;
    thread::scope(|scope| {
        for ([a, b], seed) in pairs.iter_mut().zip(0..) {
            scope.spawn(move || {
                for length in [1, 4097, REGION].repeat(5) {
                    a.write_to(b, seed, length);
                    a.read_from(b, !seed, length);
                }
                b.store(&40u64.to_ne_bytes());
                a.run(SendRequest::fetch_add(3, a.mr.slice(0, 8), b.remote, 2));
                assert_eq!([a.load(0, 8), b.load(0, 8)], [40u64, 42].map(u64::to_ne_bytes));
            });
        }
        scope.spawn(|| (0..20).for_each(|seed| caller.send(&pattern(seed, 1 << 20)).unwrap()));
        (0..20).for_each(|seed| assert!(listener.receive().unwrap() == pattern(seed, 1 << 20)));
    });
    let [mut a, mut b] = connect(&mut peers, options, Transport::Uc);
    b.post_receive(7, 100_000);
    a.run(SendRequest::send(0, a.mr.slice(0, 100_000)));
    assert_eq!(b.success().length, 100_000);
}

#[test]
fn a_uc_message_may_be_longer_than_what_a_stream_queues() {
    const LENGTH: usize = 64 << 20;
    let options = only("tcp");
    let mut peers = meet([&options; 2]);
    let [mut a, mut b] = thread::scope(|scope| {
        let connect = |peer: &mut Peer| {
            let mut side = Side::on(verbcore::Context::open(&options).unwrap(), Transport::Uc, LENGTH);
            peer.connect_qp(&mut side.context, side.qp, &Default::default()).map(|_| side).unwrap()
        };
        peers.each_mut().map(|peer| scope.spawn(move || connect(peer))).map(|side| side.join().unwrap())
    });
    b.post_receive(7, LENGTH as u32);
    a.run(SendRequest::send(0, a.mr.slice(0, LENGTH as u32)));
    assert_eq!((b.success().length, a.counters().link_errors), (LENGTH as u32, 0));
}

#[test]
fn queue_pairs_outlive_their_peers_and_fail_soon_after_the_other_side() {
    let options = [&only("tcp"), &only("tcp")];
    let mut peers = meet(options);
    let [mut a, b] = connect(&mut peers, options, Transport::Rc);
    let [mut caller, mut listener] = peers;
    listener.send(b"last").unwrap();
    drop(listener);
    assert_eq!(caller.receive().unwrap(), b"last");
    assert!(matches!(caller.receive(), Err(Error::Closed { .. })));
    drop(caller);
    a.write_to(&b, 1, REGION);

    let (remote, start) = (b.remote, Instant::now());
    drop(b);
    a.post(SendRequest::write(1, a.mr.slice(0, 8), remote));
    assert_eq!(a.next().status, Status::RetryExceeded);
    assert!(start.elapsed() < PATIENCE / 2);
}

#[test]
fn descriptors_tell_of_messages_and_packets() {
    let (threaded, mut driven) = (only("tcp"), only("tcp"));
    driven.progress_thread = false;
    let mut peers = meet([&threaded; 2]);
    let of_peer = peers[1].descriptor().try_clone_to_owned().unwrap();
    let [mut a, b] = connect(&mut peers, [&threaded; 2], Transport::Rc);
    peers[0].send(b"behind it comes a WRITE").unwrap();
    // So the device's thread has taken the message from the socket.
    a.write_to(&b, 1, 8);
    assert!(becomes_readable(std::os::fd::AsFd::as_fd(&of_peer), PATIENCE));
    assert!(peers[1].receive_within(Duration::ZERO).unwrap().is_some());

    let mut peers = meet([&threaded; 2]);
    let [mut a, mut b] = connect(&mut peers, [&threaded, &driven], Transport::Rc);
    let watched = b.context.clone();
    assert!(b.context.progress(DeviceTime::default()).is_some(), "a loop that sleeps on the UDP socket must poll");
    b.post_receive(1, 8);
    a.post(SendRequest::send(0, a.mr.slice(0, 8)));
    while b.context.poll_cq(b.cq, &mut [Completion::default()]).unwrap() == 0 {
        assert!(becomes_readable(watched.descriptor(), PATIENCE));
        b.context.progress(DeviceTime::default());
    }
    eventually("the descriptor rests", || {
        b.context.progress(DeviceTime::default());
        !becomes_readable(watched.descriptor(), Duration::ZERO)
    });
    assert_eq!(b.context.progress(DeviceTime::default()), None);
}

#[test]
fn sides_with_no_link_in_common_are_told_so() {
    let options = [&only("tcp"), &only("udp")];
    for outcome in try_connect(&mut meet(options), options, Transport::Rc) {
        assert!(outcome.err().unwrap().to_string().contains("no link in common"));
    }
    let acceptor = Acceptor::bind("127.0.0.1:0", options[1]).unwrap();
    let error = Connection::connect(&acceptor.address().to_string(), options[0]).unwrap_err();
    assert!(error.to_string().contains("no link in common"), "{error}");
}

fn exchange_and_close(a: Connection, mut b: Connection) {
    let data = pattern(3, 5 << 20);
    thread::scope(|scope| {
        scope.spawn(|| (&a).write_all(&data).map(|()| a.close()).unwrap().unwrap());
        let mut arrived = Vec::new();
        b.read_to_end(&mut arrived).unwrap();
        assert!(arrived == data);
        b.close().unwrap();
    });
    let [sent, received] = [&a, &b].map(|end| end.statistics().unwrap());
    assert_eq!([sent.link, received.link], [LinkKind::Tcp; 2]);
    assert_eq!([sent.bytes_sent, received.bytes_received], [Some(data.len() as u64); 2]);
    assert!(a.context().description().contains("over the tcp link"));
}

#[test]
fn connections_take_it_also_over_a_stream_of_the_programs_own() {
    let options = only("tcp");
    let mut acceptor = Acceptor::bind("127.0.0.1:0", &options).unwrap();
    let caller = Connection::connect(&acceptor.address().to_string(), &options).unwrap();
    exchange_and_close(caller, acceptor.accept().unwrap());

    let (one, other) = UnixStream::pair().unwrap();
    let over = |stream, role| Connection::over(Peer::over(stream, role, &options).unwrap()).unwrap();
    thread::scope(|scope| {
        let caller = scope.spawn(|| over(one, Role::Caller));
        let listener = over(other, Role::Listener);
        exchange_and_close(caller.join().unwrap(), listener);
    });
}

#[test]
fn a_node_has_one_peer_on_each_link_and_connects_again() {
    let bind = |name: u32, links| Node::bind("127.0.0.1:0", Identity::from(name), &only(links)).unwrap();
    let (hub, others) = (bind(0, "udp,tcp"), [(1, bind(1, "udp"), LinkKind::Udp), (2, bind(2, "tcp"), LinkKind::Tcp)]);
    for (name, node, link) in &others {
        let name = Identity::from(*name);
        hub.add_peer(name, node.address()).unwrap();
        assert_eq!(hub.statistics(name).unwrap(), None);
        for seed in 0..2 {
            hub.disconnect(name).unwrap();
            hub.send(name, &pattern(seed, 100_000)).unwrap();
            let arrived = std::iter::repeat_with(|| node.receive())
                .find(|it| !matches!(it, Err(Error::Disconnected { reason: Reason::Closed, .. })));
            assert!(arrived.unwrap().unwrap().1 == pattern(seed, 100_000));
            hub.drain().unwrap();
        }
        let statistics = hub.statistics(name).unwrap().unwrap();
        assert_eq!((statistics.link, statistics.bytes_sent), (*link, Some(100_000)));
    }
    assert_eq!(hub.connected_peers().unwrap().len(), 2);
}

#[test]
fn rank_0_relays_for_a_group_until_the_others_have_left() {
    const SIZE: usize = 3;
    let options = only("tcp");
    let listener = Listener::bind("127.0.0.1:0", &options).unwrap();
    let launch = |rank| Launch::new(rank, SIZE, &listener.address().to_string());
    let launches = [0, 1, 2].map(launch);
    let take_part = |mut group: Group| {
        let mut data = vec![group.rank() as u32 + 1; 100_000];
        group.all_reduce_in_place(&mut data, Reduction::Sum).unwrap();
        assert!(data.iter().all(|sum| *sum == 6) && group.description().contains("over the tcp link"));
        let links = group.statistics().unwrap();
        assert!(links.len() == 2 && links.iter().all(|(rank, its)| *rank != group.rank() && its.link == LinkKind::Tcp));
        // Rank 0 is leaving meanwhile.
        for _ in 0..50 {
            match group.rank() {
                1 => group.send(&data, 2).unwrap(),
                2 => group.receive(&mut data, 1).unwrap(),
                _ => {}
            }
        }
        let monitor = group.monitor();
        group.close().unwrap();
        assert_eq!(monitor.statistics().unwrap(), []);
    };
    thread::scope(|scope| {
        for launch in &launches[1..] {
            scope.spawn(|| take_part(Group::join(launch, &options).unwrap()));
        }
        take_part(Group::lead(listener, &launches[0], &options).unwrap());
    });
}
