//! What a node reports.

use crate::connect::{PeerId, Reason};

/// Something that has happened. Each message comes back exactly once, and those to one peer in order.
#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event<M> {
    /// The peer's reader has taken the whole message.
    Delivered(PeerId, M),
    /// The message may not have been taken. It is not sent again, and neither is any that waited behind it.
    #[non_exhaustive]
    Failed {
        /// Whom it was for.
        peer: PeerId,
        /// The message.
        message: M,
        /// Why there is no connection.
        reason: Reason,
        /// If not, none of it has left, so it is safe to send again.
        may_have_arrived: bool,
    },
    /// The peer's [channel](super::Node::channel) is new, or may have more to read, or more room.
    Active(PeerId),
    /// The peer's channel is over. Read what is left in it, and then [disconnect](super::Node::disconnect).
    Closed(PeerId),
    /// The peer's channel is gone, or the attempts to make one have ended.
    Disconnected(PeerId, Reason),
}
