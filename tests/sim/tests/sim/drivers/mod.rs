//! The model of calls on vendors' drivers: it passes sound ones of any size, and explains and shrinks a fault.

mod loopback;
mod nic;

use nic::{Fault, Habits, Nic};
use verbcore_core::qp::QpState;
use verbcore_core::types::Transport;
use verbcore_core::vendor::{VendorDevice, storage_size};
use verbcore_core::verbs::{Capabilities, Features, RegionFeatures};
use verbcore_sim::calls::{self, Call, Calls, Pick, Reached};

const HELPFUL: Habits = Habits { has_sqd: true, has_events: true, ..Habits::NONE };
const AWKWARD: Habits = Habits {
    works_late: true,
    rounds_depths_up: true,
    holds_regions: true,
    overruns_silently: true,
    refuses_unusable_rights: true,
    uses_second_port: true,
    ..Habits::NONE
};

/// The limits of the driver in docs/drivers.md.
fn porting(features: Features) -> Capabilities {
    let mut can = Capabilities::default();
    (can.features, can.max_pds, can.max_regions, can.max_cqs, can.max_qps) = (features, 8, 8, 8, 8);
    (can.max_queue_depth, can.max_cq_depth, can.max_sges, can.max_message) = (32, 128, 4, 1 << 20);
    can
}

fn smallest() -> Capabilities {
    porting(Features::UC)
}

fn rc_and_write() -> Capabilities {
    porting(Features::RC | Features::WRITE | Features::EMPTY_MESSAGES)
}

fn full() -> Capabilities {
    let mut can = porting(Features::all());
    (can.max_srqs, can.max_ahs, can.max_inline, can.max_rd_atomic, can.max_dest_rd_atomic) = (2, 2, 64, 4, 4);
    can.region_features = RegionFeatures::FOREIGN | RegionFeatures::READ_ONLY | RegionFeatures::BORROW;
    can
}

fn passes(can: Capabilities, habits: Habits, seeds: std::ops::Range<u64>) -> Reached {
    let outcome = calls::check_driver(calls::seeded(seeds), || Nic::new(can, habits));
    outcome.unwrap_or_else(|failure| panic!("{failure}\n{can:?}\n{habits:?}"))
}

#[test]
fn the_drivers_of_the_porting_guide_and_a_full_one_pass_and_carry_traffic() {
    for can in [smallest(), rc_and_write(), full()] {
        for habits in [Habits::NONE, HELPFUL, AWKWARD] {
            let reached = passes(can, habits, 0..500);
            assert!(reached.successes >= 20 && reached.failures >= 100, "{reached:?} for {can:?}");
            assert!(reached.states.contains(&QpState::Rts));
            assert_eq!(reached.states.contains(&QpState::Sqd), habits.has_sqd);
        }
    }
}

#[test]
fn a_fuzzer_can_run_single_scripts_on_the_smallest_device() {
    let mut storage = Box::new_uninit_slice(storage_size(&smallest()));
    let states = calls::seeded(0..500).map(|script| {
        let mut device = VendorDevice::new(&mut storage, Nic::new(smallest(), Habits::NONE), 1).unwrap();
        calls::run(&script.steps, &mut device).unwrap()
    });
    // Three in four of a script's queue pairs are not UC, and are then made as UC.
    let connected = states.filter(|states| states.contains(&QpState::Rts)).count();
    assert!(connected >= 300, "{connected}");
}

#[test]
fn a_driver_whose_depths_count_frames_passes() {
    for (frame, alignment) in [(256, 128), (4096, 16 << 10), (4096, 2 << 20)] {
        let mut can = smallest();
        (can.frame_size, can.region_alignment, can.max_sges) = (Some(frame), Some(alignment), 1);
        assert!(passes(can, Habits::NONE, 0..200).successes > 0);
    }
}

#[test]
fn a_driver_with_any_capabilities_passes() {
    let (mut random, mut successes) = (oorandom::Rand32::new(19), 0);
    for round in 0..400 {
        let mut can = Capabilities::default();
        can.features = Features::from_bits_truncate(random.rand_u32());
        can.region_features = RegionFeatures::from_bits_truncate(random.rand_u32()) - RegionFeatures::IOVA;
        let mut pick = |choices: &[u32]| choices[random.rand_range(0..choices.len() as u32) as usize];
        for count in [&mut can.max_pds, &mut can.max_regions, &mut can.max_cqs, &mut can.max_qps] {
            *count = pick(&[0, 1, 1, 1, 2, 2, 3, 3, 8, 8, 8, 20]);
        }
        (can.max_srqs, can.max_ahs) = (pick(&[0, 1, 4]), pick(&[0, 1, 4]));
        (can.max_queue_depth, can.max_cq_depth) = (pick(&[1, 2, 5, 32, 5000]), pick(&[1, 3, 16, 128, 5000]));
        (can.max_sges, can.max_inline) = (pick(&[1, 1, 2, 30]), pick(&[0, 8, 200]));
        can.max_message = pick(&[8, 256, 999, 4096]);
        let least = u32::from(can.features.intersects(Features::READ | Features::ATOMICS));
        (can.max_rd_atomic, can.max_dest_rd_atomic) = (pick(&[least, 16, 255]) as u8, pick(&[least, 16, 255]) as u8);
        can.frame_size = Some(pick(&[0, 0, 0, 256])).filter(|size| *size > 0);
        can.region_alignment = Some(pick(&[0, 0, 1, 32, 4096])).filter(|size| *size > 0);
        can.read_needs_remote_write = pick(&[0, 1]) == 1;
        let habits = [Habits::NONE, HELPFUL, AWKWARD][round as usize % 3];
        successes += passes(can, habits, 10 * round..10 * round + 10).successes;
    }
    assert!(successes >= 20, "{successes}");
}

