//! A reactor with no thread, descriptors, and peers that bring a device or listen on any address.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use verbcore::group::{Launch, Reduction};
use verbcore::verbs::{Event, Notify, Payload};
use verbcore::{
    ConnectOptions, Connection, Context, Device, Error, Group, Listener, Node, Options, Peer, Reactor, SendRequest,
    Transport, Via,
};

use crate::connecting::is_readable;
use crate::connection::{WAYS, listen, meeting};
use crate::handshake::both;
use crate::support::{IPV6, PATIENCE, Side, ipv4, options, pattern, rc_pair};

fn on(reactor: &Reactor, via: Via) -> Options {
    let mut options = meeting(via);
    options.reactor = Some(reactor.clone());
    options
}

/// An event loop, which looks only when `handle` is readable, and turns the reactor only when that asks.
fn event_loop<T>(reactor: &Reactor, handle: std::os::fd::OwnedFd, mut look: impl FnMut() -> Option<T>) -> T {
    let (start, descriptor, mut left) = (Instant::now(), reactor.descriptor().unwrap(), reactor.progress().unwrap());
    loop {
        let mut descriptors = [PollFd::new(&descriptor, PollFlags::IN), PollFd::new(&handle, PollFlags::IN)];
        poll(&mut descriptors, Some(&Timespec::try_from(left.unwrap_or(PATIENCE).min(PATIENCE)).unwrap())).unwrap();
        assert!(start.elapsed() < PATIENCE, "the loop was not woken");
        if let Some(found) = (!descriptors[1].revents().is_empty()).then(&mut look).flatten() {
            return found;
        }
        left = reactor.progress().unwrap();
    }
}

