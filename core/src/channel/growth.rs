//! Decides when a channel's window grows: from small to full, and on a long path beyond that.
//!
//! Each side allocates for itself. A sender that needs more asks its own owner for send frames, and its
//! peer, by a field in its frames, for receives. The peer's frames then say that those have been posted.

use core::time::Duration;

use super::frame::GrowthFields;
use super::protocol::SMALL_WINDOW;
use crate::verbs::Statistics;

/// So many data frames in one keep-alive interval are steady traffic, even if none had to wait. In a small
/// window each of them costs a report and a completion.
const BUSY_FRAMES: u64 = 32;
/// Below it the full window carries 2 Gbit/s or more, and a larger one would leave the processor's cache.
const LONG_RTT: Duration = Duration::from_millis(2);

/// How far one side has grown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    #[default]
    Small,
    /// The frames of its options.
    Full,
    Wide,
    Widest,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Small, Self::Full, Self::Wide, Self::Widest];

    pub fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }

    /// The window, given the full one.
    pub const fn frames(self, full: u32) -> u32 {
        match self {
            Self::Small if full > SMALL_WINDOW => SMALL_WINDOW,
            Self::Small | Self::Full => full,
            Self::Wide => 4 * full,
            Self::Widest => 16 * full,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Growth {
    /// What this side's frames say.
    fields: GrowthFields,
    level: Level,
    highest: Level,
    peer: Level,
    /// The full window that both sides agreed on.
    full_window: u32,
    /// The level that this side has a use for.
    wanted: Level,
    /// The owner has refused memory in this keep-alive interval, and is left alone until the next.
    was_refused: bool,
    /// The count of data frames sent when that interval began.
    sent_before: u64,
    /// The same when the device was last asked about the path.
    sent_at_review: u64,
}

impl Growth {
    pub fn new(level: Level, highest: Level) -> Self {
        Self { level, highest, ..Self::default() }
    }

    /// Returns the send window to start with.
    pub fn start(&mut self, full_window: u32, peer: Level) -> u32 {
        (self.full_window, self.peer) = (full_window, peer);
        peer.frames(full_window)
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// The level that another section would bring.
    pub fn next_level(&self) -> Option<Level> {
        self.level().next().filter(|next| *next <= self.highest)
    }

    #[inline]
    pub fn fields(&self) -> GrowthFields {
        self.fields
    }

    /// Whether the owner should bring the next section now.
    #[inline]
    pub fn needs_memory(&self) -> bool {
        self.level() < self.wanted.min(self.highest) && !self.was_refused
    }

    /// This side has a use for the sections up to this level.
    pub fn want(&mut self, level: Level) {
        self.wanted = self.wanted.max(level);
    }

    /// The sender has a use for the window of this level. Returns whether the peer has yet to be told.
    pub fn want_window(&mut self, level: Level) -> bool {
        if self.full_window <= SMALL_WINDOW {
            return false;
        }
        self.want(level);
        let is_news = self.peer < level && self.fields.wanted < level;
        if is_news {
            self.fields.wanted = level;
        }
        is_news
    }

    /// The level beyond the full window that the sender might use, once in each quarter of a window.
    #[inline]
    pub fn level_to_review(&mut self, data_sent: u64) -> Option<Level> {
        let level = self.level().min(self.peer);
        let next = level.next().filter(|next| level >= Level::Full && *next <= self.highest)?;
        (data_sent - self.sent_at_review >= (level.frames(self.full_window) / 4).into()).then(|| {
            self.sent_at_review = data_sent;
            next
        })
    }

    /// Call it for each data frame, before its header is made.
    #[inline]
    pub fn count_frame(&mut self, data_sent: u64) {
        if data_sent - self.sent_before == BUSY_FRAMES {
            // That frame tells the peer.
            self.want_window(Level::Full);
        }
    }

    /// Takes the fields of the peer's frame. Returns the new send window, if they have opened it.
    #[inline]
    pub fn receive_fields(&mut self, fields: GrowthFields) -> Option<u32> {
        self.want(fields.wanted);
        if fields.level <= self.peer {
            return None;
        }
        self.peer = fields.level;
        if self.fields.wanted <= self.peer {
            self.fields.wanted = Level::Small;
        }
        Some(self.peer.frames(self.full_window))
    }

    /// Post the receives of the new section before the next frame leaves.
    pub fn grew(&mut self, level: Level) {
        (self.level, self.fields.level) = (level, level);
    }

    pub fn refuse(&mut self) {
        (self.wanted, self.was_refused) = (Level::Small, true);
    }

    /// Call it with each keep-alive. Traffic that still needs more asks again.
    pub fn start_interval(&mut self, data_sent: u64) {
        (self.was_refused, self.fields.wanted, self.sent_before) = (false, Level::Small, data_sent);
    }
}

/// Whether a sender that has used up its `window` of frames waits for the path's length, and not for its capacity
/// or for the reader.
pub(super) fn is_too_small_for_path(window: u32, statistics: &Statistics) -> bool {
    statistics.min_rtt.is_some_and(|rtt| rtt >= LONG_RTT)
        && statistics.outstanding.is_some_and(|frames| frames >= window / 2)
        && statistics.outstanding_bytes <= statistics.window
}
