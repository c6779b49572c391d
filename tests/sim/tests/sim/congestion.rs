//! Streams through a bottleneck. Time is virtual, so rates are exact. `SEEDS` sets how many runs each case has.

use std::time::Duration;

use verbcore_core::connect::ConnectOptions;
use verbcore_core::qp::Access;
use verbcore_core::soft::Limits;
use verbcore_core::types::{RemoteAddress, Transport};
use verbcore_core::verbs::{Completion, Cq, Mr, Qp, QpSpec, SendRequest, Status};
use verbcore_sim::{Bottleneck, Faults, Host, HostConfig, Simulator, Traffic, allocate};

const MBIT: u64 = 1_000_000;
const DEPTH: u32 = 64;
const ECN_CAPABLE: u8 = 0b10;

#[derive(Clone, Copy)]
struct Case {
    link: Bottleneck,
    faults: Faults,
    /// Each sends to the same host.
    hosts: usize,
    streams_per_host: usize,
    message: u32,
    seconds: f64,
    /// The sending hosts' own.
    receive_buffer: u32,
    traffic_class: u8,
    /// From the first second on.
    outage: Duration,
}

fn case(bits_per_second: u64, queue: u64, round_trip: Duration, seconds: f64) -> Case {
    let (link, mut faults) = (Bottleneck::new(bits_per_second, queue), Faults::NONE);
    faults.latency = round_trip / 2;
    let (hosts, streams_per_host, receive_buffer, traffic_class) = (1, 1, 2 << 20, 0);
    let (message, outage) = ((bits_per_second / 1000).clamp(4096, 1 << 20) as u32, Duration::ZERO);
    Case { link, faults, hosts, streams_per_host, message, seconds, receive_buffer, traffic_class, outage }
}

struct Side {
    host: Host,
    cq: Cq,
    mr: Mr,
    spec: QpSpec,
}

fn side(sim: &mut Simulator, case: &Case, receive_buffer: u32, byte: u8) -> Side {
    let mut config = HostConfig::default();
    let qps = (case.hosts * case.streams_per_host) as u32;
    (config.limits, config.receive_buffer) = (Limits::new(qps, DEPTH), Some(receive_buffer));
    (config.limits.reads, config.limits.peers, config.limits.early_packets) = (16 * qps, qps, 1024);
    let host = sim.add_host(&config).unwrap();
    let device = sim.device(host);
    let (pd, cq) = (device.create_pd().unwrap(), device.create_cq(qps * DEPTH).unwrap());
    let mr = device.register(pd, allocate(&vec![byte; case.message as usize]), Access::all()).unwrap();
    Side { host, cq, mr, spec: QpSpec::new(Transport::Rc, pd, cq, DEPTH) }
}

struct Stream {
    host: Host,
    qp: Qp,
    local: Mr,
    remote: RemoteAddress,
    bytes: u64,
}

#[derive(Debug)]
struct Outcome {
    /// Of the link's rate. Headers take 4%.
    goodput: f64,
    /// The smallest stream's bytes, as a part of the mean.
    fairness: f64,
    dropped: f64,
    resent: f64,
    traffic: Traffic,
}

/// Every stream keeps its queue full. A request that fails is a false death.
fn run(case: &Case, reads: bool, seed: u64) -> Outcome {
    let mut sim = Simulator::new(seed);
    let sink = side(&mut sim, case, 2 << 20, 0);
    let sources: Vec<_> = (0..case.hosts).map(|_| side(&mut sim, case, case.receive_buffer, 1)).collect();
    sim.set_bottleneck(sink.host, case.link);
    sim.set_faults(case.faults);
    let mut options = ConnectOptions::default();
    options.traffic_class = case.traffic_class;
    if case.outage.is_zero() {
        options = options.outlasting(Duration::from_millis(3500));
    }
    let mut streams = Vec::new();
    for source in sources.iter().flat_map(|source| std::iter::repeat_n(source, case.streams_per_host)) {
        let (active, passive) = if reads { (&sink, source) } else { (source, &sink) };
        let [qp, other] = [active, passive].map(|side| sim.device(side.host).create_qp(&side.spec).unwrap());
        sim.connect((active.host, qp), (passive.host, other), &options).unwrap();
        let remote = sim.device(passive.host).region(passive.mr).unwrap().remote;
        streams.push(Stream { host: active.host, qp, local: active.mr, remote, bytes: 0 });
    }
    let post = |sim: &mut Simulator, stream: &Stream, id: u64| {
        let (local, remote) = (stream.local.slice(0, case.message), stream.remote);
        let request = if reads { SendRequest::read(id, local, remote) } else { SendRequest::write(id, local, remote) };
        sim.device(stream.host).post_send(stream.qp, &[request]).unwrap();
    };
    (0..DEPTH).for_each(|_| streams.iter().zip(0..).for_each(|(stream, id)| post(&mut sim, stream, id)));

    let (start, length) = (sim.now(), Duration::from_secs_f64(case.seconds));
    let outage = start + Duration::from_secs(1)..start + Duration::from_secs(1) + case.outage;
    while sim.now() < start + length + case.outage {
        let mut faults = case.faults;
        faults.loss = if outage.contains(&sim.now()) { 1.0 } else { faults.loss };
        sim.set_faults(faults);
        sim.run_for((length / 1000).min(Duration::from_millis(5)));
        sim.take_capture();
        for side in sources.iter().chain([&sink]) {
            let mut done = [Completion::default()];
            while sim.device(side.host).poll_cq(side.cq, &mut done).unwrap() > 0 {
                assert_eq!(done[0].status, Status::Success, "seed {seed}, at {:?}", sim.now());
                streams[done[0].id as usize].bytes += u64::from(case.message);
                post(&mut sim, &streams[done[0].id as usize], done[0].id);
            }
        }
    }
    let mut arrived = vec![0; case.message as usize];
    sim.device(sink.host).read_region(sink.mr, 0, &mut arrived).unwrap();
    assert!(arrived.iter().all(|byte| *byte == 1));
    let (traffic, bytes) = (sim.traffic(sink.host), streams.iter().map(|stream| stream.bytes as f64));
    let (total, offered) = (bytes.clone().sum::<f64>(), (traffic.passed + traffic.dropped) as f64);
    let resent = sources.iter().chain([&sink]).map(|side| sim.device(side.host).counters().unwrap().retransmits);
    Outcome {
        goodput: total * 8.0 / case.seconds / case.link.bits_per_second as f64,
        fairness: bytes.fold(f64::MAX, f64::min) * streams.len() as f64 / total,
        dropped: traffic.dropped as f64 / offered,
        resent: resent.sum::<u64>() as f64 / offered,
        traffic,
    }
}

