//! Connections that are made and ended while messages are lost, repeated and late.

use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::connect::cm::{Config, EventKind};
use verbcore_core::qp::Access;
use verbcore_core::verbs::{Completion, Device, RecvRequest, SendRequest, Status};
use verbcore_core::wire::cm::Body;

use crate::network::*;

const SECOND: Duration = Duration::from_secs(1);
const KINDS: [&str; 5] = ["Request", "Reply", "Ready", "Disconnect", "Disconnected"];

fn is(frame: &Frame, kind: &str) -> bool {
    let name = frame.message().map(|message| format!("{:?}", message.body)).unwrap_or_default();
    name.split(['(', ' ']).next() == Some(kind)
}

fn lose(network: &mut Network, kind: &'static str, mut times: usize) {
    network.copies = Box::new(move |frame| {
        let is_lost = times > 0 && is(frame, kind);
        times -= usize::from(is_lost);
        usize::from(!is_lost)
    });
}

fn count(network: &Network, kind: &str) -> usize {
    network.sent.iter().filter(|frame| is(frame, kind)).count()
}

fn assert_whole_life(network: &mut Network) {
    let (id, _) = network.call(&network.target()).unwrap();
    network.run(2 * SECOND);
    let (caller, listener) = (&network.nodes[CALLER].events, &network.nodes[LISTENER].events);
    let ([(_, EventKind::Connected(ours), welcome)], [(.., hello), (_, EventKind::Connected(theirs), _)]) =
        (&caller[..], &listener[..])
    else {
        panic!("{caller:?} {listener:?}")
    };
    assert!(hello.starts_with(b"hello\0") && welcome.starts_with(b"welcome\0"));
    assert_eq!((hello.len(), welcome.len()), (56, 196));
    assert_eq!((ours.local.qpn, ours.local.psn, ours.mtu), (theirs.peer.qpn, theirs.peer.psn, theirs.mtu));
    assert_eq!((ours.peer.qpn, ours.peer.psn), (theirs.local.qpn, theirs.local.psn));
    assert_eq!((ours.peer.udp_port, ours.local.udp_port), (theirs.local.udp_port, theirs.peer.udp_port));
    assert_eq!((ours.peer.receive_buffer, theirs.peer.receive_buffer), (Some(64 << 10), Some(64 << 10)));

    network.disconnect(CALLER, id);
    assert!(network.nodes[CALLER].manager.is_disconnecting());
    network.run(2 * SECOND);
    assert!(!network.nodes[CALLER].manager.is_disconnecting());
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected Disconnected"]);
}

#[test]
fn five_messages_make_and_end_a_connection_in_both_families() {
    for [caller, listener] in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
        let mut network = Network::of([Node::new(caller, 4791, |_| {}), Node::listener(listener, 4791)]);
        assert_whole_life(&mut network);
        assert_eq!(KINDS.map(|kind| count(&network, kind)), [1; 5]);
        network.run(TIMEOUT);
        assert!(network.nodes.iter().all(|node| node.manager.deadline().is_none()));
    }
}

#[test]
fn each_message_may_be_lost() {
    for kind in KINDS {
        let mut network = Network::pair();
        lose(&mut network, kind, 3);
        assert_whole_life(&mut network);
        assert!(count(&network, kind) > 3, "{kind}");
    }
}

#[test]
fn each_message_may_be_repeated() {
    for kind in KINDS {
        let mut network = Network::pair();
        network.copies = Box::new(move |frame| if is(frame, kind) { 3 } else { 1 });
        assert_whole_life(&mut network);
    }
}

#[test]
fn each_message_may_come_again_after_the_end() {
    let mut network = Network::pair();
    assert_whole_life(&mut network);
    for frame in network.sent.clone() {
        network.deliver(&frame);
        network.run(SECOND);
    }
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected Disconnected"]);
}

#[test]
fn two_devices_on_one_address_find_each_other_past_a_third() {
    let bystander = Node::new("10.0.0.1", 4791, |_| {});
    let mut network = Network::of([Node::new("10.0.0.1", 5000, |_| {}), Node::listener("10.0.0.1", PORT), bystander]);
    let mut target = network.target();
    target.udp_ports = [4791, PORT];
    let (id, _) = network.call(&target).unwrap();
    network.run(SECOND);
    network.disconnect(CALLER, id);
    network.run(SECOND);
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected Disconnected"]);
    assert_eq!((count(&network, "Reject"), count(&network, "Disconnect")), (1, 1));
}