#[test]
fn a_fault_is_named_and_shrinks_to_a_few_steps() {
    use Fault::*;
    for (fault, can, words, most_steps) in [
        (SendQueueNeverFills, smallest(), "should have been refused, because the send queue is full", 0),
        (ReceiveQueueNeverFills, smallest(), "should have been refused, because the receive queue is full", 0),
        (CallsAFullQueueInvalid, smallest(), "only QueueFull may refuse it", 0),
        (SendQueueFillsEarly, smallest(), "a queue of depth 32 took 31 requests", 0),
        (HasFewerQueuePairs, smallest(), "max_qps promises 8, and only 2 could be created", 0),
        (ReusesQpns, smallest(), "two queue pairs have the QPN", 5),
        (StaysInRtr, smallest(), "is in RTR, and should be in RTS", 0),
        (ForgetsToFlushReceives, smallest(), "were flushed", 0),
        (SignalsEverySend, smallest(), "an unsignalled send completes only if it fails", 3),
        (ReportsWrongLength, smallest(), "a length that its request cannot have", 5),
        (PanicsOnEmptyReceives, smallest(), "panicked: no first entry", 3),
        (RefusesWrite, rc_and_write(), "should have been accepted, because the request suits the device's features", 3),
        (RefusesLongMessages, rc_and_write(), "in the trial of max_message", 0),
        (IgnoresRegionRights, rc_and_write(), "a region was written, though its rights are", 6),
        (WritesPastARegion, rc_and_write(), "a byte outside a region", 6),
        (RefusesReset, full(), "the device claims RECONNECT", 6),
        (KeepsSlotsAfterReset, full(), "slots taken, and it has room", 7),
        (IsAlwaysBusy, full(), "no outstanding request holds it", 2),
        (RaisesUnarmedEvents, full(), "has no cause", 5),
    ] {
        let habits = Habits { holds_regions: true, ..HELPFUL };
        let seeds = if fault == RefusesLongMessages { 0..10 } else { 0..5000 };
        let outcome = calls::check_driver(calls::seeded(seeds), || Nic::new(can, habits).with(fault));
        let failure = outcome.expect_err(&format!("{fault:?} was missed"));
        assert!(failure.violation.0.contains(words), "{fault:?}: {failure}");
        assert!(failure.script.steps.len() <= most_steps, "{fault:?} did not shrink: {failure}");
        let is_list = |call: &Call| matches!(call, Call::PostSend(_, works) if works.len() > 2);
        assert!(!failure.script.steps.iter().any(is_list), "{fault:?} has needless requests: {failure}");
        calls::check_driver([failure.script], || Nic::new(can, habits)).unwrap();
    }
}

#[test]
fn a_claim_that_the_driver_does_not_keep_is_named() {
    let claim = |change: fn(&mut Capabilities)| {
        let mut can = smallest();
        change(&mut can);
        calls::check_driver([], || Nic::new(can, Habits::NONE)).unwrap_err().violation.0
    };
    for (said, words) in [
        (claim(|can| can.region_features = RegionFeatures::IOVA), "accepted, because the device claims IOVA"),
        (claim(|can| can.max_windows = 2), "accepted, because max_windows is 2"),
        (claim(|can| can.features |= Features::READ), "max_rd_atomic and max_dest_rd_atomic must be at least 1"),
    ] {
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_driver_never_hears_of_a_second_management_queue_pair() {
    let (pd, cqs) = (Pick::Live(0), [Pick::Live(0); 2]);
    let create = Call::CreateQp { transport: Transport::Ud, pd, cqs, srq: None, depth: 1, management: true };
    let script = Calls { seed: 0, setup: (), steps: vec![create.clone(), create] };
    let reached = calls::check_driver([script], || Nic::new(full(), Habits::NONE)).unwrap();
    assert!(reached.states.contains(&QpState::Reset));
}
