//! Tells a stalled peer from a dead one.

use core::mem;
use core::time::Duration;

use super::ChannelOptions;
use crate::types::Instant;
use crate::verbs::Statistics;

/// More than keep-alives and their answers move in one interval.
const DATA_BYTES: u64 = 1024;

/// What is known of the peer, as of the last [`Channel::progress`](super::Channel::progress).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Liveness {
    /// It has lately sent or taken data.
    Active,
    /// It answers, but has neither sent nor taken data for a keep-alive interval.
    Stalled,
    /// A keep-alive has gone unanswered for an interval. It may only be paused.
    Silent,
    /// The channel has failed, and [`Channel::failure`](super::Channel::failure) says why.
    Dead,
}

#[derive(Debug, Default)]
pub(super) struct KeepAliveTimer {
    last_call: Instant,
    next_keep_alive: Instant,
    /// For how long an answer has been awaited.
    silence: Option<Duration>,
    has_moved: bool,
    is_stalled: bool,
    /// The keep-alive that last found `has_moved`.
    moved_at: Instant,
    /// What the device had sent and received at the last look.
    device_bytes: u64,
}

pub(super) enum KeepAliveStep {
    Wait,
    SendKeepAlive,
    Dead,
}

impl KeepAliveTimer {
    pub fn start(&mut self, now: Instant, options: &ChannelOptions) {
        (self.last_call, self.moved_at, self.next_keep_alive) = (now, now, now + options.keep_alive);
    }

    pub fn heard(&mut self) {
        self.silence = None;
    }

    pub fn data_moved(&mut self) {
        (self.has_moved, self.is_stalled) = (true, false);
    }

    pub fn silence(&self) -> Duration {
        self.silence.unwrap_or_default()
    }

    /// It is exact to one keep-alive interval. `devices` is what the device says of all its packets.
    pub fn since_moved(&self, now: Instant, devices: Option<Duration>) -> Duration {
        if self.has_moved { devices.unwrap_or_default() } else { now.since(self.moved_at) }
    }

    /// On a slow path a keep-alive waits behind long requests, and only the device sees those get further.
    fn observe(&mut self, statistics: &Statistics) {
        self.silence = self.silence.map(|silence| silence.min(statistics.since_acknowledged.unwrap_or(silence)));
        let bytes = statistics.bytes_sent.unwrap_or(0) + statistics.bytes_received.unwrap_or(0);
        if bytes.wrapping_sub(mem::replace(&mut self.device_bytes, bytes)) > DATA_BYTES {
            self.data_moved();
        }
    }

    pub fn advance(
        &mut self,
        now: Instant,
        options: &ChannelOptions,
        statistics: Option<&Statistics>,
    ) -> KeepAliveStep {
        // Time that this side overslept is not the peer's fault: the keep-alive may not even have left.
        let attended = now.min(self.next_keep_alive).since(self.last_call);
        self.last_call = now;
        self.silence = self.silence.map(|silence| silence.saturating_add(attended));
        statistics.into_iter().for_each(|statistics| self.observe(statistics));
        if self.silence.is_some_and(|silence| silence >= options.timeout) {
            return KeepAliveStep::Dead;
        }
        if now < self.next_keep_alive {
            return KeepAliveStep::Wait;
        }
        self.next_keep_alive = now + options.keep_alive;
        self.silence.get_or_insert_default();
        self.is_stalled = !mem::take(&mut self.has_moved);
        if !self.is_stalled {
            self.moved_at = now;
        }
        KeepAliveStep::SendKeepAlive
    }

    pub fn deadline(&self, options: &ChannelOptions) -> Instant {
        let timeout = self.silence.map(|silence| self.last_call + options.timeout.saturating_sub(silence));
        timeout.map_or(self.next_keep_alive, |timeout| timeout.min(self.next_keep_alive))
    }

    pub fn liveness(&self, options: &ChannelOptions) -> Liveness {
        match self.silence {
            Some(silence) if silence >= options.keep_alive => Liveness::Silent,
            _ if self.is_stalled => Liveness::Stalled,
            _ => Liveness::Active,
        }
    }
}
