//! Connections whose device changes its address.

use std::time::Duration;

use crate::network::*;

fn move_to(network: &mut Network, node: usize, address: &str) {
    network.nodes[node].device.set_addresses(&[address.parse().unwrap()], None).unwrap();
    network.run(Duration::ZERO);
}

#[test]
fn a_connection_and_a_call_end_at_once_and_free_their_places() {
    let mut network = Network::pair();
    let (closing, _) = network.call(&network.target()).unwrap();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    network.copies = Box::new(|_| 0);
    network.disconnect(CALLER, closing);
    network.call(&network.target()).unwrap();
    move_to(&mut network, CALLER, "10.0.0.9/24");
    assert_eq!(network.story(CALLER), "Connected Connected AddressLost AddressLost");
    let manager = &network.nodes[CALLER].manager;
    assert_eq!((manager.is_disconnecting(), manager.deadline()), (false, None));

    network.copies = Box::new(|_| 1);
    network.nodes[CALLER].events.clear();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    assert_eq!(network.story(CALLER), "Connected");
    assert_eq!(network.sent.last().unwrap().envelope.source.to_ip().to_string(), "10.0.0.9");
}

#[test]
fn a_listener_loses_its_requests_and_listens_at_its_new_address() {
    let mut network = Network::pair();
    let accepts = network.nodes[LISTENER].accepts.take();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    move_to(&mut network, LISTENER, "10.0.0.9/24");
    assert_eq!(network.story(LISTENER), "Request AddressLost");

    (network.nodes[LISTENER].gid, network.nodes[LISTENER].accepts) = ("10.0.0.9".parse().unwrap(), accepts);
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    assert_eq!(network.story(CALLER), "Connected");
}

#[test]
fn a_change_that_keeps_the_address_ends_nothing() {
    let mut network = Network::pair();
    network.call(&network.target()).unwrap();
    network.run(Duration::ZERO);
    move_to(&mut network, CALLER, "10.0.0.1/16");
    assert_eq!(network.story(CALLER), "Connected");
}
