//! The kernel's connection manager, through rdma-core's librdmacm.
//!
//! It is given no queue pair, only a number, so those of any [`VerbsDevice`](crate::VerbsDevice) will do.

mod channel;
mod error;
mod functions;
#[cfg(all(test, feature = "rdma-sys"))]
mod layouts;
mod sys;
mod values;

pub use channel::RdmaCm;
pub use error::CmError;
pub use values::{Binding, Depths, Notice, NoticeKind, Offer, Route};
