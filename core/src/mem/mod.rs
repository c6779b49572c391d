//! Containers in storage that the caller lends, and the memory that a device may reach.
//!
//! Every container fills its storage as it grows, so a hosted device with generous limits only
//! touches the pages that it uses.

mod arena;
mod copy;
mod heap;
mod list;
mod memory;
mod placement;
mod pool;
mod slab;
#[cfg(test)]
mod tests;

pub(crate) use arena::{Arena, FixedVec, Footprint, InStorage};
pub(crate) use heap::KeyedHeap;
pub(crate) use list::IndexList;
pub use memory::{Memory, OutOfBounds};
pub(crate) use placement::{Fragment, PartialWord};
pub(crate) use pool::{Fifo, Node, Pool, Rows};
pub(crate) use slab::{Key, Slab};

/// Ends a chain of indices. No container is large enough to use it as one.
const NONE: u32 = u32::MAX;
