//! The raw Ethernet link, under software devices on an in-memory wire with a virtual clock.

mod addresses;
mod ageing;
mod config;
mod drivers;
mod frames;
mod garbage;
mod harness;
mod in_place;
mod resolution;
mod samples;
mod sharing;
mod traffic;
mod waking;
