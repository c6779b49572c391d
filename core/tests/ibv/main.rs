//! The device over libibverbs, against a fake library.

mod events;
mod fake;
mod objects;
mod paths;
mod providers;
mod regions;
mod requests;
mod rig;
