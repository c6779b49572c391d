//! The GID policy, against the promises that its documentation makes.

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use arbitrary::Unstructured;
use verbcore_core::gid::{Choice, Family, Filter, Pair, PortTable, Setback, Side, left_out, rank, usable};
use verbcore_core::types::{Cidr, Gid, GidEntry, Lid, LinkLayer, LinkRate, Name, PortNumber, PortState, RoceVersion};
use verbcore_sim::seeded_bytes;

use crate::Corpus;

pub type Port = PortTable<Vec<GidEntry>>;
/// An entry, named so that the order of the lists does not matter.
type Place = (Name, PortNumber, u8);

fn byte(u: &mut Unstructured<'_>) -> u8 {
    u.arbitrary().unwrap_or(0)
}

fn pick<T: Copy>(u: &mut Unstructured<'_>, choices: &[T]) -> T {
    choices[usize::from(byte(u)) % choices.len()]
}

/// Few enough that two hosts often share a subnet, or an address.
fn gid(u: &mut Unstructured<'_>) -> Gid {
    let (net, host) = (byte(u) % 2, byte(u) % 4);
    match byte(u) % 8 {
        0..3 => Ipv4Addr::new(10, net, 0, host).into(),
        3 => Ipv4Addr::new(169, 254, net, host).into(),
        4 => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, host.into()).into(),
        5 => Ipv6Addr::new(0x2001, 0xdb8, net.into(), 0, 0, 0, 0, host.into()).into(),
        6 => Ipv6Addr::new(0xfd00, 0, net.into(), 0, 0, 0, 0, host.into()).into(),
        _ => Gid::new(u.arbitrary().unwrap_or_default()),
    }
}

fn entry(u: &mut Unstructured<'_>, index: u8) -> GidEntry {
    let mut entry = GidEntry::new(index, gid(u));
    entry.slot.version = pick(u, &[Some(RoceVersion::V2), Some(RoceVersion::V2), Some(RoceVersion::V1), None]);
    entry.interface = pick(u, &[Some("eth0"), Some("eth0"), Some("eth0.5"), Some("docker0"), None]).map(Name::new);
    entry.prefix_length = pick(u, &[None, Some(8), Some(24), Some(64), Some(0), Some(200)]);
    entry
}

pub(crate) fn host(u: &mut Unstructured<'_>) -> Vec<Port> {
    use {LinkLayer::*, PortState::*};
    let names = [("mlx5_0", 1), ("mlx5_0", 2), ("mlx5_10", 1), ("soft", 1)];
    let names = names.into_iter().cycle().skip((byte(u) % 4).into()).take(pick(u, &[1, 2, 3, 1, 2, 4, 0]));
    let port = |(device, number)| {
        let link_layer = pick(u, &[Ethernet, Ethernet, Ethernet, Ethernet, InfiniBand, Thunderbolt, Iwarp]);
        let first = byte(u) % 2;
        let gids = (first..first + pick(u, &[1, 2, 3, 4, 0])).map(|index| entry(u, index)).collect();
        let mut port = PortTable::new(Name::new(device), PortNumber(number), link_layer, gids);
        port.state = pick(u, &[Active, Active, Active, Active, Active, Active, Down, Init, Armed]);
        port.node_guid = pick(u, &[None, Some(1), Some(2)]);
        port.lid = pick(u, &[None, Some(1), Some(2), Some(0)]).map(Lid);
        port.rate = LinkRate::from_megabits(pick(u, &[25_000, 100_000, 100_000, 400_000, 0]));
        port.udp_port += byte(u) as u16 / 200;
        port
    };
    names.map(port).collect()
}

fn filter(u: &mut Unstructured<'_>) -> Filter {
    let mut filter = Filter::default();
    for _ in 0..pick(u, &[0, 0, 1, 2]) {
        match byte(u) % 8 {
            0 => filter.device = Some(Name::new(pick(u, &["mlx5_0", "soft", "other"]))),
            1 => filter.port = Some(PortNumber(byte(u) % 3)),
            2 => filter.index = Some(byte(u) % 5),
            3 => filter.interface = Some(Name::new(pick(u, &["eth0", "eth0.5"]))),
            4 => filter.subnet = Cidr::new(gid(u).to_ip(), byte(u) % 129),
            5 => filter.version = Some(pick(u, &[RoceVersion::V1, RoceVersion::V2])),
            6 => filter.devices = pick(u, &["MLX5_0:2", "soft,mlx5_10", "eth0.5,mlx5_0:1"]).parse().ok(),
            _ => filter.family = Some(pick(u, &[Family::Ipv4, Family::Ipv6])),
        }
    }
    filter
}

