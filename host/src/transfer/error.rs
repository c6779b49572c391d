//! Why a region or a transfer was refused.

use verbcore_core::verbs;

use super::Batch;
use crate::Access;

/// Why a region or a transfer was refused. The connection and its other traffic go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransferError {
    /// The bytes are not a region's description.
    #[error("the bytes are not a region's description; pass all that `to_bytes` gave, and no more")]
    BadDescription,
    /// This side does not have the local region, or is withdrawing it.
    #[error("the local region has been withdrawn, or was not exposed by this node or connection")]
    NoLocalRegion,
    /// The peer does not have the remote region, or not for this side.
    #[error("the peer has withdrawn that region, or has not exposed it to this side; ask it for a new description")]
    NoRemoteRegion,
    /// A range leaves the local region.
    #[error("a range ends at byte {end}, but the local region has only {length}")]
    LocalRange {
        /// Where the furthest range ends, or `u64::MAX` if beyond that.
        end: u64,
        /// The region's bytes.
        length: u64,
    },
    /// A piece leaves the remote region.
    #[error("a piece ends at byte {end}, but the peer's region has only {length}")]
    RemoteRange {
        /// Where the furthest piece ends, or `u64::MAX` if beyond that.
        end: u64,
        /// The region's bytes.
        length: u64,
    },
    /// The remote region lacks this right.
    #[error("the peer has exposed that region without REMOTE_{}", if .0.contains(Access::REMOTE_READ) { "READ" } else { "WRITE" })]
    Forbidden(Access),
    /// Something would have to write to read-only memory.
    #[error("the region's memory is read-only, so it cannot be written, be READ into, or have REMOTE_WRITE")]
    ReadOnly,
    /// The processor would have to copy memory that it cannot touch, on either side.
    #[error("the processor cannot touch that region's memory; only a device with READ and WRITE can move its bytes")]
    DeviceMemory,
    /// The notice has this many bytes.
    #[error("a notice has at most {most} bytes, and this one has {0}; send the rest as a message", most = Batch::LONGEST_NOTICE)]
    NoticeTooLong(usize),
    /// This side's device refused the local region.
    #[error(transparent)]
    Device(#[from] verbs::Error),
    /// The peer's device refused the remote region.
    #[error("the peer's device cannot register that region; its log says why, with VERBCORE_LOG=warn")]
    PeerDevice,
    /// One side has no transfers.
    #[error(
        "this connection has no transfers; both sides must be a hosted node or connection, with deeper queues if the device's limits were lowered"
    )]
    Unsupported,
}
