//! Calls that a listener or the manager itself turns down.

use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::connect::cm::{Config, EventKind, Manager};
use verbcore_core::qp::{Path, QpState};
use verbcore_core::soft::{Limits, SoftConfig, SoftDevice};
use verbcore_core::types::{GidSlot, Mtu};
use verbcore_core::verbs::{Ah, Cause, Device};

use crate::network::*;

#[test]
fn a_rejection_carries_its_data_even_if_it_is_lost_at_first() {
    let mut network = Network::pair();
    network.nodes[LISTENER].accepts = None;
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    let listener = &mut network.nodes[LISTENER];
    listener.manager.reject(&mut listener.device, network.now, listener.events[0].0, &[7; 148]).unwrap();
    let mut copies = [0].into_iter();
    network.copies = Box::new(move |_| copies.next().unwrap_or(1));
    network.run(TIMEOUT);
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Rejected(28)", "Request"]);
    assert_eq!(network.nodes[CALLER].events[0].2, [7; 148]);
}

#[test]
fn a_port_without_a_listener_is_tried_until_the_deadline() {
    for (listens_later, story) in [(true, "Connected"), (false, "Rejected(8)")] {
        let mut network = Network::pair();
        network.nodes[LISTENER] = Node::new("10.0.0.2", 4791, |config| config.port = Some(PORT + 1));
        network.call(&network.target()).unwrap();
        network.run(TIMEOUT / 2);
        assert_eq!(network.story(CALLER), "");
        if listens_later {
            network.nodes[LISTENER] = Node::listener("10.0.0.2", 4791);
        }
        network.run(TIMEOUT / 2);
        assert_eq!(network.story(CALLER), story);
    }
}

#[test]
fn an_mtu_that_is_too_large_is_rejected_and_the_caller_lowers_it() {
    for (port, program, mtu) in [(Mtu::B1024, Mtu::B4096, Mtu::B1024), (Mtu::B4096, Mtu::B256, Mtu::B256)] {
        let mut network = Network::pair();
        let listener = &mut network.nodes[LISTENER];
        (listener.device.link_mut().port.mtu, listener.accepts.as_mut().unwrap().max_mtu) = (port, program);
        network.call(&network.target()).unwrap();
        network.run(Duration::ZERO);
        let [(_, EventKind::Connected(agreement), _)] = network.nodes[CALLER].events[..] else { panic!() };
        // REQ, REJ, REQ, REP and RTU.
        assert_eq!((agreement.mtu, network.sent.len()), (mtu, 5));
        assert!(network.nodes[LISTENER].events.iter().rev().nth(1).unwrap().2.starts_with(b"hello"));
    }
}

#[test]
fn a_queue_pair_that_has_gone_ends_both_sides() {
    let mut network = Network::pair();
    let (_, qp) = network.call(&network.target()).unwrap();
    network.nodes[CALLER].device.destroy_qp(qp).unwrap();
    network.run(Duration::ZERO);
    assert!(network.story(CALLER).starts_with("Failed"));
    assert_eq!(network.story(LISTENER), "Request Rejected(28)");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let mut network = Network::pair();
    let (target, options, now) = (network.target(), ConnectOptions::default(), network.now);
    let (id, used) = network.call(&target).unwrap();
    network.run(Duration::ZERO);
    let node = &mut network.nodes[CALLER];
    assert!(node.accept(now, id, &options).unwrap_err().to_string().contains("answered already"));
    let fresh = node.queue_pair().unwrap();
    let mut refusal = |target: &_, qp, data: &[u8]| {
        node.manager
            .connect(&mut node.device, now, target, qp, data, &options)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert!(refusal(&target, fresh, &[0; 57]).unwrap_err().contains("at most 56"));
    assert!(refusal(&target, used, b"").unwrap_err().contains("RESET or INIT"));
    let other_family = "[fd00::2]:1".parse::<std::net::SocketAddr>().unwrap().into();
    assert!(refusal(&other_family, fresh, b"").unwrap_err().contains("family"));
    (0..3).for_each(|_| refusal(&target, fresh, b"").unwrap());
    assert!(refusal(&target, fresh, b"").unwrap_err().contains("4 connections are used up"));

    let config = Config::new(1, [0; 16]);
    for (storage, cause) in [(config.storage_size() - 1, "storage"), (config.storage_size(), "only one management")] {
        let created = Manager::in_memory(memory(storage), memory(config.buffer_size()), &mut node.device, &config);
        assert!(created.unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_device_without_address_handles_gets_no_manager() {
    let (mut limits, config) = (Limits::new(2, 4), Config::new(1, [0; 16]));
    limits.ahs = 0;
    let mut donor = Node::new("10.0.0.1", 4791, |_| {});
    let (storage, link) = (memory(limits.storage_size()), donor.device.link_mut());
    let mut device = SoftDevice::in_memory(storage, &SoftConfig::new(limits, [0; 16]), link).unwrap();
    let created = Manager::in_memory(memory(config.storage_size()), memory(config.buffer_size()), &mut device, &config);
    assert_eq!(created.unwrap_err().cause(), Cause::Exhausted { what: "address handles", limit: 0 });
}

/// Returns the last of them.
fn use_up_address_handles(node: &mut Node) -> Ah {
    let path = Path::new(GidSlot::new(0, node.gid), node.gid);
    std::iter::from_fn(|| node.device.create_ah(node.pd, &path).ok()).last().unwrap()
}

#[test]
fn a_call_and_an_answer_are_refused_while_the_program_has_every_address_handle() {
    let used_up = Cause::Exhausted { what: "address handles", limit: 64 };
    let mut network = Network::pair();
    network.nodes[LISTENER].accepts = None;
    let last = [CALLER, LISTENER].map(|node| use_up_address_handles(&mut network.nodes[node]));
    assert_eq!(network.call(&network.target()).unwrap_err().cause(), used_up);
    assert_eq!(network.nodes[CALLER].manager.deadline(), None);

    network.nodes[CALLER].device.destroy_ah(last[CALLER]).unwrap();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    let (listener, options) = (&mut network.nodes[LISTENER], ConnectOptions::default());
    let (id, qp) = (listener.events[0].0, listener.queue_pair().unwrap());
    let refused = listener.manager.accept(&mut listener.device, network.now, id, qp, &[], &options);
    assert_eq!(refused.unwrap_err().cause(), used_up);
    assert_eq!(listener.device.query_qp(qp).unwrap().state, QpState::Reset);

    // One is enough, also while the manager's last message still has it.
    listener.device.destroy_ah(last[LISTENER]).unwrap();
    listener.manager.accept(&mut listener.device, network.now, id, qp, &[], &options).unwrap();
    network.run(Duration::ZERO);
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected"]);
    network.call(&network.target()).unwrap();
}
