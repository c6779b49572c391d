//! The checks that every kind of device makes, so that all refuse alike.

mod objects;
mod paths;
mod regions;
mod requests;

pub use objects::cq_depth;
pub(crate) use objects::{qp_spec, qp_values, srq_spec};
pub(crate) use paths::{destination, source};
pub use regions::{no_remote_rights, region_spec};
pub use requests::Grant;
pub(crate) use requests::{capable, receive, send, takes_receives};
