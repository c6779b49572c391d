//! Memory that two processes share. Each writes only its own, and trusts nothing in the other's.

mod mapping;
mod process;
mod record;
mod ring;
mod slots;

pub use mapping::{PeerMapping, map_shared};
pub use process::PeerProcess;
pub use record::{Description, Reference};
pub use ring::{Corrupt, Position, Record, Rings};
pub use slots::{OwnSlots, PeerSlots, SLOT_SIZE, SLOTS};
