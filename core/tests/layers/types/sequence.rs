use proptest::prelude::*;
use verbcore_core::types::{Msn, Psn, Qpn};

const LAST: u32 = 0xff_ffff;
const HALF: i32 = 1 << 23;

#[test]
fn numbers_keep_their_low_24_bits() {
    assert_eq!([Psn::new(u32::MAX).get(), Msn::new(u32::MAX).get(), Qpn::new(u32::MAX).get()], [LAST; 3]);
    assert_eq!(Qpn::new(0x0100_0011).to_string(), "0x000011");
}

#[test]
fn sequences_wrap() {
    assert_eq!(Psn::new(LAST).plus(1), Psn::new(0));
    assert_eq!(Psn::new(1).minus(3), Psn::new(LAST - 1));
    assert_eq!(Psn::new(5).plus(u32::MAX), Psn::new(4));
    assert_eq!(Msn::new(LAST).next(), Msn::new(0));
    assert_eq!((Psn::new(1).since(Psn::new(LAST)), Psn::new(LAST).since(Psn::new(1))), (2, -2));
}

#[test]
fn half_the_space_ahead_counts_as_behind() {
    for start in [0, 1, LAST / 2, LAST].map(Psn::new) {
        assert_eq!(start.since(start), 0);
        assert_eq!(start.plus(HALF as u32 - 1).since(start), HALF - 1);
        assert_eq!(start.plus(HALF as u32).since(start), -HALF);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn since_undoes_plus_and_minus(start in 0..=LAST, distance in 0..HALF) {
        let start = Psn::new(start);
        prop_assert_eq!(start.plus(distance as u32).since(start), distance);
        prop_assert_eq!(start.minus(distance as u32).since(start), -distance);
    }
}
