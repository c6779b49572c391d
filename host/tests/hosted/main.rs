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
mod interrupt;
#[cfg(target_os = "linux")]
mod lending;
#[cfg(target_os = "linux")]
mod liveness;
#[cfg(target_os = "linux")]
mod nics;
mod node;
mod operations;
#[cfg(target_os = "linux")]
mod process;
mod progress;
mod reactor;
mod registered;
#[cfg(target_os = "linux")]
mod sharing;
#[cfg(target_os = "linux")]
mod shm;
mod socket;
#[cfg(target_os = "linux")]
mod stress;
mod support;
mod tasks;
mod tcp_link;
mod transfers;
mod two_hosts;
mod waiting;
