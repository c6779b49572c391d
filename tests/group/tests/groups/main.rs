//! Groups: the core on a simulated network, and the hosted crate on loopback and on emulated Macs.

mod collectives;
mod endings;
mod jobs;
mod launch;
mod pending;
mod processes;
mod simulated;
#[cfg(target_os = "linux")]
mod slots;
mod split;
mod start;
mod tags;
mod thunderbolt;
