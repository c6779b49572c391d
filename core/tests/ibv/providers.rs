//! The habits of rdma-core's providers.

use verbcore_core::ibv::Provider;
use verbcore_core::types::Transport;
use verbcore_core::verbs::*;

use crate::fake;
use crate::rig::*;

fn with_inline(rig: &Rig, max_inline: u32) -> QpSpec {
    let mut spec = QpSpec::new(Transport::Rc, rig.pd, rig.cq, 4);
    spec.max_inline = max_inline;
    spec
}

#[test]
fn hns_is_held_to_the_inline_size_that_it_grants() {
    fake::with(|state| state.lowers_inline_to = Some(32));
    let mut rig = Rig::new();
    assert_eq!(rig.device.info().capabilities.max_inline, 32);
    rig.device.create_qp(&with_inline(&rig, 32)).unwrap();

    let live = fake::with(|state| {
        state.lowers_inline_to = Some(8);
        state.live.len()
    });
    assert!(matches!(cause(rig.device.create_qp(&with_inline(&rig, 32))), Cause::TooLarge { value: 32, limit: 8, .. }));
    assert_eq!(fake::with(|state| state.live.len()), live);
}

#[test]
fn mana_gets_no_inline_bytes_even_where_it_reports_no_vendor() {
    for (vendor_id, pci_vendor) in [(0x1414, None), (0, Some(0x1414))] {
        fake::with(|state| (state.vendor_id, state.pci_vendor, state.ignores_inline) = (vendor_id, pci_vendor, true));
        let mut rig = Rig::new();
        assert_eq!((rig.device.provider(), rig.device.info().capabilities.max_inline), (Provider::Mana, 0));
        assert!(matches!(cause(rig.device.create_qp(&with_inline(&rig, 1))), Cause::TooLarge { limit: 0, .. }));
    }
}

#[test]
fn bnxt_re_is_probed_although_it_refuses_with_no_number() {
    fake::with(|state| (state.refuses_silently, state.lacks_uc) = (true, true));
    let found = open(fake::functions(), 1).info().capabilities;
    let transports = [Transport::Rc, Transport::Uc, Transport::Ud].map(|transport| found.supports(transport));
    assert_eq!((transports, found.max_inline), ([true, false, true], 64));
    assert!(found.region_features.contains(RegionFeatures::DMABUF));
}

#[test]
fn a_silent_refusal_of_every_queue_pair_does_not_take_rc_away() {
    let mut device = open(fake::functions(), 1);
    fake::fail("create_qp", 0);
    assert!(matches!(cause(device.probe()), Cause::Driver(_)));
    assert!(device.info().capabilities.supports(Transport::Rc));
}

#[test]
fn the_kernels_own_devices_take_no_peer_memory() {
    for (vendor_id, takes) in [(0xff_ffff, false), (0x62_6d74, false), (0x02c9, true)] {
        fake::with(|state| state.vendor_id = vendor_id);
        let features = open(fake::functions(), 1).info().capabilities.region_features;
        assert_eq!(features.contains(RegionFeatures::PEER_MEMORY), takes, "{vendor_id:#x}");
    }
}

#[test]
fn completion_queues_take_the_interrupts_in_turn_from_a_seeded_start() {
    for (count, seed, expected) in [(3, 1, [1, 2, 0, 1]), (3, u32::MAX, [0, 1, 2, 0]), (0, 1, [0; 4])] {
        fake::with(|state| (state.completion_vectors, state.vectors) = (count, Vec::new()));
        // The probe has the first.
        let mut device = open(fake::functions(), seed);
        (0..3).for_each(|_| _ = device.create_cq(1).unwrap());
        assert_eq!(fake::with(|state| state.vectors.clone()), expected);
    }
}
