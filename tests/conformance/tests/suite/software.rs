//! The software device passes every check.

use verbcore_conformance::{End, Suite};
use verbcore_core::soft::Limits;
use verbcore_core::types::{Mtu, Transport};
use verbcore_core::verbs::{Device, QpSpec};

use crate::network::{Network, Results, VirtualHost, end, run};

#[test]
fn two_devices_pass_at_each_mtu_and_in_both_families() {
    for (mtu, addresses) in [
        (Mtu::B256, ["10.0.0.1", "10.0.0.2"]),
        (Mtu::B1024, ["fd00::1", "fd00::2"]),
        (Mtu::B4096, ["10.0.0.1", "10.0.0.2"]),
    ] {
        let network = Network::default();
        let [mut near, mut far] =
            addresses.map(|gid| network.device_with(gid.parse().unwrap(), mtu, Limits::new(3, 8)));
        run(&mut near, &mut far, "").assert_all_passed();
    }
}

#[test]
fn one_device_passes_and_has_all_its_room_back() {
    let limits = Limits::new(3, 8);
    let mut device = Network::default().device_with("10.0.0.1".parse().unwrap(), Mtu::B1024, limits);
    let (mut near, mut far, mut results) = (end(&device, 1 << 20), end(&device, (1 << 20) + 3), Results::default());
    let _ = Suite::new(&mut VirtualHost { seed: 7, ..VirtualHost::default() }).on_one_device(
        &mut device,
        [&mut near, &mut far],
        &mut |report| results.add(report),
    );
    results.assert_all_passed();

    assert_eq!([near, far].map(|end| end.into_memory().unwrap().len()), [1 << 20, (1 << 20) + 3]);
    let cq = device.create_cq(limits.completions).unwrap();
    for _ in 0..limits.qps {
        let pd = device.create_pd().unwrap();
        device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 8)).unwrap();
    }
}

#[test]
fn a_filter_runs_only_the_checks_that_it_names() {
    let network = Network::default();
    let results = run(&mut network.device(1), &mut network.device(2), "/send-gather");
    assert_eq!(results.passed, ["rc/send-gather", "uc/send-gather", "ud/send-gather"]);
}

#[test]
fn too_little_memory_fails_every_check_and_says_so() {
    let mut device = Network::default().device(1);
    let (mut near, mut far, mut results) = (end(&device, End::MIN_MEMORY), end(&device, 100), Results::default());
    let summary =
        Suite::new(&mut VirtualHost::default())
            .on_one_device(&mut device, [&mut near, &mut far], &mut |report| results.add(report));
    assert_eq!((summary.passed, summary.not_supported), (0, 0));
    assert_eq!(results.failed["rc/send"], "expected 32768 bytes of memory at the far end, but it was lent 100");
}

#[test]
fn devices_that_cannot_reach_each_other_fail_by_a_deadline() {
    let results = run(&mut Network::default().device(1), &mut Network::default().device(2), "");
    assert_eq!(results.failed["uc/send"], "length 1: far end: expected request 2 to complete, but nothing did in 5s");
    assert!(results.passed.iter().any(|name| name == "ud/flush-receives"));
}
