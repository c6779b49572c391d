//! Damaged frames, from a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use crate::harness::*;
use crate::samples::*;

fn originals() -> Vec<Vec<u8>> {
    let (mut a, mut b) = (Host::new(1), Host::new(9));
    for address in FAMILIES {
        a.post(address(9), 0);
    }
    let frames = run(&mut [&mut a, &mut b], ms(0)).into_iter().map(|(_, frame)| frame);
    let frames = frames.chain([PROBE, DEFENCE].map(hex)).map(|frame| [&mac(9).0, &frame[6..]].concat());
    frames.flat_map(|frame| [tagged(&frame, 0), frame]).collect()
}

fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), any::<u8>()), 0..4);
    (select(originals()), edits, any::<Option<Index>>(), any::<bool>()).prop_map(|(mut frame, edits, cut, reseal)| {
        let headers = frame.len().min(90);
        edits.iter().for_each(|(at, byte)| frame[at.index(headers)] = *byte);
        frame.truncate(cut.map_or(usize::MAX, |cut| cut.index(headers)));
        // A right checksum lets the damage reach the later checks.
        if reseal && frame.len() >= 58 && frame[20] == 58 { resealed(frame) } else { frame }
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_link_sends_at_most_one_frame_for_each_and_works_afterwards(frames in vec(damaged(), 100)) {
        let (mut host, mut peer) = (Host::with(config(9), ONE_PACKET), Host::new(200));
        for frame in frames {
            prop_assert!(host.feed(&frame).len() <= 1);
        }
        prop_assert!(host.counters().malformed > 0);
        host.post(v4(200), 1);
        host.post(v6(200), 2);
        run(&mut [&mut host, &mut peer], ms(1));
        prop_assert_eq!(peer.labels(), [1, 2]);
    }
}
