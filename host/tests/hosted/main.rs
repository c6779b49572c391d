//! The hosted crate through its public API, on loopback.

mod allocation;
mod capture;
mod cm;
mod connecting;
mod connection;
mod delivery;
mod environment;
mod exposure;
#[cfg(target_os = "linux")]
mod guest;
mod handshake;
mod node;
mod operations;
mod progress;
mod registered;
mod socket;
mod support;
mod waiting;
