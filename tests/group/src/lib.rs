//! What each collective must give, worked out element by element, and ranks that are threads.

mod case;
mod ranks;
mod values;

pub use case::{Case, collectives};
pub use ranks::{PATIENCE, on_ranks, pass_every_collective};
pub use values::{is_integer, noise, reduce};
