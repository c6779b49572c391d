//! Two network namespaces and a veth pair. They need root, so `tests/host/run` runs them.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::thread;
use std::time::Duration;

use verbcore::{ConnectOptions, Context, Error, Listener, Peer, Transport};

use crate::process::enter_a_new_network;
use crate::support::{PATIENCE, Side, options};

/// It acts on the calling thread's namespace.
fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success(), "ip {arguments}");
}

/// Runs `near` and `far` on the two ends of a stream, each in a namespace of its own.
fn met(near: impl FnOnce(Peer) + Send, far: impl FnOnce(Peer) + Send) {
    let mut options = options("127.0.0.1".parse().unwrap());
    options.peer_timeout = Duration::from_secs(3);
    let (sender, receiver) = std::sync::mpsc::channel();
    let (answer, is_cabled) = std::sync::mpsc::channel();
    let options = &options;
    thread::scope(|scope| {
        scope.spawn(move || {
            sender.send(enter_a_new_network()).unwrap();
            is_cabled.recv_timeout(PATIENCE).unwrap();
            ["link set lo up", "address add 192.0.2.2/24 dev far", "link set far up"].into_iter().for_each(ip);
            far(Listener::bind("192.0.2.2", options).unwrap().accept().unwrap());
        });
        scope.spawn(move || {
            enter_a_new_network();
            ip(&format!("link add near type veth peer name far netns {}", receiver.recv_timeout(PATIENCE).unwrap()));
            ["link set lo up", "address add 192.0.2.1/24 dev near", "link set near up"].into_iter().for_each(ip);
            answer.send(()).unwrap();
            near(Peer::connect("192.0.2.2", options).unwrap());
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_peer_whose_host_has_vanished_fails_after_the_peer_timeout() {
    let wait = |mut peer: Peer| {
        let error = peer.receive_within(PATIENCE).unwrap_err();
        assert!(error.to_string().contains("192.0.2."), "{error}");
    };
    let vanish = |mut peer: Peer| {
        // One that only says nothing is not given up.
        assert_eq!(peer.receive_within(Duration::from_secs(5)).unwrap(), None);
        ip("address flush dev far");
        wait(peer);
    };
    met(wait, vanish);
}

#[test]
#[ignore = "needs root"]
fn a_device_on_loopback_is_not_paired_with_another_host() {
    let connect = |mut peer: Peer| {
        let context = Context::open(&options("127.0.0.1".parse().unwrap())).unwrap();
        let mut side = Side::on(context, Transport::Rc, 4096);
        let error = peer.connect_qp(&mut side.context, side.qp, &ConnectOptions::default()).unwrap_err();
        assert!(matches!(error, Error::Setting { .. } | Error::Rejected { .. }), "{error}");
        assert!(error.to_string().contains("Peer::open_device"), "{error}");
    };
    met(connect, connect);
}
