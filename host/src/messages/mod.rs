//! Ordered messages to one peer or to many: the core's node, with sockets, a thread and waits.

mod acceptor;
mod carrier;
mod connecting;
mod connection;
mod doorway;
mod engine;
mod inbox;
mod lines;
mod managed;
mod news;
mod node;
mod porter;
mod registered;
mod shared;
mod site;
mod storage;
mod talk;
mod waiter;

pub use acceptor::Acceptor;
pub use connecting::Connecting;
pub use connection::Connection;
pub use node::Node;
pub use registered::Transfer;
pub use waiter::Canceller;
