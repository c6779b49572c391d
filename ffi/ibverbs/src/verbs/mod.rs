//! libibverbs' functions.

#![allow(unsafe_code)]

pub mod address;
mod builder;
pub mod context;
pub mod cq;
mod cq_ex;
mod devices;
mod events;
pub mod memory;
mod modify;
mod names;
mod object;
mod poll;
mod post;
pub mod qp;
mod query;
pub mod srq;

pub use modify::modify;
