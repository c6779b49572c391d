//! The numbers that both sides of a channel must share.

use core::ops::RangeInclusive;

pub(super) const VERSION: u8 = 2;
/// An abort with the longest reason fits.
pub(super) const MAX_CONTROL_FRAME: usize = 128;
/// How many reports may be unanswered.
pub(super) const CONTROL_CREDITS: u8 = 4;
/// The most further ones, for transfers that the sideband must carry. With an abort, 32 frames may be in flight.
pub(super) const MOST_FURTHER_CREDITS: u8 = 27;
/// The data frames that may be unread at a side that has yet to grow.
pub(super) const SMALL_WINDOW: u32 = 2;
/// How many large frames may be unread, each way.
pub(super) const LARGE_FRAMES: usize = 4;
/// The logarithms of the sizes that they may have.
pub(super) const LARGE_SIZE_BITS: RangeInclusive<u32> = 14..=19;
