//! Many peers that connect on first use.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use verbcore::channel::Buffer;
use verbcore::connect::Reason;
use verbcore::{Device, Error, Node, Options, Via, allocate};

use crate::connection::{WAYS, meeting};
use crate::handshake::both;
use crate::support::{eventually, ipv4, pattern};

pub fn bind(rank: u32, options: &Options) -> Node {
    Node::bind(&SocketAddr::new(ipv4(), 0).to_string(), rank.into(), options).unwrap()
}

pub fn introduce(node: &Node, rank: u32, other: &Node) {
    node.add_peer(rank.into(), other.address()).unwrap();
}

/// `from` knows `to` as `rank`.
pub fn deliver(from: &Node, rank: u32, to: &Node, message: &[u8]) {
    from.send(rank.into(), message).unwrap();
    assert_eq!(to.receive().unwrap().1, message);
    from.drain().unwrap();
}

#[test]
fn every_rank_sends_to_every_other_at_once() {
    const RANKS: u32 = 5;
    let message = |from: u32, round: usize| pattern(from as u8, [700_000, 0, 9][round]);
    for via in WAYS {
        let nodes: Vec<_> = (0..RANKS).map(|rank| bind(rank, &meeting(via))).collect();
        let run = |rank: u32, node: &Node| {
            let others = || (0..RANKS).filter(|other| *other != rank);
            others().for_each(|other| introduce(node, other, &nodes[other as usize]));
            (0..3).for_each(|round| others().for_each(|other| node.send(other.into(), &message(rank, round)).unwrap()));
            let received: Vec<_> = (0..3 * (RANKS - 1)).map(|_| node.receive().unwrap()).collect();
            for other in others() {
                let theirs = received.iter().filter(|(from, _)| *from == other.into()).map(|(_, bytes)| bytes.clone());
                assert!(theirs.eq((0..3).map(|round| message(other, round))));
            }
            node.drain().unwrap();
        };
        std::thread::scope(|scope| (0..).zip(&nodes).for_each(|(rank, node)| _ = scope.spawn(move || run(rank, node))));
    }
}

#[test]
fn a_restarted_peer_replaces_its_old_self() {
    for via in WAYS {
        let server = bind(0, &meeting(via));
        let selves = [bind(1, &meeting(via)), bind(1, &meeting(via))];
        for node in &selves {
            introduce(node, 0, &server);
            deliver(node, 0, &server, b"question");
            deliver(&server, 1, node, b"answer");
        }
    }
}

#[test]
fn a_message_that_cannot_be_delivered_comes_back_with_the_reason() {
    for via in WAYS {
        let (mut keyed, mut hasty) = (meeting(via), meeting(via));
        (keyed.key, hasty.timeout) = (b"another job".to_vec(), Duration::from_millis(300));
        let choosy = Node::bind_admitting(&SocketAddr::new(ipv4(), 0).to_string(), 1.into(), &meeting(via), |caller| {
            caller != 0.into()
        });
        let others = [choosy.unwrap(), bind(1, &keyed), bind(2, &meeting(via))];
        let gone = bind(1, &meeting(via)).address();
        let addresses = others.iter().map(Node::address).chain([gone]);
        for (address, expected) in
            addresses.zip([Reason::Denied, Reason::WrongKey, Reason::WrongPeer, Reason::TimedOut])
        {
            let mut node = bind(0, &if address == gone { hasty.clone() } else { meeting(via) });
            node.set_timeout(crate::support::PATIENCE);
            assert!(matches!(node.send(1.into(), b"to nobody"), Err(Error::Channel(_))));
            node.add_peer(1.into(), address).unwrap();
            node.send(1.into(), b"back").unwrap();
            let error = node.drain().unwrap_err();
            let Error::Undelivered { peer, ref message, may_have_arrived, reason, .. } = error else {
                panic!("{error}")
            };
            assert_eq!(
                (peer, &message[..], may_have_arrived, reason),
                (1.into(), &b"back"[..], false, expected),
                "{error}"
            );
            node.drain().unwrap();
        }
    }
}

