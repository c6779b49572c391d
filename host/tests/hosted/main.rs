//! The hosted crate through its public API, on loopback.

mod allocation;
mod capture;
mod cm;
mod environment;
#[cfg(target_os = "linux")]
mod guest;
mod handshake;
mod operations;
mod progress;
mod socket;
mod support;
mod waiting;
