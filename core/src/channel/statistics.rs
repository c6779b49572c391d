//! What a channel adds to its queue pair's statistics.

use super::Channel;
use crate::types::Instant;
use crate::verbs::{self, Device, SendLimit, Statistics};

impl Channel {
    /// Counts bytes that its two owners have swapped by other means.
    #[inline]
    pub(crate) fn count_external(&mut self, bytes: u64) {
        (self.sender.bytes, self.receiver.bytes) = (self.sender.bytes + bytes, self.receiver.bytes + bytes);
        self.timer.data_moved();
    }

    /// How it is doing, as far as it and its device know.
    pub fn statistics(&self, device: &dyn Device, now: Instant) -> verbs::Result<Statistics> {
        let (mut statistics, credits) = (device.statistics(self.queues.qp())?, &self.queues.credits);
        let (unread, unacknowledged) = (credits.window - credits.for_data(), statistics.outstanding);
        let is_full = self.queues.is_open && self.queues.room() == 0;
        statistics.limited_by = match statistics.limited_by {
            Some(SendLimit::Program) if is_full && unacknowledged >= Some(unread / 2).max(Some(1)) => {
                Some(SendLimit::ChannelWindow)
            }
            Some(SendLimit::Program) | None if is_full => Some(SendLimit::Reader),
            limit => limit,
        };
        statistics.outstanding = Some(unread);
        (statistics.bytes_sent, statistics.bytes_received) = (Some(self.sender.bytes), Some(self.receiver.bytes));
        statistics.since_moved = Some(self.timer.since_moved(now, statistics.since_moved));
        Ok(statistics)
    }
}
