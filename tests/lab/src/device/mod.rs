//! Checks of the device over rdma-core, with both ends of each connection on rxe0.

pub mod errors;
pub mod events;
pub mod failures;
pub mod fork;
pub mod gids;
pub mod old_rdma_core;
pub mod operations;
mod rig;
