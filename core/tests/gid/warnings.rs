//! Reasons to doubt the best pair.

use verbcore_core::gid::{Filter, Warning, rank};
use verbcore_core::types::LinkLayer::{self, Ethernet, InfiniBand, Thunderbolt};
use verbcore_core::types::Mtu;

use crate::support::{Port, ethernet, port};

fn warnings(local: &[Port], peer: &[Port]) -> Vec<Warning> {
    rank(local, Some(peer), &Filter::default()).unwrap().best().warnings().collect()
}

/// Each address is on a port of its own.
fn between(link_layer: LinkLayer, local: &[&str], peer: &[&str]) -> Vec<Warning> {
    let ports =
        |addresses: &[&str]| Vec::from_iter(addresses.iter().map(|gid| port(link_layer, &[&format!("1 {gid}")])));
    warnings(&ports(local), &ports(peer))
}

#[test]
fn link_local_roce_is_a_fall_back() {
    assert_eq!(warnings(&[ethernet(&["0 fe80::1", "1 10.0.0.1"])], &[ethernet(&["0 fe80::2"])]), [Warning::LinkLocal]);
    assert_eq!(between(InfiniBand, &["fe80::1", "fe80::3"], &["fe80::2"]), []);
    assert_eq!(between(Thunderbolt, &["169.254.0.1"], &["169.254.9.2"]), []);
}

#[test]
fn unequal_mtus_are_named() {
    let end = |entry, mtu| {
        let mut port = ethernet(&[entry]);
        port.mtu = mtu;
        [port]
    };
    let towards = |mtu| warnings(&end("0 10.0.0.1", Some(Mtu::B4096)), &end("0 10.0.0.2", mtu));
    assert!(matches!(
        towards(Some(Mtu::B1024))[..],
        [Warning::UnequalMtus { local: Mtu::B4096, peer: Mtu::B1024, .. }]
    ));
    assert_eq!([towards(Some(Mtu::B4096)), towards(None)], [[]; 2]);
}

#[test]
fn a_cable_is_a_guess_unless_the_addresses_single_it_out() {
    let guess = [Warning::CableGuessed];
    assert_eq!(between(Thunderbolt, &["169.254.20.5", "169.254.210.7"], &["169.254.20.6"]), guess);
    assert_eq!(between(Thunderbolt, &["169.254.20.5/16"], &["169.254.90.2/16", "169.254.150.4/16"]), guess);
    assert_eq!(between(Thunderbolt, &["10.0.1.1", "10.0.9.1"], &["10.0.2.1"]), guess);
    assert_eq!(between(Ethernet, &["fe80::1", "fe80::3"], &["fe80::2"]), [Warning::LinkLocal, Warning::CableGuessed]);

    assert_eq!(between(Thunderbolt, &["10.0.0.1/30", "10.0.0.5/30"], &["10.0.0.2/30", "10.0.0.6/30"]), []);
    assert_eq!(between(Thunderbolt, &["10.0.0.1", "10.0.0.5"], &["10.0.0.2", "10.0.0.9"]), []);
    assert_eq!(between(Ethernet, &["10.0.1.1", "10.0.9.1"], &["10.0.2.1"]), []);
}
