//! One-sided transfers: READs and WRITEs of scattered pieces, between the regions of a [`Node`](crate::Node) or a
//! [`Connection`](crate::Connection) and those of its peer.
//!
//! 1. Each side [exposes](crate::Node::expose) its memory as a [`Region`], and the owner sends its description to the other.
//! 2. That one [starts](crate::Node::start_transfer) a [`Batch`], and waits for its [`Pending`].
//! 3. The owner gets the batch's notice as an [`Event`], and in the end [withdraws](crate::Node::withdraw) its region.
//!
//! docs/transfers.md has an example, and what is promised.

mod batch;
pub(crate) mod engine;
mod error;
mod event;
mod pending;
mod region;

pub(crate) use batch::Plan;
pub use batch::{Batch, Piece};
pub use error::TransferError;
pub use event::Event;
pub(crate) use pending::Failure;
pub use pending::Pending;
pub use region::{Audience, Region};
