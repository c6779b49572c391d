//! The checks that every kind of device makes, so that all refuse alike.

mod objects;
mod paths;
mod requests;

pub(crate) use objects::{cq_depth, qp_spec, qp_values, srq_spec};
pub(crate) use paths::{destination, source};
pub(crate) use requests::{Grant, receive, region_access, send, takes_receives};
