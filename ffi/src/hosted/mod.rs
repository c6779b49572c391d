//! What needs an operating system: sockets, threads, RDMA NICs and waits.

mod acceptor;
mod collectives;
mod connecting;
mod connection;
mod device;
mod failures;
mod group;
mod handles;
mod liveness;
mod node;
mod node_registered;
mod options;
mod output;
mod peer;
mod pending;
mod reactor;
mod registered;
mod retries;
mod transfer;

pub use handles::is_handle;
