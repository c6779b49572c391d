//! The cargo features that a board may leave out, as constants. The code that they guard is always checked, and the
//! optimiser drops it.

pub(crate) const ATOMICS: bool = cfg!(feature = "atomics");
pub(crate) const CM_CONNECT: bool = cfg!(feature = "cm-connect");
pub(crate) const CM_LISTEN: bool = cfg!(feature = "cm-listen");
pub(crate) const RICH_CONGESTION: bool = cfg!(feature = "rich-congestion");
pub(crate) const COUNTERS: bool = cfg!(feature = "counters");
pub(crate) const CRC_TABLE: bool = cfg!(feature = "crc-table");
pub(crate) const HELD_ACKS: bool = cfg!(feature = "held-acks");
pub(crate) const IPV6: bool = cfg!(feature = "ipv6");
pub(crate) const LAST_ACKS: bool = cfg!(feature = "last-acks");
pub(crate) const READ_REQUESTER: bool = cfg!(feature = "read-requester");
pub(crate) const READ_RESPONDER: bool = cfg!(feature = "read-responder");
pub(crate) const SCATTER: bool = cfg!(feature = "scatter");
pub(crate) const SRQ: bool = cfg!(feature = "srq");
pub(crate) const UC: bool = cfg!(feature = "uc");
pub(crate) const UD: bool = cfg!(feature = "ud");

/// Whether it makes any request that is answered with data.
pub(crate) const FETCHES: bool = READ_REQUESTER || ATOMICS;
/// Whether it answers any request with data.
pub(crate) const REPLIES: bool = READ_RESPONDER || ATOMICS;

/// Refuses a call for a part that is left out.
#[inline(always)]
pub(crate) fn require<E>(is_built: bool, otherwise: E) -> Result<(), E> {
    if is_built { Ok(()) } else { Err(otherwise) }
}
