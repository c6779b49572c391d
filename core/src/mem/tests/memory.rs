#![allow(unsafe_code)]

use core::ptr::NonNull;
use std::string::ToString;
use std::sync::Mutex;
use std::vec::Vec;

use crate::mem::{Memory, OutOfBounds};

const SIZE: usize = 8;

#[test]
fn a_copy_touches_its_range_or_is_refused_and_touches_nothing() {
    let mut memory = Memory::from(Vec::from([0; SIZE]).leak());
    for offset in (0..=SIZE + 1).chain([usize::MAX - 1, usize::MAX]) {
        for length in 0..=SIZE + 1 {
            let mut model: Vec<u8> = (1..=SIZE as u8).collect();
            memory.as_mut_slice().copy_from_slice(&model);
            let (mut copy, new) = (std::vec![0; length], std::vec![0xff; length]);
            let results = [memory.read(offset, &mut copy), memory.write(offset, &new)];
            if let Some(range) = model.get_mut(offset..).and_then(|rest| rest.get_mut(..length)) {
                assert_eq!((results, &*copy), ([Ok(()); 2], &*range));
                range.fill(0xff);
            } else {
                assert_eq!(results, [Err(OutOfBounds { offset, length, size: SIZE }); 2]);
                assert_eq!(copy, std::vec![0; length]);
            }
            assert_eq!(memory.as_slice(), model);
        }
    }
}

#[test]
fn a_length_that_wraps_the_address_space_is_out_of_bounds() {
    assert!(OutOfBounds::check(1, usize::MAX, SIZE).is_err());
    let error = OutOfBounds::check(6, 4, SIZE).unwrap_err();
    assert_eq!(error.to_string(), "4 bytes at offset 6 do not fit a region of 8 bytes");
}

#[test]
fn empty_memory_takes_only_empty_copies() {
    let mut memory = Memory::from(Vec::new().leak());
    assert!(memory.is_empty());
    assert_eq!(memory.write(0, &[]), Ok(()));
    assert!(memory.write(0, &[1]).is_err());
}

#[test]
fn memory_is_released_once_by_its_last_owner() {
    static RELEASED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
    fn release(start: NonNull<u8>, length: usize) {
        RELEASED.lock().unwrap().push((start.addr().get(), length));
    }
    let mut bytes = [7u8; SIZE];
    let start = NonNull::from(&mut bytes).cast();
    // SAFETY: `bytes` outlives the memory and is not used again, and `release` only takes notes.
    let memory = unsafe { Memory::from_raw(start, SIZE, Some(release)) };

    let memory = std::thread::spawn(move || memory).join().unwrap();
    assert_eq!((memory.as_ptr(), memory.len(), memory.as_slice()), (start, SIZE, &[7; SIZE][..]));
    assert_eq!(*RELEASED.lock().unwrap(), []);
    drop(memory);
    assert_eq!(*RELEASED.lock().unwrap(), [(start.addr().get(), SIZE)]);
}

#[test]
fn the_ordered_and_the_volatile_copy_are_exact_at_every_alignment() {
    let mut memory = Memory::from(Vec::from([0; 128]).leak());
    let bytes: Vec<u8> = (1..=90).collect();
    for (offset, length) in (0..32).flat_map(|offset| (0..=90).map(move |length| (offset, length))) {
        let (mut model, mut copy) = ([0; 128], [0xff; 91]);
        memory.as_mut_slice().fill(0);
        model[offset..][..length].copy_from_slice(&bytes[..length]);
        memory.write_in_order(offset, &bytes[..length]).unwrap();
        memory.read_volatile(offset, &mut copy[..length]).unwrap();
        assert_eq!((memory.as_slice(), &copy[..length], copy[length]), (&model[..], &bytes[..length], 0xff));
    }
}
