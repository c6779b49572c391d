//! A link over raw Ethernet frames, for a machine with no network stack or beside one.

mod config;
mod frames;
mod held;
mod in_place;
mod incoming;
mod interface;
mod link;
mod neighbours;
#[cfg(feature = "smoltcp")]
mod shared_phy;
#[cfg(test)]
mod tests;

pub use config::EthernetConfig;
pub use frames::Frames;
pub use in_place::EthernetDevice;
pub use link::{EthernetCounters, EthernetLink};
#[cfg(feature = "smoltcp")]
pub use shared_phy::SharedPhy;
