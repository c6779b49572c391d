use std::vec::Vec;

use super::host;
use crate::soft::ethernet::neighbours::{Neighbours, Reach};
use crate::types::Instant;
use crate::wire::MacAddress;

const SLOTS: u8 = if cfg!(target_pointer_width = "64") { 64 } else { 8 };
const MAC: MacAddress = MacAddress([2, 0, 0, 0, 0, 1]);

fn at_millis(millis: u64) -> Instant {
    Instant::from_nanos(1_000_000 * (100_000 + millis))
}

fn learn(cache: &mut Neighbours, number: u8, millis: u64) {
    cache.resolve(host(number), at_millis(millis));
    cache.answered_by(host(number), Some(MAC), at_millis(millis));
}

fn forgotten(cache: &Neighbours) -> Vec<u8> {
    (0..SLOTS).filter(|number| cache.reach(host(*number)) == Reach::Unknown).collect()
}

#[test]
fn a_new_neighbour_replaces_an_overdue_one_and_then_the_least_recently_used_that_has_answered() {
    let mut cache = Neighbours::new();
    (0..SLOTS).filter(|number| ![2, 5].contains(number)).for_each(|number| learn(&mut cache, number, 0));
    cache.resolve(host(5), at_millis(1));
    [1, 26, 76].into_iter().for_each(|millis| cache.ask_due(at_millis(millis), |_, _| true));
    assert!(cache.reach(host(5)) == Reach::Overdue && cache.resolve(host(2), at_millis(77)) == Reach::Soon);
    for number in (0..SLOTS).filter(|number| ![2, 5].contains(number)) {
        cache.resolve(host(number), at_millis(200 - u64::from(number)));
    }
    for (newcomer, gone) in [(100, &[5][..]), (101, &[5, SLOTS - 1]), (102, &[5, SLOTS - 2, SLOTS - 1])] {
        cache.changed = false;
        cache.resolve(host(newcomer), at_millis(300));
        assert_eq!((&forgotten(&cache)[..], cache.changed), (gone, true));
    }
}

#[test]
fn it_is_full_of_questions_only_while_every_slot_awaits_an_answer() {
    let mut cache = Neighbours::new();
    for number in 0..SLOTS {
        assert!(!cache.is_full_of_questions());
        cache.resolve(host(number), at_millis(0));
    }
    assert!(cache.is_full_of_questions() && !cache.changed);
    cache.answered_by(host(3), Some(MAC), at_millis(0));
    assert!(!cache.is_full_of_questions());
}

#[test]
fn an_address_is_checked_after_two_seconds_and_forgotten_after_a_minute_without_use() {
    for (millis, is_asked, is_known) in
        [(1999, false, true), (2000, true, true), (60_000, true, true), (60_001, true, false)]
    {
        let mut cache = Neighbours::new();
        learn(&mut cache, 1, 0);
        cache.ask_due(at_millis(0), |_, _| unreachable!("it has answered"));
        let reach = cache.resolve(host(1), at_millis(millis));
        assert_eq!((cache.deadline.is_some(), reach == Reach::At(MAC)), (is_asked, is_known));
    }
}

#[test]
fn an_unused_address_that_has_just_been_confirmed_is_believed() {
    let mut cache = Neighbours::new();
    learn(&mut cache, 1, 0);
    cache.asked_by(host(1), MAC, at_millis(70_000));
    assert!(cache.resolve(host(1), at_millis(70_001)) == Reach::At(MAC));
}
