//! C's structs, each with our own fields behind it. The fields that C sees have the names of rdma-core's headers.

pub mod cm;
pub mod objects;
pub mod requests;

/// The plain structs that verbcore's own device over libibverbs shares.
pub use verbcore_core::ibv::sys;
