//! Connections that are on their way, and how both ranks come to take the same one.
//!
//! Where ranks share a connection, older releases of NCCL call several listeners at once. Each side keeps the
//! first connection that it gets, and never asks for the others again. So only the sender may choose:
//! it says that `connect` has returned, and `accept` waits for that.

mod call;
mod listener;
mod workers;

pub use call::Call;
pub use listener::{Listener, SharedServer};