/// With WRITEs, and then with READs.
#[track_caller]
fn check(case: Case, is_good: impl Fn(&Outcome) -> bool) {
    for seed in 0..std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        for reads in [false, true] {
            let outcome = run(&case, reads, seed);
            println!("{outcome:.3?}");
            assert!(is_good(&outcome), "seed {seed}, reads: {reads}");
        }
    }
}

const LAN: Duration = Duration::from_micros(100);

#[test]
fn many_streams_to_one_peer_share_a_slow_link() {
    let case = Case { streams_per_host: 48, message: 8192, ..case(100 * MBIT, 500_000, LAN, 5.0) };
    check(case, |it| it.goodput > 0.9 && it.dropped < 0.02 && it.fairness > 0.8);
    // The link's queue holds fewer packets than there are streams.
    check(Case { streams_per_host: 500, ..case }, |it| it.goodput > 0.8 && it.dropped < 0.1);
}

#[test]
fn hosts_share_a_link() {
    let case = Case { hosts: 4, ..case(100 * MBIT, 200_000, Duration::from_millis(5), 10.0) };
    check(case, |it| it.goodput > 0.8 && it.dropped < 0.05 && it.fairness > 0.5);
}

#[test]
fn one_stream_fills_a_very_slow_link_with_any_queue() {
    for queue in [10_000, 1_000_000] {
        check(case(MBIT / 2, queue, LAN, 60.0), |it| it.goodput > 0.85);
    }
}

#[test]
fn late_packets_are_not_resent() {
    let mut case = case(100 * MBIT, 1_000_000, Duration::from_millis(20), 3.0);
    (case.faults.reordering, case.faults.longest_delay) = (0.01, Duration::from_millis(2));
    check(case, |it| it.goodput > 0.85 && it.resent < 0.001);
}

#[test]
fn only_lost_packets_are_resent() {
    let mut case = case(1000 * MBIT, 1_000_000, LAN, 0.5);
    case.faults.loss = 0.01;
    check(case, |it| it.goodput > 0.7 && it.resent < 0.02);
}

#[test]
fn the_window_reaches_the_bandwidth_delay_product() {
    // A piece of a READ comes as one burst, of up to an eighth of the window.
    for (queue, reads) in [(1_000_000, false), (3_000_000, true)] {
        let outcome = run(&case(1000 * MBIT, queue, Duration::from_millis(50), 6.0), reads, 0);
        assert!(outcome.goodput > 0.7, "{outcome:?}");
    }
}

#[test]
fn a_stream_carries_on_after_an_outage() {
    let case = Case { outage: Duration::from_secs(10), ..case(100 * MBIT, 200_000, Duration::from_millis(5), 6.0) };
    check(case, |it| it.goodput > 0.7);
}

#[test]
fn marks_take_the_place_of_drops() {
    let mut case = Case { hosts: 4, traffic_class: ECN_CAPABLE, ..case(1000 * MBIT, 400_000, LAN, 0.5) };
    case.link.ecn_threshold = Some(50_000);
    check(case, |it| it.goodput > 0.85 && it.traffic.marked > 0 && it.traffic.dropped == 0);
}

#[test]
fn a_senders_own_small_buffer_does_not_limit_its_writes() {
    let case = Case { receive_buffer: 4096, message: 256 << 10, ..case(10_000 * MBIT, 1_000_000, LAN, 0.05) };
    assert!(run(&case, false, 0).goodput > 0.85);
}
