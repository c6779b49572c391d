use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{seeded, storage};
use crate::mem::{Arena, IndexList};

const SLOTS: u32 = 8;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_list_is_a_queue_without_repeats(steps in vec((0..4, 0..SLOTS), 0..200)) {
        let mut bytes = storage(IndexList::footprint(SLOTS));
        let (mut list, mut model) = (IndexList::new(&mut Arena::new(&mut bytes), SLOTS), VecDeque::new());
        for (operation, slot) in steps {
            match operation {
                0 => assert_eq!(list.pop(), model.pop_front()),
                1 => {
                    list.remove(slot);
                    model.retain(|other| *other != slot);
                }
                _ => {
                    list.push(slot);
                    if !model.contains(&slot) {
                        model.push_back(slot);
                    }
                }
            }
            assert_eq!(list.front(), model.front().copied());
        }
        assert!(core::iter::from_fn(|| list.pop()).eq(model));
    }
}