#[test]
fn a_message_that_a_leaving_peer_never_received_is_reported() {
    let (a, b) = (bind(0, &meeting(Via::Tcp)), bind(1, &meeting(Via::Tcp)));
    introduce(&a, 1, &b);
    deliver(&a, 1, &b, b"received");
    a.send(1.into(), b"unread").unwrap();
    drop(b);
    assert!(matches!(a.drain(), Err(Error::Undelivered { may_have_arrived: true, reason: Reason::Closed, .. })));
}

#[test]
fn no_message_follows_one_that_has_yet_to_come_back() {
    let (a, wrong) = (bind(0, &meeting(Via::Tcp)), bind(2, &meeting(Via::Tcp)));
    introduce(&a, 1, &wrong);
    let mut sent = 0;
    eventually("a send is refused", || a.send(1.into(), b"lost").inspect(|()| sent += 1).is_err());
    let b = bind(1, &meeting(Via::Tcp));
    introduce(&a, 1, &b);
    assert!(matches!(a.send(1.into(), b"gap"), Err(Error::Disconnected { reason: Reason::WrongPeer, .. })));
    assert_eq!(std::iter::from_fn(|| a.drain().err()).count(), sent);
    deliver(&a, 1, &b, b"again");
}

#[test]
fn a_node_that_never_receives_frees_the_connection_of_a_peer_that_has_left() {
    let mut options = meeting(Via::Tcp);
    options.max_connections = 1;
    let sender = bind(0, &options);
    for rank in 1..4 {
        let receiver = bind(rank, &options);
        introduce(&sender, rank, &receiver);
        deliver(&sender, rank, &receiver, b"only this way");
    }
}

#[test]
fn registered_buffers_move_between_nodes_and_the_wait_for_one_ends_with_its_peer() {
    const LENGTH: usize = 3 << 20;
    for via in WAYS {
        let (a, b, bytes) = (bind(0, &meeting(via)), bind(1, &meeting(via)), pattern(5, LENGTH));
        introduce(&a, 1, &b);
        let source = Buffer::new(a.register(1.into(), allocate(LENGTH).unwrap()).unwrap(), 0, LENGTH);
        let target = Buffer::new(b.register(0.into(), allocate(LENGTH).unwrap()).unwrap(), 0, LENGTH);
        a.connect(1.into()).unwrap().clone().write_region(source.mr, 0, &bytes).unwrap();
        assert!(matches!(a.send_from(1.into(), target), Err(Error::Channel(_))));
        a.send_from(1.into(), source).unwrap();
        a.send(1.into(), b"behind").unwrap();
        assert_eq!((b.receive_into(0.into(), target).unwrap(), b.receive().unwrap().1), (LENGTH, b"behind".to_vec()));
        a.drain().unwrap();
        let mut device = b.connect(0.into()).unwrap().clone();

        let (_, error) = both(move || drop(a), || b.receive_into(0.into(), target).unwrap_err());
        assert!(matches!(error, Error::Disconnected { .. }), "{error}");
        assert!(device.deregister(target.mr).unwrap().as_slice() == bytes);
    }
}

#[test]
fn a_connect_that_fails_says_why_whether_it_waits_or_not() {
    let mut options = meeting(Via::Tcp);
    options.timeout = Duration::from_millis(300);
    let (mut node, nobody) = (bind(0, &options), SocketAddr::new(ipv4(), 9));
    node.add_peer(1.into(), nobody).unwrap();
    let says_why = |error: Error| error.to_string().contains(&format!("cannot connect to {nobody}"));
    assert!(says_why(node.connect(1.into()).unwrap_err()));

    node.set_timeout(Duration::ZERO);
    eventually("the attempts end", || says_why(node.connect(1.into()).unwrap_err()));
    let other = bind(1, &meeting(Via::Tcp));
    introduce(&node, 1, &other);
    eventually("it is connected", || node.connect(1.into()).is_ok());
}

