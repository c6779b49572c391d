//! Two connection managers, whose programs and whose network do what the input says.

#[path = "../../core/tests/cm/network.rs"]
mod network;

use std::collections::HashMap;
use std::time::Duration;

use network::{CALLER, Frame, LISTENER, Network, TIMEOUT};
use verbcore_core::connect::ConnectOptions;
use verbcore_core::connect::cm::EventKind;
use verbcore_core::wire::cm::{LENGTH, Message};

use crate::Corpus;

/// With this many, the devices still have queue pairs for the last call.
const MOST_STEPS: usize = 24;

pub fn check(bytes: &[u8]) {
    if let Some(message) = bytes.first_chunk().and_then(Message::parse) {
        let mut again = [0; LENGTH];
        message.emit(&[], &mut again);
        assert_eq!(Message::parse(&again), Some(message));
    }
    let (mut network, mut calls) = (Network::pair(), Vec::new());
    network.nodes[LISTENER].accepts = None;
    for &[action, which, place, value] in bytes.as_chunks().0.iter().take(MOST_STEPS) {
        let pick = |length: usize| usize::from(which) % length.max(1);
        let listener = &mut network.nodes[LISTENER];
        let request = listener.events.get(pick(listener.events.len())).map(|event| event.0);
        match (action % 8, request) {
            (0, _) => calls.extend(network.call(&network.target()).map(|(id, _)| id)),
            (1, Some(id)) => _ = listener.accept(network.now, id, &ConnectOptions::default()),
            (2, Some(id)) => _ = listener.manager.reject(&mut listener.device, network.now, id, &[value]),
            (3, Some(id)) if value % 2 == 0 => network.disconnect(LISTENER, id),
            (3, _) => calls.get(pick(calls.len())).into_iter().for_each(|id| network.disconnect(CALLER, *id)),
            (4, _) => network.run(Duration::from_millis(64 * u64::from(value))),
            (5, _) => {
                let mut copies = [which, place, value].map(|count| usize::from(count % 3)).into_iter();
                network.copies = Box::new(move |_| copies.next().unwrap_or(1));
            }
            (6, Some(id)) => {
                listener.events.extend(listener.manager.confirm(id).map(|event| (id, event.kind, Vec::new())))
            }
            _ => {
                let Some(frame) = network.sent.get(pick(network.sent.len())) else { continue };
                let (envelope, mut payload) = (frame.envelope, frame.payload().expect("only QP1 sends"));
                payload[usize::from(place)] ^= value;
                network.deliver(&Frame::management(envelope.source, envelope.destination, &payload));
            }
        }
        network.run(Duration::ZERO);
    }
    check_afterwards(network, &calls);
}

/// Events keep their order, every timer runs out, and a new call succeeds.
fn check_afterwards(mut network: Network, calls: &[verbcore_core::connect::cm::ConnectionId]) {
    network.copies = Box::new(|_| 1);
    calls.iter().for_each(|id| network.disconnect(CALLER, *id));
    network.run(3 * TIMEOUT);
    network.nodes[LISTENER].events.clone().into_iter().for_each(|(id, ..)| network.disconnect(LISTENER, id));
    network.run(3 * TIMEOUT);
    for node in &mut network.nodes {
        assert_eq!(node.manager.deadline(), None);
        let mut last = HashMap::new();
        for (id, kind, _) in node.events.drain(..) {
            let place = [matches!(kind, EventKind::Connected(_)), matches!(kind, EventKind::Ended(_))];
            let place = u8::from(place[0]) + 2 * u8::from(place[1]);
            assert!(last.insert(id, place) < Some(place), "{kind:?} is out of order");
        }
    }
    network.nodes[LISTENER].accepts = Some(ConnectOptions::default());
    network.call(&network.target()).expect("the table has room again");
    network.run(Duration::ZERO);
    assert_eq!([network.story(CALLER), network.story(LISTENER)], ["Connected", "Request Connected"]);
}

pub fn corpus() -> Corpus {
    let (call, accept, reject, wait, hang_up) = ([0; 4], [1, 0, 0, 0], [2, 0, 0, 1], [4, 0, 0, 9], [3, 0, 0, 1]);
    let (lose_third, replay, confirm) = ([5, 1, 1, 0], [7, 0, 0, 0], [6, 0, 0, 0]);
    let scripts: [&[[u8; 4]]; 4] = [
        &[call, wait, accept, hang_up, replay],
        &[call, reject, replay, wait],
        &[lose_third, call, accept, confirm, [3, 0, 0, 0]],
        &[call, call, call, call, [7, 0, 24, 1], [7, 0, 25, 1], wait],
    ];
    let mut network = Network::pair();
    network.call(&network.target()).expect("an empty table");
    network.run(Duration::ZERO);
    let messages =
        network.sent.iter().filter(|frame| frame.message().is_some()).filter_map(Frame::payload).map(Vec::from);
    scripts.iter().map(|steps| steps.concat()).chain(messages).collect()
}
