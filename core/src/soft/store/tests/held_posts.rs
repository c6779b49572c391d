use super::at_micros;
use crate::soft::store::held_posts::HeldPosts;

/// Starts a hold, which would end at 25 µs, and comes back at `micros`. Returns how many posts were not held first.
fn hold_until(posts: &mut HeldPosts, micros: u64) -> usize {
    let is_held = |_: &usize| {
        posts.note_post(true, true, at_micros(0));
        posts.any()
    };
    let unheld = (0..=1 << 20).find(is_held).unwrap();
    assert_eq!(posts.poll(at_micros(24)), Some(at_micros(25)));
    assert_eq!((posts.poll(at_micros(micros)), posts.any()), (None, false));
    unheld
}

#[test]
fn each_hold_that_ends_late_doubles_the_pause() {
    let mut posts = HeldPosts::new(true);
    assert_eq!([25, 524, 525, 525, 9000, 25].map(|micros| hold_until(&mut posts, micros)), [0, 0, 0, 1024, 2048, 4096]);
    // That last hold was in time, and so has taken 1/256 off.
    hold_until(&mut posts, 525);
    assert_eq!(hold_until(&mut posts, 25), 2 * (4096 - 16));
}

#[test]
fn a_hold_that_nobody_waited_for_is_never_late() {
    let mut posts = HeldPosts::new(true);
    posts.note_post(true, true, at_micros(0));
    assert_eq!(posts.poll(at_micros(9000)), None);
    assert_eq!(hold_until(&mut posts, 25), 0);
}

#[test]
fn a_post_behind_other_output_starts_no_hold() {
    let mut posts = HeldPosts::new(true);
    posts.note_post(true, false, at_micros(0));
    assert!(!posts.any());
}
