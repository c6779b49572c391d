//! Chooses the ports and GIDs that connect two hosts.
//!
//! [`rank`] looks at the tables of both ends and orders every pair of entries that could work.
//! The order depends on neither the order of the lists nor which end asks, so two ends that hold
//! the same tables choose the same pair. [`left_out`] explains the entries that are in no pair.
//!
//! ```
//! use verbcore_core::gid::{Filter, PortTable, rank};
//! use verbcore_core::types::{GidEntry, LinkLayer, Name, PortNumber};
//!
//! let host = |link_local: &str, slot, ipv4: &str| {
//!     let gids = [GidEntry::new(0, link_local.parse().unwrap()), GidEntry::new(slot, ipv4.parse().unwrap())];
//!     [PortTable::new(Name::new("rxe0"), PortNumber::FIRST, LinkLayer::Ethernet, gids)]
//! };
//! let (local, peer) = (host("fe80::1", 2, "192.0.2.1"), host("fe80::2", 1, "192.0.2.2"));
//!
//! let best = rank(&local, Some(&peer), &Filter::default()).unwrap().best();
//! assert_eq!((best.local.slot.index, best.peer.unwrap().slot.index), (2, 1));
//! ```

mod candidate;
mod devices;
mod error;
mod explain;
mod filter;
mod order;
mod ranking;
mod reason;
mod table;
mod warning;

pub use candidate::usable;
pub use devices::{DeviceList, ParseDevicesError, PortName};
pub(crate) use error::UNPLUGGED;
pub use error::{GidError, Side};
pub use explain::{LeftOut, left_out};
pub use filter::{Family, Filter, FilterPart};
pub use ranking::{Choice, MAX_ENTRIES, Pair, Ranking, rank};
pub use reason::{Reason, Setback};
pub use table::PortTable;
pub use warning::Warning;
