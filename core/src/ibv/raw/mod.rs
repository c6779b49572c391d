//! Every call into libibverbs, and every touch of memory that a NIC may be using.
//!
//! The rest of `ibv` keeps two rules for it. A handle goes only to the driver that made it, and
//! only while that is open: one device owns both. And a region is not deregistered while a request
//! that writes to it is outstanding: `requests` counts those.

#![allow(unsafe_code)]

mod batch;
mod driver;
mod events;
mod functions;
mod list;
mod objects;
mod region;

pub(super) use batch::{Batch, MAX_SGES, WorkRequest};
pub(super) use driver::Code;
pub use driver::Driver;
pub(super) use events::Subject;
pub use functions::Functions;
pub use list::DeviceList;
pub(super) use objects::Handle;
pub(super) use region::{Registration, natural_address};
