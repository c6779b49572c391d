//! All that follows C's pointers or calls the system, and how failures reach C.

mod call;
mod failure;
mod pointer;
pub mod system;

pub use call::{Code, Count, Next, Status, block, call};
pub use failure::{Failure, Result, explain, is_explaining, start_explaining};
pub use pointer::{PerProcess, Ptr};
