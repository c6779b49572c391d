//! The estimate of the round trip, and the timer that follows from it.

use super::round_trip::RoundTrip;
use crate::types::Instant;

const START: Instant = Instant::from_nanos(1_000_000_000);

fn measured(micros: &[u32]) -> RoundTrip {
    let mut estimate = RoundTrip::default();
    for micros in micros {
        estimate.start(0, START);
        assert_eq!(estimate.acknowledged(1, START.plus_nanos(u64::from(micros * 1000))), Some(micros * 1000));
    }
    estimate
}

fn wait_micros(estimate: &RoundTrip, shared_micros: u32, is_repairing: bool) -> u64 {
    estimate.resend_at(shared_micros * 1000, is_repairing, START).nanos_since(START) / 1000
}

#[test]
fn it_follows_rfc_6298() {
    for (samples, smoothed, variation) in
        [(&[8000][..], 8000, 4000), (&[8000, 16_000], 9000, 5000), (&[8000, 16_000, 1000], 8000, 5750)]
    {
        let estimate = measured(samples);
        assert_eq!((estimate.is_measured(), estimate.smoothed()), (true, smoothed * 1000));
        assert_eq!(wait_micros(&estimate, 0, false), u64::from(smoothed + 4 * variation));
    }
    assert!(!measured(&[]).is_measured());
}

#[test]
fn one_packet_is_timed_at_once_and_none_that_was_sent_twice() {
    let mut estimate = RoundTrip::default();
    estimate.start(5, START);
    estimate.start(6, START.plus_nanos(100));
    assert_eq!([5, 6, 7].map(|unacked| estimate.acknowledged(unacked, START.plus_nanos(300))), [None, Some(300), None]);
    estimate.start(7, START);
    estimate.cancel();
    assert_eq!(estimate.acknowledged(8, START), None);
}

#[test]
fn a_queue_pair_trusts_its_peers_estimate_if_that_is_longer() {
    assert_eq!([0, 4000, 7000].map(|shared| wait_micros(&measured(&[]), shared, false)), [10_000, 10_000, 14_000]);
    assert_eq!([50, 3000].map(|shared| wait_micros(&measured(&[100]), shared, false)), [1100, 4000]);
}

#[test]
fn the_margin_is_under_a_millisecond_only_for_the_first_try_of_a_repair() {
    let mut estimate = measured(&[100; 20]);
    assert_eq!([false, true].map(|is_repairing| wait_micros(&estimate, 0, is_repairing)), [1100, 300]);
    estimate.back_off();
    assert_eq!(wait_micros(&estimate, 0, true), 2200);
}

#[test]
fn the_wait_doubles_eight_times_and_stays_under_a_second_unless_the_path_is_slower() {
    let (mut quick, mut slow) = (measured(&[100]), measured(&[8000]));
    for _ in 0..20 {
        quick.back_off();
        slow.back_off();
    }
    assert_eq!(wait_micros(&quick, 0, false), 256 * 1100);
    assert_eq!([0, 2_000_000].map(|shared| wait_micros(&slow, shared, false)), [800_000, 2_000_000]);
    quick.end_back_off();
    assert_eq!(wait_micros(&quick, 0, false), 1100);
}
