//! The rings of the shm link, between two ends in one process.

#![cfg(target_os = "linux")]

use std::collections::VecDeque;

use verbcore_linux::shm::{Description, Rings};

fn pair() -> (Rings, Rings) {
    let [(mut a, of_a), (mut b, of_b)] = [1 << 40, 2 << 40].map(|salt| Rings::new(salt).unwrap());
    a.attach(of_b).and(b.attach(of_a)).unwrap();
    (a, b)
}

fn push(rings: &mut Rings, number: u32, length: u32) -> bool {
    let description = Description { length, span: 1, traffic_class: 0 };
    rings.push(description, &number.to_ne_bytes(), |payload| payload.fill(number as u8))
}

fn pop(rings: &mut Rings) -> Option<(u32, u32)> {
    let mut found = None;
    let outcome = rings.read(|record| {
        let (number, payload) =
            (u32::from_ne_bytes(record.headers().try_into().unwrap()), record.payload(|_| None).unwrap());
        assert!(payload == vec![number as u8; payload.len()]);
        found = Some((number, payload.len() as u32));
        true
    });
    outcome.unwrap();
    rings.release();
    found
}

#[test]
fn records_keep_their_order_through_bursts_wraps_and_a_full_ring() {
    let ((mut a, mut b), mut unread, mut random) = (pair(), VecDeque::new(), fastrand::Rng::with_seed(1));
    let (mut number, mut refusals) = (0, 0);
    for _ in 0..600 {
        let (longest, burst) = ([44, 4096, 32 << 10][random.usize(..3)], [2, 300][random.usize(..2)]);
        for length in (0..random.u32(..burst)).map(|_| random.u32(..=longest)) {
            number += 1;
            if push(&mut a, number, length) {
                unread.push_back((number, length));
            } else {
                assert!(unread.iter().map(|(_, length)| length + 128).sum::<u32>() > (4 << 20) - (66 << 10));
                refusals += 1;
            }
        }
        a.publish(|| true);
        (0..random.u32(..300)).for_each(|_| assert_eq!(pop(&mut b), unread.pop_front()));
    }
    assert!(refusals > 0);
}

#[test]
fn only_a_sleeper_is_woken_and_only_once() {
    let (mut a, mut b) = pair();
    let mut wakes = |works: bool| {
        let mut is_called = false;
        assert!(push(&mut a, 0, 0));
        a.publish(|| {
            is_called = true;
            works
        });
        is_called
    };
    assert!(!wakes(true));
    assert!(pop(&mut b).is_some() && b.prepare_sleep());
    assert_eq!([false, true, true].map(&mut wakes), [true, true, false]);
    assert!(!b.prepare_sleep());
}
