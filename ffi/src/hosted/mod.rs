//! What needs an operating system: sockets, threads, RDMA NICs and waits.

mod acceptor;
mod collectives;
mod connecting;
mod connection;
mod device;
mod failures;
mod group;
mod handles;
mod node;
mod options;
mod output;
mod peer;
mod pending;
mod reactor;
mod registered;
mod retries;

pub use handles::is_handle;
