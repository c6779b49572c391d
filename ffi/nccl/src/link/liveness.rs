//! Notices a peer that has gone, while a request waits for it.
//!
//! A process that ends closes its stream. A host or a path that is silent fails a keep-alive, after the queue pair's
//! retries.

use std::time::{Duration, Instant};

use verbcore::Peer;

use super::notice::Notice;
use crate::failure::{Failure, Result};
use crate::nic::Nic;

/// A look at the stream costs a system call.
const TICK: Duration = Duration::from_millis(20);
/// The stream's end may overtake the last completions, so it counts only after so many ticks without one.
const TICKS_OF_GRACE: u32 = 5;
const TICKS_TO_KEEP_ALIVE: u32 = 50;

pub(super) struct Liveness {
    next_tick: Instant,
    /// Since the last completion, or the stream's end.
    quiet_ticks: u32,
    awaits_answer: bool,
    ending: Option<Failure>,
}

impl Liveness {
    pub fn new() -> Self {
        Self { next_tick: Instant::now(), quiet_ticks: 0, awaits_answer: false, ending: None }
    }

    pub fn ending(&self) -> Option<&Failure> {
        self.ending.as_ref()
    }

    pub fn note_completion(&mut self) {
        self.quiet_ticks = 0;
    }

    pub fn note_keep_alive_answered(&mut self) {
        self.awaits_answer = false;
    }

    /// Returns whether there was one, now or for the end.
    pub fn read_notice(&mut self, stream: &mut Peer) -> bool {
        if self.ending.is_none() {
            let Some(notice) = Notice::receive(stream) else { return false };
            if let Notice::Ended(failure) = notice {
                (self.ending, self.quiet_ticks) = (Some(failure), 0);
            }
        }
        true
    }

    /// For a poll that has found nothing. An error ends the connection.
    pub fn needs_keep_alive(&mut self, stream: &mut Peer, nic: &Nic) -> Result<bool> {
        let now = Instant::now();
        if now < self.next_tick {
            return Ok(false);
        }
        (self.next_tick, self.quiet_ticks) = (now + TICK, self.quiet_ticks + 1);
        self.read_notice(stream);
        match &self.ending {
            Some(failure) if self.quiet_ticks >= TICKS_OF_GRACE => Err(failure.clone()),
            None if self.quiet_ticks >= TICKS_TO_KEEP_ALIVE => {
                self.quiet_ticks = 0;
                nic.check_health().map(|()| !std::mem::replace(&mut self.awaits_answer, true))
            }
            _ => Ok(false),
        }
    }
}
