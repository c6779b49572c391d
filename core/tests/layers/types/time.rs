use std::time::Duration;

use verbcore_core::types::{AckTimeout, Instant, RetryCount, RnrTimer};

#[test]
fn every_rnr_code_has_its_wait() {
    let micros = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560, 3_840, 5_120, 7_680,
        10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880, 163_840, 245_760, 327_680, 491_520,
    ];
    let waits = (0..32).map(|code| RnrTimer::new(code).unwrap().duration());
    assert_eq!(Vec::from_iter(waits), micros.map(Duration::from_micros));
}

#[test]
fn a_timeout_doubles_with_each_code_and_zero_never_ends() {
    assert_eq!(AckTimeout::new(0).unwrap().duration(), None);
    let mut expected = Duration::from_nanos(4096);
    for code in 1..32 {
        expected *= 2;
        assert_eq!(AckTimeout::new(code).unwrap().duration(), Some(expected));
    }
}

#[test]
fn a_code_that_does_not_fit_its_field_is_refused() {
    for value in 0..=u8::MAX {
        assert_eq!(AckTimeout::new(value).map(AckTimeout::get), (value < 32).then_some(value));
        assert_eq!(RnrTimer::new(value).map(RnrTimer::get), (value < 32).then_some(value));
        assert_eq!(RetryCount::new(value).map(RetryCount::get), (value < 8).then_some(value));
    }
}

#[test]
fn instants_saturate_at_both_ends() {
    let early = Instant::from_nanos(5);
    let late = early + Duration::from_micros(2);
    assert_eq!(late.as_nanos(), 2005);
    assert_eq!((late.since(early), early.since(late)), (Duration::from_micros(2), Duration::ZERO));
    assert_eq!((early + Duration::MAX).as_nanos(), u64::MAX);
    assert_eq!((early + Duration::from_nanos(u64::MAX)).as_nanos(), u64::MAX);
}
