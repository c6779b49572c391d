//! A deterministic simulator for programs that use verbs, and oracles that check a device.
//!
//! A [`Simulator`] runs software devices on a virtual clock. Its network loses, duplicates,
//! reorders, delays, corrupts and partitions, takes forged packets, and can have a [`Bottleneck`]. One seed gives one run.
//!
//! ```
//! use std::time::Duration;
//! use verbcore_core::connect::ConnectOptions;
//! use verbcore_core::qp::Access;
//! use verbcore_core::types::Transport;
//! use verbcore_core::verbs::{Completion, QpSpec, SendRequest, Status};
//! use verbcore_sim::{Faults, HostConfig, Simulator, allocate};
//!
//! let mut sim = Simulator::new(7);
//! let mut open = |byte| {
//!     let host = sim.add_host(&HostConfig::default())?;
//!     let device = sim.device(host);
//!     let (pd, cq) = (device.create_pd()?, device.create_cq(8)?);
//!     let mr = device.register(pd, allocate(&[byte; 50_000]), Access::all())?;
//!     let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 4))?;
//!     Ok::<_, verbcore_core::verbs::Error>((host, cq, mr, qp))
//! };
//! let ((a, cq, source, a_qp), (b, _, target, b_qp)) = (open(1)?, open(0)?);
//! sim.connect((a, a_qp), (b, b_qp), &ConnectOptions::default())?;
//! let mut faults = Faults::NONE;
//! (faults.loss, faults.reordering) = (0.1, 0.1);
//! sim.set_faults(faults);
//!
//! let remote = sim.device(b).region(target)?.remote;
//! sim.device(a).post_send(a_qp, &[SendRequest::write(1, source.slice(0, 50_000), remote)])?;
//! sim.run_for(Duration::from_secs(10));
//!
//! let mut done = [Completion::default()];
//! assert_eq!((sim.device(a).poll_cq(cq, &mut done)?, done[0].status), (1, Status::Success));
//! assert_eq!(sim.device(b).deregister(target)?.as_slice(), [1; 50_000]);
//! # Ok::<(), verbcore_core::verbs::Error>(())
//! ```
//!
//! # Scripts
//!
//! A [`Script`] is a setup and a list of steps, made from a seed or from a fuzzer's bytes.
//! [`Script::check`] runs one. If it fails, the [`Failure`] has the few steps that matter, and
//! their packets. Give your own protocol a step type, or use one of these:
//!
//! | Module | Steps | Checks |
//! |---|---|---|
//! | [`calls`] | any verbs calls on any device, legal or not | what is refused, stated limits, states, completions, storage |
//! | [`traffic`] | requests between two hosts, under faults | every byte, exactly once, statuses, termination |
//! | [`attack`] | the same, among forged packets | memory bounds, completions, termination |

#[macro_use]
mod violation;

pub mod attack;
mod bottleneck;
pub mod calls;
mod capture;
mod memory;
mod network;
mod script;
mod simulator;
mod storage;
pub mod traffic;

pub use arbitrary;
pub use bottleneck::{Bottleneck, Traffic};
pub use capture::{Capture, Sent};
pub use memory::allocate;
pub use network::{Faults, SimLink};
pub use script::{Failure, Script, seeded_bytes};
pub use simulator::{Host, HostConfig, Simulator};
pub use violation::Violation;
