//! Each rule, on the smallest tables that show it.

use verbcore_core::gid::{Filter, GidError, MAX_ENTRIES, Reason, Setback, Side, left_out, rank};
use verbcore_core::types::LinkLayer::{Efa, InfiniBand, Iwarp, Thunderbolt};
use verbcore_core::types::{Lid, PortState};

use crate::support::{Port, ethernet, port, slots};

#[test]
fn pairs_are_ordered_by_scope_version_subnet_family_and_common_prefix() {
    let local = [ethernet(&[
        "0 fe80::1/64 v2",
        "1 10.0.0.1/24 v1",
        "2 172.16.0.1/24 v2",
        "3 10.0.1.1/24 v2",
        "4 fd00::1/64 v2",
        "5 fd01::1/64 v2",
    ])];
    let peer = [ethernet(&["0 fe80::2/64 v2", "1 10.0.0.2/24 v1", "2 10.0.0.2/24 v2", "3 fd00::2/64 v2"])];
    let filter = Filter::default();
    let ranking = rank(&local, Some(&peer), &filter).unwrap();
    let order: Vec<_> = ranking.pairs().map(|pair| (pair.local.slot.index, pair.setback)).collect();
    let subnet = Some(Setback::Subnet);
    let (version, scope) = (Some(Setback::Version), Some(Setback::LinkLocal));
    assert_eq!(order, [(4, None), (3, subnet), (2, subnet), (5, subnet), (1, version), (0, scope)]);
}

#[test]
fn an_untyped_twin_is_taken_from_the_later_slot() {
    let old = ethernet(&["2 10.0.0.1", "3 10.0.0.1"]);
    assert_eq!(slots(&old, &ethernet(&["4 10.0.0.2 v2", "5 10.0.0.2 v1"])).unwrap()[0], (3, 4));
}

#[test]
fn one_address_serves_both_ends_only_on_one_port_or_with_two_udp_ports() {
    let mut local = ethernet(&["0 127.0.0.1/8 v2"]);
    let mut peer = local.clone();
    assert_eq!(slots(&local, &peer), Err(GidError::SameAddress));
    (local.node_guid, peer.node_guid) = (Some(1), Some(1));
    assert_eq!(slots(&local, &peer), Ok(vec![(0, 0)]));
    peer.node_guid = Some(2);
    assert_eq!(slots(&local, &peer), Err(GidError::SameAddress));
    peer.udp_port = 50_000;
    assert_eq!(slots(&local, &peer), Ok(vec![(0, 0)]));
}

#[test]
fn loopback_comes_after_other_routable_addresses() {
    let local = [ethernet(&["0 127.0.0.1 v2", "1 192.0.2.1 v2"])];
    assert_eq!(rank(&local, None, &Filter::default()).unwrap().best().local.slot.index, 1);
}

#[test]
fn infiniband_takes_the_lowest_guid_and_needs_a_lid() {
    let mut local = port(InfiniBand, &["2 fe80::3", "0 fec0::", "1 fec0::1"]);
    let peer = port(InfiniBand, &["0 fe80::2"]);
    assert_eq!(slots(&local, &peer), Ok(vec![(1, 0)]));
    local.lid = Some(Lid(0));
    assert_eq!(slots(&local, &peer), Err(GidError::NoUsableGid(Side::Local, Some(Reason::NoLid))));
    assert!(slots(&peer, &local).unwrap_err().to_string().contains("subnet manager"));
}

#[test]
fn thunderbolt_tries_ipv4_then_other_slots_then_slot_zero() {
    let local = port(Thunderbolt, &["0 2c41::1", "1 fe80::1/64", "2 169.254.0.1/16", "3 10.0.0.1/30"]);
    let peer = port(Thunderbolt, &["0 fe80::9", "1 169.254.9.2/16", "2 fe80::2/64", "3 10.0.1.1/30"]);
    assert_eq!(slots(&local, &peer), Ok(vec![(2, 1), (3, 3), (1, 2), (0, 0)]));
    let (local, peer, filter) = ([local], [peer], Filter::default());
    let warnings: Vec<_> =
        rank(&local, Some(&peer), &filter).unwrap().pairs().map(|pair| pair.warnings().count()).collect();
    assert_eq!(warnings, [0, 0, 1, 1]);
}