#[test]
fn every_thread_that_waits_for_a_peer_hears_of_its_loss() {
    let (a, b) = (bind(0, &meeting(Via::Tcp)), bind(1, &meeting(Via::Tcp)));
    introduce(&a, 1, &b);
    let target = Buffer::new(a.register(1.into(), allocate(1).unwrap()).unwrap(), 0, 1);
    let wait = || a.receive_into(1.into(), target).unwrap_err();
    let leave = || {
        std::thread::sleep(10 * crate::support::MOMENT);
        // A call that succeeds meanwhile must not end the others' watch.
        a.connect(1.into()).unwrap();
        b.disconnect(0.into()).unwrap();
    };
    let (errors, ()) = both(|| both(wait, wait), leave);
    assert!(matches!(errors, (Error::Disconnected { .. }, Error::Disconnected { .. })), "{errors:?}");
}

#[test]
fn a_removed_peer_leaves_its_place_and_not_its_address_to_the_next() {
    for via in WAYS {
        let mut options = meeting(via);
        options.max_peers = 1;
        let (hub, first, second) = (bind(0, &options), bind(1, &options), bind(2, &options));
        introduce(&hub, 1, &first);
        deliver(&hub, 1, &first, b"received");
        assert!(hub.add_peer(2.into(), second.address()).is_err());
        hub.send(1.into(), b"unread").unwrap();
        hub.remove_peer(1.into()).unwrap();
        assert!(matches!(hub.drain(), Err(Error::Undelivered { peer, .. }) if peer == 1.into()));
        assert!(matches!(hub.send(1.into(), b"to nobody"), Err(Error::Channel(_))));

        introduce(&second, 0, &hub);
        deliver(&second, 0, &hub, b"in its place");
        hub.disconnect(2.into()).unwrap();
        assert!(hub.connect(2.into()).unwrap_err().to_string().contains("add_peer"));
    }
}

#[test]
fn strangers_do_not_keep_a_real_peer_out() {
    let (a, b) = (bind(0, &meeting(Via::Tcp)), bind(1, &meeting(Via::Tcp)));
    let stranger = |words: &[u8]| {
        let mut stream = TcpStream::connect(b.address()).unwrap();
        stream.write_all(words).unwrap();
        // The node has then taken it, so the kernel's queue does not overflow.
        _ = stream.peek(&mut [0]);
        stream
    };
    let hello = b"verbcore\0\x02\0\x020123456789abcdef";
    let sayings = [&b""[..], &hello[..5], hello, b"", b"GET / HTTP/1.1\r\n\r\n", &[&hello[..], &[7; 99]].concat()];
    // More of them stay than the node has room for.
    let _strangers: Vec<_> = sayings.iter().cycle().take(420).map(|words| stranger(words)).collect();
    introduce(&a, 1, &b);
    let start = std::time::Instant::now();
    deliver(&a, 1, &b, b"real");
    assert!(start.elapsed() < crate::support::PATIENCE / 6, "it waited for a stranger's deadline");
}

#[cfg(target_os = "linux")]
mod costs {
    use std::cell::RefCell;

    use super::*;
    use crate::connection::{call, listen};
    use crate::process::{count, status};
    use crate::support::alone;

    /// Each new thread may otherwise start another of glibc's arenas, which looks like a leak.
    const ONE_ARENA: &[(&str, &str)] = &[("MALLOC_ARENA_MAX", "1")];

