//! The line that `verbcore pipe` keeps on a terminal: how much has moved, how fast, and why not faster.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use verbcore::Statistics;

use crate::units::show_rate;

const INTERVAL: Duration = Duration::from_millis(500);
/// A pause is told once it is longer than a channel's keep-alive interval, which is as exactly as it is known.
const STALL: Duration = Duration::from_secs(2);

pub struct Progress {
    /// It draws only if standard error is a terminal.
    bar: ProgressBar,
    is_sender: bool,
    /// The bytes at the last update, and its time.
    last: (u64, Instant),
}

impl Progress {
    /// Where the data itself is typed or shown on a terminal, a line among it would garble it.
    pub fn new(is_sender: bool, data_is_on_terminal: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").unwrap_or(ProgressStyle::default_spinner());
        let bar = if data_is_on_terminal { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar: bar.with_style(style), is_sender, last: (0, Instant::now()) }
    }

    pub fn is_due(&self) -> bool {
        !self.bar.is_hidden() && self.last.1.elapsed() >= INTERVAL
    }

    pub fn update(&mut self, statistics: &Statistics) {
        let bytes = if self.is_sender { statistics.bytes_sent } else { statistics.bytes_received }.unwrap_or(0);
        let (before, since) = std::mem::replace(&mut self.last, (bytes, Instant::now()));
        let rate = bytes.saturating_sub(before) as f64 / since.elapsed().as_secs_f64();
        let mut parts = vec![format!("{} at {} over {}", HumanBytes(bytes), show_rate(rate, "B"), statistics.link)];
        parts
            .extend(statistics.since_moved.filter(|time| *time >= STALL).map(|time| format!("stalled for {time:.0?}")));
        if self.is_sender {
            parts.extend(statistics.limited_by.map(|limit| format!("limited by {limit}")));
            parts.extend(statistics.rtt.map(|rtt| format!("RTT {rtt:.1?}")));
            parts.extend(statistics.retransmits.map(|count| format!("{count} resent")));
        }
        self.bar.set_message(parts.join(", "));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
