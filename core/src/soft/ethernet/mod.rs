//! A link over raw Ethernet frames, for a machine with no network stack or beside one.

mod config;
mod frames;
mod held;
mod incoming;
mod interface;
mod link;
mod neighbours;

pub use config::EthernetConfig;
pub use frames::Frames;
pub use link::{EthernetCounters, EthernetLink};
