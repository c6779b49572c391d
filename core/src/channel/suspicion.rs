//! Checks a sign that the peer's process has ended, such as a TCP stream that closed.

use core::time::Duration;

use super::credits::Credits;
use crate::types::Instant;

/// The first interval lets frames in flight arrive. Each of the others starts with a ping.
const INTERVAL: Duration = Duration::from_millis(100);
const PINGS: u8 = 5;

/// Counts intervals and not time, so that a pause of this side counts as one interval at most.
#[derive(Debug)]
pub(super) struct Suspicion {
    due: Instant,
    /// The pings that have been due since the peer's last frame.
    pings: u8,
    /// The count of control frames that were sent before the first ping.
    controls_before: Option<u8>,
}

pub(super) enum SuspicionStep {
    Wait,
    SendPing,
    Gone,
}

impl Suspicion {
    pub fn new(now: Instant) -> Self {
        Self { due: now + INTERVAL, pings: 0, controls_before: None }
    }

    pub fn deadline(&self) -> Instant {
        self.due
    }

    pub fn advance(&mut self, now: Instant, credits: &Credits) -> SuspicionStep {
        if now < self.due {
            return SuspicionStep::Wait;
        }
        if self.pings == PINGS {
            return SuspicionStep::Gone;
        }
        self.due = now + INTERVAL;
        self.pings += 1;
        self.controls_before.get_or_insert(credits.controls_sent());
        SuspicionStep::SendPing
    }

    /// Takes note of a frame, and says whether it clears the peer.
    ///
    /// A frame that has not counted a ping may be one of a dead process's last, so it only restarts the wait.
    pub fn is_cleared_by_frame(&mut self, credits: &Credits) -> bool {
        self.pings = 0;
        self.controls_before.is_some_and(|count| credits.peer_saw_more_controls_than(count))
    }
}
