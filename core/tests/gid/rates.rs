//! Link rates, and ports that are equally good.

use verbcore_core::gid::{Filter, Pair, Setback, rank};
use verbcore_core::types::LinkLayer::{InfiniBand, Thunderbolt};
use verbcore_core::types::LinkRate;

use crate::support::{Port, ethernet, host, port};

fn ports(pair: Pair) -> (usize, usize) {
    (pair.local.port, pair.peer.unwrap_or(pair.local).port)
}

fn best(local: &[Port], peer: &[Port]) -> (usize, usize) {
    ports(rank(local, Some(peer), &Filter::default()).unwrap().best())
}

fn alone(local: &[Port]) -> Vec<(usize, Option<Setback>)> {
    rank(local, None, &Filter::default()).unwrap().pairs().map(|pair| (pair.local.port, pair.setback)).collect()
}

fn equally_good(local: &[Port], peer: Option<&[Port]>) -> Vec<(usize, usize)> {
    rank(local, peer, &Filter::default()).unwrap().equally_good().map(ports).collect()
}

#[test]
fn a_rate_comes_from_the_codes_of_libibverbs_and_prints_as_people_say_it() {
    let codes = [(1, 1), (2, 4), (2, 16), (1, 32), (16, 64), (2, 128), (2, 256), (4, 2), (8, 8)];
    let megabits = codes.map(|(width, speed)| LinkRate::from_width_and_speed(width, speed).unwrap().megabits());
    assert_eq!(megabits, [2_500, 40_000, 56_000, 25_000, 100_000, 400_000, 800_000, 40_000, 120_000]);
    for (width, speed) in [(0, 1), (1, 0), (3, 1), (1, 3), (1, 1 << 20)] {
        assert_eq!(LinkRate::from_width_and_speed(width, speed), None);
    }
    let texts = [400_000, 2_500, 100, 1_234].map(|megabits| LinkRate::from_megabits(megabits).unwrap().to_string());
    assert_eq!(texts, ["400 Gb/s", "2.5 Gb/s", "100 Mb/s", "1234 Mb/s"]);
}

#[test]
fn the_faster_of_infiniband_and_roce_wins_and_infiniband_if_neither_is() {
    let rated =
        |roce, infiniband| host([(ethernet(&["0 10.0.0.1 v2"]), roce), (port(InfiniBand, &["0 fe80::1"]), infiniband)]);
    assert_eq!(alone(&rated(25, 400)), [(1, None), (0, Some(Setback::Rate))]);
    assert_eq!(alone(&rated(400, 100)), [(0, None), (1, Some(Setback::Rate))]);
    for (roce, infiniband) in [(100, 100), (0, 0), (400, 0), (0, 10)] {
        assert_eq!(alone(&rated(roce, infiniband)), [(1, None), (0, Some(Setback::InfiniBand))]);
    }
}

#[test]
fn scope_and_version_count_before_the_rate() {
    let local = host([
        (ethernet(&["0 fe80::1 v2"]), 400),
        (ethernet(&["0 10.0.0.1 v1"]), 400),
        (ethernet(&["0 10.0.1.1 v2"]), 1),
    ]);
    assert_eq!(alone(&local), [(2, None), (1, Some(Setback::Version)), (0, Some(Setback::LinkLocal))]);
}

#[test]
fn a_pair_has_the_rate_of_its_slower_end_which_counts_before_the_subnet() {
    let local = host([(ethernet(&["0 10.0.0.1/24 v2"]), 25), (ethernet(&["0 10.1.0.1/24 v2"]), 400)]);
    let peer = |rate| host([(ethernet(&["0 10.0.0.2/24 v2"]), 25), (ethernet(&["0 10.2.0.1/24 v2"]), rate)]);
    assert_eq!(best(&local, &peer(100)), (1, 1));
    assert_eq!(best(&local, &peer(25)), (0, 0));
}

#[test]
fn one_unknown_rate_takes_rates_out_of_its_own_class_only() {
    let with = |third| {
        host([(ethernet(&["0 10.0.0.1 v2"]), 25), (ethernet(&["0 10.0.0.2 v2"]), 400), (ethernet(&[third]), 0)])
    };
    assert_eq!(alone(&with("0 10.0.0.3 v2"))[0].0, 0);
    assert_eq!(alone(&with("0 10.0.0.3 v1"))[0].0, 1);
    assert_eq!(alone(&with("0 fe80::3 v2"))[0].0, 1);
}

#[test]
fn on_thunderbolt_the_cable_counts_before_the_rate() {
    let cabled = |slow, fast| host([(port(Thunderbolt, &[slow]), 40), (port(Thunderbolt, &[fast]), 80)]);
    let local = cabled("1 10.0.0.1/30", "1 10.0.0.5/30");
    assert_eq!(best(&local, &cabled("1 10.0.0.2/30", "1 10.0.0.9/30")), (0, 0));
    assert_eq!(best(&local, &cabled("1 10.0.0.2/30", "1 10.0.0.6/30")), (1, 1));
    let unprefixed = cabled("1 10.0.0.1", "1 10.0.0.5");
    assert_eq!(best(&unprefixed, &cabled("1 10.0.0.2", "1 10.0.0.9")), (0, 0));
    assert_eq!(best(&unprefixed, &cabled("1 10.0.0.2", "1 10.0.0.6")), (1, 1));
}

#[test]
fn equally_good_ports_are_matched_rail_by_rail() {
    let rails = |[first, second, slow]: [&str; 3]| {
        host([(ethernet(&[first, "9 fe80::1 v2"]), 400), (ethernet(&[second]), 400), (ethernet(&[slow]), 25)])
    };
    let local = rails(["0 10.0.0.1 v2", "0 10.1.0.1 v2", "0 10.9.0.1 v2"]);
    let peer = rails(["0 10.1.0.77 v2", "0 10.0.0.2 v2", "0 10.9.0.2 v2"]);
    assert_eq!(equally_good(&local, Some(&peer)), [(0, 1), (1, 0)]);
    assert_eq!(equally_good(&local, Some(&peer[1..])), [(0, 0)]);
    assert_eq!(equally_good(&local, None), [(0, 0), (1, 1)]);
}

#[test]
fn every_port_of_one_infiniband_subnet_is_equally_good() {
    let on = |gid| (port(InfiniBand, &[gid]), 400);
    let local = host([on("0 fe80::1"), on("0 fe80::a:0:0:1"), on("0 fec0::3")]);
    assert_eq!(equally_good(&local, Some(&host([on("0 fe80::2")]))), [(0, 0), (1, 0)]);
}

#[test]
fn a_dead_port_with_many_addresses_does_not_use_up_the_attempts() {
    let side = |last| {
        let many: Vec<_> = (0..4).map(|net| format!("{net} 10.{net}.0.{last}/24 v2")).collect();
        let one = |net| ethernet(&[&format!("0 10.{net}.0.{last}/24 v2")]);
        host([(ethernet(&many.iter().map(String::as_str).collect::<Vec<_>>()), 400), (one(8), 100), (one(9), 25)])
    };
    let (local, peer, filter) = (side(1), side(2), Filter::default());
    let ranking = rank(&local, Some(&peer), &filter).unwrap();
    assert_eq!(ranking.attempts().take(4).map(ports).collect::<Vec<_>>(), [(0, 0), (0, 0), (1, 1), (2, 2)]);
}
