//! Why a channel refused a call, or failed.

use super::Abort;
use super::protocol::VERSION;
use crate::types::Mtu;
use crate::verbs::{Error, PostError, Status};

pub(super) type Result<T> = core::result::Result<T, ChannelError>;

/// Why a channel refused a call, or failed. It prints with its cure.
///
/// A refused call changes nothing. A failure is final, and [`Channel::failure`](super::Channel::failure) keeps it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ChannelError {
    /// The call was wrong, as the text explains. The channel goes on.
    #[error("{0}")]
    Misuse(&'static str),
    /// The next message does not fit the buffer. It is still next, and the channel goes on.
    #[error("a message of {length} bytes does not fit a buffer of {capacity}; receive it into a larger one")]
    TooLong {
        /// The bytes of the message that are left.
        length: u64,
        /// The bytes of the buffer.
        capacity: u64,
    },
    /// The peer speaks this other version of the frame format.
    #[error("the peer's channel has version {0}, and this one has {VERSION}; run the same release on both sides")]
    Version(u8),
    /// The peer has stopped answering.
    #[error(
        "the peer has stopped answering; check that its process is alive, and that the link is up with the same MTU"
    )]
    Dead,
    /// The peer was [suspected](super::Channel::suspect), and then did not answer.
    #[error("the peer's process has ended, or closed the connection")]
    PeerGone,
    /// A frame was lost, repeated or reordered.
    #[error(
        "frame {found} came in place of frame {expected}, so the link lost, repeated or reordered one; \
         UC cannot repair that, so connect again, with RC if the device has it"
    )]
    OutOfSequence {
        /// The number that was due.
        expected: u32,
        /// The number that came.
        found: u32,
    },
    /// A large frame did not arrive whole, although the probes had.
    #[error("a large frame was lost or damaged; connect again, and if it recurs, set the channel's frame size to 4096")]
    LargeFrame,
    /// The peer broke the protocol, as the text explains.
    #[error("the peer sent {0}; check that it is a verbcore channel")]
    Protocol(&'static str),
    /// This side gave up, for this reason.
    #[error("the channel was aborted here: {0}")]
    Aborted(Abort),
    /// The peer gave up, for this reason.
    #[error("the peer aborted the channel: {0}")]
    PeerAborted(Abort),
    /// A request failed.
    #[error("the channel's queue pair failed: {0}")]
    Request(Status),
    /// The device refused a call.
    #[error("{0}")]
    Device(#[from] Error),
    /// Packets come from the peer, but this side's get no answer. The queue pair has this MTU.
    #[error(
        "the peer is alive, but this side's packets no longer reach it; the path's MTU has probably shrunk below \
         packets of {0} bytes, so connect again or set VERBCORE_MTU lower, or else a firewall drops one direction"
    )]
    Unanswered(Mtu),
}

impl ChannelError {
    /// What to tell the peer about this failure, if it can still be told and does not know.
    pub(super) fn abort_for_peer(&self) -> Option<Abort> {
        Some(match self {
            Self::PeerAborted(_) | Self::PeerGone | Self::Request(_) => return None,
            Self::Aborted(abort) => abort.clone(),
            Self::Dead | Self::Unanswered(_) => Abort::KeepAlive,
            Self::OutOfSequence { .. } => Abort::OutOfSequence,
            Self::LargeFrame => Abort::LargeFrame,
            Self::Version(_) | Self::Protocol(_) => Abort::Protocol,
            Self::Misuse(_) | Self::TooLong { .. } | Self::Device(_) => Abort::Device,
        })
    }

    /// The number that the peer's program gave, if that aborted the channel.
    pub fn abort_code(&self) -> Option<u16> {
        if let Self::PeerAborted(Abort::Program { code, .. }) = self { Some(*code) } else { None }
    }
}

impl From<PostError> for ChannelError {
    fn from(refused: PostError) -> Self {
        Self::Device(refused.error)
    }
}
