use std::collections::HashMap;
use std::rc::Rc;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{seeded, storage};
use crate::mem::{Arena, Key, Slab};

#[test]
fn a_slab_drops_what_is_left_in_it() {
    let shared = Rc::new(());
    let mut bytes = storage(Slab::<Rc<()>>::footprint(3));
    let mut slab = Slab::new(&mut Arena::new(&mut bytes), 3, 1);
    while let Some(key) = slab.vacancy() {
        slab.insert(key, shared.clone());
    }
    slab.remove(slab.key_at(1).unwrap());
    assert_eq!(Rc::strong_count(&shared), 3);
    drop(slab);
    assert_eq!(Rc::strong_count(&shared), 1);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_slab_is_a_map_that_never_repeats_a_key(
        capacity in 0..6u32,
        first_generation in select(&[0, 1, u32::MAX - 3, u32::MAX][..]),
        steps in vec((0..4, any::<Index>(), any::<u64>()), 0..100),
    ) {
        let mut bytes = storage(Slab::<u64>::footprint(capacity));
        let mut slab = Slab::new(&mut Arena::new(&mut bytes), capacity, first_generation);
        let mut model = HashMap::new();
        let mut seen = Vec::from([Key::default(), Key { slot: u32::MAX, generation: 1 }]);
        for (operation, choice, value) in steps {
            assert_eq!(slab.vacancy().is_some(), model.len() < capacity as usize);
            let key = *choice.get(&seen);
            match (operation, slab.vacancy()) {
                (0, Some(new)) => {
                    assert!(new.generation != 0 && !seen.contains(&new));
                    slab.insert(new, value);
                    model.insert(new, value);
                    seen.push(new);
                }
                (1, _) if model.contains_key(&key) => {
                    assert_eq!(model.insert(key, value), Some(slab[key]));
                    slab[key] = value;
                }
                _ => assert_eq!(slab.remove(key), model.remove(&key)),
            }
            for key in &seen {
                assert_eq!(slab.get(*key), model.get(key));
                assert_eq!(slab.get_mut(*key), model.get_mut(key));
            }
            for slot in 0..=capacity {
                let occupant = model.iter_mut().find(|(key, _)| key.slot == slot);
                assert_eq!(slab.key_at(slot).zip(slab.at_mut(slot)), occupant.map(|(key, value)| (*key, value)));
            }
        }
    }
}
