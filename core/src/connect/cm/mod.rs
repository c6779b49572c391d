//! The InfiniBand connection manager, on QP1 of a device that lends it out.
//!
//! It speaks to unmodified rdma_cm programs, and to itself. A caller passes an RC queue pair to
//! [`Manager::connect`]. The listener gets [`EventKind::Request`], and passes its own to
//! [`Manager::accept`]. Each queue pair goes through [`negotiate`](super::negotiate) and
//! [`establish`](super::establish), and both sides get [`EventKind::Connected`].
//!
//! The manager does not touch a queue pair again. Destroy or reset it when its connection ends.

mod compose;
mod config;
mod event;
mod incoming;
mod machine;
mod manager;
mod manual;
mod qp1;
mod service;
mod table;

pub use config::Config;
pub use event::{ConnectionId, Ending, Event, EventKind, RejectReason};
pub use manager::{Manager, Target};
#[doc(hidden)]
pub use manual::{Callee, Terms};

/// The most private data in a request, in bytes.
pub const REQUEST_DATA: usize = 56;
/// The most private data in an acceptance.
pub const ACCEPT_DATA: usize = 196;
/// The most private data in a rejection.
pub const REJECT_DATA: usize = 148;