#[test]
fn data_stands_in_for_an_rtu_that_never_comes() {
    let mut network = Network::pair();
    lose(&mut network, "Ready", usize::MAX);
    network.nodes[LISTENER].accepts = None;
    let (_, caller_qp) = network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    let listener = &mut network.nodes[LISTENER];
    let id = listener.events[0].0;
    let qp = listener.accept(network.now, id, &ConnectOptions::default()).unwrap();
    let mr = listener.device.register(listener.pd, memory(8), Access::LOCAL_WRITE).unwrap();
    listener.device.post_recv(qp, &[RecvRequest::new(0, mr.slice(0, 8))]).unwrap();
    network.run(SECOND);
    let caller = &mut network.nodes[CALLER];
    let mr = caller.device.register(caller.pd, memory(8), Access::empty()).unwrap();
    caller.device.post_send(caller_qp, &[SendRequest::send(0, mr.slice(0, 5))]).unwrap();
    network.run(Duration::ZERO);

    let (listener, mut received) = (&mut network.nodes[LISTENER], [Completion::default()]);
    assert_eq!(listener.device.poll_cq(listener.cq, &mut received), Ok(1));
    assert_eq!((received[0].status, received[0].length), (Status::Success, 5));
    assert!(matches!(listener.manager.confirm(id).unwrap().kind, EventKind::Connected(_)));
    assert_eq!((listener.manager.confirm(id), listener.manager.deadline()), (None, None));
}

#[test]
fn a_disconnect_stands_in_for_it_too() {
    let mut network = Network::pair();
    lose(&mut network, "Ready", usize::MAX);
    let (id, _) = network.call(&network.target()).unwrap();
    network.run(SECOND);
    network.disconnect(CALLER, id);
    network.run(SECOND);
    assert_eq!(network.story(LISTENER), "Request Connected Disconnected");
}

#[test]
fn a_message_that_never_arrives_ends_both_sides_at_the_deadline() {
    for (kind, caller, listener) in [
        ("Request", "TimedOut", ""),
        ("Reply", "TimedOut", "Request TimedOut"),
        ("Ready", "Connected Rejected(4)", "Request TimedOut"),
    ] {
        let mut network = Network::pair();
        lose(&mut network, kind, usize::MAX);
        network.call(&network.target()).unwrap();
        network.run(TIMEOUT - Duration::from_millis(1));
        assert!(!network.story(CALLER).contains("TimedOut") && !network.story(LISTENER).contains("TimedOut"));
        network.run(Duration::from_millis(1));
        assert_eq!([network.story(CALLER), network.story(LISTENER)], [caller, listener], "{kind}");
    }
}

#[test]
fn a_disconnect_that_is_never_answered_is_given_up() {
    let mut network = Network::pair();
    lose(&mut network, "Disconnect", usize::MAX);
    let (id, _) = network.call(&network.target()).unwrap();
    network.run(SECOND);
    network.disconnect(CALLER, id);
    network.run(2 * TIMEOUT);
    assert_eq!(
        (network.nodes[CALLER].manager.is_disconnecting(), network.nodes[CALLER].manager.deadline()),
        (false, None)
    );
}

#[test]
fn both_sides_may_disconnect_at_once() {
    let mut network = Network::pair();
    network.call(&network.target()).unwrap();
    network.run(SECOND);
    network.nodes.iter_mut().for_each(|node| node.manager.shut_down(&mut node.device, network.now));
    network.run(Duration::ZERO);
    assert!(network.nodes.iter().all(|node| !node.manager.is_disconnecting()));
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected"]);
}

#[test]
fn a_slow_listener_asks_for_patience_and_hears_of_a_cancelled_call() {
    let mut network = Network::pair();
    network.nodes[LISTENER].accepts = None;
    let (id, _) = network.call(&network.target()).unwrap();
    network.run(SECOND);
    // At 0, 25, 75, 475 and 875 ms. Without the MRA there would be six.
    assert_eq!((count(&network, "Request"), count(&network, "Wait")), (5, 4));
    network.disconnect(CALLER, id);
    network.run(Duration::ZERO);
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["", "Request Rejected(4)"]);
    assert!(matches!(network.sent.last().unwrap().message().unwrap().body, Body::Reject { detail_length: 8, .. }));
}

#[test]
fn a_small_table_serves_many_connections_and_closing_frees_everything() {
    let mut network = Network::pair();
    for _ in 0..20 {
        network.nodes.iter_mut().for_each(|node| node.events.clear());
        let (id, _) = network.call(&network.target()).unwrap();
        network.run(Duration::ZERO);
        network.disconnect(CALLER, id);
        network.run(Duration::ZERO);
        assert_eq!(network.story(LISTENER), "Request Connected Disconnected");
    }
    let Node { manager, mut device, .. } = network.nodes.remove(CALLER);
    assert_eq!(manager.close(&mut device).unwrap().len(), Config::new(4, [0; 16]).buffer_size());
    assert_eq!(std::iter::from_fn(|| device.create_pd().ok()).count(), 63);
}
