//! Meeting a peer over TCP, to connect queue pairs to it.

mod greeting;
mod listener;
mod peer;
mod queue_pair;

pub(crate) use greeting::Greeting;
pub use listener::Listener;
pub(crate) use listener::most_callers;
pub use peer::Peer;
pub(crate) use queue_pair::identities;

/// The TCP port of an address that names none.
pub const DEFAULT_PORT: u16 = 18510;
