//! Probes through hops, NAT and firewalls, and then traffic at the MTU that they found. `SEEDS` sets how many runs each has.

use std::time::Duration;

use verbcore_core::connect::{ConnectOptions, PathProbe, ProbeStep};
use verbcore_core::gid::Family;
use verbcore_core::qp::Access;
use verbcore_core::types::{Mtu, PortNumber, Psn, Transport};
use verbcore_core::verbs::{Completion, DropReason, QpSpec, SendRequest, Status};
use verbcore_sim::{Bottleneck, Faults, Host, HostConfig, Simulator, allocate};

const LATENCY: Duration = Duration::from_millis(10);

fn for_each_seed(run: impl Fn(&mut Simulator, [Host; 2])) {
    for seed in 0..std::env::var("SEEDS").map_or(20, |seeds| seeds.parse().unwrap()) {
        let (mut sim, mut config) = (Simulator::new(seed), HostConfig::default());
        config.mtu = Mtu::B4096;
        let hosts = [(); 2].map(|()| sim.add_host(&config).unwrap());
        sim.set_faults(lossy(0.0));
        run(&mut sim, hosts);
    }
}

fn lossy(loss: f64) -> Faults {
    let mut faults = Faults::NONE;
    (faults.latency, faults.loss) = (LATENCY, loss);
    faults
}

fn hop(sim: &mut Simulator, to: Host, mtu: usize) {
    let mut link = Bottleneck::new(1_000_000_000, 1 << 20);
    link.mtu = Some(mtu);
    sim.set_bottleneck(to, link);
}

/// The result, which both sides must share, and how long it took. The second host is stopped for `pause` at first.
fn probe(sim: &mut Simulator, hosts: [Host; 2], pause: Duration) -> (Option<Mtu>, Duration) {
    let (options, start) = (ConnectOptions::default(), sim.now());
    let mut probes = hosts.map(|host| {
        let (memory, psn) = (allocate(&[0; PathProbe::MEMORY]), Psn::new(sim.random() as u32));
        PathProbe::create(sim.device(host), memory, (PortNumber::FIRST, host.gid(Family::Ipv4)), psn, &options).unwrap()
    });
    for side in 0..2 {
        let peer = probes[1 - side].endpoint();
        probes[side].start(sim.device(hosts[side]), &peer, &options, false, Duration::from_secs(10));
    }
    // The stream to each side: bytes with their times of arrival.
    let (mut streams, mut results) = ([(); 2].map(|()| std::collections::VecDeque::new()), [None; 2]);
    while results.contains(&None) {
        let now = sim.now();
        for side in (0..2).filter(|side| *side == 0 || now >= start + pause) {
            match probes[side].poll(sim.device(hosts[side]), now) {
                ProbeStep::Send(byte) => streams[1 - side].push_back((now + LATENCY, byte)),
                ProbeStep::Receive if streams[side].front().is_some_and(|(arrival, _)| *arrival <= now) => {
                    probes[side].handle(now, streams[side].pop_front().unwrap().1);
                }
                ProbeStep::Receive | ProbeStep::Wait(_) => {}
                ProbeStep::Done(mtu) => results[side] = Some(mtu),
            }
        }
        sim.run_for(Duration::from_micros(500));
        assert!(sim.now() < start + pause + Duration::from_secs(2), "the probe does not end");
    }
    probes.into_iter().zip(hosts).for_each(|(probe, host)| probe.destroy(sim.device(host)));
    assert_eq!(results[0], results[1]);
    (results[0].flatten(), sim.now().since(start))
}

/// Whether a WRITE and a READ of several packets complete.
fn carries(sim: &mut Simulator, hosts: [Host; 2], mtu: Mtu) -> bool {
    let [(cq, qp, local), (_, other, theirs)] = hosts.map(|host| {
        let device = sim.device(host);
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(4).unwrap());
        let mr = device.register(pd, allocate(&[1; 20_000]), Access::all()).unwrap();
        (cq, device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 2)).unwrap(), mr)
    });
    let mut options = ConnectOptions::default();
    options.max_mtu = mtu;
    sim.connect((hosts[0], qp), (hosts[1], other), &options).unwrap();
    let (local, remote) = (local.slice(0, 20_000), sim.device(hosts[1]).region(theirs).unwrap().remote);
    sim.device(hosts[0])
        .post_send(qp, &[SendRequest::write(0, local, remote), SendRequest::read(1, local, remote)])
        .unwrap();
    sim.run_for(Duration::from_secs(60));
    let mut done = [Completion::default(); 2];
    assert_eq!(sim.device(hosts[0]).poll_cq(cq, &mut done), Ok(2));
    done.iter().all(|completion| completion.status == Status::Success)
}

#[test]
fn a_clear_path_takes_one_datagram_each_way_and_one_round_trip() {
    for_each_seed(|sim, hosts| {
        let (mtu, time) = probe(sim, hosts, Duration::ZERO);
        assert!(mtu == Some(Mtu::B4096) && time < 3 * LATENCY, "{mtu:?} after {time:?}");
        assert_eq!(hosts.map(|host| sim.device(host).counters().unwrap().packets_sent), [1, 1]);
    });
}

#[test]
fn the_mtu_of_a_hop_in_either_direction_is_found_without_icmp() {
    for (ip_mtu, expected) in [(4000, Mtu::B2048), (1500, Mtu::B1024), (576, Mtu::B512), (400, Mtu::B256)] {
        for_each_seed(|sim, hosts| {
            let narrow = hosts[sim.random() as usize % 2];
            hop(sim, narrow, ip_mtu);
            assert_eq!(probe(sim, hosts, Duration::ZERO).0, Some(expected));
            assert!(carries(sim, hosts, expected) && !carries(sim, hosts, Mtu::B4096));
        });
    }
}

#[test]
fn loss_never_leads_to_an_mtu_that_does_not_pass() {
    for_each_seed(|sim, hosts| {
        hop(sim, hosts[0], 1500);
        sim.set_faults(lossy(0.1));
        let mtu = probe(sim, hosts, Duration::ZERO).0.unwrap();
        assert!(mtu <= Mtu::B1024 && carries(sim, hosts, mtu));
    });
}

#[test]
fn a_side_that_is_stopped_delays_the_result_and_does_not_change_it() {
    for_each_seed(|sim, hosts| assert_eq!(probe(sim, hosts, Duration::from_secs(3)).0, Some(Mtu::B4096)));
}

#[test]
fn nat_and_a_firewall_in_one_direction_are_found_within_a_second() {
    for_each_seed(|sim, hosts| {
        let is_nat = sim.random().is_multiple_of(2);
        if is_nat {
            sim.masquerade(hosts[0])
        } else {
            sim.cut(hosts[0], hosts[1])
        }
        let (mtu, time) = probe(sim, hosts, Duration::ZERO);
        assert!(mtu.is_none() && time < Duration::from_secs(1), "{mtu:?} after {time:?}");
        assert_eq!(sim.device(hosts[1]).counters().unwrap().dropped(DropReason::BadIcrc) > 0, is_nat);
    });
}

#[test]
fn a_probe_leaves_nothing_on_its_device() {
    for_each_seed(|sim, hosts| (0..9).for_each(|_| assert!(probe(sim, hosts, Duration::ZERO).0.is_some())));
}
