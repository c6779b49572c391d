//! What goes into a channel's calls, and what comes out.

use crate::qp::Access;
use crate::verbs::{Cause, Device, Error, Mr, OutOfBounds, RegionInfo};

/// What a receiver knows of a message before it takes any of its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Label {
    /// Its length in bytes.
    pub length: u64,
    /// Any number that the sender chose. The channel does not look at it.
    pub tag: u64,
}

/// A range of a registered region. Unlike an [`Sge`](crate::verbs::Sge), it may exceed 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Buffer {
    /// The region, in the queue pair's protection domain.
    pub mr: Mr,
    /// Where in the region the range starts.
    pub offset: usize,
    /// Its length in bytes.
    pub length: usize,
}

impl Buffer {
    /// A range of `mr`. It is checked when it is used.
    pub const fn new(mr: Mr, offset: usize, length: usize) -> Self {
        Self { mr, offset, length }
    }

    /// Refuses a range that leaves its region, or a region that is stale or lacks a right.
    pub fn check(self, device: &dyn Device, needed: Access) -> Result<RegionInfo, Error> {
        let refuse = |cause| Error::new("use a buffer for a channel", cause);
        let region = device.region(self.mr)?;
        OutOfBounds::check(self.offset, self.length, region.length).map_err(Cause::OutOfBounds).map_err(refuse)?;
        if region.access.contains(needed) { Ok(region) } else { Err(refuse(Cause::MissingAccess(needed))) }
    }

    /// All but the first `bytes`.
    pub(super) const fn after(self, bytes: usize) -> Self {
        Self::new(self.mr, self.offset + bytes, self.length - bytes)
    }

    /// The bytes land in order. The range is at most one frame.
    pub(super) fn copy_to(self, device: &mut dyn Device, mr: Mr, offset: usize) -> Result<(), Error> {
        Cause::at_most("its length", self.length as u64, u32::MAX).map_err(Error::of("copy a frame"))?;
        device.copy_region(self.mr.slice(self.offset, self.length as u32), mr, offset)
    }
}

/// What is next in the incoming direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Next<T> {
    /// Part or all of a message.
    Ready(T),
    /// Nothing yet.
    Pending,
    /// The peer's end mark: all that it sent has been received.
    End,
}

/// The bytes that one read gave. They all belong to one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Piece {
    /// How many there are.
    pub length: usize,
    /// Whether the message ends with them.
    pub is_last: bool,
    /// The whole message.
    pub label: Label,
}

/// Stands for work that goes on after its call. Show it to [`Channel::is_done`](super::Channel::is_done).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket(pub(super) Milestone);

impl Ticket {
    /// For passing a ticket through C.
    #[doc(hidden)]
    pub const fn to_bits(self) -> u64 {
        match self.0 {
            Milestone::MessagesSent(count) => count << 2,
            Milestone::FramesReleased(count) => count << 2 | 1,
            Milestone::MessagesReceived(count) => count << 2 | 2,
            Milestone::EndReleased => 3,
        }
    }

    /// The inverse of `to_bits`.
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(match bits & 3 {
            0 => Milestone::MessagesSent(bits >> 2),
            1 => Milestone::FramesReleased(bits >> 2),
            2 => Milestone::MessagesReceived(bits >> 2),
            _ => Milestone::EndReleased,
        })
    }
}

/// Each kind of work ends in order, so a count stands for it, and the channel keeps no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) enum Milestone {
    MessagesSent(u64),
    FramesReleased(u64),
    MessagesReceived(u64),
    EndReleased,
}
