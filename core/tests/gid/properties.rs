//! What holds for all tables. They are drawn from few values, so that ties are common.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use proptest::{collection, option};
use verbcore_core::gid::{Choice, Filter, GidError, Pair, Setback, Side, Warning, left_out, rank, usable};
use verbcore_core::types::{GidEntry, GidSlot, LinkLayer, LinkRate, Name, PortNumber, PortState, RoceVersion};

use crate::support::Port;

const ADDRESSES: &[&str] = &[
    "::",
    "fe80::",
    "fe80::1",
    "fe80::2",
    "10.0.0.1",
    "10.0.0.2",
    "10.0.1.1",
    "169.254.0.1",
    "169.254.0.2",
    "127.0.0.1",
    "fd00::1",
    "fd00::2",
];

fn entry() -> impl Strategy<Value = GidEntry> {
    let version = option::of(select(&[RoceVersion::V1, RoceVersion::V2][..]));
    let prefix_length = option::of(select(&[0, 24, 64, 255][..]));
    (select(ADDRESSES), version, prefix_length, option::weighted(0.8, Just(Name::new("eth0")))).prop_map(
        |(address, version, prefix_length, interface)| {
            let mut entry = GidEntry::new(0, address.parse().unwrap());
            (entry.slot.version, entry.prefix_length, entry.interface) = (version, prefix_length, interface);
            entry
        },
    )
}

fn port() -> impl Strategy<Value = Port> {
    let others = select(&[LinkLayer::InfiniBand, LinkLayer::Thunderbolt, LinkLayer::Thunderbolt, LinkLayer::Iwarp][..]);
    let link_layer = prop_oneof![2 => Just(LinkLayer::Ethernet), 1 => others];
    let state = prop_oneof![9 => Just(PortState::Active), 1 => Just(PortState::Down)];
    let udp_port = prop_oneof![9 => Just(4791), 1 => Just(50_000)];
    let rate = select(&[0, 25_000, 25_000, 100_000, 100_000, 400_000][..]).prop_map(LinkRate::from_megabits);
    (link_layer, state, option::of(1..3u64), udp_port, rate, collection::btree_map(0..6u8, entry(), 0..6)).prop_map(
        |(link_layer, state, node_guid, udp_port, rate, slots)| {
            let gids = slots.into_iter().map(|(index, mut entry)| {
                entry.slot.index = index;
                entry
            });
            let mut port = Port::new(Name::default(), PortNumber::FIRST, link_layer, gids.collect());
            (port.state, port.node_guid, port.udp_port, port.rate) = (state, node_guid, udp_port, rate);
            port
        },
    )
}

fn host() -> impl Strategy<Value = Vec<Port>> {
    collection::btree_map((select(&["nic0", "nic1"][..]), 1..3u8), port(), 1..4).prop_map(|ports| {
        let named = ports.into_iter().map(|((device, number), mut port)| {
            (port.device, port.number) = (Name::new(device), PortNumber(number));
            port
        });
        named.collect()
    })
}

/// A host, and the same host with its ports and entries in another order.
fn host_twice() -> impl Strategy<Value = (Vec<Port>, Vec<Port>)> {
    host().prop_flat_map(|ports| {
        let shuffle = |port: Port| {
            Just(port.gids.clone()).prop_shuffle().prop_map(move |gids| {
                let mut port = port.clone();
                port.gids = gids;
                port
            })
        };
        (Just(ports.clone()), ports.into_iter().map(shuffle).collect::<Vec<_>>().prop_shuffle())
    })
}

type End = (Name, PortNumber, GidSlot);

fn end(ports: &[Port], choice: Choice) -> End {
    (ports[choice.port].device.clone(), ports[choice.port].number, choice.slot)
}

fn ranking(local: &[Port], peer: Option<&[Port]>, filter: &Filter) -> Result<Vec<(End, Option<End>)>, GidError> {
    let ranking = rank(local, peer, filter)?;
    Ok(ranking
        .pairs()
        .map(|pair| (end(local, pair.local), pair.peer.map(|choice| end(peer.unwrap(), choice))))
        .collect())
}

