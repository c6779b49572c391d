//! What needs an operating system: sockets, threads, RDMA NICs and waits.

mod acceptor;
mod connection;
mod device;
mod failures;
mod group;
mod handles;
mod node;
mod options;
mod peer;
mod registered;

pub use failures::{catch_panic, forward_logs};
pub use handles::is_handle;
