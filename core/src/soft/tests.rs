//! The numbers and lists that the engine puts into packets.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::holes::Holes;
use super::slot_mask::SlotMask;
use crate::entropy::Entropy;

#[test]
fn a_number_has_its_slot_and_any_other_bits_but_all_zeros_or_all_ones() {
    let mut entropy = Entropy::for_device(&[1; 16]);
    for (slots, slot, numbers) in [(0, 0, &[2, 4, 6, 8, 10, 12][..]), (2, 1, &[3, 5, 7, 9, 11, 13]), (3, 2, &[6, 10])] {
        let mask = SlotMask::new(slots);
        let drawn: BTreeSet<_> = (0..200).map(|_| mask.number(slot, 4, &mut entropy)).collect();
        assert_eq!(Vec::from_iter(drawn), numbers);
        assert!(numbers.iter().all(|number| mask.slot(*number) == slot));
    }
}

#[test]
fn a_varied_number_keeps_its_slot_and_always_differs() {
    for (random, varied) in [(0, 0xf0_02), (0xf, 0xf0_02), (0x10, 0xf0_02), (0x3c_2f, 0xcc_22)] {
        assert_eq!(SlotMask::new(16).vary(0xf0_12, random), varied);
    }
}

#[test]
fn the_eighth_hole_covers_all_later_ones() {
    let bytes: Vec<u8> = (0..20u16).flat_map(|bound| (300 * bound).to_be_bytes()).collect();
    let holes: Vec<_> = Holes::parse(&bytes).iter().collect();
    assert_eq!((holes.len(), &holes[1], &holes[7]), (8, &(600..900), &(4200..5700)));
    assert!(Holes::parse(&bytes[..3]).is_empty());
}
