//! Collective operations on any device, in lent storage.

mod calls;
mod config;
mod links;
mod state;
