//! Decides when a channel that started with a small window gets its full one.
//!
//! Each side allocates for itself. A sender that needs more asks its own owner for send frames, and its
//! peer, by a flag in its frames, for receives. The peer's flag then says that those have been posted.

use super::frame::GrowthFlags;
use super::protocol::SMALL_WINDOW;

/// So many data frames in one keep-alive interval are steady traffic, even if none had to wait. In a small
/// window each of them costs a report and a completion.
const BUSY_FRAMES: u64 = 32;

#[derive(Debug, Default)]
pub(super) struct Growth {
    is_small: bool,
    peer_is_small: bool,
    /// The window that both sides agreed on.
    full_window: u32,
    /// What this side's frames say.
    flags: GrowthFlags,
    is_wanted: bool,
    /// The owner has refused memory in this keep-alive interval, and is left alone until the next.
    was_refused: bool,
    /// The count of data frames sent when that interval began.
    sent_before: u64,
}

impl Growth {
    pub fn new(is_small: bool) -> Self {
        Self { is_small, ..Self::default() }
    }

    /// Returns the send window to start with.
    pub fn start(&mut self, full_window: u32, peer_is_small: bool) -> u32 {
        (self.full_window, self.peer_is_small) = (full_window, peer_is_small);
        if peer_is_small { full_window.min(SMALL_WINDOW) } else { full_window }
    }

    pub fn is_small(&self) -> bool {
        self.is_small
    }

    #[inline]
    pub fn flags(&self) -> GrowthFlags {
        self.flags
    }

    /// Whether the owner should bring the second section now.
    pub fn needs_memory(&self) -> bool {
        self.is_small && self.is_wanted && !self.was_refused
    }

    /// This side has a use for its second section.
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// The sender has a use for the full window. Returns whether the peer has yet to be told.
    pub fn want_window(&mut self) -> bool {
        if self.full_window <= SMALL_WINDOW {
            return false;
        }
        self.is_wanted = true;
        self.peer_is_small && !core::mem::replace(&mut self.flags.wants_growth, true)
    }

    /// Call it for each data frame, before its header is made.
    #[inline]
    pub fn count_frame(&mut self, data_sent: u64) {
        if data_sent - self.sent_before == BUSY_FRAMES {
            // That frame tells the peer.
            self.want_window();
        }
    }

    /// Takes the flags of the peer's frame. Returns the new send window, if they have opened it.
    #[inline]
    pub fn receive_flags(&mut self, flags: GrowthFlags) -> Option<u32> {
        self.is_wanted |= flags.wants_growth;
        if !(flags.has_grown && self.peer_is_small) {
            return None;
        }
        (self.peer_is_small, self.flags.wants_growth) = (false, false);
        Some(self.full_window)
    }

    /// Post the receives of the second section before the next frame leaves.
    pub fn grew(&mut self) {
        (self.is_small, self.flags.has_grown) = (false, true);
    }

    pub fn refuse(&mut self) {
        (self.is_wanted, self.was_refused) = (false, true);
    }

    /// Call it with each keep-alive. Traffic that still needs more asks again.
    pub fn start_interval(&mut self, data_sent: u64) {
        (self.was_refused, self.flags.wants_growth, self.sent_before) = (false, false, data_sent);
    }
}
