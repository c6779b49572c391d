#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};
use std::boxed::Box;
use std::rc::Rc;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{seeded, storage};
use crate::mem::{Arena, FixedVec, Footprint, InStorage, Memory};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(align(64))]
struct CacheLine(u8);

fn filled<'s, T: Copy>(arena: &mut Arena<'s>, capacity: usize, value: T) -> FixedVec<'s, T> {
    let mut vector = arena.vec(capacity);
    vector.grow_to(usize::MAX, value);
    vector
}

fn addresses<T>(elements: &[T]) -> Range<usize> {
    let Range { start, end } = elements.as_ptr_range();
    start.addr()..end.addr()
}

#[test]
fn vectors_fit_their_footprint_aligned_and_apart_wherever_the_block_starts() {
    for count in [0, 1, 3] {
        let footprint =
            Footprint::of::<CacheLine>(count).and(Footprint::of::<u8>(count)).and(Footprint::of::<u64>(count));
        let mut bytes = storage(footprint.and(Footprint::of::<u8>(64)));
        for offset in 0..64 {
            let block = &mut bytes[offset..][..footprint.bytes()];
            let bounds = addresses(block);
            let arena = &mut Arena::new(block);
            let lines = filled(arena, count, CacheLine(1));
            let (octets, words) = (filled(arena, count, 2u8), filled(arena, count, 3u64));
            assert_eq!(*lines, [CacheLine(1); 3][..count]);
            assert_eq!((&*octets, &*words), (&[2; 3][..count], &[3; 3][..count]));

            let (first, second, third) = (addresses(&lines), addresses(&octets), addresses(&words));
            assert_eq!((first.start % 64, third.start % align_of::<u64>()), (0, 0));
            assert!(
                [bounds.start, first.start, first.end, second.start, second.end, third.start, third.end, bounds.end]
                    .is_sorted()
            );
        }
    }
}

#[test]
#[should_panic = "the block's size was checked"]
fn a_vector_never_passes_its_block() {
    Arena::new(&mut storage(Footprint::of::<u8>(127))).vec::<CacheLine>(2);
}

#[test]
fn an_absurd_capacity_fits_no_block() {
    let wraps_to_zero = Footprint::of::<u64>(usize::MAX / 8 + 1);
    assert_eq!(wraps_to_zero.bytes(), usize::MAX);
    assert_eq!(wraps_to_zero.and(wraps_to_zero).bytes(), usize::MAX);
}

#[test]
fn a_vector_drops_each_element_once() {
    let shared = Rc::new(());
    let mut bytes = storage(Footprint::of::<Rc<()>>(5));
    let mut vector = Arena::new(&mut bytes).vec(5);
    for _ in 0..3 {
        vector.push(shared.clone()).unwrap();
    }
    assert_eq!(Rc::strong_count(&shared), 4);
    drop(vector);
    assert_eq!(Rc::strong_count(&shared), 1);
}

/// Under Miri it also checks the aliasing rules: the block is freed inside a call that took the tables by value.
#[test]
fn owned_tables_can_be_moved_and_are_dropped_before_their_block() {
    static DROPPED: AtomicU32 = AtomicU32::new(0);
    static DROPPED_AT_RELEASE: AtomicU32 = AtomicU32::new(0);
    struct Counted(u32);
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPPED.fetch_add(self.0, Ordering::Relaxed);
        }
    }
    unsafe fn release(start: NonNull<u8>, _: usize) {
        DROPPED_AT_RELEASE.store(DROPPED.load(Ordering::Relaxed), Ordering::Relaxed);
        // SAFETY: the test leaked this box.
        drop(unsafe { Box::from_raw(start.cast::<[u8; 64]>().as_ptr()) });
    }
    // SAFETY: the box is the block's alone, until `release` rebuilds it.
    let block = unsafe { Memory::from_raw(NonNull::from(Box::leak(Box::new([0u8; 64]))).cast(), 64, Some(release)) };
    let mut tables = InStorage::owned(block, |arena| arena.vec(2));
    assert!(tables.push(Counted(1)).is_ok());
    let mut moved = *Box::new(tables);
    assert!(moved.push(Counted(2)).is_ok());
    drop(moved);
    assert_eq!((DROPPED_AT_RELEASE.load(Ordering::Relaxed), DROPPED.load(Ordering::Relaxed)), (3, 3));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_vector_is_a_vec_with_a_limit(capacity in 0..8usize, steps in vec((0..4, any::<u32>()), 0..100)) {
        let mut bytes = storage(Footprint::of::<u32>(capacity));
        let (mut vector, mut model) = (Arena::new(&mut bytes).vec(capacity), Vec::new());
        for (operation, value) in steps {
            match operation {
                0 if model.len() == capacity => assert_eq!(vector.push(value), Err(value)),
                0 => {
                    assert_eq!(vector.push(value), Ok(()));
                    model.push(value);
                }
                1 => {
                    let length = value as usize % 10;
                    vector.grow_to(length, value);
                    model.resize(length.clamp(model.len(), capacity), value);
                }
                _ => assert_eq!(vector.pop(), model.pop()),
            }
            assert_eq!((&*vector, vector.capacity()), (&*model, capacity));
        }
    }
}
