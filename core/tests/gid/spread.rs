//! Which ports the processes of a host take, by their local ranks.

use verbcore_core::connect::{LocalRanks, choose_pair, choose_spread_pair};
use verbcore_core::gid::{Pair, PortTable};
use verbcore_core::types::{GidEntry, LinkLayer, LinkRate, Name, PortNumber};

type Host = Vec<PortTable<[GidEntry; 1]>>;

/// Four equal NICs, and a slow one.
fn host(address: impl Fn(usize) -> String) -> Host {
    let port = |nic: usize| {
        let mut entry = GidEntry::new(0, address(nic).parse().unwrap());
        entry.prefix_length = Some(24);
        let mut port =
            PortTable::new(Name::new(&format!("mlx5_{nic}")), PortNumber::FIRST, LinkLayer::Ethernet, [entry]);
        port.rate = LinkRate::from_megabits(if nic < 4 { 400_000 } else { 25_000 });
        port
    };
    (0..5).map(port).collect()
}

fn ports(pair: Pair) -> [usize; 2] {
    [pair.local.port, pair.peer.unwrap().port]
}

fn choose([listener, caller]: &[Host; 2], failed: u8, [own, callers]: [Option<u16>; 2]) -> [usize; 2] {
    ports(choose_spread_pair(listener, caller, failed, LocalRanks { listener: own, caller: callers }).unwrap().0)
}

#[test]
fn in_one_subnet_each_side_takes_its_own_nic_and_never_the_slow_one() {
    let hosts = [10, 20].map(|first| host(|nic| format!("192.0.2.{}", first + nic)));
    for (own, callers) in (0..9).flat_map(|own| (0..9).map(move |callers| (own, callers))) {
        assert_eq!(choose(&hosts, 0, [Some(own), Some(callers)]), [own, callers].map(|rank| usize::from(rank % 4)));
    }
}

#[test]
fn where_a_nic_has_one_twin_the_caller_decides_or_else_the_listener() {
    let subnets = [1, 2].map(|number| host(|nic| format!("10.0.{nic}.{number}")));
    let routed = [1, 2].map(|number| host(|nic| format!("10.{nic}.{number}.1")));
    for hosts in [subnets, routed] {
        for rank in 0..9 {
            let twins = [usize::from(rank % 4); 2];
            assert_eq!([[Some(1), Some(rank)], [Some(rank), None]].map(|ranks| choose(&hosts, 0, ranks)), [twins; 2]);
        }
    }
}

#[test]
fn without_ranks_and_after_a_failure_the_ranking_decides() {
    let hosts = [1, 2].map(|number| host(|nic| format!("10.0.{nic}.{number}")));
    let ranked = |failed| ports(choose_pair(&hosts[0], &hosts[1], failed).unwrap().0);
    for failed in 0..3 {
        assert_eq!(choose(&hosts, failed, [None; 2]), ranked(failed));
        assert_eq!(choose(&hosts, failed, [None, Some(0)]), ranked(failed));
        assert_eq!(choose(&hosts, failed + 1, [None, Some(3)]), ranked(failed));
    }
}
