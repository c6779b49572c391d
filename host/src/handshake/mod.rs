//! Meeting a peer over TCP, to connect queue pairs to it.

mod listener;
mod peer;
mod queue_pair;

pub use listener::Listener;
pub use peer::Peer;

/// The TCP port of an address that names none.
pub const DEFAULT_PORT: u16 = 18510;
