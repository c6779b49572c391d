//! Requests between two hosts, over a network with faults, checked byte by byte.
//!
//! - A successful RC request took effect once and in order. A failed one did so at most once, and
//!   an atomic never ran twice. No other byte changed, in a region or in the guards around it.
//! - A UC or UD receive holds one whole message. On a perfect network none is lost or repeated.
//! - Each signalled or failed request completes once and in order, with a status that has a cause.
//! - Once the network heals, all requests end within [`PATIENCE`].
//! - Once all objects are destroyed, all storage is free.

mod buffer;
mod completions;
mod connection;
mod posting;
mod records;
mod reliable;
mod step;
mod unreliable;
mod world;

use std::collections::HashSet;
use std::time::Duration;

pub(crate) use connection::End;
pub(crate) use step::LONGEST;
pub use step::{Aim, Op, Region, Request, Setup, Step};
use verbcore_core::qp::QpState;
use verbcore_core::verbs::Status;
pub(crate) use world::{Trust, World};

use crate::{Script, Simulator, Violation};

/// The virtual time in which a healed network must end every request. Eight of the longest ACK
/// timeouts that a [`Setup`] draws take 0.5 s, and the longest RNR wait takes 0.7 s.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// A run of this kind.
pub type Traffic = Script<Setup, Step>;

/// How far a run got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reached {
    /// The states that queue pairs were seen in.
    pub states: HashSet<QpState>,
    /// The statuses that completions had.
    pub statuses: HashSet<Status>,
    /// How many sends succeeded.
    pub successes: u32,
    /// How many failed or were flushed.
    pub failures: u32,
}

/// Adds two hosts to `sim`, takes the steps, and checks all that the module lists.
pub fn run(script: &Traffic, sim: &mut Simulator) -> Result<Reached, Violation> {
    let mut world = World::new(sim, &script.setup, Trust::Honest)?;
    script.steps.iter().try_for_each(|step| world.take(step))?;
    world.finish()
}
