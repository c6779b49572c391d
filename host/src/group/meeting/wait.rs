//! The deadline of the first meeting, and the reports on whom it waits for.

use std::time::{Duration, Instant};

use crate::time::Deadline;

const FIRST_REPORT: Duration = Duration::from_secs(5);
const BETWEEN_REPORTS: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(in crate::group) struct Wait<'a> {
    pub(super) deadline: Deadline,
    rank: usize,
    start: Instant,
    next_report: Duration,
    report: &'a mut dyn FnMut(&str),
}

impl<'a> Wait<'a> {
    pub fn new(rank: usize, timeout: Duration, report: &'a mut dyn FnMut(&str)) -> Self {
        Self { deadline: Deadline::after(timeout), rank, start: Instant::now(), next_report: FIRST_REPORT, report }
    }

    /// How long to pause before the next look, or `None` after the deadline. The pauses grow, or a thousand
    /// ranks would keep rank 0's host busy for minutes.
    pub(super) fn pause(&mut self, awaited: impl FnOnce() -> String) -> Option<Duration> {
        let (left, waited) = (self.deadline.left()?, self.start.elapsed());
        if waited >= self.next_report {
            self.next_report = waited + BETWEEN_REPORTS;
            let (rank, left) = (self.rank, left.as_secs().saturating_add(1));
            (self.report)(&format!("rank {rank} waits up to {left} s more for {}", awaited()));
        }
        Some((waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left))
    }
}
