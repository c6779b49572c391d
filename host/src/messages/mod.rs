//! Ordered messages to one peer or to many. Nodes, acceptors and connections are views of the core's node on a reactor.

mod acceptor;
mod calls;
mod connecting;
mod connection;
mod driver;
mod environment;
mod events;
mod fabric;
mod handle;
mod inbox;
mod lending;
pub(crate) mod node;
pub(crate) mod one_sided;
mod peer;
mod read_timing;
mod receipts;
mod registered;
mod sending;
mod start;
mod storage;
#[cfg(all(test, target_os = "linux"))]
mod transfer_tests;

pub use acceptor::Acceptor;
pub use connecting::Connecting;
pub use connection::Connection;
pub use node::Node;
pub use registered::Transfer;
#[cfg(feature = "tokio")]
pub(crate) use {
    connecting::Target,
    handle::{Attempt, NodeHandle},
};
