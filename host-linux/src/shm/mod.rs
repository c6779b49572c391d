//! Memory that two processes share. Each writes only its own, and trusts nothing in the other's.

mod mapping;
mod process;
mod record;
mod ring;

pub use mapping::{PeerMapping, map_shared};
pub use process::PeerProcess;
pub use record::{Description, Reference};
pub use ring::{Corrupt, Position, Record, Rings};
