//! Collective operations among ranks, over channels on any number of devices.
//!
//! 1. Choose a [`Shape`]. For each of its neighbours, connect and start one [`RankLink`] for each cable,
//!    and put them into a [`Neighbour`].
//! 2. Give those to [`Team::new`]. From then on give its [`Links`] each completion, and call
//!    [`Links::progress`] when the time that it last returned has come.
//! 3. [`Team::start`] an operation, and [`Team::advance`] it after completions until it is done.
//! 4. [`Team::leave`], go on until [`Links::is_closed`], and [`Links::release`].
//!
//! A host with a heap runs several [`Work`]s at once instead, over [`Streams`] of its own that share the links.
//!
//! No call blocks. The first failure on any rank ends the group, and reaches every rank as a [`Fault`].
//! docs/protocols/groups.md has the schedules and the formats.

mod arguments;
mod buffers;
mod call;
mod element;
mod error;
mod fault;
mod fold;
mod integer_average;
mod link;
mod links;
mod neighbour;
mod reduce;
mod run;
mod schedule;
mod shape;
mod streams;
mod team;
mod widened;

pub use call::{Call, Operation};
pub use element::{DataType, Element};
use error::Result;
pub use fault::{Cause, Fault, Trouble};
pub use half::{bf16, f16};
pub use reduce::Reduction;
pub use shape::{MAX_RANKS, Topology};
// The machine, for hosted groups and C teams.
#[doc(hidden)]
pub use {
    arguments::{Blocks, Request},
    buffers::{Area, Buffers, Place, SCRATCH_SIZE, segment_size},
    call::CALL_BITS,
    element::{as_bytes, with_bytes_mut},
    error::GroupError,
    link::{Devices, OFFER_SIZE, RankLink, RankLinkSpec},
    links::Links,
    neighbour::{MAX_CABLES, Neighbour},
    reduce::reduce_all,
    run::{Advance, Work},
    shape::Shape,
    streams::{Fetch, Hop, Stop, Streams, Visitor},
    team::Team,
};
