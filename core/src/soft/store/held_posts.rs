//! When posts may wait for each other, so that a stream of short messages shares system calls.
//!
//! As in Nagle's algorithm, only a request with others in flight waits, and an answer ends the wait.

use crate::soft::config::BATCHING;
use crate::types::Instant;

const HOLD_NANOS: u64 = 25_000;
/// A program that lets a hold run this far over has turned to other work.
const LATE_NANOS: u64 = 500_000;
const MOST_POSTS: u32 = 32;
/// After a hold that ended late, this many posts do not wait. Each further one doubles that.
const FIRST_PAUSE: u32 = 1 << 10;
const LONGEST_PAUSE: u32 = 1 << 20;

#[derive(Default)]
struct State {
    is_allowed: bool,
    until: Option<Instant>,
    /// A post that follows a pause has an old time, and so a hold that has ended before it began.
    has_waited: bool,
    posts: u32,
    pause: u32,
    pause_left: u32,
}

/// Without the cargo feature it takes no memory.
pub(in crate::soft) struct HeldPosts([State; BATCHING as usize]);

impl HeldPosts {
    pub fn new(is_allowed: bool) -> Self {
        Self(core::array::from_fn(|_| State { is_allowed, ..State::default() }))
    }

    /// A post that `may_wait` has given the device a packet to send. `is_first` says that it had none.
    #[inline]
    pub fn note_post(&mut self, may_wait: bool, is_first: bool, now: Instant) {
        let Some(state) = self.0.first_mut() else { return };
        if !may_wait || !state.is_allowed {
            state.until = None;
        } else if state.pause_left > 0 {
            (state.until, state.pause_left) = (None, state.pause_left - 1);
        } else if is_first {
            (state.until, state.has_waited, state.posts) = (Some(now.plus_nanos(HOLD_NANOS)), false, 1);
        } else {
            state.posts = state.posts.saturating_add(1);
            state.until.take_if(|_| state.posts >= MOST_POSTS);
        }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.0.first().is_some_and(|state| state.until.is_some())
    }

    /// Something else has a packet to send, which takes the posts with it.
    #[inline]
    pub fn release(&mut self, now: Instant) {
        if let Some(state) = self.0.first_mut()
            && let Some(until) = state.until.take()
            && state.has_waited
        {
            state.review(until, now);
        }
    }

    /// The time until which nothing is to be sent, if that has not come.
    #[inline]
    pub fn poll(&mut self, now: Instant) -> Option<Instant> {
        let state = self.0.first_mut()?;
        if now < state.until? {
            state.has_waited = true;
            return state.until;
        }
        self.release(now);
        None
    }
}

impl State {
    fn review(&mut self, until: Instant, now: Instant) {
        if now.nanos_since(until) >= LATE_NANOS {
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.pause_left = self.pause;
        } else {
            // A thread that was only preempted must not pay for long.
            self.pause -= self.pause.div_ceil(1 << 8);
        }
    }
}
