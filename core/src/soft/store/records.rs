//! What a responder remembers of a READ or an atomic, to answer it and its duplicates.

use crate::types::{Msn, Psn};
use crate::wire::Reth;

/// What is still to be sent for a record.
#[derive(Clone, Copy)]
pub(in crate::soft) struct Reply {
    pub psn: Psn,
    /// For a READ, the bytes that remain.
    pub rest: Reth,
    /// Whether the next packet is the first of this reply.
    pub starts: bool,
    /// It answers a valid duplicate of a READ whose data the peer may already have.
    pub dispensable: bool,
}

#[derive(Clone, Copy, Default)]
pub(in crate::soft) struct Record {
    pub first_psn: Psn,
    pub msn: Msn,
    /// The memory that the original request named.
    pub range: Reth,
    /// For an atomic, the value that it found.
    pub found: Option<u64>,
    pub reply: Option<Reply>,
    /// Whether its last packet has gone out at least once. Until then the peer cannot have it.
    pub answered: bool,
    /// Whether the request said that nobody polls the place of its data.
    pub in_any_order: bool,
}
