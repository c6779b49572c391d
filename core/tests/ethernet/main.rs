//! The raw Ethernet link, under software devices on an in-memory wire with a virtual clock.

mod ageing;
mod config;
mod frames;
mod garbage;
mod harness;
mod resolution;
mod samples;
mod traffic;
