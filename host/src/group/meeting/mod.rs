//! The first meeting: each rank finds its own job's rank 0, which admits it.

mod attempt;
mod follow;
mod lead;
mod messages;
mod ports;
mod wait;

pub(super) use follow::follow;
pub(super) use lead::{lead, listen};
pub(super) use wait::Wait;
