//! Each cause of a slow queue pair shows in its statistics.

use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::qp::Access;
use verbcore_core::types::{Mtu, RemoteAddress, Transport};
use verbcore_core::verbs::{DropReason, LinkKind, Qp, QpSpec, SendLimit, SendRequest, Sge, Statistics};
use verbcore_sim::{Faults, Host, HostConfig, Simulator, allocate};

const RTT: Duration = Duration::from_micros(400);
const LENGTH: u32 = 1 << 20;

struct Pair {
    sim: Simulator,
    ends: [(Host, Qp); 2],
    local: Sge,
    remote: RemoteAddress,
}

fn pair(receive_buffer: Option<u32>, max_rd_atomic: u8) -> Pair {
    let (mut sim, mut config, mut faults) = (Simulator::new(1), HostConfig::default(), Faults::NONE);
    (config.receive_buffer, faults.latency) = (receive_buffer, RTT / 2);
    sim.set_faults(faults);
    let [(near, local), (far, theirs)] = [(); 2].map(|()| {
        let host = sim.add_host(&config).unwrap();
        let device = sim.device(host);
        let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(64).unwrap());
        let mr = device.register(pd, allocate(&vec![1; LENGTH as usize]), Access::all()).unwrap();
        ((host, device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 16)).unwrap()), mr)
    });
    let mut options = ConnectOptions::default();
    options.max_rd_atomic = max_rd_atomic;
    sim.connect(near, far, &options).unwrap();
    let remote = sim.device(far.0).region(theirs).unwrap().remote;
    Pair { sim, ends: [near, far], local: local.slice(0, LENGTH), remote }
}

impl Pair {
    /// Posts the requests, and returns the statistics of both ends after `time`.
    fn after(&mut self, requests: &[SendRequest<'_>], time: Duration) -> [Statistics; 2] {
        self.sim.device(self.ends[0].0).post_send(self.ends[0].1, requests).unwrap();
        self.sim.run_for(time);
        self.ends.map(|(host, qp)| self.sim.device(host).statistics(qp).unwrap())
    }

    fn write(&self) -> SendRequest<'static> {
        SendRequest::write(0, self.local, self.remote)
    }
}

#[test]
fn bytes_packets_and_times_are_counted() {
    let mut pair = pair(None, 4);
    let read = SendRequest::read(1, pair.local.mr.slice(0, 3000), pair.remote);
    pair.sim.lose(5, 1);
    let [near, far] = pair.after(&[pair.write(), read], Duration::from_secs(1));
    assert_eq!((near.device.as_str(), near.link, near.mtu), ("soft", LinkKind::Udp, Mtu::B1024));
    assert_eq!([near.bytes_sent, far.bytes_received], [Some(LENGTH.into()); 2]);
    assert_eq!([near.bytes_received, far.bytes_sent], [Some(3000); 2]);
    assert_eq!((near.packets, near.outstanding, near.outstanding_bytes), (Some(1024 + 3), Some(0), Some(0)));
    assert!(
        near.retransmits > Some(0)
            && near.retransmits == Some(pair.sim.device(pair.ends[0].0).counters().unwrap().retransmits)
    );
    assert!([near.rtt, near.min_rtt].iter().all(|rtt| (RTT..2 * RTT).contains(&rtt.unwrap())), "{near}");
    assert!(
        [near.since_moved, near.since_heard, far.since_moved]
            .iter()
            .all(|time| time.unwrap() > Duration::from_millis(900))
    );
    assert_eq!((near.limited_by, far.rtt), (Some(SendLimit::Program), None));

    let counters = pair.sim.device(pair.ends[1].0).counters().unwrap();
    let dropped = counters.dropped(DropReason::OutOfSequence);
    assert!(dropped > 0 && counters.named().any(|counter| counter == ("dropped_out_of_sequence", dropped)));
    assert!(
        format!("{counters:?}").contains(&format!("naks_sent: 1, dropped_out_of_sequence: {dropped}")),
        "{counters:?}"
    );
}

#[test]
fn each_limit_is_named() {
    let limit = |mut pair: Pair, requests: fn(&Pair) -> Vec<SendRequest<'static>>, time| {
        let [near, _] = pair.after(&requests(&pair), time);
        assert!(near.outstanding > Some(0) && near.outstanding_bytes > Some(0), "{near}");
        near.limited_by.unwrap()
    };
    assert_eq!(limit(pair(None, 4), |pair| vec![pair.write()], RTT / 2), SendLimit::CongestionWindow);
    assert_eq!(limit(pair(Some(8192), 4), |pair| vec![pair.write()], 10 * RTT), SendLimit::SocketBuffer);
    let reads = |pair: &Pair| vec![SendRequest::read(0, pair.local.mr.slice(0, 8), pair.remote); 16];
    assert_eq!(limit(pair(None, 1), reads, 3 * RTT), SendLimit::ReadDepth);

    let mut unready = pair(None, 4);
    unready.after(&[SendRequest::send(0, unready.local)], Duration::from_secs(1));
    for _ in 0..20 {
        let [near, _] = unready.after(&[], RTT / 3);
        assert!(near.limited_by == Some(SendLimit::ReceiverNotReady) && near.rnr_naks > Some(100), "{near}");
    }

    let mut cut = pair(None, 4);
    cut.sim.cut(cut.ends[0].0, cut.ends[1].0);
    let [near, _] = cut.after(&[cut.write()], Duration::from_secs(2));
    assert_eq!((near.limited_by, near.since_moved), (Some(SendLimit::Silence), Some(Duration::from_secs(2))));
    assert!(near.to_string().ends_with("moved 2.0s ago, heard 2.0s ago, limited by the peer's silence"), "{near}");
}
