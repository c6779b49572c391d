//! A stranger must not keep a real peer out, or end its connection.

use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::types::Gid;
use verbcore_core::wire::cm::{Body, LENGTH, Message, Request};

use crate::network::*;

fn stranger() -> Gid {
    "10.0.0.66".parse().unwrap()
}

/// Returns the listener's first answer.
fn send(network: &mut Network, message: &Message) -> Option<Body> {
    let (mut bytes, before) = ([0; LENGTH], network.sent.len());
    message.emit(&[], &mut bytes);
    network.deliver(&Frame::management(stranger(), network.nodes[LISTENER].gid, &bytes));
    network.run(Duration::ZERO);
    network.sent.get(before).map(|frame| frame.message().unwrap().body)
}

fn request(sender: u32, change: impl FnOnce(&mut Request)) -> Message {
    let mut network = Network::pair();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    let Body::Request(mut request) = network.sent[0].message().unwrap().body else { panic!() };
    request.source = stranger();
    change(&mut request);
    Message { transaction: 1, sender, receiver: 0, body: Body::Request(request) }
}

#[test]
fn requests_that_never_finish_give_way() {
    for (backlog, accepts) in [(1, true), (4, true), (4, false), (9, true)] {
        let mut network = Network::pair();
        network.nodes[LISTENER] =
            Node::new("10.0.0.2", 4791, |config| (config.port, config.backlog) = (Some(PORT), backlog));
        network.nodes[LISTENER].accepts = accepts.then(ConnectOptions::default);
        (1..=20).for_each(|sender| _ = send(&mut network, &request(sender, |_| {})));
        network.nodes[LISTENER].accepts = Some(ConnectOptions::default());
        network.call(&network.target()).unwrap();
        network.run(Duration::ZERO);
        assert_eq!(network.story(LISTENER).matches("Displaced").count() as u32, 21 - backlog.min(4));
        (21..=30).for_each(|sender| _ = send(&mut network, &request(sender, |_| {})));
        assert_eq!(network.story(CALLER), "Connected");
    }
}

#[test]
fn a_full_table_refuses_until_a_connection_ends() {
    let mut network =
        Network::of([Node::new("10.0.0.1", 4791, |config| config.connections = 5), Node::listener("10.0.0.2", 4791)]);
    let ids = [(); 5].map(|()| (network.call(&network.target()).unwrap().0, network.run(Duration::ZERO)).0);
    assert_eq!(network.nodes[CALLER].events.len(), 4);
    network.disconnect(CALLER, ids[0]);
    network.run(TIMEOUT);
    assert_eq!(network.story(CALLER), ["Connected"; 5].join(" "));
}

#[test]
fn unfit_requests_are_rejected_without_an_event() {
    let mut network = Network::pair();
    type Change = fn(&mut Request);
    let changes: [(Change, u16); 5] = [
        (|request| request.ip = None, 8),
        (|request| request.service ^= 1 << 16, 8),
        (|request| request.transport = 1, 9),
        (|request| request.source = "10.0.0.1".parse().unwrap(), 12),
        (|request| request.mtu = None, 26),
    ];
    for (change, expected) in changes {
        let answer = send(&mut network, &request(1, change));
        assert!(matches!(answer, Some(Body::Reject { reason, .. }) if reason == expected), "{answer:?}");
    }
    assert_eq!(network.story(LISTENER), "");
}

#[test]
fn garbage_and_copied_ids_change_nothing() {
    let mut network = Network::pair();
    for length in (0..600).step_by(4) {
        network.deliver(&Frame::management(stranger(), network.nodes[LISTENER].gid, &vec![length as u8; length]));
        network.run(Duration::ZERO);
    }
    assert!(network.sent.is_empty());
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    let [Body::Request(_), Body::Reply(reply)] = [0, 1].map(|index| network.sent[index].message().unwrap().body) else {
        panic!()
    };
    let ready = network.sent[2].message().unwrap();
    send(&mut network, &Message { body: Body::Disconnect(reply.qpn), ..ready });
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected"]);
}
