//! Any sequence of verbs calls on one device, legal or not, with stale handles among them.
//!
//! A model predicts which calls are refused, and has its own copy of the transition table. It also
//! checks that a refused call changes nothing, that requests complete once and in order, with a
//! status that fits them, that guard bytes and read-only regions stay as they are, and that all storage is
//! free in the end. Queue pairs connect to each other through the device's first address.
//!
//! To fuzz a device of your own, pass [`run`] the steps of a script from the fuzzer's bytes:
//!
//! ```
//! use verbcore_sim::calls::{self, Calls};
//! # let mut sim = verbcore_sim::Simulator::new(0);
//! # let host = sim.add_host(&Default::default()).unwrap();
//! # let (device, bytes) = (sim.device(host), &verbcore_sim::seeded_bytes(1));
//!
//! calls::run(&Calls::from_bytes(bytes).unwrap().steps, device).unwrap();
//! ```

mod call;
mod ledger;
mod model;
mod objects;
mod posting;
mod table;
mod transitions;

use std::collections::HashSet;

pub use call::{Call, Entry, Flaw, Kind, Pick, Work};
use verbcore_core::qp::QpState;
use verbcore_core::soft::Limits;
use verbcore_core::types::Mtu;
use verbcore_core::verbs::Device;

use crate::{HostConfig, Script, Simulator, Violation};

/// A run of this kind.
pub type Calls = Script<(), Call>;

/// Makes the calls on a device that has no objects, destroys what remains, and returns the states
/// that it saw. The device must flush a queue pair before the call that fails it returns.
pub fn run(calls: &[Call], device: &mut dyn Device) -> Result<HashSet<QpState>, Violation> {
    let mut model = model::Model::new(device)?;
    for call in calls {
        model.make(call).map_err(|violation| violation!("{call:?}: {violation}"))?;
    }
    model.finish()
}

/// [`run`] on a new host of `sim`, whose limits are so small that calls reach them.
pub fn run_simulated(script: &Calls, sim: &mut Simulator) -> Result<HashSet<QpState>, Violation> {
    let mut limits = Limits::new(4, 6);
    (limits.regions, limits.cqs, limits.srqs, limits.completions) = (5, 4, 2, 64);
    let host = sim.add_host(&HostConfig { limits, mtu: Mtu::B256, ..HostConfig::default() })?;
    run(&script.steps, sim.device(host))
}
