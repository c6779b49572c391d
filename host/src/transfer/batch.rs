//! What one transfer is to move.

use std::collections::VecDeque;

use verbcore_core::channel::Direction;

use super::{Region, TransferError};
use crate::Access;

/// A range of the local region, and its place in the remote one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// Its offset in the local region.
    pub local: u64,
    /// Its offset in the remote region.
    pub remote: u64,
    /// Its bytes.
    pub length: u64,
}

/// Any number of pieces to move between a local region and a peer's, in any order.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    direction: Direction,
    local: Region,
    remote: Region,
    pieces: &'a [Piece],
    notice: Option<&'a [u8]>,
}

impl<'a> Batch<'a> {
    /// The most bytes in a notice.
    pub const LONGEST_NOTICE: usize = 4096;

    /// READs the pieces from `remote` into `local`.
    pub const fn read(local: Region, remote: Region, pieces: &'a [Piece]) -> Self {
        Self { direction: Direction::Read, local, remote, pieces, notice: None }
    }

    /// WRITEs the pieces from `local` into `remote`.
    pub const fn write(local: Region, remote: Region, pieces: &'a [Piece]) -> Self {
        Self { direction: Direction::Write, ..Self::read(local, remote, pieces) }
    }

    /// The peer gets these bytes once all pieces have been moved, and never if one has not.
    #[must_use]
    pub const fn with_notice(self, notice: &'a [u8]) -> Self {
        Self { notice: Some(notice), ..self }
    }

    /// Copies it, and joins neighbouring pieces. It takes time, so do not hold the lock.
    pub(crate) fn plan(&self) -> Result<Plan, TransferError> {
        let Self { direction, local, remote, notice, .. } = *self;
        if let Some(notice) = notice.filter(|notice| notice.len() > Self::LONGEST_NOTICE) {
            return Err(TransferError::NoticeTooLong(notice.len()));
        }
        let end_of = |start: fn(&Piece) -> u64| {
            self.pieces.iter().map(|piece| start(piece).saturating_add(piece.length)).max().unwrap_or(0)
        };
        let (local_end, remote_end) = (end_of(|piece| piece.local), end_of(|piece| piece.remote));
        let (pieces, notice) = (VecDeque::new(), notice.map(<[u8]>::to_vec));
        let mut plan = Plan { direction, local, remote, pieces, local_end, remote_end, notice };
        check_local_range(local_end, local.length)?;
        plan.check_remote(remote.length, remote.access)?;
        for piece in self.pieces.iter().filter(|piece| piece.length > 0) {
            match plan.pieces.back_mut() {
                Some(last) if (last.local + last.length, last.remote + last.length) == (piece.local, piece.remote) => {
                    last.length += piece.length
                }
                _ => plan.pieces.push_back(*piece),
            }
        }
        Ok(plan)
    }
}

/// An end of `u64::MAX` stands for one that has overflowed.
pub(super) fn check_local_range(end: u64, length: u64) -> Result<(), TransferError> {
    if end > length || end == u64::MAX { Err(TransferError::LocalRange { end, length }) } else { Ok(()) }
}

/// A batch that fits what its two descriptions claim.
pub(crate) struct Plan {
    pub(super) direction: Direction,
    pub(super) local: Region,
    pub(super) remote: Region,
    /// Those that have yet to be posted. None is empty.
    pub(super) pieces: VecDeque<Piece>,
    pub(super) local_end: u64,
    remote_end: u64,
    pub(super) notice: Option<Vec<u8>>,
}

impl Plan {
    pub(super) fn check_remote(&self, length: u64, access: Access) -> Result<(), TransferError> {
        if !access.contains(right_for(self.direction)) {
            Err(TransferError::Forbidden(right_for(self.direction)))
        } else if self.remote_end > length || self.remote_end == u64::MAX {
            Err(TransferError::RemoteRange { end: self.remote_end, length })
        } else {
            Ok(())
        }
    }

    /// Takes the next piece, or its first `most` bytes.
    pub(super) fn take(&mut self, most: u64) -> Option<Piece> {
        let Piece { local, remote, length } = self.pieces.pop_front()?;
        if length > most {
            self.pieces.push_front(Piece { local: local + most, remote: remote + most, length: length - most });
        }
        Some(Piece { local, remote, length: length.min(most) })
    }
}

pub(super) const fn right_for(direction: Direction) -> Access {
    match direction {
        Direction::Read => Access::REMOTE_READ,
        Direction::Write => Access::REMOTE_WRITE,
    }
}
