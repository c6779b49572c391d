//! A conformance suite for any [`Device`](verbcore_core::verbs::Device), with no `std` or allocator.
//!
//! A [`Suite`] asks the device what it can do, runs each check that applies, and gives a [`Report`]
//! for every one. A check has two ends. They may be on one device, on two devices in one thread, or
//! in two processes that any byte [`Stream`] joins.
//!
//! ```
//! use verbcore::{Context, Device, Options, allocate, types::PortNumber};
//! use verbcore_conformance::{End, StdHost, Suite};
//!
//! let mut device = Context::open(&Options::default())?;
//! let source = device.gid(PortNumber::FIRST, 0)?.ok_or("no address")?.slot;
//! let end = || allocate(End::MIN_MEMORY).map(|memory| End::new(memory, PortNumber::FIRST, source));
//!
//! let mut host = StdHost::default();
//! let mut suite = Suite::new(&mut host);
//! suite.only = "rc/send";
//! let summary = suite.on_one_device(&mut device, [&mut end()?, &mut end()?], &mut |report| println!("{report}"));
//! assert!(summary.passed > 0 && summary.failed == 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
// With no allocator to box it in, a failure carries its text by value.
#![allow(clippy::result_large_err, clippy::large_enum_variant)]

#[cfg(feature = "std")]
extern crate std;

#[macro_use]
mod verdict;

mod checks;
mod end;
mod ends;
mod expect;
mod host;
#[cfg(feature = "std")]
mod hosted;
mod pattern;
mod protocol;
mod report;
mod rig;
mod suite;

pub use end::End;
pub use host::{Host, Stream, StreamError};
#[cfg(feature = "std")]
pub use hosted::{IoStream, StdHost};
pub use report::{Outcome, Report, Summary};
pub use suite::{Suite, Turn};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/conformance.md")]
struct Manual;
