//! Collective operations among ranks, over channels on any number of devices.
//!
//! 1. Choose a [`Shape`]. For each of its neighbours, connect and start one [`RankLink`] for each cable,
//!    and put them into a [`Neighbour`].
//! 2. Give those to [`Group::new`]. From then on give it each completion, and call
//!    [`Group::progress`] when the time that it last returned has come.
//! 3. [`Group::start`] an operation, and [`Group::advance`] it after completions until it is done.
//! 4. [`Group::leave`], go on until [`Group::is_closed`], and [`Group::release`].
//!
//! No call blocks. The first failure on any rank ends the group, and reaches every rank as a [`Fault`].
//! docs/groups.md has the schedules and the formats.

mod arguments;
mod buffers;
mod call;
mod element;
mod error;
mod fault;
mod link;
mod machine;
mod neighbour;
mod reduce;
mod run;
mod schedule;
mod shape;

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
    buffers::SCRATCH_SIZE,
    element::{as_bytes, with_bytes_mut},
    error::GroupError,
    link::{Devices, OFFER_SIZE, RankLink, RankLinkSpec},
    machine::Group,
    neighbour::{MAX_CABLES, Neighbour},
    reduce::{Operands, combine},
    run::Advance,
    shape::Shape,
};
