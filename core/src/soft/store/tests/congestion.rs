use super::at_micros;
use crate::soft::store::congestion::{Congestion, Sign};
use crate::types::Mtu;

const MILLISECOND: u32 = 1_000_000;
const SHORT: u32 = MILLISECOND - 1;

fn in_slow_start(window: u32, rtt: u32) -> Congestion {
    let mut peer = Congestion::new(Mtu::B1024);
    (peer.window, peer.senders) = (window, 1);
    peer.note_rtt(rtt);
    peer
}

fn after_congestion(peak: u32, rtt: u32) -> Congestion {
    let mut peer = in_slow_start(peak, rtt);
    peer.shrink(Sign::Congestion, u32::MAX, at_micros(0));
    peer
}

#[test]
fn the_first_window_has_32_kib_but_from_10_to_32_packets() {
    let windows = [Mtu::B256, Mtu::B1024, Mtu::B2048, Mtu::B4096].map(|mtu| Congestion::new(mtu).window);
    assert_eq!(windows, [32, 32, 16, 10]);
}

#[test]
fn senders_get_equal_shares() {
    let mut peer = Congestion::new(Mtu::B1024);
    for (senders, share) in [(0, 100), (1, 100), (2, 50), (3, 33)] {
        peer.senders = senders;
        assert_eq!(peer.share(100), share);
    }
}

#[test]
fn each_round_trip_counts_for_an_eighth() {
    let mut peer = Congestion::new(Mtu::B1024);
    for (sample, smoothed, least) in [(800, 800, 800), (2400, 1000, 800), (200, 900, 200)] {
        peer.note_rtt(sample);
        assert_eq!((peer.smoothed_rtt, peer.min_rtt), (smoothed, least));
    }
}

#[test]
fn the_path_holds_a_quarter_more_than_was_measured_and_that_fades_by_an_eighth() {
    let mut peer = in_slow_start(32, 5 * MILLISECOND);
    peer.note_delivery(0, at_micros(0));
    // 200 packets in 5 ms are 160 in the 4 ms that are not the hosts' own bursts.
    for (count, micros, in_transit) in [(100, 4999, 0), (100, 5000, 200), (8, 10_000, 175), (800, 20_000, 400)] {
        peer.note_delivery(count, at_micros(micros));
        assert_eq!(peer.in_transit, in_transit);
    }
    peer.note_rtt(MILLISECOND);
    peer.note_delivery(800, at_micros(20_001));
    assert_eq!(peer.in_transit, 0);
}

#[test]
fn the_pace_is_two_windows_in_a_round_trip_at_first_and_then_five_quarters() {
    let rtt = 10 * MILLISECOND;
    assert_eq!(in_slow_start(50, rtt).gap(), rtt / 100);
    assert_eq!(in_slow_start(1023, rtt).gap(), rtt / 2046);
    assert_eq!(in_slow_start(1024, rtt).gap(), rtt / 1280);
    let mut peer = after_congestion(400, rtt);
    peer.note_rtt(9 * rtt);
    assert_eq!((peer.window, peer.gap()), (280, rtt / 350));
    peer.senders = 7;
    assert_eq!(peer.gap(), rtt / 50);
    assert_eq!(in_slow_start(4, 1000 * MILLISECOND).gap(), 100 * MILLISECOND);
}

#[test]
fn a_short_path_is_paced_only_if_congestion_has_left_less_than_a_packet_for_each_sender() {
    assert_eq!((in_slow_start(50, SHORT).gap(), in_slow_start(50, MILLISECOND).gap()), (0, 10_000));
    let (mut calm, mut congested) = (in_slow_start(4, 800), after_congestion(4, 800));
    congested.note_rtt(2400);
    (calm.senders, congested.senders) = (10, 4);
    assert_eq!((calm.gap(), congested.gap()), (0, 0));
    congested.senders = 10;
    assert_eq!(congested.gap(), 2 * congested.smoothed_rtt);
}

#[test]
fn a_window_above_16_stops_growing_behind_a_queue_of_250_ms() {
    let longest = 250 * MILLISECOND;
    for (window, queue, grown) in
        [(17, longest, 20), (17, longest + 1, 17), (17, 2 * longest, 17), (16, 2 * longest, 19)]
    {
        let mut peer = in_slow_start(window, 10 * MILLISECOND);
        peer.note_rtt(10 * MILLISECOND + queue);
        peer.grow(3, at_micros(0));
        assert_eq!(peer.window, grown);
    }
}

#[test]
fn on_a_short_path_each_window_that_is_acknowledged_adds_four_packets() {
    let mut peer = after_congestion(100, SHORT);
    // What is left over counts for the next window, but for no more than that.
    for (acknowledged, window) in [(69, 70), (11, 74), (63, 74), (1, 78), (1000, 82), (3, 82), (1, 86)] {
        peer.grow(acknowledged, at_micros(0));
        assert_eq!(peer.window, window);
    }
}

#[test]
fn on_a_long_path_it_follows_the_curve_of_rfc_9438() {
    let (peak, c, beta) = (1000.0, 0.4, 0.7);
    let k = f64::cbrt(peak * (1.0 - beta) / c);
    for millis in (0..20_000).step_by(250) {
        let mut peer = after_congestion(1000, MILLISECOND);
        peer.grow(700, at_micros(1000 * millis));
        let curve = c * (millis as f64 / 1000.0 - k).powi(3) + peak;
        let expected = curve.clamp(701.0, 1.5 * 700.0);
        assert!((f64::from(peer.window) - expected).abs() < 1.1, "{} and not {expected} at {millis} ms", peer.window);
    }
}

#[test]
fn it_keeps_seven_tenths_of_what_was_in_use_or_nine_after_a_lone_loss_on_a_short_path() {
    for (sign, rtt, in_use, window) in [
        (Sign::Congestion, SHORT, 500, 140),
        (Sign::Congestion, SHORT, 100, 70),
        (Sign::Congestion, SHORT, 1, 4),
        (Sign::LoneLoss, SHORT, 500, 180),
        (Sign::LoneLoss, MILLISECOND, 500, 140),
    ] {
        let mut peer = in_slow_start(200, rtt);
        peer.shrink(sign, in_use, at_micros(0));
        assert_eq!(peer.window, window);
    }
}

#[test]
fn several_senders_shrink_it_once_in_a_round_trip() {
    for (senders, micros, window) in [(2, 799, 70), (2, 800, 49), (2, 801, 49), (1, 799, 49), (0, 799, 49)] {
        let mut peer = after_congestion(100, 800_000);
        peer.senders = senders;
        peer.shrink(Sign::Congestion, 100, at_micros(micros));
        assert_eq!(peer.window, window);
    }
    // A board's clock may have run for less than a round trip.
    let mut peer = in_slow_start(100, 2000 * MILLISECOND);
    peer.senders = 2;
    peer.shrink(Sign::Congestion, 100, at_micros(0));
    assert_eq!(peer.window, 70);
}
