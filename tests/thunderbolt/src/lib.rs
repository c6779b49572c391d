//! An emulator of Apple's RDMA library, and of the Macs and cables around it.
//!
//! This crate is built twice: as a shared library with Apple's symbols, and as the [`World`] that
//! a test describes. Each Mac gets its own copy of the library, so a process is on the Mac whose
//! copy it loads, and one process may be on several.
//!
//! ```no_run
//! use verbcore_emulator::{Profile, World};
//!
//! let world = World::mesh(Profile::MacOs27, 3);
//! // IPv4 in slot 2, and slot 1 empty.
//! world.cables()[0].ends[1].move_gid(1, 2);
//! let rank = world.command(1, "verbcore").arg("devices").spawn();
//! world.cables()[0].pull();
//! // Dropping the world panics if any process has broken a rule.
//! ```
//!
//! A test of the `verbcore` command belongs in `cli/tests`, where cargo builds both for it.
//!
//! Where reports of real Macs disagree, a [`Profile`] takes the worse one, and what no report shows
//! to work is a [`Rule`]. It has no thread: a send that had to wait for a receive leaves at its
//! process's next poll. It has no IP neighbour cache, and its speed says nothing about a Mac's.

pub mod abi;
mod driver;
mod rule;
mod shared;
mod world;

pub use rule::{Rule, Violation};
pub use world::{Cable, Port, Profile, Usage, World};