fn place(ports: &[Port], choice: Choice) -> Place {
    let port = &ports[choice.port];
    assert!(port.gids.iter().any(|entry| entry.slot == choice.slot), "a choice is in its table");
    (port.device.clone(), port.number, choice.slot.index)
}

fn pairs(local: &[Port], peer: &[Port], filter: &Filter) -> Vec<(Place, Place)> {
    let ranking = rank(local, Some(peer), filter).inspect_err(|error| assert!(!error.to_string().is_empty()));
    let pairs = ranking.iter().flat_map(|ranking| ranking.pairs());
    pairs.map(|pair| (place(local, pair.local), place(peer, pair.peer.expect("a peer was given")))).collect()
}

fn reversed(ports: &[Port]) -> Vec<Port> {
    let mut ports: Vec<_> = ports.iter().rev().cloned().collect();
    ports.iter_mut().for_each(|port| port.gids.reverse());
    ports
}

/// The best pair is not slower than one that only later rules could put behind it.
fn check_rates(local: &[Port], peer: &[Port], filter: &Filter) {
    let Ok(ranking) = rank(local, Some(peer), filter) else { return };
    let rate = |pair: &Pair| Some(local[pair.local.port].rate?.min(peer[pair.peer?.port].rate?));
    let pairs: Vec<_> = ranking.pairs().collect();
    let is_rated = pairs.iter().all(|pair| rate(pair).is_some());
    for pair in pairs.iter().filter(|pair| local[pair.local.port].link_layer != LinkLayer::Thunderbolt) {
        match pair.setback {
            Some(Setback::Rate) => assert!(rate(pair) < rate(&pairs[0]), "a pair that loses by its rate is slower"),
            Some(Setback::Subnet | Setback::Family | Setback::CommonPrefix | Setback::Tie) if is_rated => {
                assert_eq!(rate(pair), rate(&pairs[0]), "the rate counts before the addresses");
            }
            _ => {}
        }
    }
}

pub fn check(bytes: &[u8]) {
    let u = &mut Unstructured::new(bytes);
    let (local, peer, filter, none) = (host(u), host(u), filter(u), Filter::default());
    let ranked = pairs(&local, &peer, &filter);
    check_rates(&local, &peer, &filter);
    assert_eq!(ranked.iter().collect::<HashSet<_>>().len(), ranked.len(), "a pair is listed once");
    assert_eq!(pairs(&reversed(&local), &reversed(&peer), &filter), ranked, "the order of the lists must not matter");

    // The peer is sent only the usable entries, and must come to the same pairs.
    let mut offered = local.clone();
    offered.iter_mut().for_each(|port| port.gids = usable(port, &filter).cloned().collect());
    assert_eq!(pairs(&offered, &peer, &none), ranked, "the peer need not know the override");
    let mut mirrored: Vec<_> = pairs(&peer, &offered, &none).into_iter().map(|(far, near)| (near, far)).collect();
    let mut expected = ranked.clone();
    // Two ends that nothing tells apart each take themselves for the first.
    if mirrored == expected.iter().map(|(near, far)| (far.clone(), near.clone())).collect::<Vec<_>>() {
        mirrored.sort();
        expected.sort();
    }
    assert_eq!(mirrored, expected, "which end asks must not matter");

    for (side, ports) in [(Side::Local, &local), (Side::Peer, &peer)] {
        let paired: HashSet<_> =
            ranked.iter().map(|(near, far)| if side == Side::Local { near } else { far }).collect();
        let explained = left_out(&local, Some(&peer), &filter).filter(|left| left.side == side);
        let explained: Vec<_> = explained.map(|left| place(ports, left.entry)).collect();
        assert!(explained.iter().all(|entry| !paired.contains(entry)), "a paired entry is not left out");
        let entries: usize = ports.iter().map(|port| port.gids.len()).sum();
        assert_eq!(paired.len() + explained.len(), entries, "every entry is paired or explained");
    }
    let alone = rank(&local, None, &filter).map_or(0, |ranking| ranking.pairs().count());
    assert_eq!(
        alone,
        offered.iter().map(|port| port.gids.len()).sum::<usize>(),
        "with no peer, each usable entry is ranked"
    );
}

pub fn corpus() -> Corpus {
    (0..16).map(|seed| seeded_bytes(seed).into_iter().take(256).collect()).collect()
}
