use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::{seeded, storage};
use crate::mem::{Arena, KeyedHeap};

const SLOTS: u32 = 24;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_first_slot_always_has_the_smallest_key(
        steps in vec((0..SLOTS, option::weighted(0.8, 0..40u64)), 0..200),
    ) {
        let mut bytes = storage(KeyedHeap::<u64>::footprint(SLOTS));
        let (mut heap, mut model) = (KeyedHeap::new(&mut Arena::new(&mut bytes), SLOTS), BTreeMap::new());
        for (slot, key) in steps {
            heap.set(slot, key);
            match key {
                Some(key) => model.insert(slot, key),
                None => model.remove(&slot),
            };
            assert_eq!(heap.first().map(|(key, _)| key), model.values().min().copied());
        }
        while let Some((key, slot)) = heap.first() {
            assert_eq!(model.values().min(), Some(&key));
            assert_eq!(model.remove(&slot), Some(key));
            heap.set(slot, None);
        }
        assert!(model.is_empty());
    }
}
