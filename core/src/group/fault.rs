//! Why a group ended, in a form that passes from rank to rank.

use core::fmt;

use super::Call;
use crate::channel::{Abort, ChannelError, FAULT_SIZE};
use crate::verbs::{self, Status};
use crate::wire::{Reader, Writer};

/// The first failure that a rank has heard of. It is the same on the rank that found it and on those
/// that were told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Fault {
    /// The rank that found it.
    pub rank: usize,
    /// What it found.
    pub cause: Cause,
}

/// What a rank found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// One of its links failed.
    Link {
        /// The rank at the other end.
        peer: usize,
        /// Which of the cables between the two, from 0.
        cable: usize,
        /// How it failed.
        trouble: Trouble,
    },
    /// A neighbour made another call.
    Mismatch {
        /// The neighbour.
        peer: usize,
        /// The call of the rank that found it.
        own: Call,
        /// The neighbour's.
        theirs: Call,
    },
    /// An operation needs a rank that has left.
    Left {
        /// That rank.
        peer: usize,
    },
    /// Its wait reached its deadline.
    TimedOut {
        /// The neighbour that it waited for.
        peer: usize,
    },
    /// Its program made a call that is wrong in itself.
    Refused,
    /// Its program cancelled an operation, or gave up.
    Cancelled,
    /// A partial sum for an average of integers does not fit their type.
    Overflow,
}

/// How a link failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Trouble {
    /// The other end has stopped answering.
    Silent,
    /// This end's port is down.
    PortDown,
    /// A frame was lost, on a link that cannot repair that.
    Loss,
    /// The other end broke the protocol.
    Protocol,
    /// This end's device refused a call.
    Device,
    /// A request failed.
    Request(Status),
}

impl Trouble {
    pub(super) fn of(error: &ChannelError) -> Self {
        match error {
            ChannelError::Dead | ChannelError::Unanswered(_) | ChannelError::PeerGone => Self::Silent,
            ChannelError::OutOfSequence { .. } | ChannelError::LargeFrame => Self::Loss,
            ChannelError::Request(status) => Self::Request(*status),
            ChannelError::Device(error) if error.cause() == verbs::Cause::Unplugged => Self::PortDown,
            ChannelError::Device(_) => Self::Device,
            _ => Self::Protocol,
        }
    }

    /// What a neighbour's channel found, if it failed by itself.
    pub(super) fn told_by(abort: &Abort) -> Option<Self> {
        match abort {
            Abort::KeepAlive => Some(Self::Silent),
            Abort::OutOfSequence | Abort::LargeFrame => Some(Self::Loss),
            Abort::Protocol => Some(Self::Protocol),
            Abort::Device => Some(Self::Device),
            _ => None,
        }
    }

    fn code(self) -> u64 {
        match self {
            Self::Silent => 0,
            Self::PortDown => 1,
            Self::Loss => 2,
            Self::Protocol => 3,
            Self::Device => 4,
            Self::Request(status) => 0x100 | u64::from(status.code()),
        }
    }

    fn from_code(code: u64) -> Option<Self> {
        let plain = [Self::Silent, Self::PortDown, Self::Loss, Self::Protocol, Self::Device];
        plain.into_iter().chain([Self::Request(Status::from_code(code as u8))]).find(|trouble| trouble.code() == code)
    }
}

impl Fault {
    /// For a channel's abort: the kind, the rank, the peer, and two numbers that depend on the kind.
    pub(super) fn to_bytes(self) -> [u8; FAULT_SIZE] {
        let (kind, peer, first, second) = match self.cause {
            Cause::Link { peer, cable, trouble } => (1, peer, cable as u64, trouble.code()),
            Cause::Mismatch { peer, own, theirs } => (2, peer, own.to_bits(), theirs.to_bits()),
            Cause::Left { peer } => (3, peer, 0, 0),
            Cause::TimedOut { peer } => (4, peer, 0, 0),
            Cause::Refused => (5, 0, 0, 0),
            Cause::Cancelled => (6, 0, 0, 0),
            Cause::Overflow => (7, 0, 0, 0),
        };
        Writer::fixed(|writer| {
            writer.put(&[kind])?;
            writer.u16(self.rank as u16)?;
            writer.u16(peer as u16)?;
            writer.u64(first)?;
            writer.u64(second)
        })
    }

    /// `None` unless it is a fault among `size` ranks.
    pub(super) fn parse(bytes: &[u8; FAULT_SIZE], size: usize) -> Option<Self> {
        let mut reader = Reader(bytes);
        let ([kind], rank, peer) = (reader.take().ok()?, reader.u16().ok()?, reader.u16().ok()?);
        let (first, second) = (reader.u64().ok()?, reader.u64().ok()?);
        let as_rank = |number| Some(usize::from(number)).filter(|rank| *rank < size);
        let peer = as_rank(peer)?;
        let cause = match kind {
            1 => Cause::Link { peer, cable: first.try_into().ok()?, trouble: Trouble::from_code(second)? },
            2 => Cause::Mismatch { peer, own: Call::from_bits(first)?, theirs: Call::from_bits(second)? },
            3 => Cause::Left { peer },
            4 => Cause::TimedOut { peer },
            5 => Cause::Refused,
            6 => Cause::Cancelled,
            7 => Cause::Overflow,
            _ => return None,
        };
        Some(Self { rank: as_rank(rank)?, cause })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.rank;
        match self.cause {
            Cause::Link { peer, cable, trouble } => {
                write!(f, "rank {rank} lost its link {cable} to rank {peer}: ")?;
                match trouble {
                    Trouble::Silent => write!(f, "rank {peer} has stopped answering; check its process, and the cable"),
                    Trouble::PortDown => {
                        write!(f, "the port is down; check the cable, and that rank {peer}'s host is up")
                    }
                    Trouble::Loss => f.write_str("a frame was lost, which UC cannot repair; check the cable"),
                    Trouble::Protocol => write!(f, "rank {peer} broke the protocol; run one release on all ranks"),
                    Trouble::Device => write!(f, "the device refused a call; rank {rank}'s own error says why"),
                    Trouble::Request(status) => write!(f, "{status}"),
                }
            }
            Cause::Mismatch { peer, own, theirs } => write!(
                f,
                "rank {rank} called {own}, but rank {peer} called {theirs}; ranks must make the same calls in the same order"
            ),
            Cause::Left { peer } => {
                write!(f, "rank {peer} has left the group, but an operation needs it; make the same calls on all ranks")
            }
            Cause::TimedOut { peer } => write!(
                f,
                "rank {rank} gave up waiting for rank {peer}, which is alive; check that every rank makes this call, \
                 or raise the timeout"
            ),
            Cause::Refused => write!(f, "rank {rank} made a call with wrong arguments; its own error says which"),
            Cause::Cancelled => write!(f, "the program of rank {rank} cancelled an operation, or gave up"),
            Cause::Overflow => {
                write!(f, "on rank {rank} the sum for an average overflows its integers; use a wider type")
            }
        }
    }
}

impl core::error::Error for Fault {}
