//! The limits of holding an ACK back. `tests/engine/acks.rs` has whole exchanges.

use super::hold::{Ack, Rhythm};
use crate::types::Instant;

const START: Instant = Instant::from_nanos(1_000_000_000);

/// A message comes, and is answered after `nanos`. Returns what has become of its ACK.
fn exchange(rhythm: &mut Rhythm, nanos: u64) -> Ack {
    let ack = rhythm.asked(Ack::None, true, START);
    rhythm.answered(ack, START.plus_nanos(nanos))
}

/// How many quick answers it takes until one leaves without its ACK.
fn trial(rhythm: &mut Rhythm) -> usize {
    (1..10_000).find(|_| matches!(exchange(rhythm, 0), Ack::Passed)).unwrap()
}

#[test]
fn only_an_answer_within_25_microseconds_has_the_next_ack_held() {
    for (nanos, is_held) in [(24_999, true), (25_000, false), (25_001, false)] {
        let mut rhythm = Rhythm::default();
        exchange(&mut rhythm, nanos);
        assert!(matches!(rhythm.asked(Ack::Held, true, START), Ack::Due));
        assert!(matches!(rhythm.asked(Ack::None, false, START), Ack::Due));
        assert_eq!(matches!(rhythm.asked(Ack::None, true, START), Ack::Held), is_held);
    }
}

#[test]
fn the_trial_doubles_unless_sixteen_answers_have_followed_it() {
    for (answers, ack, next_trial) in [(14, Ack::Passed, 17), (14, Ack::Held, 9), (15, Ack::Passed, 5)] {
        let mut rhythm = Rhythm::default();
        assert_eq!(trial(&mut rhythm), 5);
        rhythm.expired(Ack::Passed);
        assert_eq!(trial(&mut rhythm), 9);
        (0..answers).for_each(|_| _ = exchange(&mut rhythm, 0));
        assert!(matches!(rhythm.expired(ack), Ack::Due));
        assert_eq!(trial(&mut rhythm), next_trial);
    }
}