#[test]
fn an_error_names_the_first_rule_that_leaves_nothing() {
    let good = ethernet(&["0 10.0.0.1 v2"]);
    let mut down = ethernet(&["0 10.0.0.2 v2"]);
    down.state = PortState::Down;
    let iwarp = port(Iwarp, &["0 0:5e00:5342::"]);
    let error = |local: &[&Port], peer: &[&Port]| {
        let owned = |ports: &[&Port]| ports.iter().copied().cloned().collect::<Vec<_>>();
        rank(&owned(local), Some(&owned(peer)), &Filter::default()).unwrap_err()
    };
    assert_eq!(error(&[], &[&good]), GidError::NoUsableGid(Side::Local, None));
    assert_eq!(error(&[&good], &[&down]), GidError::NoUsableGid(Side::Peer, Some(Reason::PortDown)));
    assert_eq!(error(&[&iwarp], &[&good]), GidError::LinkLayerMismatch);
    assert_eq!(error(&[&iwarp, &good], &[&iwarp, &down]), GidError::NeedsRdmaCm);
    assert_eq!(error(&[&good], &[&ethernet(&["0 169.254.0.1 v2"])]), GidError::NoCommonAddressFamily);
    assert_eq!(error(&[&good], &[&ethernet(&["0 10.0.0.2 v1", "1 fe80::2 v2"])]), GidError::NoCommonAddressFamily);
}

#[test]
fn the_advice_names_efa_and_a_network_namespace() {
    let error = |ports: &[Port]| rank(ports, None, &Filter::default()).unwrap_err();
    let mut efa = port(Efa, &["0 fe80::1"]);
    efa.lid = Some(Lid(0));
    let (code, words) = (error(&[efa.clone()]).code(), error(&[efa]).to_string());
    assert!(code == "no-usable-gid" && words.contains("EFA") && !words.contains("subnet manager"), "{words}");
    for ports in [&[][..], &[ethernet(&[])], &[ethernet(&["0 ::"])]] {
        assert!(error(ports).to_string().contains("network namespace"));
    }
    assert_eq!(error(&[port(Iwarp, &["0 0:5e00:5342::"])]).code(), "needs-rdma-cm");
}

#[test]
fn each_entry_has_a_reason_when_there_is_no_pair() {
    let local = [ethernet(&["0 ::", "1 fe80::", "2 10.0.0.9 v2", "3 10.0.0.1 v1 eth0", "4 fd00::1 v2 eth0"])];
    let peer = [ethernet(&["0 10.0.0.2 v2"]), port(InfiniBand, &["0 fe80::2", "1 fe80::3"])];
    let filter = Filter::default();
    assert!(rank(&local, Some(&peer), &filter).is_err());
    let reasons: Vec<_> = left_out(&local, Some(&peer), &filter).map(|left| left.reason).collect();
    let of_local = [Reason::EmptySlot, Reason::EmptySlot, Reason::NoInterface, Reason::Version, Reason::Family];
    assert_eq!(reasons, [&of_local[..], &[Reason::Family, Reason::LinkLayer, Reason::LowerSlotExists]].concat());
}

#[test]
fn a_peer_with_too_many_ports_or_entries_is_refused() {
    let (local, filter) = ([ethernet(&["0 10.0.0.1"])], Filter::default());
    let crowded = |entries| vec![ethernet(&vec!["0 10.0.0.2"; entries])];
    assert_eq!(rank(&local, Some(&crowded(MAX_ENTRIES)), &filter).unwrap().pairs().count(), 1);
    for peer in [crowded(MAX_ENTRIES + 1), vec![ethernet(&[]); MAX_ENTRIES + 1]] {
        assert_eq!(rank(&local, Some(&peer), &filter).unwrap_err(), GidError::TooManyGids(Side::Peer));
        assert_eq!(left_out(&local, Some(&peer), &filter).count(), 0);
    }
}

#[test]
fn a_long_ranking_has_every_pair_once_and_in_order() {
    // The slots are listed out of order, and a higher one is closer to the peer.
    let entries: Vec<_> =
        (0..31).map(|n| n * 7 % 31).map(|slot| format!("{slot} fd00::{:x}:0:0:1", 31 - slot)).collect();
    let local = ethernet(&entries.iter().map(String::as_str).collect::<Vec<_>>());
    let expected: Vec<_> = (0..31).rev().map(|slot| (slot, 0)).collect();
    assert_eq!(slots(&local, &ethernet(&["0 fd00::1"])), Ok(expected));
}