/// The ranking that the peer computes, written from this end.
fn peers_ranking(local: &[Port], peer: &[Port]) -> Option<Vec<(End, Option<End>)>> {
    let pairs = ranking(peer, Some(local), &Filter::default()).ok()?;
    Some(pairs.into_iter().map(|(peer, local)| (local.unwrap(), Some(peer))).collect())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(4791),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_order_of_ports_and_entries_changes_nothing(local in host_twice(), peer in option::of(host_twice())) {
        let (filter, (peer, shuffled_peer)) = (Filter::default(), peer.unzip());
        prop_assert_eq!(ranking(&local.0, peer.as_deref(), &filter), ranking(&local.1, shuffled_peer.as_deref(), &filter));
    }

    #[test]
    fn both_ends_rank_the_same_pairs_in_the_same_order(local in host_twice(), peer in host_twice()) {
        prop_assert_eq!(ranking(&local.0, Some(&peer.0), &Filter::default()).ok(), peers_ranking(&local.1, &peer.1));
    }

    #[test]
    fn hosts_that_differ_in_one_entry_agree(mut local in host(), extra in port()) {
        let peer = local.clone();
        local.push(extra);
        local.last_mut().unwrap().gids.truncate(1);
        let differ = usable(local.last().unwrap(), &Filter::default()).count() == 1;
        if !differ {
            local.push(crate::support::ethernet(&["9 fd99::1"]));
        }
        prop_assert_eq!(ranking(&local, Some(&peer), &Filter::default()).ok(), peers_ranking(&local, &peer));
    }

    #[test]
    fn two_ends_on_one_host_choose_one_entry((mut local, mut peer) in host_twice()) {
        local.iter_mut().chain(&mut peer).for_each(|port| port.node_guid = Some(1));
        let best = ranking(&local, Some(&peer), &Filter::default()).ok().map(|pairs| pairs[0].clone());
        prop_assert_eq!(best, peers_ranking(&local, &peer).map(|pairs| pairs[0].clone()));
    }

    #[test]
    fn a_peer_that_is_sent_the_usable_entries_need_not_know_the_filter(local in host(), peer in host(), slot in 0..6u8) {
        let mut filter = Filter::default();
        filter.index = Some(slot);
        let mut sent = local.clone();
        sent.iter_mut().for_each(|port| port.gids = usable(port, &filter).cloned().collect());
        prop_assert_eq!(ranking(&local, Some(&peer), &filter).ok(), peers_ranking(&sent, &peer));
    }

    #[test]
    fn equally_good_pairs_start_with_the_best_and_are_the_same_from_both_ends(local in host(), peer in host()) {
        let filter = Filter::default();
        let (Ok(ours), Ok(theirs)) = (rank(&local, Some(&peer), &filter), rank(&peer, Some(&local), &filter)) else {
            return Ok(());
        };
        prop_assert_eq!(ours.equally_good().next(), Some(ours.best()));
        prop_assert!(ours.equally_good().all(|pair| matches!(pair.setback, None | Some(Setback::CommonPrefix | Setback::Tie))));
        let codes = |pair: Pair| pair.warnings().map(Warning::code).collect::<Vec<_>>();
        let ours: Vec<_> = ours.equally_good().map(|pair| (Some(pair.local), pair.peer, codes(pair))).collect();
        let theirs: Vec<_> = theirs.equally_good().map(|pair| (pair.peer, Some(pair.local), codes(pair))).collect();
        prop_assert_eq!(ours, theirs);
    }

    #[test]
    fn the_attempts_are_every_pair_once_and_the_same_from_both_ends(local in host(), peer in host()) {
        let filter = Filter::default();
        let (Ok(ours), Ok(theirs)) = (rank(&local, Some(&peer), &filter), rank(&peer, Some(&local), &filter)) else {
            return Ok(());
        };
        prop_assert_eq!(ours.attempts().count(), ours.pairs().count());
        prop_assert_eq!(ours.attempts().collect::<HashSet<_>>(), ours.pairs().collect::<HashSet<_>>());
        let mirrored = theirs.attempts().map(|pair| (pair.peer, Some(pair.local)));
        prop_assert!(ours.attempts().map(|pair| (Some(pair.local), pair.peer)).eq(mirrored));
    }

    #[test]
    fn every_entry_is_in_a_pair_or_has_a_reason_and_never_both(local in host(), peer in host()) {
        let filter = Filter::default();
        let pairs: Vec<_> = rank(&local, Some(&peer), &filter).map(|all| all.pairs().collect()).unwrap_or_default();
        let paired: HashSet<_> =
            pairs.iter().flat_map(|pair| [(Side::Local, pair.local), (Side::Peer, pair.peer.unwrap())]).collect();
        let left: HashSet<_> = left_out(&local, Some(&peer), &filter).map(|left| (left.side, left.entry)).collect();
        prop_assert!(paired.is_disjoint(&left));
        prop_assert_eq!(paired.len() + left.len(), local.iter().chain(&peer).map(|port| port.gids.len()).sum::<usize>());
    }
}
