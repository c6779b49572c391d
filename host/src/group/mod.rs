//! Collective operations among the ranks of a job.
//!
//! A [`Launch`] says which rank this is and where rank 0 listens. [`Group::join`] meets the others
//! there, finds or reads the cabling, and proves each link with traffic. docs/launchers.md has more.

mod api;
mod blocking;
mod cabling;
mod collectives;
mod device_file;
mod dialler;
mod domains;
mod driver;
mod fields;
mod handle;
mod hostfile;
mod inventory;
mod launch;
mod meeting;
mod monitor;
mod pending;
mod rendezvous;
// For the simulator.
#[doc(hidden)]
pub mod router;
mod routes;
mod setup;
mod shm;
#[cfg(target_os = "linux")]
mod slots;
mod split;
mod streams;
mod topology;

pub use api::Group;
pub use device_file::DeviceFile;
pub use launch::Launch;
pub use monitor::Monitor;
pub use pending::Pending;
pub use router::{Counts, Tag};
pub use verbcore_core::group::{
    Call, Cause, DataType, Element, Fault, MAX_RANKS, Operation, Reduction, Topology, Trouble, bf16, f16,
};

use crate::Error;

/// The group cannot start, on this rank or on another.
fn cannot_start(explanation: String) -> Error {
    Error::Group { fault: None, explanation }
}

/// A launcher's variables or the device file cannot be used.
fn mistake(explanation: String) -> Error {
    Error::Launch { explanation }
}