#[test]
fn one_event_loop_runs_both_ends_of_a_connection_with_no_thread() {
    let copy = |descriptor: std::os::fd::BorrowedFd<'_>| descriptor.try_clone_to_owned().unwrap();
    for via in WAYS {
        let reactor = Reactor::without_thread().unwrap();
        let (mut acceptor, message) = (listen(&on(&reactor, via)), pattern(1, 3 << 20));
        acceptor.set_timeout(Duration::ZERO);
        let mut call = Connection::start_connect(&acceptor.address().to_string(), &on(&reactor, via)).unwrap();
        let mut a = event_loop(&reactor, copy(call.descriptor()), || call.poll().unwrap());
        let mut b = event_loop(&reactor, copy(acceptor.descriptor().unwrap()), || acceptor.accept().ok());
        [&mut a, &mut b].into_iter().for_each(|side| side.set_timeout(Duration::ZERO));
        a.send(&message).unwrap();
        assert!(event_loop(&reactor, copy(b.descriptor().unwrap()), || b.receive().ok()) == Some(message));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn with_the_thread_off_no_handle_starts_one() {
    crate::support::alone(&[], || {
        let (threads, mut options) = (crate::process::count("task"), meeting(Via::Tcp));
        options.progress_thread = false;
        let mut acceptor = listen(&options);
        // Both are on the process's reactor, so a wait on either moves both.
        let (a, b) =
            (Connection::connect(&acceptor.address().to_string(), &options).unwrap(), acceptor.accept().unwrap());
        a.send(b"hello").unwrap();
        assert_eq!(b.receive().unwrap().unwrap(), b"hello");

        options.reactor = Some(a.reactor().clone());
        let [first, second] =
            [0, 1].map(|name| Node::bind(&options.address.to_string(), name.into(), &options).unwrap());
        second.add_peer(0.into(), first.address()).and_then(|()| second.send(0.into(), b"ping")).unwrap();
        assert_eq!(first.receive().unwrap(), (1.into(), b"ping".to_vec()));
        second.drain().unwrap();
        let _alone =
            (Context::open(&options).unwrap(), Group::join(&Launch::new(0, 1, "127.0.0.1"), &options).unwrap());
        assert_eq!(crate::process::count("task"), threads);
    });
}

#[test]
fn two_ranks_work_on_one_reactor_and_on_none_that_has_a_thread() {
    for reactor in [Some(Reactor::new().unwrap()), Some(Reactor::without_thread().unwrap()), None] {
        let mut options = meeting(Via::Tcp);
        (options.reactor, options.progress_thread) = (reactor, false);
        let listener = Listener::bind(&options.address.to_string(), &options).unwrap();
        let launches = [0, 1].map(|rank| Launch::new(rank, 2, &listener.address().to_string()));
        let sum = |mut group: Group| {
            let mut values = vec![group.rank() as f32 + 1.0; 300_000];
            group.all_reduce_in_place(&mut values, Reduction::Sum).and_then(|()| group.close()).unwrap();
            values.iter().all(|value| *value == 3.0)
        };
        let follow = || sum(Group::join(&launches[1], &options).unwrap());
        assert_eq!(both(follow, || sum(Group::lead(listener, &launches[0], &options).unwrap())), (true, true));
    }
}

#[test]
fn the_software_devices_descriptor_is_readable_while_an_event_waits() {
    let options = options(ipv4());
    let (mut a, b) = rc_pair(&options, &options);
    for _ in 0..3 {
        assert!(!is_readable(a.context.descriptor(), Duration::ZERO));
        a.context.arm_cq(a.cq, Notify::Any).unwrap();
        a.post(SendRequest::write(1, Payload::Inline(b"x"), b.remote));
        a.success();
        assert!(is_readable(a.context.descriptor(), PATIENCE));
        assert_eq!(a.context.poll_event(), Ok(Some(Event::Completion(a.cq))));
    }
    a.context.arm_cq(a.cq, Notify::Any).unwrap();
    a.post(SendRequest::write(1, Payload::Inline(b"x"), b.remote));
    assert!(is_readable(a.context.descriptor(), PATIENCE), "it needs no poll");
}

#[test]
fn a_server_that_shares_one_device_serves_clients_that_open_theirs_through_the_peer() {
    let options = options("127.0.0.1".parse().unwrap());
    let (shared, mut listener) = (Context::open(&options).unwrap(), Listener::bind("127.0.0.1:0", &options).unwrap());
    let address = listener.address().to_string();
    let connect = |peer: &mut Peer, context| {
        let mut side = Side::on(context, Transport::Rc, 4096);
        peer.connect_qp(&mut side.context, side.qp, &ConnectOptions::default()).map(|_| side).unwrap()
    };
    for (server_calls, speaks_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let (called, accepted) = both(|| Peer::connect(&address, &options).unwrap(), || listener.accept().unwrap());
        let (mut server, mut client) = if server_calls { (called, accepted) } else { (accepted, called) };
        let serve = || {
            speaks_first.then(|| server.send(b"welcome").unwrap());
            connect(&mut server, shared.clone())
        };
        let call = || {
            let context = client.open_device().unwrap();
            speaks_first.then(|| assert_eq!(client.receive().unwrap(), b"welcome"));
            connect(&mut client, context)
        };
        let (served, mut caller) = both(serve, call);
        caller.write_to(&served, 1, 100);
    }
}

#[test]
fn a_node_on_a_wildcard_reaches_each_peer_from_the_address_that_leads_there() {
    let options = meeting(Via::Tcp);
    let hub = Node::bind("[::]:0", 9.into(), &options).unwrap();
    for (name, ip) in [(0, "127.0.0.1".parse().unwrap()), (1, IPV6)] {
        let bind =
            |name: u32| Node::bind(&std::net::SocketAddr::new(ip, 0).to_string(), name.into(), &options).unwrap();
        let (caller, callee) = (bind(name), bind(name + 2));
        caller
            .add_peer(9.into(), (ip, hub.address().port()).into())
            .and_then(|()| caller.send(9.into(), b"in"))
            .unwrap();
        assert_eq!(hub.receive().unwrap(), (name.into(), b"in".to_vec()));
        hub.add_peer((name + 2).into(), callee.address()).and_then(|()| hub.send((name + 2).into(), b"out")).unwrap();
        assert_eq!(callee.receive().unwrap(), (9.into(), b"out".to_vec()));
        assert!(hub.connect(name.into()).unwrap().description().contains(&ip.to_string()));
        caller.drain().and_then(|()| hub.drain()).unwrap();
    }
}

#[test]
fn a_wrong_channel_option_is_this_programs_error() {
    let mut options = meeting(Via::Tcp);
    let acceptor = listen(&options);
    options.channel.frames = 0;
    assert!(matches!(Connection::connect(&acceptor.address().to_string(), &options), Err(Error::Channel(_))));
}

#[test]
fn a_listener_and_a_peer_have_descriptors() {
    let options = meeting(Via::Tcp);
    let mut listener = Listener::bind(&options.address.to_string(), &options).unwrap();
    let address = listener.address().to_string();
    for _ in 0..2 {
        assert!(
            listener.accept_within(Duration::ZERO).is_err()
                && !is_readable(listener.descriptor().unwrap(), Duration::ZERO)
        );
        let accept = || loop {
            assert!(is_readable(listener.descriptor().unwrap(), PATIENCE));
            if let Ok(peer) = listener.accept_within(Duration::ZERO) {
                break peer;
            }
        };
        let (mut caller, mut accepted) = both(|| Peer::connect(&address, &options).unwrap(), accept);
        assert!(!is_readable(accepted.descriptor(), Duration::ZERO));
        caller.send(b"hello").unwrap();
        assert!(is_readable(accepted.descriptor(), PATIENCE) && accepted.receive().unwrap() == b"hello");
    }
}

#[test]
fn a_receipt_that_waits_for_an_answer_leaves_without_one() {
    let (mut listening, mut calling) = (on(&Reactor::new().unwrap(), Via::Tcp), on(&Reactor::new().unwrap(), Via::Tcp));
    for options in [&mut listening, &mut calling] {
        // No keep-alive may carry it.
        (options.channel.keep_alive, options.channel.timeout) = (100 * PATIENCE, 200 * PATIENCE);
    }
    let (a, b) = crate::connection::call(&mut listen(&listening), &calling);
    for rounds in 0..50 {
        let ask = || {
            (0..rounds).for_each(|_| assert!(a.send(b"ping").and_then(|()| a.receive()).unwrap().is_some()));
            a.send(b"last").and_then(|()| a.drain()).unwrap();
        };
        let answer = || {
            (0..rounds).for_each(|_| b.receive().and_then(|_| b.send(b"pong")).unwrap());
            assert_eq!(b.receive().unwrap().unwrap(), b"last");
        };
        both(ask, answer);
    }
}
