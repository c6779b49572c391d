//! Finding, choosing and opening devices. Nothing here has a lock, a clock or a thread.

mod backend;
pub(crate) mod choice;
mod named;
pub(crate) mod ports;
pub(crate) mod rdma;
pub(crate) mod select;
pub(crate) mod soft;
mod trouble;

pub(crate) use backend::{Backend, Opened};
