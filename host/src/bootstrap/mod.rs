//! Meeting a peer, to connect queue pairs to it: over TCP, or through a connection manager.

pub(crate) mod address;
pub mod cm;
mod greeting;
mod listener;
mod managed;
mod node_devices;
pub(crate) mod path_check;
mod peer;
mod queue_pair;
mod readiness;
mod stream_state;
mod streams;
pub(crate) mod tcp;
mod transport;

pub(crate) use greeting::Greeting;
pub use listener::Listener;
pub(crate) use listener::{missed, most_callers};
pub(crate) use managed::Managed;
pub(crate) use node_devices::{MOST_DEVICES, NodeDevices};
pub use peer::Peer;
pub(crate) use streams::Streams;
pub use tcp::DEFAULT_PORT;
pub(crate) use transport::{Arrival, Bootstrap};
