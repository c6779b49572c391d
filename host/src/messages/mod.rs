//! Ordered messages to one peer or to many: the core's node, with sockets, a thread and waits.

mod acceptor;
mod bell;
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

pub use acceptor::Acceptor;
pub(crate) use bell::Bell;
pub use connecting::Connecting;
pub use connection::Connection;
pub use node::Node;
pub use registered::Transfer;
pub use shared::Canceller;
