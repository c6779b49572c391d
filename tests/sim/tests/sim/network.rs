//! The network does what it is told, and the same each time.

use std::time::Duration;

use pcap_file::pcap::PcapReader;
use verbcore_core::gid::Family;
use verbcore_core::qp::{Access, QpAttrs, QpState};
use verbcore_core::types::{PortNumber, Psn, QKey, Transport};
use verbcore_core::verbs::{Completion, Cq, Destination, DropReason, Payload, QpSpec, RecvRequest, SendRequest};
use verbcore_core::wire::Envelope;
use verbcore_sim::traffic::{self, Traffic};
use verbcore_sim::{Faults, Host, HostConfig, Script, Simulator, Violation, allocate};

const COUNT: u32 = 30;

/// Two hosts, of which the first has posted `COUNT` numbered datagrams to the second.
struct Datagrams {
    sim: Simulator,
    hosts: [Host; 2],
    arrivals: Cq,
}

impl Datagrams {
    fn new() -> Self {
        let mut sim = Simulator::new(1);
        let [(a, pd, _, qp), (b, _, arrivals, peer)] = [(); 2].map(|()| {
            let host = sim.add_host(&HostConfig::default()).unwrap();
            let device = sim.device(host);
            let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(200).unwrap());
            let mr = device.register(pd, allocate(&[0; 64]), Access::all()).unwrap();
            let qp = device.create_qp(&QpSpec::new(Transport::Ud, pd, cq, 100)).unwrap();
            let init = QpAttrs::init_ud(PortNumber::FIRST, 0, QKey(1));
            for step in [init, QpAttrs::to(QpState::Rtr), QpAttrs::rts(Psn::new(0))] {
                device.modify_qp(qp, &step).unwrap();
            }
            device.post_recv(qp, &[RecvRequest::new(0, mr.slice(0, 64)); 100]).unwrap();
            (host, pd, cq, qp)
        });
        let ah = sim.device(a).create_ah(pd, &a.path_to(b, Family::Ipv6)).unwrap();
        let to = Destination { ah, qpn: sim.device(b).query_qp(peer).unwrap().qpn, qkey: QKey(1) };
        for number in 0..COUNT {
            sim.device(a).post_send(qp, &[SendRequest::send(0, Payload::EMPTY).with_immediate(number).to(to)]).unwrap();
        }
        Self { sim, hosts: [a, b], arrivals }
    }

    fn under(set: impl FnOnce(&mut Faults)) -> Self {
        let (mut datagrams, mut faults) = (Self::new(), Faults::NONE);
        set(&mut faults);
        datagrams.sim.set_faults(faults);
        datagrams
    }

    fn arrived_within(&mut self, micros: u64) -> Vec<u32> {
        self.sim.run_for(Duration::from_micros(micros));
        let mut done = [Completion::default(); 100];
        let count = self.sim.device(self.hosts[1]).poll_cq(self.arrivals, &mut done).unwrap();
        done[..count].iter().map(|completion| completion.immediate.unwrap()).collect()
    }
}

fn all() -> Vec<u32> {
    (0..COUNT).collect()
}

#[test]
fn a_packet_takes_exactly_the_latency() {
    let mut datagrams = Datagrams::under(|faults| faults.latency = Duration::from_micros(500));
    assert_eq!((datagrams.arrived_within(499), datagrams.arrived_within(1)), (vec![], all()));
}

#[test]
fn each_fault_does_its_own_harm() {
    let mut lossy = Datagrams::under(|faults| faults.loss = 0.5);
    let arrived = lossy.arrived_within(100);
    assert!((5..25).contains(&arrived.len()) && arrived.is_sorted());
    assert_eq!(lossy.sim.capture().0.iter().filter(|sent| !sent.lost).count(), arrived.len());

    let twice: Vec<_> = (0..2 * COUNT).map(|number| number / 2).collect();
    assert_eq!(Datagrams::under(|faults| faults.duplication = 1.0).arrived_within(100), twice);

    let mut reordered = Datagrams::under(|faults| faults.reordering = 0.5).arrived_within(1010);
    assert!(!reordered.is_sorted());
    reordered.sort();
    assert_eq!(reordered, all());

    let mut corrupted = Datagrams::under(|faults| faults.corruption = 1.0);
    assert!(corrupted.arrived_within(100).len() < 10);
    assert!(corrupted.sim.device(corrupted.hosts[1]).counters().unwrap().dropped(DropReason::BadIcrc) > 10);

    let mut congested = Datagrams::under(|faults| faults.congestion = 1.0);
    assert_eq!(congested.arrived_within(1000), []);
    congested.sim.heal();
    assert_eq!(congested.arrived_within(100), all());
}

#[test]
fn chosen_packets_are_lost() {
    let mut datagrams = Datagrams::new();
    datagrams.sim.lose(2, COUNT - 3);
    assert_eq!(datagrams.arrived_within(100), [0, 1, COUNT - 1]);
}

#[test]
fn a_cut_has_a_direction_and_a_forged_packet_crosses_it() {
    let mut backwards = Datagrams::new();
    let [a, b] = backwards.hosts;
    backwards.sim.cut(b, a);
    assert_eq!(backwards.arrived_within(100), all());

    let mut datagrams = Datagrams::new();
    datagrams.sim.cut(a, b);
    assert_eq!(datagrams.arrived_within(100), []);
    let mut packet = datagrams.sim.capture().0[0].datagram().unwrap().payload.to_vec();
    const LAST_BYTE_OF_IMMEDIATE: usize = 12 + 8 + 3;
    packet[LAST_BYTE_OF_IMMEDIATE] = 99;
    datagrams.sim.inject(b, &Envelope::new(a.gid(Family::Ipv4).gid, b.gid(Family::Ipv4).gid), &packet).unwrap();
    assert_eq!(datagrams.arrived_within(0), [99]);
}

#[test]
fn another_reader_finds_the_same_packets_in_the_pcap() {
    let mut datagrams = Datagrams::under(|faults| faults.congestion = 0.5);
    assert_eq!(datagrams.arrived_within(10_000), all());
    let (capture, mut file) = (datagrams.sim.take_capture(), Vec::new());
    capture.write_pcap(&mut file).unwrap();
    let mut reader = PcapReader::new(&file[..]).unwrap();
    assert_eq!(reader.header().datalink, pcap_file::DataLink::RAW);
    for sent in &capture.0 {
        let read = reader.next_packet().unwrap().unwrap();
        assert_eq!((read.timestamp(), read.data()), (sent.time.since(Default::default()), &*sent.bytes));
    }
    assert!(reader.next_packet().is_none() && datagrams.sim.capture().0.is_empty());
}

#[test]
fn a_seed_gives_the_same_packets_each_time() {
    let packets = |seed| {
        let run = |script: &Traffic, sim: &mut Simulator| traffic::run(script, sim).map(|_| sim.take_capture());
        Traffic::from_seed(seed).unwrap().check(run).unwrap()
    };
    for seed in 0..20 {
        assert!(packets(seed) == packets(seed) && packets(seed) != packets(seed + 1), "seed {seed}");
    }
}

#[test]
fn a_panic_in_a_script_of_ones_own_shrinks_too() {
    let script = Script { seed: 0, setup: (), steps: (0..100).collect() };
    let failure = script.check(|script, _| -> Result<(), Violation> {
        assert!(![17, 60, 61].iter().all(|step| script.steps.contains(step)), "all three");
        Ok(())
    });
    let failure = failure.unwrap_err();
    assert_eq!((failure.script.steps, failure.violation.0), (vec![17, 60, 61], "panicked: all three".into()));
}
