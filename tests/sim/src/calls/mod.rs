//! Any sequence of verbs calls on one device, legal or not, with stale handles among them.
//!
//! A model predicts which calls are refused, from the device's capabilities and its own copy of the transition
//! table. It also checks that a refused call changes nothing, that requests complete once and in order, with a
//! status that fits them, that no byte changes without a right to it, and that all storage is free in the end.
//! Queue pairs connect to each other through the device's own address.
//!
//! To test a device of your own, give [`check`] a function that makes a new one, or [`check_driver`] one that
//! makes a new driver. A failure names the broken rule, and has the few calls that break it.
//!
//! ```
//! use verbcore_core::vendor::Hardware;
//! use verbcore_sim::calls;
//!
//! fn test<H: Hardware>(new_driver: impl Fn() -> H) {
//!     let reached = calls::check_driver(calls::seeded(0..500), new_driver).unwrap();
//!     assert!(reached.successes > 0);
//! }
//! ```
//!
//! Under a fuzzer, pass [`run`] the steps of a script from its bytes:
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
mod check;
mod completions;
mod expect;
mod handles;
mod ledger;
mod limits;
mod model;
mod objects;
mod posting;
mod regions;
mod table;
mod transitions;

use std::collections::HashSet;

pub use call::{Call, Entry, Flaw, Kind, Pick, Work};
pub use check::{Reached, check, check_driver, seeded};
use model::Model;
use verbcore_core::qp::QpState;
use verbcore_core::soft::Limits;
use verbcore_core::types::Mtu;
use verbcore_core::verbs::Device;

use crate::{HostConfig, Script, Simulator, Violation};

/// A run of this kind.
pub type Calls = Script<(), Call>;

/// Makes the calls on a device that has no objects, destroys what remains, and returns the states that it saw.
///
/// Before the first call it creates a protection domain, a completion queue, a region and, with UD, an address handle.
pub fn run(calls: &[Call], device: &mut dyn Device) -> Result<HashSet<QpState>, Violation> {
    Ok(Model::new(device)?.run(calls)?.states)
}

/// [`run`] on a new host of `sim`, whose limits are so small that calls reach them. A software device must also
/// have SQD and events, flush at once, keep its depths exactly, and report each overrun.
pub fn run_simulated(script: &Calls, sim: &mut Simulator) -> Result<HashSet<QpState>, Violation> {
    let mut limits = Limits::new(4, 6);
    (limits.regions, limits.cqs, limits.srqs, limits.completions) = (5, 4, limits.srqs.min(2), 64);
    let host = sim.add_host(&HostConfig { limits, mtu: Mtu::B256, ..HostConfig::default() })?;
    let mut model = Model::new(sim.device(host))?;
    model.is_exact = true;
    Ok(model.run(&script.steps)?.states)
}
