//! A peer that has ended is noticed because its kernel says so, and one that is silent gets the peer timeout.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;
use std::{iter, thread};

use verbcore::channel::Liveness;
use verbcore::connect::Reason;
use verbcore::group::Launch;
use verbcore::{Connection, Error, Group, Listener, Node, Options, Via};

use crate::connection::{WAYS, listen, meeting};
use crate::handshake::both;
use crate::process::Child;
use crate::support::{MOMENT, PATIENCE, alone, eventually, pattern};

/// Silence would not end a connection within any test's patience.
fn patient(via: Via) -> Options {
    let mut options = meeting(via);
    options.peer_timeout = 100 * PATIENCE;
    options
}

/// A connection to a child that has run `body` on its end.
fn to_a_child(options: &Options, body: impl FnOnce(Connection)) -> (Connection, Child) {
    let mut acceptor = listen(options);
    let address = acceptor.address().to_string();
    let child = Child::start(|| body(Connection::connect(&address, options).unwrap()));
    (acceptor.accept().unwrap(), child)
}

fn echo(connection: Connection) {
    while let Some(message) = connection.receive().unwrap() {
        connection.send(&message).unwrap();
    }
    connection.close().unwrap();
}

fn assert_broken<T: std::fmt::Debug>(outcome: verbcore::Result<T>) {
    assert!(matches!(outcome, Err(Error::Disconnected { reason: Reason::Broken, .. })), "{outcome:?}");
}

#[test]
fn a_killed_peer_is_noticed_without_the_peer_timeout() {
    alone(&[], || {
        for via in WAYS {
            let (connection, child) = to_a_child(&patient(via), echo);
            drop(child);
            assert_broken(connection.receive());
        }
    });
}

#[test]
fn a_forked_child_does_not_keep_its_dead_parent_looking_alive() {
    alone(&[], || {
        for via in WAYS {
            let (connection, parent) = to_a_child(&patient(via), |connection| {
                // It ends with the alarm that every child has, or when the pipe does.
                let (mut reader, writer) = std::io::pipe().unwrap();
                let grandchild = Child::start(move || {
                    drop(writer);
                    _ = reader.read(&mut [0]);
                    thread::sleep(PATIENCE / 6);
                });
                connection.send(b"forked").unwrap();
                thread::sleep(PATIENCE);
                drop(grandchild);
            });
            let mut connection = connection;
            connection.receive().unwrap();
            drop(parent);
            // The grandchild outlives this wait.
            connection.set_timeout(PATIENCE / 8);
            assert_broken(connection.receive());
        }
    });
}

#[test]
fn a_stopped_peer_carries_on_until_the_timeout_that_is_in_force() {
    alone(&[("VERBCORE_PEER_TIMEOUT", "300ms")], || {
        for via in WAYS {
            let mut options = meeting(via);
            options.peer_timeout = Options::from_env().unwrap().peer_timeout;
            let (connection, child) = to_a_child(&options, echo);
            child.signal(libc::SIGSTOP);
            assert_broken(connection.receive());

            // The channel's own timeout wins, and the queue pair's retries follow it.
            (options.channel.timeout, options.channel.keep_alive) = (PATIENCE, MOMENT);
            let (connection, child) = to_a_child(&options, echo);
            child.signal(libc::SIGSTOP);
            connection.send(b"later").unwrap();
            eventually("it is silent", || connection.liveness().unwrap() == Liveness::Silent);
            thread::sleep(4 * options.peer_timeout);
            child.signal(libc::SIGCONT);
            assert_eq!(connection.receive().unwrap().unwrap(), b"later");
            connection.close().unwrap();
            assert!(child.succeeds());
        }
    });
}

#[test]
fn a_peer_that_exits_right_after_its_last_receive_has_received_it() {
    alone(&[], || {
        // A burst of short ones uses up the credits for receipts.
        for (count, length) in [(1, 1_000_000), (30, 10)] {
            let (connection, child) = to_a_child(&patient(Via::Tcp), |connection| {
                thread::sleep(MOMENT);
                assert_eq!(iter::from_fn(|| connection.receive().unwrap()).take(count).count(), count);
                std::process::exit(0);
            });
            (0..count).for_each(|_| connection.send(&pattern(1, length)).unwrap());
            assert!(child.succeeds());
            connection.drain().unwrap();
        }
    });
}

#[test]
fn a_stream_that_something_in_between_closes_does_not_end_its_connection() {
    let (options, relay) = (patient(Via::Tcp), TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut acceptor, address) = (listen(&options), relay.local_addr().unwrap().to_string());
    let (a, b) = thread::scope(|scope| {
        let caller = scope.spawn(|| Connection::connect(&address, &options).unwrap());
        let ends = [relay.accept().unwrap().0, TcpStream::connect(acceptor.address()).unwrap()];
        for (from, to) in [(0, 1), (1, 0)] {
            let [mut from, mut to] = [from, to].map(|end| ends[end].try_clone().unwrap());
            scope.spawn(move || std::io::copy(&mut from, &mut to).and_then(|_| to.flush()));
        }
        let pair = (caller.join().unwrap(), acceptor.accept().unwrap());
        ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
        pair
    });
    // A suspicion lasts 600 ms.
    thread::sleep(Duration::from_secs(1));
    a.send(b"alive").unwrap();
    assert_eq!(b.receive().unwrap().unwrap(), b"alive");
}

#[test]
fn a_node_and_a_group_notice_a_killed_peer_too() {
    alone(&[], || {
        let options = patient(Via::Tcp);
        let node = Node::bind(&options.address.to_string(), 0.into(), &options).unwrap();
        let child = Child::start(|| {
            let own = Node::bind(&options.address.to_string(), 1.into(), &options).unwrap();
            own.add_peer(0.into(), node.address()).and_then(|()| own.send(0.into(), b"here")).unwrap();
            thread::sleep(PATIENCE);
        });
        node.receive().unwrap();
        drop(child);
        eventually("the peer is gone", || node.liveness(1.into()).is_none());

        // On a ring of four, rank 2 is no neighbour of rank 0, which has its stream.
        let listener = Listener::bind(&options.address.to_string(), &options).unwrap();
        let launch = |rank| {
            let mut launch = Launch::new(rank, 4, &listener.address().to_string());
            launch.topology = Some(verbcore::group::Topology::Ring);
            launch
        };
        let launches = [0, 1, 2, 3].map(launch);
        let [one, victim, three] = [1, 2, 3].map(|rank| {
            Child::start(|| {
                let mut group = Group::join(&launches[rank], &options).unwrap();
                group.barrier().unwrap();
                thread::sleep(if rank == 2 { PATIENCE } else { Duration::ZERO });
                assert!(crate::connecting::is_readable(group.descriptor().unwrap(), PATIENCE));
                assert!(group.barrier().unwrap_err().to_string().contains("rank 2"));
            })
        });
        let mut group = Group::lead(listener, &launches[0], &options).unwrap();
        group.barrier().unwrap();
        let error = both(|| (thread::sleep(10 * MOMENT), drop(victim)), || group.barrier().unwrap_err()).1;
        assert!(error.to_string().contains("rank 2"), "{error}");
        assert!(one.succeeds() && three.succeeds());
    });
}
