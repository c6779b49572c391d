//! Who may send what, so that every frame finds a receive.
//!
//! A data frame keeps its receive until the reader has taken it. A control frame gives its receive
//! back at once, and has credits of its own, so a stalled reader holds up no report.

use super::frame::Report;
use super::protocol::CONTROL_CREDITS;
use super::{ChannelError, Result};

/// Above 1, or reports would answer each other for ever.
const CONTROLS_WORTH_A_REPORT: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct Credits {
    /// How many data frames may be unreleased. It is 0 until the channel starts.
    pub window: u32,
    pub data_sent: u64,
    /// How many of those the peer has released.
    pub data_returned: u64,
    /// The count of `data_sent` that last asked for a report.
    asked_at: u64,
    /// The credits for control frames beyond the usual ones.
    pub further_controls: u8,
    controls_sent: u8,
    controls_returned: u8,
    /// How many of the peer's data frames were released here.
    pub data_released: u64,
    controls_seen: u8,
    controls_reported: u8,
    /// The peer waits for a frame.
    pub report_wanted: bool,
    /// The peer has counted a report of this side's, so both directions work.
    pub was_answered: bool,
}

impl Credits {
    pub fn for_data(&self) -> u32 {
        self.window - (self.data_sent - self.data_returned) as u32
    }

    /// Spends a credit, and says whether the frame should ask for a report.
    ///
    /// A full window always holds a frame that asked. In a ping-pong none asks, as the answers report.
    pub fn spend_on_data(&mut self, is_urgent: bool) -> bool {
        self.data_sent += 1;
        let unasked = self.data_sent - self.asked_at.max(self.data_returned);
        let asks = is_urgent || unasked >= self.window.div_ceil(4).into();
        if asks {
            self.asked_at = self.data_sent;
        }
        asks
    }

    /// Says whether the last data frame still needs a report to ask for it.
    pub fn ask_for_all(&mut self) -> bool {
        core::mem::replace(&mut self.asked_at, self.data_sent).max(self.data_returned) < self.data_sent
    }

    pub fn control_window(&self) -> u8 {
        CONTROL_CREDITS + self.further_controls
    }

    pub fn controls_left(&self) -> u8 {
        self.control_window().saturating_sub(self.controls_sent.wrapping_sub(self.controls_returned))
    }

    /// The last credit is kept for a frame that returns one, so both sides cannot run out together.
    pub fn allow_control(&self) -> bool {
        let left = self.controls_left();
        left > 1 || (left == 1 && self.controls_seen != self.controls_reported)
    }

    pub fn spend_on_control(&mut self) {
        self.controls_sent = self.controls_sent.wrapping_add(1);
    }

    /// How many control frames have been sent. It wraps.
    pub fn controls_sent(&self) -> u8 {
        self.controls_sent
    }

    /// `count` is a recent value of [`Credits::controls_sent`].
    pub fn peer_saw_more_controls_than(&self, count: u8) -> bool {
        self.controls_returned.wrapping_sub(count).cast_signed() > 0
    }

    pub fn saw_control(&mut self) {
        self.controls_seen = self.controls_seen.wrapping_add(1);
    }

    pub fn owe_report(&self) -> bool {
        self.report_wanted || self.owe_controls()
    }

    pub fn owe_controls(&self) -> bool {
        self.controls_seen.wrapping_sub(self.controls_reported) >= CONTROLS_WORTH_A_REPORT
    }

    /// The counts for a frame that is about to leave.
    pub fn report(&mut self) -> Report {
        (self.controls_reported, self.report_wanted) = (self.controls_seen, false);
        Report { data_released: self.data_released as u32, controls_seen: self.controls_seen }
    }

    /// Takes the peer's counts, and says whether they return data credits.
    pub fn accept(&mut self, report: Report) -> Result<bool> {
        let data = u64::from(report.data_released.wrapping_sub(self.data_returned as u32));
        let controls = report.controls_seen.wrapping_sub(self.controls_returned);
        if data > self.data_sent - self.data_returned
            || controls > self.controls_sent.wrapping_sub(self.controls_returned)
        {
            return Err(ChannelError::Protocol("credit for frames that were never sent"));
        }
        self.data_returned += data;
        self.controls_returned = report.controls_seen;
        self.was_answered |= controls > 0;
        Ok(data > 0)
    }
}