    #[test]
    fn a_known_peer_costs_under_256_bytes() {
        alone(&[], || {
            let mut options = meeting(Via::Tcp);
            options.max_peers = 10_001;
            let (a, b) = (bind(u32::MAX, &options), bind(0, &options));
            introduce(&b, u32::MAX, &a);
            deliver(&b, u32::MAX, &a, b"warm");
            let (before, descriptors) = (status("RssAnon"), count("fd"));
            (1..=10_000).for_each(|rank| introduce(&a, rank, &b));
            // It touches each table up to the last peer's place, and is refused.
            a.send(10_000.into(), b"").and_then(|()| a.drain()).unwrap_err();
            let each = (status("RssAnon") - before) / 10_000;
            println!("{each} bytes a peer");
            assert!((100..256).contains(&each), "{each} bytes");
            eventually("the refused call's stream closes", || count("fd") <= descriptors);
        });
    }

    /// `CONNECTS` sets how often it runs `cycle`, once the first rounds have touched all that they will.
    fn assert_no_leak(name: &str, cycle: impl Fn(u32)) {
        let connects: u32 = std::env::var("CONNECTS").map_or(200, |connects| connects.parse().unwrap());
        (0..50).for_each(&cycle);
        let (descriptors, threads) = (count("fd"), count("task"));
        // A leak grows in every quarter. The heap also grows once, when two connections first overlap.
        let mut growths = [0, 1, 2, 3].map(|quarter| {
            let before = status("RssAnon");
            (quarter * connects / 4..(quarter + 1) * connects / 4).for_each(&cycle);
            status("RssAnon").saturating_sub(before)
        });
        println!("{name}: the quarters of {connects} connects grew the memory by {growths:?} bytes");
        growths.sort_unstable();
        assert!(growths[1] < 32 << 10 && growths[3] < 1 << 20, "{name}: {growths:?} bytes");
        eventually("every descriptor and thread is freed", || count("fd") <= descriptors && count("task") <= threads);
    }

    /// One leaked queue pair or region for each connect would soon use these up.
    fn scarce(via: Via) -> Options {
        let mut options = meeting(via);
        (options.limits, options.max_connections, options.max_peers) = (verbcore::Limits::new(4, 128), 3, 4);
        options
    }

    fn reconnect_nodes(via: Via) {
        let (a, b) = (bind(0, &scarce(via)), bind(1, &scarce(via)));
        introduce(&a, 1, &b);
        assert_no_leak(&format!("nodes via {via:?}"), |number| {
            let send = || a.send(1.into(), &number.to_be_bytes()).and_then(|()| a.drain()).unwrap();
            assert_eq!(both(send, || b.receive().unwrap()).1.1, number.to_be_bytes());
            if number.is_multiple_of(2) { a.disconnect(1.into()) } else { b.disconnect(0.into()) }.unwrap();
            both(|| a.disconnect(1.into()).unwrap(), || b.disconnect(0.into()).unwrap());
        });
    }

    /// The acceptor's device outlives its connections.
    fn reconnect_to_an_acceptor(via: Via) {
        let (options, acceptor) = (scarce(via), RefCell::new(listen(&scarce(via))));
        let cycle = |_| {
            let (a, b) = call(&mut acceptor.borrow_mut(), &options);
            both(move || a.close().unwrap(), move || b.close().unwrap());
        };
        let _keeps_the_devices_open = call(&mut acceptor.borrow_mut(), &options);
        assert_no_leak(&format!("connections via {via:?}"), cycle);
    }

    #[test]
    fn nodes_leak_nothing_over_tcp() {
        alone(ONE_ARENA, || reconnect_nodes(Via::Tcp));
    }

    #[test]
    fn nodes_leak_nothing_over_a_manager() {
        alone(ONE_ARENA, || reconnect_nodes(Via::Cm));
    }

    #[test]
    fn connections_leak_nothing_over_tcp() {
        alone(ONE_ARENA, || reconnect_to_an_acceptor(Via::Tcp));
    }

    #[test]
    fn connections_leak_nothing_over_a_manager() {
        alone(ONE_ARENA, || reconnect_to_an_acceptor(Via::Cm));
    }
}
